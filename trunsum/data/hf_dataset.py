"""Pairs from a Hugging Face data set, through the `datasets` library."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.io.header import Record, join_sentences, resolve_field_name
from trunsum.io.limits import MAX_RECORD_CHARACTERS, build_limit_error
from trunsum.runtime.requirements import import_optional

_BATCH_ROWS = 1000
_SPLIT_SYNONYMS = {"valid": ("validation", "dev", "val")}


def is_saved_dataset(path: Path) -> bool:
    """Return whether `save_to_disk` wrote `path`, from a `Dataset` or a `DatasetDict`."""
    return (path / "state.json").is_file() or (path / "dataset_dict.json").is_file()


@dataclass(frozen=True)
class DatasetSplit:
    """One split of a data set, in which `fields` name the texts of a pair.

    Attributes:
        path: An absolute directory, or a name on the hub.
        fields: Columns. `a.b` selects from a struct, and `de` also finds `translation.de`.
        split: A split's name, with an optional slice as in `train[:10%]`.
        config: The data set's configuration, which the hub calls a subset.
        revision: A commit or tag on the hub.
    """

    path: Path
    fields: tuple[str, ...]
    split: str
    config: str | None = None
    revision: str | None = None

    def __iter__(self) -> Iterator[Record]:
        dataset, offset = self._load_split()
        location = f"{self.path}, split {self.split}"
        try:
            names = [_resolve_column(field, dataset.column_names) for field in self.fields]
            columns = dataset.select_columns(list(dict.fromkeys(names))).with_format("arrow")
            rows = (row for batch in columns.iter(_BATCH_ROWS) for row in batch.to_pylist())
            for number, row in enumerate(rows, offset + 1):
                location = f"{self.path}, row {number}"
                texts = tuple(join_sentences(row[name], name) for name in names)
                if max(map(len, texts)) > MAX_RECORD_CHARACTERS:
                    raise build_limit_error("a text", MAX_RECORD_CHARACTERS)
                yield number, texts
        except UserError as error:
            raise UserError(f"{location}: {error}") from None

    def compute_checksum(self) -> str:
        """Return a hash of the pairs, which does not depend on how they are stored."""
        import xxhash

        digest = xxhash.xxh3_64()
        for _, texts in self:
            digest.update(json.dumps(texts).encode())
        return f"xxh3_64:{digest.hexdigest()}"

    def _load_split(self) -> tuple[Any, int]:
        """Return the selected rows, with structs flattened, and the index of the first."""
        datasets = import_optional("datasets", "datasets")
        name, bracket, row_slice = self.split.partition("[")
        try:
            if is_saved_dataset(self.path):
                splits = datasets.load_from_disk(str(self.path))
            else:
                splits = datasets.load_dataset(str(self.path), self.config, revision=self.revision)
            dataset = _select_split(splits, name) if isinstance(splits, dict) else splits
            instruction = datasets.ReadInstruction.from_spec(f"rows{bracket}{row_slice}")
            (rows,) = instruction.to_absolute({"rows": len(dataset)})
        # The library's errors, and those of pyarrow and the hub, have no common base class.
        except Exception as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            raise UserError(f"cannot load the data set {self.path}: {cause}") from error
        indices = range(len(dataset))[rows.from_ : rows.to]
        return (dataset.select(indices) if bracket else dataset).flatten(), indices.start


def _select_split(splits: dict[str, Any], name: str) -> Any:
    for candidate in name, *_SPLIT_SYNONYMS.get(name, ()):
        if candidate in splits:
            return splits[candidate]
    raise UserError(f"it has no split {name!r}; set `split` to one of {', '.join(splits)}")


def _resolve_column(field: str, columns: list[str]) -> str:
    translation = f"translation.{field}"
    is_translation = field not in columns and translation in columns
    return translation if is_translation else resolve_field_name(field, columns)
