"""The check of one output against its source."""

from collections.abc import Iterator
from functools import lru_cache

from trunsum.facts.locales import resolve_language
from trunsum.facts.name_matching import SourceNames
from trunsum.facts.names import iter_unsupported_names
from trunsum.facts.numbers import SourceNumbers, get_token_span, iter_checked_numbers

# Consecutive calls with one source, as for its candidates, analyse it once.
_CACHED_SOURCE_COUNT = 16
_analyse_numbers = lru_cache(_CACHED_SOURCE_COUNT)(SourceNumbers)
_analyse_names = lru_cache(_CACHED_SOURCE_COUNT)(SourceNames)
_resolve_source_language = lru_cache(_CACHED_SOURCE_COUNT)(resolve_language)


def find_unsupported(
    output: str,
    source: str,
    *,
    language: str | None = None,
    source_language: str | None = None,
    translation: str | None = None,
) -> list[str]:
    """Return the numbers and names of `output` that `source` does not support.

    Args:
        output: A headline, summary or translation of `source`.
        source: The whole input text.
        language: The language code of `output`. It is detected if it is None or a placeholder.
        source_language: The language code of `source`, with the same detection.
        translation: A translation of `source` into `language`. It supports names, and not
            numbers, since a translation may have the same wrong number as `output`.

    Returns:
        Substrings of `output` that do not overlap, in order. Adjacent names are one substring.
    """
    source_language = _resolve_source_language(source_language, source)
    language = resolve_language(language, output, (source_language, "en"))
    sources = [_analyse_names(source, source_language)]
    if translation:
        sources.append(_analyse_names(translation, language))
    number_spans = list(_iter_unsupported_numbers(output, language, source, source_language))
    name_spans = list(iter_unsupported_names(output, language, sources))
    spans: list[tuple[int, int]] = []
    for start, end in sorted(number_spans + _join_adjacent_spans(name_spans, output)):
        if spans and start < spans[-1][1]:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return [output[start:end] for start, end in spans]


def _iter_unsupported_numbers(
    output: str, language: str, source: str, source_language: str
) -> Iterator[tuple[int, int]]:
    for number in iter_checked_numbers(output, language):
        if not _analyse_numbers(source, source_language).supports(number, output, language):
            yield get_token_span(number, output)


def _join_adjacent_spans(spans: list[tuple[int, int]], text: str) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        if joined and text[joined[-1][1] : start] in (" ", "-", "'", "’"):
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
