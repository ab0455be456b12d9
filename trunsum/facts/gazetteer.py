"""The names that languages translate: countries, peoples, regions, cities, months and weekdays.

An entity is a string such as "DE", "DE-BY" or "month-3". Names come from CLDR and ISO 3166-2.
"""

import gettext
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import regex

from trunsum.facts.locales import load_locales
from trunsum.facts.spelling import ENDING, MIN_STEM_LENGTH, fold_word, fold_words

# Short forms, irregular demonyms and exonyms that neither source has. They apply in any language.
_EXTRA_NAMES = {
    "US": "US, USA, America, Amerika, Washington, अमेरिका, أمريكا, アメリカ, 米国, США, ཨ་རི",
    "GB": "UK, Britain, British, Briton, Brit, Brite, Großbritannien, बेलायत, بريطانيا, 英国",
    "CN": "ཀྲུང་གོ",
    "KP": "朝鲜, 北朝鮮",
    "CH": "Swiss",
    "DK": "Dane, Däne",
    "NL": "Holland",
    "TR": "Turkey",
    "BY": "Weißrussland",
    "MK": "Macedonia, Mazedonien",
    "CZ": "Czech Republic",
    "EU": "EU, UE, Europe, Europa, 欧盟, 欧洲, ヨーロッパ, युरोप, أوروبا",
    "UN": "UN, UNO, ONU",
    "AE": "UAE, VAE",
    "GB-SCT": "Scot, Scottish, Schotte",
    "GB-WLS": "Wales, Welsh, Waliser",
    "GB-ENG": "English, Englisch",
    "DE-SN": "Saxony",
    "DE-NI": "Lower Saxony",
    "ES-CT": "Catalonia, Catalan, Katalonien, Katalane",
    "UA-43": "Crimea, Krim",
    "Munich": "Munich, München, Münchner",
    "Cologne": "Cologne, Köln",
    "Nuremberg": "Nuremberg, Nürnberg",
    "CH-GE": "Geneva",
    "IT-FI": "Florence",
    "IT-MI": "Milan",
    "IT-NA": "Naples",
    "IT-VE": "Venice",
    "ECB": "ECB, EZB, BCE",
    "IMF": "IMF, IWF, FMI",
    "ISIS": "IS, ISIS, ISIL, Islamic State, Islamischer Staat, Daesh",
    "GOP": "GOP, Republican, Republikaner",
    "Christmas": "Christmas, Xmas, Weihnachten, Noël, Navidad",
}
# Languages whose name is not a demonym of the country that has the most speakers.
_NON_DEMONYM_LANGUAGES = {"ar", "en", "fa", "pt", "rn", "sg", "sn", "sw"}
# Réunion, Saint Martin and Tonga, whose folded names or stems more often are other words.
_AMBIGUOUS_COUNTRIES = {"MF", "RE", "SX", "TO"}
_MIN_CASELESS_NAME_LENGTH = 5  # in folded letters
_MAX_ENDING_LENGTH = 10
_QUALIFIER = re.compile(r" [-(\[].*")  # as in "Congo - Kinshasa"
_REMOVED_ENDING = regex.compile(r"(?:isch|istan|en|(?<=i)um|(?<=r)n|[aeiouy])$")


class Gazetteer:
    """One language's names, as tuples of folded words, and their entities."""

    def __init__(self, names: Iterator[tuple[str, str]]) -> None:
        self._entities_by_name: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._entities_by_stem: dict[str, set[str]] = defaultdict(set)
        self._names_by_entity: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for entity, name in names:
            if words := tuple(fold_words(_QUALIFIER.sub("", name))):
                self._entities_by_name[words].add(entity)
                self._names_by_entity[entity].add(words)
                if len(words) == 1 and len(words[0]) >= MIN_STEM_LENGTH:
                    self._entities_by_stem[strip_ending(words[0])].add(entity)

    def get_names(self, entity: str) -> set[tuple[str, ...]]:
        return self._names_by_entity.get(entity, set())

    def find_entities(self, words: Sequence[str]) -> set[str]:
        """Return the entities that the folded `words` name, or that one word is derived from."""
        if entities := self._entities_by_name.get(tuple(words)):
            return entities
        *head, last = words
        min_length = max(MIN_STEM_LENGTH, len(last) - _MAX_ENDING_LENGTH)
        for length in reversed(range(min_length, len(last))):
            stem, ending = last[:length], last[length:]
            if ENDING.fullmatch(ending):
                entities = self._entities_by_name.get((*head, stem))
                if entities := entities or (None if head else self._entities_by_stem.get(stem)):
                    return entities
        return set()


def strip_ending(word: str) -> str:
    """Return the part of a folded name that its derivatives share: "syrien" gives "syri"."""
    stem = _REMOVED_ENDING.sub("", word)
    return stem if len(stem) >= MIN_STEM_LENGTH else word


def is_country(entity: str) -> bool:
    return len(entity) == 2 and entity not in _AMBIGUOUS_COUNTRIES


@cache
def compile_country_pattern(language: str) -> regex.Pattern[str]:
    """Return a pattern for the country names that `language` writes in a script without case.

    In a script with spaces, a name starts a word. Short ones are left out, as they are often
    other words too.
    """
    names = [
        name.rstrip("་།")
        for entity, name in _iter_cldr_names(language)
        if is_country(entity) and name.upper() == name.lower()
        if len(fold_word(name)) >= _MIN_CASELESS_NAME_LENGTH
    ]
    return regex.compile(r"(?:\b|(?=[\p{Han}\p{Katakana}]))\L<names>", names=names)


@cache
def load_gazetteer(language: str) -> Gazetteer:
    """Return the countries, peoples, major cities, months and weekdays of `language`."""
    return Gazetteer(_iter_cldr_names(language))


@cache
def load_subdivision_gazetteer(language: str) -> Gazetteer:
    """Return the states and provinces. It is separate because it is larger and rarely needed."""
    import pycountry

    codes = [language, *{"zh": ["zh_CN"]}.get(language, [])]
    catalog = gettext.translation("iso3166-2", pycountry.LOCALES_DIR, codes, fallback=True)
    return Gazetteer(
        (subdivision.code, catalog.gettext(subdivision.name).removesuffix("州"))
        for subdivision in pycountry.subdivisions
    )


def _iter_cldr_names(language: str) -> Iterator[tuple[str, str]]:
    from babel.core import get_global

    for entity, names in _EXTRA_NAMES.items():
        yield from ((entity, name) for name in names.split(", "))
    likely_codes = get_global("likely_subtags")
    for locale in load_locales(language):
        for territory, name in locale.territories.items():
            if territory not in ("001", "ZZ"):  # "world" and "unknown region"
                yield territory, name
        for code, name in locale.languages.items():
            if len(code) == 2 and code not in _NON_DEMONYM_LANGUAGES:
                territory = likely_codes.get(code, "").rpartition("_")[2]
                if likely_codes.get(f"und_{territory}", "").startswith(f"{code}_"):
                    yield territory, name
        for zone in get_global("zone_territories"):
            default_name = zone.rpartition("/")[2].replace("_", " ")
            yield zone, locale.time_zones.get(zone, {}).get("city", default_name)
        for context in ("format", "stand-alone"):
            for number, name in locale.months[context]["wide"].items():
                yield f"month-{number}", name
            for number, name in locale.days[context]["wide"].items():
                yield f"weekday-{number}", name
