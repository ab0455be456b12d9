"""Detecting a text's language, and whether an output was left in the source language."""

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from trunsum.text.languages import detect_unspaced_language

_MAX_DETECTED_CHARACTERS = 2000
_MIN_SAMPLE_CHARACTERS = 100  # of each text of a corpus
# Log-probabilities that are added for a likely language, since a headline alone is ambiguous.
_LIKELY_LANGUAGE_BONUS = 20
_EXPECTED_LANGUAGE_BONUS = 5  # on news headlines, the errors in each direction are then near 2%


class LanguageIdentifier:
    """A classifier restricted to two languages, which is far more accurate on short texts.

    Attributes:
        unsupported_codes: Those of the two codes that py3langid has no model for. Call
            `identify_language` only if there are none.
    """

    def __init__(self, lang: str, source_lang: str) -> None:
        from py3langid import langid

        self._model = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
        self._codes_by_label = {_get_primary_subtag(code): code for code in (lang, source_lang)}
        self.unsupported_codes = [
            code for label, code in self._codes_by_label.items() if label not in self._model.labels
        ]
        if not self.unsupported_codes:
            self._model.set_languages(list(self._codes_by_label))

    def identify_language(self, text: str) -> str | None:
        """Return `lang` or `source_lang`, or None if their scores tie, as for an empty `text`."""
        (best_label, best_score), (_, other_score) = self._model.rank(text)
        return self._codes_by_label[best_label] if best_score > other_score else None


def detect_language(text: str, likely_languages: Collection[str] = ("en",)) -> str:
    """Return the code of the language of `text`, preferring `likely_languages` if it is close."""
    text = text[:_MAX_DETECTED_CHARACTERS]
    if detect_unspaced_language([text]) == "bo":  # py3langid has no model for Tibetan
        return "bo"
    scores = dict(_load_model().rank(text))
    return max(
        scores, key=lambda code: scores[code] + _LIKELY_LANGUAGE_BONUS * (code in likely_languages)
    )


def detect_corpus_language(texts: Sequence[str], likely_language: str = "en") -> str:
    """Return the language of a sample of `texts`, which are assumed to have only one."""
    sample = texts[:: math.ceil(len(texts) * _MIN_SAMPLE_CHARACTERS / _MAX_DETECTED_CHARACTERS)]
    prefixes = (text[: _MAX_DETECTED_CHARACTERS // len(sample)] for text in sample)
    return detect_language(" ".join(prefixes), [_get_primary_subtag(likely_language)])


def compute_language_confidence(text: str, code: str) -> float:
    """Return 1 if `text` is most likely in the language `code`, or else that probability.

    It is 1 for a language that py3langid has no model for.
    """
    scores, label = dict(_load_model().rank(text)), _get_primary_subtag(code)
    if label not in scores:
        return 1
    scores[label] += _EXPECTED_LANGUAGE_BONUS
    best_score = max(scores.values())
    if scores[label] == best_score:
        return 1
    total = sum(math.exp(score - best_score) for score in scores.values())
    return math.exp(scores[label] - best_score) / total


@cache
def _load_model() -> Any:
    """Return py3langid's classifier for all of its languages."""
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)


def to_bcp47_tag(code: str) -> str:
    """Return the tag that browsers accept: `zho_CN` gives `zh-CN`. An invalid code is unchanged."""
    import langcodes  # slow to import

    try:
        return langcodes.standardize_tag(code, macro=True)
    except ValueError:
        return code


def is_same_language(first: str, second: str) -> bool:
    """Return whether two codes name the same language, whatever their scripts and regions."""
    return first == second or _get_primary_subtag(first) == _get_primary_subtag(second)


def _get_primary_subtag(code: str) -> str:
    return to_bcp47_tag(code).partition("-")[0]
