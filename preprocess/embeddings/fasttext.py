"""fastText vectors: trained on the data's pieces, or read from a pretrained .bin or .vec file."""

import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from pathlib import Path

import numpy as np

from trunsum.errors import UserError
from trunsum.io.lines import read_lines
from trunsum.runtime.requirements import import_optional
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import Vocabulary

_MIN_TRAINED_WIDTH = 32
_MAX_TRAINED_WIDTH = 300  # as in the published vectors; a wider model gets a projection of them
_MIN_PIECE_COUNT = 5  # fastText's default; the vector of a rarer piece is mostly noise
_TRAINING_TOKEN_BUDGET = 15_000_000  # over all epochs
_MAX_EPOCHS = 10
_NGRAM_LENGTH = 5  # as in the published vectors; shorter n-grams group pieces by form, not meaning
_SEPARATOR_ESCAPES = {code: f"<0x{code:02X}>" for code in b" \n\r\t\v\f\0"}

# fastText 0.9.3 initializes a tenth of its input matrix for each thread, and leaves the rest as
# malloc returned it, which gives NaNs. So it runs in a new process, where large blocks are zeroed
# pages and glibc is told to zero the others. That also lets a signal interrupt training.
_ZEROED_MALLOC_ENVIRONMENT = {"MALLOC_PERTURB_": "255"}
_TRAINING_PROGRAM = """
import json, sys, fasttext, numpy
model = fasttext.train_unsupervised(**json.loads(sys.argv[1]))
numpy.savez(sys.argv[2], words=model.words, vectors=[model[word] for word in model.words])
"""

_BINARY_MAGIC = 793712314
# The magic number, the width, the model type, and the bucket, word and label counts.
_BINARY_HEADER = struct.Struct("<i4xi24xii20xii")
_MATRIX_HEADER = struct.Struct("<qq")  # the row and column counts
_SUPERVISED_MODEL_TYPE = 3
_MIN_FILE_WIDTH = 2  # `build_embedding_matrix` removes one direction
_MAX_INVALID_WORDS, _MAX_INVALID_FRACTION = 3, 0.01  # more than both suggests another encoding


def train_piece_vectors(
    texts: Sequence[np.ndarray], vocabulary: Vocabulary, width: int
) -> dict[int, np.ndarray]:
    """Return a vector for each id that is frequent enough in `texts`.

    Pieces take the role of fastText's words, so the text needs no spaces between words.
    """
    import_optional("fasttext", "fasttext")
    id_counts = np.bincount(np.concatenate(texts), minlength=1)
    if id_counts.max() < _MIN_PIECE_COUNT:
        raise UserError(f"too little training text: no piece occurs {_MIN_PIECE_COUNT} times")
    words = np.array([piece.translate(_SEPARATOR_ESCAPES) for piece in vocabulary.symbols], object)
    vectors = _train_word_vectors(
        (" ".join(words[text]) for text in texts),
        model="cbow",
        dim=min(max(width, _MIN_TRAINED_WIDTH), _MAX_TRAINED_WIDTH),
        epoch=min(max(_TRAINING_TOKEN_BUDGET // int(id_counts.sum()), 1), _MAX_EPOCHS),
        minCount=_MIN_PIECE_COUNT,
        minn=_NGRAM_LENGTH,
        maxn=_NGRAM_LENGTH,
        t=1e-3,  # the default, for words in a web crawl, would discard most pieces
        bucket=10 * len(vocabulary),  # the default is sized for millions of words
        label=" ",  # no word has this prefix, so none is taken for a label
        thread=1,  # more threads would race, and make the result nondeterministic
        verbose=0,
    )
    return {
        index: vectors[word] for index, word in enumerate(words) if index > UNK and word in vectors
    }


def _train_word_vectors(lines: Iterable[str], **settings: object) -> dict[str, np.ndarray]:
    """Run `fasttext.train_unsupervised(**settings)` on `lines`, and return each word's vector."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "text.txt"), Path(directory, "vectors.npz")
        with input_path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        keywords = json.dumps(settings | {"input": str(input_path)})
        process = subprocess.run(
            [sys.executable, "-P", "-c", _TRAINING_PROGRAM, keywords, output_path],
            env=os.environ | _ZEROED_MALLOC_ENVIRONMENT,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2] or "memory may have run out"
            raise UserError(f"fastText failed with status {process.returncode}: {cause}")
        with np.load(output_path) as arrays:
            return dict(zip(arrays["words"].tolist(), arrays["vectors"], strict=True))


def read_word_vectors(path: Path, words: Set[str]) -> dict[str, np.ndarray]:
    """Return the non-zero vectors that the file provides for `words`.

    A .bin file also composes vectors for unknown words from character n-grams. Any other file is
    read in the .vec text format, which has only complete words.

    Raises:
        UserError: The file is truncated, or is not in fastText's format.
    """
    if ".bin" in path.suffixes[-2:-1] and path.suffix != ".vec":
        raise UserError(f"{path} is a compressed model; decompress it first")
    read_vectors = _read_binary_vectors if path.suffix == ".bin" else _read_text_vectors
    return {word: vector for word, vector in read_vectors(path, words).items() if vector.any()}


def _read_binary_vectors(path: Path, words: Set[str]) -> dict[str, np.ndarray]:
    _check_binary_layout(path)
    fasttext = import_optional("fasttext", "fasttext")
    try:
        model = fasttext.load_model(str(path))
    except (ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"cannot read {path} as fastText word vectors: {cause}") from None
    return {word: model[word] for word in words}


def _check_binary_layout(path: Path) -> None:
    """Check the magic number, and that the file ends with a complete output matrix.

    fastText checks no read: on a truncated file it loops forever, or returns uninitialized memory.
    """
    with path.open("rb") as file:
        header = file.read(_BINARY_HEADER.size).ljust(_BINARY_HEADER.size, b"\0")
        magic, width, model_type, *counts = _BINARY_HEADER.unpack(header)
        if magic != _BINARY_MAGIC or width < _MIN_FILE_WIDTH or min(counts) < 0:
            raise UserError(f"{path} is not a fastText model")
        bucket_count, word_count, label_count = counts
        row_count = label_count if model_type == _SUPERVISED_MODEL_TYPE else word_count
        row_bytes = width * np.float32().itemsize
        offset = path.stat().st_size - row_count * row_bytes - _MATRIX_HEADER.size
        file.seek(max(offset, 0))
        has_output_matrix = file.read(_MATRIX_HEADER.size) == _MATRIX_HEADER.pack(row_count, width)
    if not has_output_matrix or offset < (word_count + bucket_count) * row_bytes:
        raise UserError(f"{path} is truncated or quantized; get the complete .bin file")


def _read_text_vectors(path: Path, words: Set[str]) -> dict[str, np.ndarray]:
    """Parse only the lines of `words`, since the file may have millions.

    A word in invalid UTF-8 is skipped: some published files have words cut inside a character.
    """
    lines = read_lines(path, errors="replace")
    header = next(lines, "").split()
    if len(header) != 2 or not all(map(str.isdecimal, header)) or int(header[1]) < _MIN_FILE_WIDTH:
        raise UserError(f"{path}, line 1: expected a .vec file's word count and vector width")
    declared_count, width = map(int, header)
    vectors, word_count = {}, 0
    invalid_count = first_invalid_line = non_ascii_count = 0
    for line_number, line in enumerate(lines, 2):
        word_count += bool(line)
        word, _, numbers = line.partition(" ")
        if "\ufffd" in word:
            invalid_count += 1
            first_invalid_line = first_invalid_line or line_number
            continue
        non_ascii_count += not word.isascii()
        # Words are sorted by frequency, so the first one with a given normal form is kept.
        if (word := normalize_text(word)) in words and word not in vectors:
            vectors[word] = _parse_vector(numbers, width, f"{path}, line {line_number}")
    if invalid_count > max(_MAX_INVALID_WORDS, _MAX_INVALID_FRACTION * word_count, non_ascii_count):
        raise UserError(
            f"{path}, line {first_invalid_line}: this word and {invalid_count - 1:,} others are "
            "not valid UTF-8; save the file as UTF-8"
        )
    if word_count < declared_count:
        raise UserError(
            f"{path} is truncated: line 1 declares {declared_count:,} words, "
            f"but it has {word_count:,}"
        )
    return vectors


def _parse_vector(numbers: str, width: int, location: str) -> np.ndarray:
    with suppress(ValueError):
        vector = np.array(numbers.split(), np.float32)
        if len(vector) == width and np.isfinite(vector).all():
            return vector
    raise UserError(f"{location}: expected a word and {width} numbers")
