"""Match a name in a source, allowing for inflection, translation and transliteration."""

import re
from collections.abc import Sequence
from functools import cached_property

import regex

from trunsum.facts.gazetteer import (
    is_country,
    load_gazetteer,
    load_subdivision_gazetteer,
    strip_ending,
)
from trunsum.facts.locales import load_locales
from trunsum.facts.spelling import (
    MIN_STEM_LENGTH,
    WORD,
    fold_word,
    fold_words,
    has_derivational_endings,
    is_inflection,
    is_respelling,
    is_transliteration,
)

_LATIN_LETTER = regex.compile(r"\p{Latin}")
# Scripts in which a foreign name, once romanized, is too dissimilar to its Latin spelling.
_INCOMPARABLE_LETTER = regex.compile(r"[\p{Han}\p{Tibetan}]")
_CAPITALIZED_PHRASE = regex.compile(r"(?:\b\p{Lu}[\w'’.]*+[ &-]*+(?:\p{Ll}{1,3} ){0,2})+")
_NUMERIC_DATE = regex.compile(r"(?<!\d)(\d\d?)[./-](\d\d?)(?:[./-]|(?<=\d{4}-\d\d-\d\d))")
_MIN_COMPOUND_PART_LENGTH = 5
_ENGLISH_ADJECTIVE = regex.compile("(.{5,}?)(?:i?ans?|ics?|ese|ish)")
_ABBREVIATION_LENGTH = 3  # as in "Oct" and "Dems"; a longer one matches as a stem
_SCRIPT_SAMPLE_LENGTH = 500


class SourceNames:
    """The words of one source text. Its analyses are computed lazily, and cached."""

    def __init__(self, text: str, language: str) -> None:
        self.language = language
        self._text = text
        self._words = WORD.findall(text)
        self._folded_text = f" {' '.join(map(fold_word, self._words))} "
        self._support_cache: dict[tuple[str, str], bool] = {}

    def has_words(self, words: Sequence[str]) -> bool:
        """Return whether the source has the folded `words`, consecutively and uninflected."""
        if len(words) == 1 and len(words[0]) <= 3:  # "US" is not "us"
            return words[0] in self._non_lower_words
        return f" {' '.join(words)} " in self._folded_text

    def supports(self, name: str, language: str) -> bool:
        """Return whether `name`, of `language`, matches the source or cannot be compared to it."""
        if (name, language) not in self._support_cache:
            self._support_cache[name, language] = self._match_name(name, language)
        return self._support_cache[name, language]

    @cached_property
    def _non_lower_words(self) -> dict[str, str]:
        """The words that may be names, by their folded forms."""
        return {fold_word(word): word for word in self._words if not word.islower()}

    @cached_property
    def _initials(self) -> list[str]:
        phrases = _CAPITALIZED_PHRASE.findall(self._text)
        return [
            fold_word("".join(regex.findall(pattern, phrase)))
            for phrase in phrases
            for pattern in (r"\p{Lu}", r"(?<![\w'’])\w")
        ]

    @cached_property
    def _date_months(self) -> set[str]:
        """The entities of the months that numeric dates may state, in either order of fields."""
        fields = (field for date in _NUMERIC_DATE.findall(self._text) for field in date)
        return {f"month-{int(field)}" for field in fields}

    def _match_name(self, name: str, language: str) -> bool:
        words = fold_words(name)
        entities = load_gazetteer(language).find_entities(words)
        if self.has_words(words) or self._has_entity(entities, language):
            return True
        if self._has_acronym(name) or self._date_months & entities:
            return True
        if any(map(self._is_listed_country, entities)):
            # A similar spelling in one script is another country, as Australia is for Austria.
            return self._has_name(words) or self._has_transliteration(name)
        if len(words) > 1:
            return all(self.supports(word, language) for word in WORD.findall(name))
        if self._has_variant(words[0], language) or self._has_transliteration(name):
            return True
        if language == self.language:
            return False
        if not self._is_comparable(name):
            return True
        entities = load_subdivision_gazetteer(language).find_entities(words)
        return self._has_entity(entities, language)

    def _is_comparable(self, name: str) -> bool:
        """Return False if the source could spell `name` in a form that no rule matches."""
        if self._uses_script(_INCOMPARABLE_LETTER) or _INCOMPARABLE_LETTER.match(name):
            return False
        # Other scripts spell out an acronym's letters.
        return not name.isupper() or bool(_LATIN_LETTER.match(name)) == self._uses_script(
            _LATIN_LETTER
        )

    def _is_listed_country(self, entity: str) -> bool:
        # Tibetan spells foreign countries in too many ways.
        locales = [] if self.language == "bo" else load_locales(self.language)
        return is_country(entity) and any(entity in locale.territories for locale in locales)

    def _uses_script(self, letter: regex.Pattern[str]) -> bool:
        """Return whether `letter` matches over a third of the letters that start the source."""
        sample = self._text[:_SCRIPT_SAMPLE_LENGTH]
        return 3 * len(letter.findall(sample)) > sum(map(str.isalpha, sample))

    def _has_entity(self, entities: set[str], language: str) -> bool:
        gazetteers = [load_gazetteer(self.language), load_gazetteer(language)]
        if any(regex.match("[A-Z]{2}-", entity) for entity in entities):
            gazetteers.append(load_subdivision_gazetteer(self.language))
        return any(
            self._has_name(words)
            for gazetteer in gazetteers
            for entity in entities
            for words in gazetteer.get_names(entity)
        )

    def _has_name(self, words: Sequence[str]) -> bool:
        """Return whether the source has the folded `words`, inflected or in a compound."""
        if len("".join(words)) < MIN_STEM_LENGTH:
            return self.has_words(words)
        stems = list(map(strip_ending, words))
        if len(stems[0]) < _MIN_COMPOUND_PART_LENGTH:
            stems[0] = f" {stems[0]}"
        if not all(stem in self._folded_text for stem in stems):
            return False
        pattern = r"\S{0,4} ?".join(map(re.escape, stems))
        return len(stems) == 1 or re.search(pattern, self._folded_text) is not None

    def _has_acronym(self, name: str) -> bool:
        """Return whether `name` is the initials of a source phrase, or a reordered acronym."""
        if not name.removesuffix("s").isupper():
            return False
        letters = fold_word(name.removesuffix("s"))
        return any(letters in initials for initials in self._initials) or any(
            word.isupper() and sorted(folded) == sorted(letters)
            for folded, word in self._non_lower_words.items()
        )

    def _has_variant(self, word: str, language: str) -> bool:
        """Return whether the source has the folded `word` inflected, respelled or unabridged."""
        boundary = " " if len(word) < _MIN_COMPOUND_PART_LENGTH else ""
        if len(word) >= MIN_STEM_LENGTH and boundary + word in self._folded_text:
            return True
        # The source's adjective may be in lower case, as "andalusisch" is for "Andalusian".
        adjective = _ENGLISH_ADJECTIVE.fullmatch(word)
        if adjective and f" {adjective[1]}" in self._folded_text:
            return True
        is_cross_lingual, singular = language != self.language, word.removesuffix("s")
        # `ENDING` lacks most languages' endings, so for those any short one is accepted.
        checks_endings = {language, self.language} <= {"de", "en"}
        return any(
            (
                is_inflection(word, other)
                and (not checks_endings or has_derivational_endings(word, other))
            )
            or (len(singular) == _ABBREVIATION_LENGTH and other.startswith(singular))
            or is_respelling(word, other, is_cross_lingual=is_cross_lingual)
            for other in self._non_lower_words
        )

    def _has_transliteration(self, name: str) -> bool:
        """Return whether the source has each word of `name`, if just one is in Latin letters."""
        is_latin = bool(_LATIN_LETTER.match(name))
        source_words = [
            folded
            for folded, word in self._non_lower_words.items()
            if bool(_LATIN_LETTER.match(word)) != is_latin and not _INCOMPARABLE_LETTER.match(word)
        ]
        return not name.isupper() and all(
            any(
                is_transliteration(word, other) if is_latin else is_transliteration(other, word)
                for other in source_words
            )
            for word in fold_words(name)
        )
