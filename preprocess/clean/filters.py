"""Filters that remove parts of an article's body: boilerplate, its headline, and stop words."""

import numpy as np
import regex
from numpy.typing import NDArray

from trunsum.errors import ParameterError, UserError
from trunsum.io.lines import read_lines
from trunsum.runtime.requirements import import_optional
from trunsum.text.languages import split_subtags
from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words, truncate_to_tokens

from ..common.minhash import Signatures, find_duplicate_clusters
from .config import CleanConfig

# By default, a line is boilerplate if it is in 1 of every 1,000 articles, and in at least 5.
_BOILERPLATE_THRESHOLD_DIVISOR = 1000
_MIN_DEFAULT_BOILERPLATE_THRESHOLD = 5

_MIN_DISTINCTIVE_TOKENS = 4  # A shorter headline is only a topic, which any body would mention.
_HEADLINE_SEPARATOR = regex.compile(
    r"""
    [\p{Pe}\p{Pf}"'་༌\ ]*+
    (?: [.!?:|]++ [\p{Pe}\p{Pf}"']*+ (?:\ |$)       # Not the decimal point in 3.5.
      | (?<=\ ) [-–—] \x20
      | [।॥།༎。！？؟۔᠃] [།༎\ \p{Pe}\p{Pf}]*+ )
    """,
    regex.VERBOSE,
)

# Particles, conjunctions and pronouns, but no negations, for languages that stopwordsiso lacks.
_BUNDLED_STOP_WORDS = {
    "ne": """र तथा वा एवं अनि पनि नै त भने तर कि को का की ले लाई मा बाट देखि सम्म लागि यो त्यो यी ती
        यस त्यस उक्त सो छ छन् हो हुन् थियो थिए भएको भएका रहेको रहेका""",
    "bo": "ཀྱི གྱི གི ཡི ཀྱིས གྱིས གིས ཡིས ཏུ དུ ལ ནས ནི དང ཀྱང ཡང ཏེ སྟེ ཅིང ཞིང ཞིག ཅིག དེ འདི",
    "ug": "ۋە بىلەن ھەم ياكى لېكىن ئەمما بىراق ئۈچۈن بۇ شۇ ئۇ ئۇلار يەنە بولسا بولۇپ ئىدى",
}
# Includes a Tibetan syllable's trailing tsheg, and a Mongolian stem's suffixes.
_WORD = regex.compile(r"(?P<word>\w[\w\u180e\u202f'’-]*)་?")


def find_boilerplate(
    line_hashes: NDArray[np.uint64],
    line_counts: NDArray[np.intp],
    signatures: Signatures,
    threshold: int | None,
) -> set[int]:
    """Return the hashes of lines that recur across articles, such as "All rights reserved".

    Args:
        line_hashes: The hashes of every article's distinct lines, concatenated.
        line_counts: The number of those hashes for each article.
        signatures: The articles' MinHash signatures.
        threshold: The minimum number of articles with a line. 0 finds no lines, and None derives
            the threshold from the number of articles.
    """
    article_count = len(signatures)
    if threshold is None:
        threshold = max(
            _MIN_DEFAULT_BOILERPLATE_THRESHOLD, article_count // _BOILERPLATE_THRESHOLD_DIVISOR
        )
    if not threshold or not _find_frequent_hashes(line_hashes, threshold):
        return set()
    # Duplicates count once, or every line of a frequently copied article would be boilerplate.
    # Equal lengths disable excerpt detection: a short article may be mostly its site's footer.
    lengths = np.ones(article_count, np.intp)
    is_retained = find_duplicate_clusters(signatures, lengths, CleanConfig.similarity).is_retained
    return _find_frequent_hashes(line_hashes[np.repeat(is_retained, line_counts)], threshold)


def remove_headline(title: str, text: str) -> str | None:
    """Remove the lines of `text` that equal `title`, and the first sentence if it does.

    A model trained on a body that contains its headline would only learn to copy. Equality is of
    tokens, so it ignores case and punctuation.

    Returns:
        The remaining text, or None if `text` starts with a distinctive `title` and the sentence
        continues, so that the headline cannot be removed safely.
    """
    title_tokens, max_length = tokenize_words(title), 2 * len(title) + 20
    lines = [
        line
        for line in text.split("\n")
        if len(line) > max_length or tokenize_words(line) != title_tokens
    ]
    prefix = truncate_to_tokens(lines[0][:max_length], len(title_tokens)) if lines else ""
    if prefix and tokenize_words(prefix) == title_tokens:
        if separator := _HEADLINE_SEPARATOR.match(lines[0], len(prefix)):
            lines[0] = lines[0][separator.end() :]
        elif len(title_tokens) >= _MIN_DISTINCTIVE_TOKENS:
            return None
    return "\n".join(filter(None, lines))


def contains_headline(title: str, text: str) -> bool:
    """Return whether `title` is distinctive and its tokens occur consecutively in `text`."""
    title_tokens = tokenize_words(title)
    if len(title_tokens) < _MIN_DISTINCTIVE_TOKENS:
        return False
    return f" {' '.join(title_tokens)} " in f" {' '.join(tokenize_words(text))} "


class StopWordFilter:
    """Removes the stop words that `config` selects, which are none by default.

    Raises:
        UserError: The language has no built-in list, or `config.stop_words_path` has no words.
    """

    def __init__(self, config: CleanConfig) -> None:
        words = _get_built_in_stop_words(config.lang) if config.remove_stop_words else []
        if config.stop_words_path:
            lines = read_lines(config.stop_words_path)
            words += [word for line in lines for word in regex.split(r"[\s,;]+(?<!\u202f)", line)]
        self._words = {normalize_text(word).rstrip("་").lower() for word in words} - {""}
        if config.stop_words_path and not self._words:
            raise UserError(f"{config.stop_words_path}: the file has no words")

    def filter_text(self, text: str) -> str:
        """Return `text` without stop words, or unchanged if it has no other words."""
        if not self._words:
            return text
        filtered = _WORD.sub(
            lambda match: "" if match["word"].lower() in self._words else match[0], text
        )
        lines = filter(_WORD.search, map(normalize_text, filtered.split("\n")))
        return "\n".join(lines) or text


def _find_frequent_hashes(hashes: NDArray[np.uint64], min_count: int) -> set[int]:
    unique_hashes, counts = np.unique(hashes, return_counts=True)
    return set(unique_hashes[counts >= min_count].tolist())


def _get_built_in_stop_words(lang: str) -> list[str]:
    language = split_subtags(lang)[0]
    if language in _BUNDLED_STOP_WORDS:
        return _BUNDLED_STOP_WORDS[language].split()
    if words := import_optional("stopwordsiso", "news").stopwords(language):
        return list(words)
    raise ParameterError(
        f"there is no built-in list of stop words for {lang}; give a file with `stop_words_path`",
        stop_words_path="--stop-words",
    )
