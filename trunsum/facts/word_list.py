"""simplemma's word lists, converted once to files that load in milliseconds.

simplemma's own format takes 0.2 seconds to load for English, and several for some languages,
which would delay the start of every `trunsum summarize`.
"""

from bisect import bisect_left
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.runtime.cache_directory import get_cache_directory

_FORMAT_VERSION = 1
_MAX_PRONOUN_LENGTH = 3  # "me" is a common word, although its lemma "I" has a capital


class WordList:
    """Inflected words. A word that always has a capital is listed only with it."""

    def __init__(self, sorted_lines: bytes) -> None:
        self._data = sorted_lines  # UTF-8, with a line break after each word

    def __bool__(self) -> bool:
        return bool(self._data)

    def __contains__(self, word: str) -> bool:
        line = word.encode(errors="replace")
        offset = bisect_left(range(len(self._data)), line, key=self._get_line)
        return offset < len(self._data) and self._get_line(offset) == line

    def _get_line(self, offset: int) -> bytes:
        return self._data[self._data.rfind(b"\n", 0, offset) + 1 : self._data.find(b"\n", offset)]


@cache
def load_word_list(language: str) -> WordList:
    """Return the words of `language`; the list is empty if simplemma lacks the language."""
    name = f"{language}-simplemma{version('simplemma')}-v{_FORMAT_VERSION}.txt"
    # The cache is optional: there may be no home directory, or it may be read-only.
    with suppress(OSError, RuntimeError):
        return WordList((get_cache_directory() / "words" / name).read_bytes())
    data = _convert_word_list(language)
    with suppress(OSError, RuntimeError, UserError):
        directory = get_cache_directory() / "words"
        directory.mkdir(parents=True, exist_ok=True)
        with write_file_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(data)
    return WordList(data)


def _convert_word_list(language: str) -> bytes:
    from simplemma.strategies.dictionaries import DefaultDictionaryFactory

    try:
        lemmas = DefaultDictionaryFactory(cache_max_size=0).get_dictionary(language)
    except ValueError:
        return b""
    words = (
        word
        for word, lemma in lemmas.items()
        if lemma.islower() or not word.islower() or len(word) <= _MAX_PRONOUN_LENGTH
    )
    return "".join(f"{word}\n" for word in sorted(words)).encode()
