"""Reading articles, and sampling few-shot examples that do not leak an article's title."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trunsum.errors import ParameterError
from trunsum.io.header import find_name_indices
from trunsum.io.hints import append_flag_hint
from trunsum.io.records import (
    TextFile,
    detect_record_format,
    get_numbering_unit,
    read_full_records,
    read_records,
)
from trunsum.runtime.hashing import hash_text, splitmix64
from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words


class Article(NamedTuple):
    text: str
    title: str = ""
    location: str = ""  # its file and line, for error messages


class ExampleSampler:
    """Draws `shots` examples from `pool`, ranked by a hash of the seed, article and candidate.

    A sample is therefore independent of the other articles and of their order. Adding a record to
    `pool` changes few prompts, so the others still hit the cache.
    """

    def __init__(self, pool: Iterable[Article], shots: int, seed: int) -> None:
        self._shots, self._seed = shots, seed
        articles_by_text: dict[int, Article] = {}
        self._title_hashes_by_text: dict[int, set[int]] = defaultdict(set)
        for article in sorted(article for article in pool if article.text and article.title):
            text_hash = _hash_words(article.text)
            articles_by_text.setdefault(text_hash, article)
            self._title_hashes_by_text[text_hash].add(_hash_words(article.title))
        self._pool = list(articles_by_text.values())
        self._text_hashes = np.array(list(articles_by_text), dtype=np.uint64)
        self._title_hashes = np.array(
            [_hash_words(article.title) for article in self._pool], dtype=np.uint64
        )

    def sample_examples(self, article: Article) -> list[Article]:
        """Return examples whose texts and titles differ from those of `article`.

        Raises:
            ParameterError: The pool has fewer than `shots` such records.
        """
        if not self._shots:
            return []
        text_hash = _hash_words(article.text)
        # A record with the same text has one of these titles, so it is excluded too.
        excluded_titles = np.array(
            [_hash_words(article.title), *self._title_hashes_by_text.get(text_hash, ())],
            dtype=np.uint64,
        )
        candidates = np.flatnonzero(~np.isin(self._title_hashes, excluded_titles))
        if len(candidates) < self._shots:
            raise ParameterError(
                f"{article.location}: `shots` {self._shots} needs as many records with a different "
                f"text and title, and there are {len(candidates)}; give a larger `pool` or fewer "
                "`shots`",
                "shots",
                pool="--examples",
            )
        article_seed = np.uint64(hash_text(f"{self._seed} {text_hash}"))
        ranks = splitmix64(self._text_hashes[candidates] ^ article_seed)
        selected = np.argpartition(ranks, range(self._shots))[: self._shots]
        return [self._pool[candidates[index]] for index in selected]


def read_articles(file: TextFile, title_field: str, require_titles: bool) -> list[Article]:
    """Read the normalized articles of `file`.

    Args:
        file: The input. Without a `field`, each line is an article that has no title.
        title_field: The key or column of the title.
        require_titles: Whether a record without `title_field` is an error. Optional titles are
            still read, so that `ExampleSampler` can keep them out of prompts.
    """
    unit = get_numbering_unit(file.format or detect_record_format(file.path) or "lines")
    with append_flag_hint(file.path):
        return [
            Article(normalize_text(text), normalize_text(title), f"{file.path}, {unit} {number}")
            for number, text, title in _read_texts_and_titles(file, title_field, require_titles)
        ]


def _read_texts_and_titles(
    file: TextFile, title_field: str, require_titles: bool
) -> Iterator[tuple[int, str, str]]:
    options = file.format, file.encoding, file.sheet
    if file.field is None:
        yield from ((number, text, "") for number, text in enumerate(file, 1))
    elif require_titles:
        for number, (text, title) in read_records(file.path, [file.field, title_field], *options):
            yield number, text, title
    else:
        for number, (text,), other_fields in read_full_records(file.path, [file.field], *options):
            values = list(other_fields.values())
            titles = [values[index] for index in find_name_indices(title_field, list(other_fields))]
            yield number, text, str(titles[0] or "") if titles else ""


def _hash_words(text: str) -> int:
    """Hash the words of `text`, so that texts that are identical for ROUGE have equal hashes."""
    return hash_text(" ".join(tokenize_words(text)) or text)
