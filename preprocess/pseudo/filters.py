"""Heuristics that detect a teacher's failures, at a cost far below the teacher's."""

from collections import Counter

import regex

from trunsum.errors import ParameterError
from trunsum.text.languages import (
    get_scripts,
    has_syllabic_characters,
    is_unspaced_text,
    warn_unknown_script,
)
from trunsum.text.normalize import normalize_text
from trunsum.text.translation_segments import split_translation_segments
from trunsum.text.untranslatable import is_untranslatable
from trunsum.text.words import tokenize_words

from .direction import TeacherJob
from .settings import DEFAULT_LENGTH_RATIOS, OPTIONAL_FILTERS, Settings

DROP_REASONS = ("empty", *OPTIONAL_FILTERS, "overlap", "round trip")  # in the order of checking
_SCRIPT_SAMPLE_SIZE = 24  # the maximum number of words whose script is checked
_LETTER = regex.compile(r"\p{L}")
_DENSE_CHARACTER_WEIGHT = 2.5  # a Chinese, Japanese or Korean character, in alphabetic letters


class OutputFilter:
    """The filters of `settings`, for the outputs of `job`.

    Raises:
        ParameterError: `min_overlap` does not apply to `job`, or the length ratios are reversed.
    """

    def __init__(self, job: TeacherJob, settings: Settings) -> None:
        self._is_translation = job.task == "translate"
        self._enabled = set() if settings.drafts else {*OPTIONAL_FILTERS} - {*settings.skip_filter}
        self._has_explicit_limit = bool(settings.max_summary_tokens) and not self._is_translation
        self._max_repetition = settings.max_repetition
        self._min_agreement, self._min_overlap = settings.min_agreement, settings.min_overlap
        is_summary = not (self._is_translation or settings.drafts)
        if self._min_overlap and not (is_summary and job.source_lang == job.target_lang):
            message = "`min_overlap` is for summarizing translations in their own language"
            raise ParameterError(message, "min_overlap")

        min_ratio, max_ratio = DEFAULT_LENGTH_RATIOS[job.task]
        min_ratio = min_ratio if settings.min_length_ratio is None else settings.min_length_ratio
        max_ratio = max_ratio if settings.max_length_ratio is None else settings.max_length_ratio
        if min_ratio > max_ratio:
            raise ParameterError(
                f"`min_length_ratio` ({min_ratio}) is above `max_length_ratio` ({max_ratio})",
                "min_length_ratio",
                "max_length_ratio",
            )
        self._min_ratio, self._max_ratio = min_ratio, max_ratio
        source_weight, target_weight = map(
            _get_character_weight, (job.source_lang, job.target_lang)
        )
        self._ratio_scale = target_weight / source_weight

        scripts = get_scripts(job.target_lang)
        self._target_script = regex.compile("|".join(rf"\p{{Script={name}}}" for name in scripts))
        if not scripts and "script" in self._enabled:
            self._enabled.remove("script")
            warn_unknown_script(job.target_lang)

    def get_drop_reason(self, text: str, output: str, reached_limit: bool = False) -> str | None:
        """Return the first of `DROP_REASONS` that applies to the teacher's `output` for `text`.

        An output that `reached_limit` is unfinished. It is kept only if the user set that limit.
        """
        if not output:
            return "empty"
        if self._is_translation:
            if "untranslated" in self._enabled and _remove_spaces(output) == _remove_spaces(text):
                return "untranslated"
            text, output = _remove_copied_segments(text, output)
        words, is_unspaced = _split_words(output)
        if "script" in self._enabled and not self._is_in_target_script(words):
            return "script"
        if "repetition" in self._enabled and self._is_repetitive(text, words, is_unspaced):
            return "repetition"
        if "length" in self._enabled and not (
            self._min_ratio
            <= self._ratio_scale * len(output) / max(len(text), 1)
            <= self._max_ratio
        ):
            return "length"
        if "length" in self._enabled and reached_limit and not self._has_explicit_limit:
            return "length"
        if self._min_overlap and _compute_overlap(text, output) < self._min_overlap:
            return "overlap"
        return None

    def matches_source(self, source: str, back_translation: str) -> bool:
        """Return whether ROUGE-1 of `back_translation` against `source` reaches `min_agreement`.

        A summary omits most of its source, so it is scored by precision instead of F1.
        """
        reference, hypothesis = (
            Counter(tokenize_words(source)),
            Counter(tokenize_words(back_translation)),
        )
        mean_count = (reference.total() + hypothesis.total()) / 2
        denominator = mean_count if self._is_translation else hypothesis.total()
        return (reference & hypothesis).total() / max(denominator, 1) >= self._min_agreement

    def _is_in_target_script(self, words: list[str]) -> bool:
        """Require only half of the words, since names often keep their original script."""
        sample = words[:: len(words) // _SCRIPT_SAMPLE_SIZE + 1]
        unmatched = [word for word in sample if not self._target_script.search(word)]
        foreign_count = sum(1 for word in unmatched if _LETTER.search(word))
        return len(sample) - len(unmatched) >= max(foreign_count, 1)

    def _is_repetitive(self, text: str, words: list[str], is_unspaced: bool) -> bool:
        if not self._is_translation:
            return _compute_repetition(words, is_unspaced, 2) > self._max_repetition
        # Articles normally repeat bigrams, and a faithful translation repeats what its source does.
        excess = _compute_repetition(words, is_unspaced, 3) - self._max_repetition
        return excess > 0 and excess > _compute_repetition(*_split_words(text), 3)


def _remove_spaces(text: str) -> str:
    return normalize_text(text).replace(" ", "")


def _remove_copied_segments(text: str, translation: str) -> tuple[str, str]:
    """Return both as single lines, without the segments that were copied instead of translated.

    A copied URL or table says nothing about the teacher, and is not in the target's script.
    """
    lines = remaining_text, remaining_translation = (
        normalize_text(text),
        normalize_text(translation),
    )
    for line in text.splitlines():
        for segment in filter(is_untranslatable, split_translation_segments(normalize_text(line))):
            if segment in remaining_translation:
                remaining_text = remaining_text.replace(segment, "", 1)
                remaining_translation = remaining_translation.replace(segment, "", 1)
    remainders = normalize_text(remaining_text), normalize_text(remaining_translation)
    return remainders if remainders[0] else lines


def _compute_overlap(text: str, summary: str) -> float:
    """Return the fraction of the words of `summary` that occur in `text`."""
    text_words, summary_words = set(tokenize_words(text)), tokenize_words(summary)
    return sum(word in text_words for word in summary_words) / max(len(summary_words), 1)


def _split_words(text: str) -> tuple[list[str], bool]:
    """Return (words, False), or (characters or syllables, True) for an unspaced script."""
    if not text.isascii() and is_unspaced_text([text[:100]]):
        return tokenize_words(text), True
    return text.lower().split(), False  # several times as fast as `tokenize_words`


def _compute_repetition(words: list[str], is_unspaced: bool, order: int) -> float:
    """Return the fraction of n-grams of this `order` that repeat an earlier one."""
    order *= 2 if is_unspaced else 1  # a word has about two characters or syllables
    distinct = set(zip(*(words[start:] for start in range(order)), strict=False))
    return 1 - len(distinct) / (len(words) - order + 1) if distinct else 0.0


def _get_character_weight(language: str) -> float:
    return _DENSE_CHARACTER_WEIGHT if has_syllabic_characters(language) else 1.0
