"""The file of initial embeddings: one matrix in safetensors format, with a row for each id."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from trunsum.errors import UserError
from trunsum.io.versioned import FileFormat
from trunsum.tokenization.vocabulary import Vocabulary

_TENSOR_KEY = "embeddings"


def _read_header(path: Path) -> object:
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata()
    except SafetensorError as error:
        raise ValueError from error


EMBEDDINGS = FileFormat("trunsum embeddings", 1, "trunsum-preprocess embeddings", _read_header)


def read_embeddings(path: Path, vocabulary: Vocabulary, width: int) -> np.ndarray:
    """Return the float32 matrix of shape [vocabulary size, width].

    Raises:
        UserError: The file is damaged, or was made for another `vocabulary` or `width`.
    """
    EMBEDDINGS.check_header(path, vocabulary.fingerprint)
    matrix = load_file(path).get(_TENSOR_KEY, np.empty(0))
    if matrix.shape[:-1] != (len(vocabulary),) or not np.isfinite(matrix).all():
        raise UserError(f"{path} is damaged: expected {len(vocabulary):,} rows of finite numbers")
    if matrix.shape[1] != width:
        raise UserError(
            f"{path} has width {matrix.shape[1]}, but the model has width {width}; "
            f"run `trunsum-preprocess embeddings` with --width {width}"
        )
    return matrix.astype(np.float32)


def write_embeddings(path: Path, vocabulary: Vocabulary, matrix: np.ndarray) -> None:
    """Write `matrix` as float32, with a header that identifies `vocabulary`."""
    tensors = {_TENSOR_KEY: np.ascontiguousarray(matrix, np.float32)}
    path.write_bytes(save(tensors, EMBEDDINGS.build_header(vocabulary.fingerprint)))
