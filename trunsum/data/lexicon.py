"""The lexicon file: the probable translations of each piece, as editable text.

Line 1 is a JSON header. Every other line holds a source piece, a target piece and a probability,
separated by tabs.
"""

import csv
import json
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from xopen import xopen

from trunsum.errors import UserError
from trunsum.io.lines import read_lines
from trunsum.io.versioned import FileFormat
from trunsum.tokenization.vocabulary import Vocabulary

Translations = dict[int, dict[int, float]]  # source id -> target id -> probability


def _read_rows(path: Path) -> Iterator[list[str]]:
    """Yield each line's fields, without the padding and quoting that a spreadsheet adds."""
    is_quoted = False
    for index, line in enumerate(read_lines(path)):
        if index == 0:  # the header has quotation marks, so any CSV writer quotes it
            is_quoted = line.startswith('"')
        try:
            fields = next(csv.reader([line], "excel-tab")) if is_quoted else line.split("\t")
        except csv.Error as error:
            raise UserError(f"{path}, line {index + 1}: {error}") from None
        fields = [field.strip(" ") for field in fields]  # a piece has "▁" for a space
        while fields and not fields[-1]:
            fields.pop()
        yield fields


def _read_header(path: Path) -> object:
    return json.loads("".join(next(_read_rows(path), [])))


LEXICON = FileFormat("trunsum lexicon", 1, "trunsum-preprocess lexicon", _read_header)


def read_lexicon(path: Path, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Return the target ids and their probabilities, both [vocabulary size, maximum entry count].

    Each row of probabilities sums to 1. A piece with no entry maps to itself, so names and numbers
    are copied.

    Raises:
        UserError: The file has an invalid line, or was made for another `vocabulary`.
    """
    LEXICON.check_header(path, vocabulary.fingerprint)
    translations = _read_translations(path, vocabulary)
    max_entries = max(map(len, translations.values()), default=1)
    target_ids = np.arange(len(vocabulary), dtype=np.int64)[:, None].repeat(max_entries, axis=1)
    weights = np.zeros(target_ids.shape)
    weights[:, 0] = 1
    for source_id, entries in translations.items():
        target_ids[source_id, : len(entries)] = list(entries)
        weights[source_id, : len(entries)] = list(entries.values())
    return target_ids, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def write_lexicon(path: Path, vocabulary: Vocabulary, translations: Translations) -> None:
    """Write `translations`, compressed if the extension of `path` names a compression format."""
    pieces = _escape_symbols(vocabulary)
    with xopen(path, "wt", encoding="utf-8", threads=0) as file:
        file.write(json.dumps(LEXICON.build_header(vocabulary.fingerprint)) + "\n")
        for source_id, entries in translations.items():
            for target_id, probability in entries.items():
                file.write(f"{pieces[source_id]}\t{pieces[target_id]}\t{probability:.4g}\n")


def _read_translations(path: Path, vocabulary: Vocabulary) -> Translations:
    ids_by_piece = {piece: index for index, piece in enumerate(_escape_symbols(vocabulary))}
    translations: Translations = defaultdict(dict)
    for line_number, fields in islice(enumerate(_read_rows(path), 1), 1, None):
        if not fields:
            continue
        try:
            source_id, target_id, probability = _parse_entry(fields, ids_by_piece)
            if target_id in translations[source_id]:
                raise UserError("duplicate entry for this pair of pieces")
        except UserError as error:
            raise UserError(f"{path}, line {line_number}: {error}") from None
        translations[source_id][target_id] = probability
    return translations


def _parse_entry(fields: list[str], ids_by_piece: dict[str, int]) -> tuple[int, int, float]:
    if len(fields) != 3:
        raise UserError(
            "expected a source piece, a target piece and a probability, separated by tabs"
        )
    *pieces, probability_text = fields
    source_piece, target_piece = (
        piece if piece in ids_by_piece else unicodedata.normalize("NFC", piece) for piece in pieces
    )
    for piece in (source_piece, target_piece):
        if piece not in ids_by_piece:
            raise UserError(f"the vocabulary has no piece {piece!r}")
    try:
        probability = float(probability_text.replace(",", "."))
    except ValueError:
        probability = math.nan
    if not 0 < probability <= 1:
        raise UserError(f"expected a probability above 0 and at most 1, got {probability_text!r}")
    return ids_by_piece[source_piece], ids_by_piece[target_piece], probability


def _escape_symbols(vocabulary: Vocabulary) -> list[str]:
    """Return each id's symbol, with Python escapes for backslashes and non-printing characters."""
    return ["".join(repr(character)[1:-1] for character in symbol) for symbol in vocabulary.symbols]
