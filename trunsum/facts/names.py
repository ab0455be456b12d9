"""Find the words of an output that are names and that no source text supports."""

from collections.abc import Iterator, Sequence

import regex

from trunsum.facts.dictionary import (
    NOUN_CAPITALIZING_LANGUAGES,
    has_capitalized_entry,
    is_common_word,
)
from trunsum.facts.gazetteer import compile_country_pattern, is_country, load_gazetteer
from trunsum.facts.name_matching import SourceNames
from trunsum.facts.spelling import WORD, fold_word

# Abbreviations that are common nouns or titles, which a source often spells out, and particles.
_COMMON_ABBREVIATIONS = frozenset(
    """
    ad ag ai aids am atm bc cctv cd ceo cfo chf co corp dj dna dr dui dvd em er eur gbp gdp gen gov
    gp hiv hq id ii iii inc ipo it iv jr ltd mio mp mr mrd mrs ms ok pc pm pr rep rs sen st suv tv
    usd vat vip vp vs wm al de el la van von
    """.split()  # noqa: SIM905
)
_SENTENCE_BOUNDARY = regex.compile(r"""[.!?:;|(\[–—"“”„«»‘\n]|\s['-]""")
_CASELESS_LETTER = regex.compile(r"\p{Lo}")
_DEMONYM_ENDINGS = ("an", "ans", "ese")
_MAX_PHRASE_WORDS = 5
_MAX_ACRONYM_LENGTH = 4  # a longer word in capitals may be an emphasized common word
_MAX_PARTICLE_LENGTH = 3  # Title Case leaves short words in lower case


def iter_unsupported_names(
    output: str, language: str, sources: Sequence[SourceNames]
) -> Iterator[tuple[int, int]]:
    """Yield the span of each name of `output` that none of `sources` supports.

    Each word is one name, except in the gazetteer's phrases, such as "North Korea". In a script
    without case, only countries are recognized as names.
    """
    spans = list(_iter_cased_names(output, language, sources))
    if _CASELESS_LETTER.search(output):
        spans += [match.span() for match in compile_country_pattern(language).finditer(output)]
    for start, end in sorted(spans):
        if not any(source.supports(output[start:end], language) for source in sources):
            yield start, end


def _iter_cased_names(
    output: str, language: str, sources: Sequence[SourceNames]
) -> Iterator[tuple[int, int]]:
    """Yield the span of each capitalized name that is not verbatim in one of `sources`."""
    matches = list(WORD.finditer(output))
    is_sentence_case = language not in NOUN_CAPITALIZING_LANGUAGES and _is_sentence_case(matches)
    # A name made of common words, such as "Supreme Court", can be checked only in one language.
    is_monolingual = any(source.language == language for source in sources)
    is_upper_case = output.isupper() and len(matches) > 2
    end = 0
    for index, match in enumerate(matches):
        word, start = match[0], match.start()
        if start < end or word == word.lower() or output[match.end() : match.end() + 1].isdecimal():
            continue
        words = _match_phrase(matches[index : index + _MAX_PHRASE_WORDS], language)
        end = matches[index + len(words) - 1].end()
        if any(source.has_words(words) for source in sources):
            continue
        if len(words) > 1:
            yield start, end
        elif len(words[0]) > 1 and not _is_common_abbreviation(words[0]):
            has_name_case = is_sentence_case and not _is_sentence_initial(matches, index)
            is_acronym = word.isupper() and not is_upper_case
            if is_acronym:
                is_name = len(words[0]) <= _MAX_ACRONYM_LENGTH
            else:
                is_name = has_name_case and is_monolingual
            if is_name or _is_proper_noun(word, language, default=has_name_case or is_acronym):
                yield start, end


def _is_common_abbreviation(word: str) -> bool:
    return word in _COMMON_ABBREVIATIONS or word.removesuffix("s") in _COMMON_ABBREVIATIONS


def _match_phrase(matches: Sequence[regex.Match[str]], language: str) -> list[str]:
    """Return the folded words of the longest gazetteer name at `matches[0]`, or that one word."""
    words = [fold_word(match[0]) for match in matches]
    while len(words) > 1 and not load_gazetteer(language).find_entities(words):
        words.pop()
    return words


def _is_proper_noun(word: str, language: str, *, default: bool) -> bool:
    """Return whether `word` is a name by its spelling, or `default` if there is no word list."""
    is_common = is_common_word(word, language)
    entities = load_gazetteer(language).find_entities([fold_word(word)])
    # The word lists have "german" in lower case, and cannot distinguish German nouns from places.
    if language not in NOUN_CAPITALIZING_LANGUAGES:
        entities = set(filter(is_country, entities))
    if (
        entities
        and len(word) > _MAX_PARTICLE_LENGTH
        and (has_capitalized_entry(word, language) or word.lower().endswith(_DEMONYM_ENDINGS))
    ):
        return True
    return default if is_common is None else not is_common


def _is_sentence_initial(matches: Sequence[regex.Match[str]], index: int) -> bool:
    match = matches[index]
    return index == 0 or bool(
        _SENTENCE_BOUNDARY.search(match.string, matches[index - 1].end(), match.start())
    )


def _is_sentence_case(matches: Sequence[regex.Match[str]]) -> bool:
    """Return whether over a third of the long words after the first are in lower case."""
    words = [match[0] for match in matches[1:] if len(match[0]) > _MAX_PARTICLE_LENGTH]
    return 3 * sum(map(str.islower, words)) > len(words)
