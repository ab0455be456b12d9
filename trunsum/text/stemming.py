"""Stemmers for ROUGE: Porter for English, as in rouge-score, and Snowball for other languages."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from trunsum.errors import UserError
from trunsum.runtime.direct_import import import_directly
from trunsum.text.languages import canonicalize_language, split_subtags

_SNOWBALL_NAMES = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nb": "norwegian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sv": "swedish",
}


class Stemmer(NamedTuple):
    name: str  # for ROUGE's signature
    stem: Callable[[str], str]


def create_stemmer(lang: str) -> Stemmer:
    """Return the stemmer for the language code `lang`.

    Raises:
        UserError: The language has no stemmer.
    """
    language = canonicalize_language(split_subtags(lang)[0])
    if language == "en":
        name, algorithm = "porter", import_directly("nltk.stem.porter").PorterStemmer()
    elif snowball_name := _SNOWBALL_NAMES.get(language):
        name = f"snowball-{snowball_name}"
        algorithm = import_directly("nltk.stem.snowball").SnowballStemmer(snowball_name)
    else:
        supported = ", ".join(sorted(["en", *_SNOWBALL_NAMES]))
        raise UserError(f"there is no stemmer for {lang!r}, only for {supported}")

    @lru_cache(maxsize=2**16)
    def stem_word(word: str) -> str:
        # ROUGE does not stem short words, and a word made only of affixes must not become empty.
        return (len(word) > 3 and algorithm.stem(word)) or word

    return Stemmer(name, stem_word)
