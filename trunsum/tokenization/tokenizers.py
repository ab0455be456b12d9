"""Tokenizers, each with its own piece ids: sentencepiece, and those of imported models.

An imported tokenizer runs without transformers. It is stored as a zip of the original's tokenizer
files and configuration, which the vocabulary carries through prepared data to a fine-tuned model,
so that the model can be exported again.
"""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Protocol

from sentencepiece import SentencePieceProcessor

from trunsum.errors import UserError
from trunsum.runtime.requirements import import_optional

SPACE_MARK = "\u2581"  # how sentencepiece writes a space


class Tokenizer(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    @property
    def token_bytes(self) -> Sequence[bytes]:
        """Each piece's UTF-8, which may be part of a character. Special tokens have none."""

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]: ...


def piece_to_bytes(name: str, is_byte: bool) -> bytes:
    """Return the UTF-8 of a piece in sentencepiece's notation, such as "▁the" or "<0xE0>"."""
    return bytes.fromhex(name[3:5]) if is_byte else name.replace(SPACE_MARK, " ").encode()


class SentencePiece:
    def __init__(self, model: bytes) -> None:
        self.processor = SentencePieceProcessor()
        self.processor.load_from_serialized_proto(model)  # unlike the constructor, rejects b""

    @cached_property
    def names(self) -> list[str]:
        return self.processor.id_to_piece(list(range(len(self.processor))))

    @cached_property
    def token_bytes(self) -> list[bytes]:
        processor = self.processor
        return [
            b""
            if processor.is_control(piece) or processor.is_unknown(piece)
            else piece_to_bytes(name, processor.is_byte(piece))
            for piece, name in enumerate(self.names)
        ]

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]:
        rows = self.processor.encode(texts, num_threads=thread_count)
        for row, text in enumerate(texts):
            if SPACE_MARK in text:
                rows[row] = self._encode_with_literal_marks(text)
        return rows

    def _encode_with_literal_marks(self, text: str) -> list[int]:
        """Encode U+2581 as bytes if the tokenizer has them. It would decode as a space."""
        processor = self.processor
        # LF is its placeholder, since normalized text has none.
        sentinel, *mark_ids = (
            processor.piece_to_id(f"<0x{byte:02X}>") for byte in f"\n{SPACE_MARK}".encode()
        )
        pieces = processor.encode(text.replace(SPACE_MARK, "\n"))
        if not processor.is_byte(sentinel) or sentinel not in pieces:
            return processor.encode(text)
        return [part for piece in pieces for part in (mark_ids if piece == sentinel else [piece])]


# Byte-level BPE writes a printable byte as itself, and the others as U+0100 and up.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {256 + n: byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_SPECIAL = re.compile(r"<s>|</s>|<pad>|<unk>|<mask>|>>\w+<<")
_WORD = re.compile(" ?[^ ]+")
_MAX_WORD_LENGTH, _WORD_CACHE_SIZE = 200, 2**18


def pack_files(files: dict[str, bytes]) -> bytes:
    """Zip `files` deterministically, so that equal files give an equal fingerprint."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name in sorted(files):
            writer.writestr(zipfile.ZipInfo(name), files[name])
    return archive.getvalue()


def unpack_files(archive: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as reader:
        names = reader.namelist()
        return {name: reader.read(name) for name in names if re.fullmatch(r"\w[\w.-]*", name)}


def open_tokenizer(archive: bytes) -> Tokenizer:
    """Load an imported tokenizer from the result of `pack_files`."""
    files = unpack_files(archive)
    if "tokenizer.json" in files:
        return JsonTokenizer(files["tokenizer.json"].decode())
    shared_model = files.get("sentencepiece.bpe.model", b"")
    models = files.get("source.spm", shared_model), files.get("target.spm", shared_model)
    if "vocab.json" not in files or not all(models):
        raise UserError("its tokenizer has neither a tokenizer.json nor a sentencepiece model")
    return SentencePieceWithVocabFile(models, json.loads(files["vocab.json"]))


class JsonTokenizer:
    """The tokenizer.json of BART, mBART, NLLB and XLM-R, on the `tokenizers` library."""

    def __init__(self, json_text: str) -> None:
        self._tokenizer = import_optional("tokenizers", "hf").Tokenizer.from_str(json_text)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "</s>" in an article is text
        self._decoder_type = type(self._tokenizer.decoder).__name__
        if self._decoder_type not in ("ByteLevel", "Metaspace"):
            raise UserError(f"its tokenizer has the unsupported decoder {self._decoder_type}")
        pre_tokenizer = self._tokenizer.pre_tokenizer
        self._splits_at_spaces = pre_tokenizer and len(pre_tokenizer.pre_tokenize_str("a b")) == 2
        self._tokenize_word = lru_cache(_WORD_CACHE_SIZE)(self._tokenize_text)

    @cached_property
    def names(self) -> list[str]:
        return _list_by_id(self._tokenizer.get_vocab())

    @cached_property
    def token_bytes(self) -> list[bytes]:
        added_tokens = self._tokenizer.get_added_tokens_decoder()
        has_byte_fallback = getattr(self._tokenizer.model, "byte_fallback", False)

        def get_bytes(piece: int, name: str) -> bytes:
            if piece in added_tokens:
                return b"" if added_tokens[piece].special else name.encode()
            if self._decoder_type == "ByteLevel":
                return name.translate(_BYTES).encode("latin-1", "ignore")
            return piece_to_bytes(name, has_byte_fallback and name.startswith("<0x"))

        return [get_bytes(*entry) for entry in enumerate(self.names)]

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]:
        return [self._tokenize_by_word(text) for text in texts]

    def _tokenize_by_word(self, text: str) -> list[int]:
        """Tokenize through a cache of words, which is many times as fast on natural text."""
        if not (self._splits_at_spaces and text.isprintable()):  # other spaces may join words
            return self._tokenize_text(text)
        words = _WORD.findall(text)
        if max(map(len, words), default=0) > _MAX_WORD_LENGTH:  # a script without spaces
            return self._tokenize_text(text)
        return list(chain.from_iterable(map(self._tokenize_word, words)))

    def _tokenize_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids


class SentencePieceWithVocabFile:
    """Marian's and M2M-100's: a sentencepiece model for each side, numbered by one vocab.json."""

    def __init__(self, models: tuple[bytes, bytes], ids: dict[str, int]) -> None:
        self._processors = [SentencePiece(model).processor for model in models]
        self._ids = ids
        self.names = _list_by_id(ids)
        self.token_bytes = [
            b"" if _SPECIAL.fullmatch(name) else piece_to_bytes(name, False) for name in self.names
        ]

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]:
        rows = self._processors[as_target].encode(texts, out_type=str, num_threads=thread_count)
        return [[piece for name in row for piece in self._get_piece_ids(name)] for row in rows]

    def _get_piece_ids(self, name: str) -> list[int]:
        """Fall back to characters for the rare pieces that vocab.json omits, instead of <unk>."""
        if name in self._ids:
            return [self._ids[name]]
        return [self._ids.get(character, self._ids["<unk>"]) for character in name]


def _list_by_id(ids: dict[str, int]) -> list[str]:
    names = [""] * (max(ids.values()) + 1)
    for name, piece in ids.items():
        names[piece] = name
    return names
