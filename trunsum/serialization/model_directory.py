"""The model directory: config.json, model.safetensors and the vocabulary. It needs no torch."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from trunsum.errors import UserError
from trunsum.io.versioned import DirectoryFormat
from trunsum.models.config import ModelConfig
from trunsum.serialization.metadata import METADATA_KEY, ModelMetadata
from trunsum.text.model_languages import infer_input_languages
from trunsum.tokenization.tokenizers import unpack_files
from trunsum.tokenization.vocabulary import Vocabulary

CARD_FILE = "README.md"
RANKERS_KEY = "rankers"  # in config.json: a ranker for each output language
MODEL_DIRECTORY = DirectoryFormat(
    "a trunsum model",
    1,
    "config.json",
    "trunsum export",
    has_checksums=True,
    editable_files=(CARD_FILE,),
    added_keys=(RANKERS_KEY,),
)
WEIGHTS_FILE = "model.safetensors"
REFINER_DIRECTORY = "refiner"  # a nested model directory, for a refiner that is a separate model
_BLOCK_SIZE = 2**16  # weights


@dataclass(frozen=True)
class ModelDirectory:
    path: Path
    config: ModelConfig
    vocabulary: Vocabulary
    metadata: ModelMetadata

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read everything but the weights.

        Raises:
            UserError: `path` is not a complete model directory of a supported version.
        """
        index = replace(
            MODEL_DIRECTORY, writer_command="trunsum export` or `trunsum import"
        ).read_index(path)
        index_path = path / MODEL_DIRECTORY.index_file
        config = ModelConfig.from_dict(index.get("model"), f"{index_path}: model")
        metadata = ModelMetadata.from_dict(index.get(METADATA_KEY), f"{index_path}: {METADATA_KEY}")
        vocabulary = Vocabulary.load(path)
        if metadata.is_imported and not metadata.input_languages:
            metadata = _add_input_languages(metadata, vocabulary)
        return cls(path.absolute(), config, vocabulary, metadata)

    def write(self, weights: dict[str, np.ndarray]) -> None:
        """Write all files. `path` should be a staging directory from `MODEL_DIRECTORY.create`."""
        self.path.mkdir(exist_ok=True)
        (self.path / WEIGHTS_FILE).write_bytes(safetensors.numpy.save(weights))
        self.vocabulary.save(self.path)
        index = {"model": self.config.to_dict(), METADATA_KEY: self.metadata.to_dict()}
        MODEL_DIRECTORY.write_index(self.path, index)

    def read_weights(self) -> dict[str, np.ndarray]:
        """Return all weights, in fp32 and under fairseq's state-dict keys."""
        return dict(self.open_weights())

    def open_weights(self) -> "LazyWeights":
        """Return a mapping that reads each weight on access, to keep peak memory low."""
        try:
            return LazyWeights(safe_open(self.path / WEIGHTS_FILE, "numpy"))
        except SafetensorError as error:
            raise UserError(f"{self.path / WEIGHTS_FILE} is damaged: {error}") from error

    def compute_checksum(self) -> str:
        """Return the weights' SHA-256, which distinguishes models with the same config."""
        with (self.path / WEIGHTS_FILE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _add_input_languages(metadata: ModelMetadata, vocabulary: Vocabulary) -> ModelMetadata:
    """Derive what earlier versions of `trunsum import` did not store from the original's files."""
    files = unpack_files(vocabulary.tokenizer_model)
    default_language = "en" if json.loads(files["config.json"])["model_type"] == "bart" else None
    source = json.loads(files.get("tokenizer_config.json", "{}")).get("source_lang")
    input_languages = {
        task: infer_input_languages(task, languages, source, default_language)
        for task, languages in metadata.languages_by_task.items()
    }
    return replace(metadata, input_languages=input_languages)


class LazyWeights(Mapping[str, np.ndarray]):
    def __init__(self, file: Any) -> None:
        self._file, self._names = file, dict.fromkeys(file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def iter_row_blocks(self, name: str) -> Iterator[np.ndarray]:
        """Yield copies of consecutive rows of the matrix `name`, each small enough for a cache."""
        matrix = self._file.get_slice(name)
        row_count, column_count = matrix.get_shape()
        block_rows = max(1, _BLOCK_SIZE // column_count)
        for start in range(0, row_count, block_rows):
            yield matrix[start : min(start + block_rows, row_count)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
