"""The texts in a data-bin, the directory that stock `fairseq-preprocess` writes."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trunsum.errors import UserError
from trunsum.tokenization.fairseq_tokenizer import (
    detect_subword_type,
    list_token_bytes,
    read_dictionary,
)
from trunsum.tokenization.special_tokens import EOS

_PAIR_FILE_NAME = re.compile(r"[^.]+\.(([^.]+)-([^.]+))\.(\2|\3)\.bin")
_MMAP_MAGIC, _LEGACY_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_DTYPES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def is_data_bin(path: Path) -> bool:
    return any(path.glob("dict.*txt"))


def is_binarized(path: Path) -> bool:
    """Return whether `path` is one side of a split, such as train.de-en.de.bin."""
    return path.suffix == ".bin" and path.with_suffix(".idx").is_file()


def list_language_pairs(directory: Path) -> list[tuple[str, str]]:
    """Return the --source-lang and --target-lang of each pair that `directory` has files for."""
    matches = (_PAIR_FILE_NAME.fullmatch(path.name) for path in directory.iterdir())
    return sorted({(match[2], match[3]) for match in matches if match})


def find_split_files(
    directory: Path, split: str, languages: tuple[str, str]
) -> list[tuple[Path, Path]]:
    """Return the source and target files of `split`, with train1, train2 and so on for train.

    The files are those of `languages`, in either order, or else of the directory's only pair.

    Raises:
        UserError: The pair is ambiguous, or it lacks a side of `split`.
    """
    pairs = list_language_pairs(directory)
    candidates = [pair for pair in (languages, languages[::-1]) if pair in pairs][:1] or pairs
    if len(candidates) != 1:
        raise UserError(
            f"{directory} has no binarized files for {'-'.join(languages)}; "
            "name the files as {source: FILE.bin, target: FILE.bin}"
        )
    (pair,) = candidates
    source, target = languages if pair == languages[::-1] else pair
    files: list[tuple[Path, Path]] = []
    for index in itertools.count() if split == "train" else [0]:
        prefix = f"{split}{index or ''}.{'-'.join(pair)}"
        paths = directory / f"{prefix}.{source}.bin", directory / f"{prefix}.{target}.bin"
        if files and not paths[0].exists():
            break
        for path in paths:
            if not is_binarized(path):
                raise UserError(f"{path} or its .idx file not found")
        files.append(paths)
    return files


def read_binarized_texts(path: Path, join_subwords: bool) -> Iterator[str]:
    """Yield each text of a .bin file. A word that its dictionary lacks is "<unk>".

    Args:
        path: The file, beside its .idx file and its dictionary.
        join_subwords: Whether to undo a segmentation by sentencepiece or BPE.

    Raises:
        UserError: A file is missing, damaged or in an unsupported format.
    """
    language = path.name.split(".")[2:-1]  # none in a monolingual data-bin
    dictionary_path = path.with_name(".".join(["dict", *language, "txt"]))
    tokens = read_dictionary(dictionary_path)
    token_bytes = list_token_bytes(tokens, detect_subword_type(tokens) if join_subwords else None)
    token_bytes[EOS] = b""
    try:
        for number, ids in enumerate(_read_sequences(path), 1):
            if ids and not 0 <= min(ids) <= max(ids) < len(tokens):
                raise ValueError(f"line {number} has an id that {dictionary_path.name} lacks")
            yield b"".join([token_bytes[index] for index in ids]).decode(errors="ignore").strip(" ")
    except (LookupError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def _read_sequences(path: Path) -> Iterator[list[int]]:
    """Read --dataset-impl mmap, which is the default, or the older lazy and cached."""
    index = path.with_suffix(".idx").read_bytes()
    if index.startswith(_MMAP_MAGIC):
        dtype, count, first_id = index[17], int.from_bytes(index[18:26], "little"), 0
        offsets = np.append(0, np.frombuffer(index, "<i4", count, 26).cumsum(dtype=np.int64))
    elif index.startswith(_LEGACY_MAGIC):
        _, dtype, _, count, _ = np.frombuffer(index, "<i8", 5, 8).tolist()
        offsets, first_id = np.frombuffer(index, "<i8", count + 1, 48 + 8 * (count + 1)), 1
    else:
        raise ValueError("its .idx file is not of --dataset-impl mmap, lazy or cached")
    ids = np.asarray(np.memmap(path, _DTYPES[dtype], "r")) if count else np.empty(0)
    if offsets[-1] != len(ids):
        raise ValueError(f"it has {len(ids):,} ids, but its .idx file lists {offsets[-1]:,}")
    for start, end in itertools.pairwise(offsets):
        yield (ids[start:end] - first_id).tolist()
