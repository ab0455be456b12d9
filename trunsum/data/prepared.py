"""The prepared-data directory: a vocabulary, and the memory-mapped token ids of each corpus.

data.json                          the corpora, their sizes and the dtype of an id
NAME/SPLIT.{source,target}.ids     the ids of all texts, concatenated
NAME/SPLIT.{source,target}.ends    the end offset of each text, as 64-bit integers
NAME/SPLIT.references.jsonl        for valid and test, each original target as a JSON string

A refiner's source is the draft, </s>, and the article. A text to denoise is stored without noise.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from trunsum.errors import UserError
from trunsum.io.json_lines import encode_json_line
from trunsum.io.stored import check_keys
from trunsum.io.versioned import DirectoryFormat
from trunsum.tokenization.vocabulary import Direction, Vocabulary

PREPARED_DATA = DirectoryFormat(
    "prepared data", 1, "data.json", "trunsum-preprocess prepare", has_checksums=True
)
SPLITS = ("train", "valid", "test")
_OFFSET_DTYPE = "<i8"


class PreparedData:
    """A directory that `trunsum-preprocess prepare` wrote.

    Attributes:
        directory: Its path.
        vocabulary: The vocabulary of all its ids.
        corpora: The corpora by name, in the manifest's order.

    Raises:
        UserError: `directory` is not prepared data, is damaged, or has a newer format.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        index = PREPARED_DATA.read_index(self.directory)
        index_path = self.directory / PREPARED_DATA.index_file
        check_keys(index, str(index_path), ["id_type", "corpora"], optional=index.keys())
        self.vocabulary = Vocabulary.load(self.directory)
        corpora = (
            Corpus.from_dict(entry, f"{index_path}: corpora[{position}]")
            for position, entry in enumerate(index["corpora"])
        )
        self.corpora = {corpus.name: corpus for corpus in corpora}
        self._id_dtype = get_id_dtype(self.vocabulary)
        if index["id_type"] != self._id_dtype:  # NumPy would accept even "O", for raw pointers
            raise UserError(
                f"{index_path} is damaged: id_type is {index['id_type']!r}, "
                f"expected {self._id_dtype!r}"
            )

    def split(self, corpus_name: str, split: str) -> "Split":
        """Open one split of one corpus, as in `split("titles", "test")`.

        Raises:
            UserError: The corpus or the split does not exist.
        """
        available = [
            f"{split_name}.{corpus.name}"
            for corpus in self.corpora.values()
            for split_name in corpus.sizes
        ]
        if f"{split}.{corpus_name}" not in available:
            raise UserError(
                f"{self.directory} has no {split}.{corpus_name}, only {', '.join(available)}"
            )
        return Split(self.directory.absolute() / corpus_name / split, self._id_dtype)

    def resolve_subset(self, name: str) -> tuple[str, list["Corpus"]]:
        """Return the split and the corpora that a subset `name` selects.

        `test` selects every corpus that has that split, `test.a` one corpus, and `test.a+b` two.
        The list is empty if any named corpus lacks the split.
        """
        split, _, selection = name.removesuffix(".").partition(".")
        available = [corpus for corpus in self.corpora.values() if split in corpus.sizes]
        if not selection:
            return split, available
        requested_names = set(selection.split("+"))
        selected = [corpus for corpus in available if corpus.name in requested_names]
        return split, selected if len(selected) == len(requested_names) else []


@dataclass(frozen=True)
class Corpus:
    """One entry of `corpora` in data.json."""

    name: str
    task: str
    source_lang: str
    target_lang: str
    weight: float
    sizes: dict[str, int]  # the pair count of each split that exists
    refiner_omits_source: bool = False  # true for a refine corpus that has drafts but no articles

    @classmethod
    def from_dict(cls, stored: object, location: str = "corpus") -> Self:
        """Build a corpus from its stored form. Errors start with `location`."""
        required_keys = "name", "task", "source_lang", "target_lang", "weight", "sizes"
        entry = check_keys(stored, location, required_keys, optional=["draft_alone"])
        return cls(
            name=entry["name"],
            task=entry["task"],
            source_lang=entry["source_lang"],
            target_lang=entry["target_lang"],
            weight=entry["weight"],
            sizes=entry["sizes"],
            refiner_omits_source=entry.get("draft_alone", False),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "task": self.task,
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "weight": self.weight,
            "sizes": self.sizes,
            "draft_alone": self.refiner_omits_source,
        }

    @property
    def direction(self) -> Direction:
        return Direction.from_corpus(self.task, self.source_lang, self.target_lang)


class Split:
    """The pairs of one split: `source[i]` and `target[i]` are the token ids of pair i."""

    def __init__(self, path_prefix: Path, id_dtype: str) -> None:
        self._path_prefix = path_prefix
        self.source = TokenSequences(Path(f"{path_prefix}.source"), id_dtype)
        self.target = TokenSequences(Path(f"{path_prefix}.target"), id_dtype)

    def __len__(self) -> int:
        return len(self.source)

    def references(self) -> list[str]:
        """Return the targets of a valid or test split, exactly as in the user's files."""
        with Path(f"{self._path_prefix}.references.jsonl").open("rb") as lines:
            return [json.loads(line) for line in lines]


class TokenSequences:
    """One side of a split: the ids of each text, without control tokens or EOS."""

    def __init__(self, path_prefix: Path, id_dtype: str) -> None:
        self._path_prefix, self._id_dtype = path_prefix, id_dtype
        self._ids = _map_array(Path(f"{path_prefix}.ids"), id_dtype)
        self._end_offsets = _map_array(Path(f"{path_prefix}.ends"), _OFFSET_DTYPE)

    def __len__(self) -> int:
        return len(self._end_offsets)

    def __getitem__(self, index: int) -> np.ndarray:
        end = self._end_offsets[index]
        start = self._end_offsets[index - 1] if index % len(self) else 0
        return self._ids[start:end].astype(np.int64)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self._end_offsets, prepend=0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the path, so that loader processes map the files instead of copying them."""
        return TokenSequences, (self._path_prefix, self._id_dtype)


class SplitWriter:
    """Appends to the files of one split, a chunk at a time."""

    def __init__(self, directory: Path, corpus_name: str, split: str) -> None:
        self._path_prefix = directory / corpus_name / split
        self._path_prefix.parent.mkdir(exist_ok=True)
        self._id_counts = {"source": 0, "target": 0}

    def add_ids(self, side: str, ids: np.ndarray, lengths: np.ndarray) -> None:
        """Append texts to one side.

        Args:
            side: "source" or "target".
            ids: The concatenated ids of the texts, in the dtype from `get_id_dtype`.
            lengths: The number of ids in each text.
        """
        end_offsets = self._id_counts[side] + np.cumsum(lengths)
        self._id_counts[side] += len(ids)
        self._append_bytes(f"{side}.ids", ids.tobytes())
        self._append_bytes(f"{side}.ends", end_offsets.astype(_OFFSET_DTYPE).tobytes())

    def add_references(self, texts: Iterable[str]) -> None:
        """Append the original targets of a valid or test split."""
        lines = (encode_json_line(text, ascii_only=True) for text in texts)
        self._append_bytes("references.jsonl", b"".join(lines))

    def _append_bytes(self, suffix: str, content: bytes) -> None:
        with Path(f"{self._path_prefix}.{suffix}").open("ab") as file:
            file.write(content)


def write_prepared_index(
    directory: Path, vocabulary: Vocabulary, corpora: Iterable[Corpus]
) -> None:
    """Write the vocabulary and data.json. Call this last: data.json lists every file's size."""
    vocabulary.save(directory)
    entries = [corpus.to_dict() for corpus in corpora]
    PREPARED_DATA.write_index(directory, {"id_type": get_id_dtype(vocabulary), "corpora": entries})


def get_id_dtype(vocabulary: Vocabulary) -> str:
    """Return the NumPy dtype in which the ids of `vocabulary` are stored."""
    return "<u2" if len(vocabulary) <= 2**16 else "<u4"


def _map_array(path: Path, dtype: str) -> np.ndarray:
    if path.stat().st_size == 0:  # mmap refuses an empty file
        return np.empty(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r"))  # a plain array slices faster than a memmap
