"""Splitting text into segments that fit a translation model, and joining their translations."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import NamedTuple

import regex

from trunsum.decode.engine import Hypothesis
from trunsum.decode.request import GenerationResult, build_copied_result, build_empty_result
from trunsum.text.line_breaks import group_wrapped_lines
from trunsum.text.normalize import normalize_text
from trunsum.text.translation_segments import split_translation_segments
from trunsum.text.untranslatable import is_untranslatable

# The boundaries at which a sentence over the token limit is split, in order of preference.
_BOUNDARY_PATTERNS = [
    regex.compile(pattern)
    for pattern in (r"\p{Terminal_Punctuation}\s|[，、；。]", r"[\s་]", r"\X", r"(?s).")
]
# Chinese and Japanese put no space between sentences.
_NO_SPACE_AFTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}。！？，、；」』）]$")

Encode = Callable[[list[str]], list[list[int]]]


class Segment(NamedTuple):
    """A part of a text that is translated on its own."""

    separator: str  # what precedes it: line breaks, a space or nothing
    token_ids: list[int]
    literal: str | None = None  # its text, if that is copied instead of translated


def translate_by_segment(
    texts: list[str],
    encode: Encode,
    token_budget: int,
    translate: Callable[[list[list[int]]], list[GenerationResult]],
    split: bool = True,
) -> list[GenerationResult]:
    """Translate the segments of all `texts` in one call, and return one result for each text.

    Line breaks between sentences are kept, and a segment with nothing to translate is copied.

    Args:
        texts: The sentences or documents.
        encode: Maps texts to their token ids.
        token_budget: The maximum number of tokens in a segment.
        translate: Maps the ids of segments to their results.
        split: If false, a paragraph is split only where it exceeds `token_budget`.
    """
    segments_by_text = [list(_build_segments(text, encode, token_budget, split)) for text in texts]
    all_segments = chain.from_iterable(segments_by_text)
    translations = iter(translate([s.token_ids for s in all_segments if s.literal is None]))
    return [
        _join_results(
            [
                next(translations) if s.literal is None else build_copied_result(s.literal)
                for s in segments
            ],
            [segment.separator for segment in segments],
        )
        for segments in segments_by_text
    ]


def _build_segments(text: str, encode: Encode, token_budget: int, split: bool) -> Iterator[Segment]:
    follows_literal = False
    for separator, sentence in _split_with_separators(text, split):
        is_literal = is_untranslatable(sentence)
        if not (separator or is_literal or follows_literal):
            separator = " "  # the output's script may need a space that the source's omits
        follows_literal = is_literal
        if is_literal:
            yield Segment(separator, [], sentence)
            continue
        for index, token_ids in enumerate(split_to_token_limit(sentence, encode, token_budget)):
            yield Segment(" " if index else separator, token_ids)


def _split_with_separators(text: str, split: bool) -> Iterator[tuple[str, str]]:
    """Yield each sentence with what precedes it: a blank line, a line break, a space or nothing.

    A blank line always ends a sentence, as it does after a headline. So does a single line break,
    unless it is word wrap.
    """
    lines = map(normalize_text, text.replace("\u2029", "\n\n").splitlines())
    for paragraph in (list(group) for has_text, group in groupby(lines, bool) if has_text):
        if not split:
            yield "\n\n", " ".join(paragraph)
            continue
        for index, block in enumerate(group_wrapped_lines(paragraph)):
            unwrapped, end = block.replace("\n", " "), 0
            for sentence in split_translation_segments(unwrapped):
                start = unwrapped.index(sentence, end)
                yield block[end:start] if end else "\n" if index else "\n\n", sentence
                end = start + len(sentence)


def split_to_token_limit(sentence: str, encode: Encode, limit: int) -> Iterator[list[int]]:
    """Yield the ids of all of `sentence`, in segments of at most `limit` tokens."""
    (ids,) = encode([sentence])
    if len(ids) <= limit or len(sentence) == 1:
        yield from (ids[start : start + limit] for start in range(0, len(ids), limit))
        return
    middle = len(sentence) / 2
    # Only the middle half is searched, which bounds the depth of the recursion.
    for pattern in _BOUNDARY_PATTERNS:
        ends = [m.end() for m in pattern.finditer(sentence) if abs(m.end() - middle) <= middle / 2]
        if ends:
            break
    boundary = min(ends, key=lambda end: abs(end - middle))
    yield from split_to_token_limit(sentence[:boundary], encode, limit)
    yield from split_to_token_limit(sentence[boundary:], encode, limit)


def _join_results(results: list[GenerationResult], separators: list[str]) -> GenerationResult:
    """Concatenate the hypotheses of equal rank of a text's segments, and average their scores."""
    if not results:
        return build_empty_result()
    hypotheses, outputs = [], []
    for rank in range(max(len(result.outputs) for result in results)):
        ranks = [min(rank, len(result.outputs) - 1) for result in results]
        parts = [result.hypotheses[i] for result, i in zip(results, ranks, strict=True)]
        token_ids = [token_id for part in parts for token_id in part.token_ids]
        hypotheses.append(Hypothesis(token_ids, sum(part.score for part in parts) / len(parts)))
        texts = [result.outputs[i] for result, i in zip(results, ranks, strict=True)]
        outputs.append(join_segments(texts, separators))
    warnings = functools.reduce(operator.or_, (result.warnings for result in results))
    return GenerationResult(hypotheses, outputs, warnings)


def join_segments(translations: Iterable[str], separators: Iterable[str] = repeat(" ")) -> str:
    """Join `translations`, each after its separator. A space is omitted if the script has none."""
    parts: list[str] = []
    pending = ""  # the widest separator since the last translation that was not empty
    for translation, separator in zip(translations, separators, strict=False):
        pending = max(pending, separator, key=lambda text: (text.count("\n"), len(text)))
        if translation:
            if parts and not (pending == " " and _NO_SPACE_AFTER.search(parts[-1][-1])):
                parts.append(pending)
            parts.append(translation)
            pending = ""
    return "".join(parts)
