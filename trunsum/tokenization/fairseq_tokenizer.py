"""The dictionaries of stock fairseq, and the tokenizer of a model that was imported from it."""

import json
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.lines import read_lines
from trunsum.tokenization.special_tokens import SPECIAL_TOKENS, UNK
from trunsum.tokenization.tokenizers import SPACE_MARK, SentencePiece, piece_to_bytes, unpack_files

# The subword types, which are also the suffixes of their files in the tokenizer's archive.
SENTENCEPIECE_SUBWORDS, BPE_SUBWORDS = "spm", "codes"
TOKENS_FILE = "tokens.json"
BPE_MARK = "@@"  # it ends every subword of a word but the last

_END_OF_WORD = "</w>"
_DICTIONARY_LINE = re.compile(r"(.+) -?\d+( #fairseq:overwrite)?")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MAX_WORD_LENGTH, _WORD_CACHE_SIZE = 200, 2**18

Segmenter = Callable[[str], list[str]]


def read_dictionary(path: Path) -> list[str]:
    """Return the token of each id of a dict.txt, starting with the special tokens."""
    tokens = list(SPECIAL_TOKENS)
    for number, line in enumerate(read_lines(path), 1):
        if match := _DICTIONARY_LINE.fullmatch(line.rstrip()):
            tokens.append(match[1])
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected a token, a space and a count")
    return tokens


def detect_subword_type(tokens: Sequence[str]) -> str | None:
    """Return the segmentation that a dictionary's marks show, or None if it has whole words."""
    sentencepiece_count = sum(token.startswith(SPACE_MARK) for token in tokens)
    bpe_count = sum(token.endswith(BPE_MARK) for token in tokens)
    if 100 * max(sentencepiece_count, bpe_count) < len(tokens):  # any large corpus has a few
        return None
    return SENTENCEPIECE_SUBWORDS if sentencepiece_count > bpe_count else BPE_SUBWORDS


def list_token_bytes(tokens: Sequence[str], subword_type: str | None) -> list[bytes]:
    """Return the UTF-8 of each token, so that concatenation gives the text."""
    if subword_type == SENTENCEPIECE_SUBWORDS:
        return [piece_to_bytes(token, bool(_BYTE_TOKEN.fullmatch(token))) for token in tokens]
    words = (f"{token} " for token in tokens)
    return [
        (word.removesuffix(f"{BPE_MARK} ") if subword_type else word).encode() for word in words
    ]


class FairseqTokenizer:
    """Segments text as the model's training data was, and looks up each token.

    Args:
        archive: From `pack_files`: `TOKENS_FILE`, and unless the text is pre-tokenized, a `source`
            and a `target` file of one subword type.

    Attributes:
        unknown_bytes: How fairseq prints <unk>, which such a model may generate.
    """

    def __init__(self, archive: bytes) -> None:
        files = unpack_files(archive)
        self.names: list[str] = json.loads(files.pop(TOKENS_FILE))
        self.subword_type = next((name.partition(".")[2] for name in files), None)
        token_bytes = list_token_bytes(self.names, self.subword_type)
        self.unknown_bytes = token_bytes[UNK]
        self.token_bytes = [b""] * len(SPECIAL_TOKENS) + token_bytes[len(SPECIAL_TOKENS) :]
        self._ids = {name: index for index, name in enumerate(self.names)}
        self._segmenters = [
            build_segmenter(self.subword_type, files.get(f"{side}.{self.subword_type}", b""))
            for side in ("source", "target")
        ]

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]:
        segment, ids = self._segmenters[as_target], self._ids
        return [[ids.get(token, UNK) for token in segment(text)] for text in texts]


def build_segmenter(subword_type: str | None, model: bytes) -> Segmenter:
    """Return the function from a text to its tokens, for a sentencepiece `model` or BPE codes."""
    if subword_type == SENTENCEPIECE_SUBWORDS:
        processor = SentencePiece(model).processor
        return lambda text: processor.encode(text, out_type=str)
    return BpeSegmenter(model.decode()).segment_text if subword_type else str.split


class BpeSegmenter:
    """Applies the codes of subword-nmt, in both of its versions, or of fastBPE."""

    def __init__(self, codes: str) -> None:
        rows = [line.split(" ") for line in codes.split("\n")]
        has_header = rows[0][0] == "#version:"
        self._ranks: dict[tuple[str, str], int] = {}
        for index, row in enumerate(rows):
            if row == [""] or (has_header and not index):
                continue
            if len(row) not in (2, 3) or not all(map(str.isdecimal, row[2:])):
                raise UserError(f"line {index + 1}: expected two subwords and an optional count")
            self._ranks.setdefault((row[0], row[1]), index)
        # In subword-nmt's first version, which has no header, the end of a word is its own symbol.
        self._has_end_symbol = any(second == _END_OF_WORD for _, second in self._ranks)
        self._get_subwords = lru_cache(_WORD_CACHE_SIZE)(self._segment_word)

    def segment_text(self, text: str) -> list[str]:
        """Return the subwords of `text`, which may already be segmented."""
        words = text.replace(f"{BPE_MARK} ", "").split()
        # Merging takes quadratic time, so a run of text without spaces is divided first.
        return [
            subword
            for word in words
            for start in range(0, len(word), _MAX_WORD_LENGTH)
            for subword in self._get_subwords(word[start : start + _MAX_WORD_LENGTH])
        ]

    def _segment_word(self, word: str) -> list[str]:
        symbols = [*word, _END_OF_WORD]
        if not self._has_end_symbol:
            symbols[-2:] = ["".join(symbols[-2:])]
        while ranks := [self._ranks.get(pair, math.inf) for pair in pairwise(symbols)]:
            if min(ranks) == math.inf:
                break
            index = ranks.index(min(ranks))
            symbols[index : index + 2] = ["".join(symbols[index : index + 2])]
        *first, last = filter(None, [*symbols[:-1], symbols[-1].removesuffix(_END_OF_WORD)])
        return [*(symbol + BPE_MARK for symbol in first), last]
