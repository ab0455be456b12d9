"""Text to the model's ids, including text that the main tokenizer would lose or fragment.

An extension is a small lossless tokenizer trained on the user's corpus. It encodes the runs of its
own characters. The first extension also encodes every character that the main tokenizer alters.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.tokenizers import SentencePiece, Tokenizer

# Prepended to text that continues a word, where a tokenizer would otherwise start a new one.
_SENTINEL = "\U000f0000"


@dataclass(frozen=True, repr=False)
class TokenizerExtension:
    model: bytes  # a serialized sentencepiece model
    model_ids: list[int]  # the model's id for each of its pieces
    characters: str


def build_run_pattern(characters: str) -> str:
    """Return a pattern for consecutive words in `characters`, each with its leading space."""
    return f"(?: ?[{re.escape(characters)}]+)+"


class Encoder:
    """The main tokenizer and its extensions. It is thread-safe.

    Attributes:
        parts: Each tokenizer with its model ids: the main one, and then the extensions.
    """

    def __init__(
        self, tokenizer: Tokenizer, model_ids: list[int], extensions: Sequence[TokenizerExtension]
    ) -> None:
        self.parts: list[tuple[Tokenizer, list[int]]] = [(tokenizer, model_ids)]
        self.parts += [(SentencePiece(e.model), e.model_ids) for e in extensions]
        self._is_renumbered = model_ids != list(range(len(model_ids)))
        parts_by_character = {" ": 0} | {
            character: part
            for part, extension in enumerate(extensions, 1)
            for character in extension.characters
        }
        # Both are indexed by `as_target`, and are updated as new characters appear.
        self._parts_by_character = [parts_by_character, dict(parts_by_character)]
        self._run_patterns: list[re.Pattern[str] | None] = [None, None]
        self._run_pattern_lock = threading.Lock()
        self._decompositions: dict[tuple[int, int], list[int]] = {}

    def encode(self, texts: list[str], thread_count: int, as_target: bool) -> list[list[int]]:
        tokenizer = self.parts[0][0]
        if len(self.parts) == 1:
            rows = tokenizer.encode(texts, thread_count, as_target)
            if isinstance(tokenizer, SentencePiece) and not self._is_renumbered:
                return rows
            return [self._to_model_ids(0, row) for row in rows]
        with self._run_pattern_lock:
            pattern = self._update_run_pattern(texts, as_target)
        return [list(chain.from_iterable(self._encode_runs(t, pattern, as_target))) for t in texts]

    def find_lossy_characters(self, characters: Sequence[str], as_target: bool) -> str:
        """Return those of `characters` that the main tokenizer drops, replaces or maps to <unk>."""
        token_bytes = self.parts[0][0].token_bytes
        return "".join(
            character
            for character in characters
            if character != " "
            and character.encode()
            != b"".join(token_bytes[i] for i in self._tokenize_continuation(character, as_target))
        )

    def get_token_bytes(self, vocab_size: int) -> list[bytes]:
        """Return the UTF-8 of each model id, which is empty for an id that is not text."""
        token_bytes = [b""] * vocab_size
        for tokenizer, model_ids in self.parts:
            for model_id, piece in zip(model_ids, tokenizer.token_bytes, strict=False):
                if model_id > UNK:
                    token_bytes[model_id] = piece
        return token_bytes

    @cached_property
    def ids_by_bytes(self) -> dict[bytes, int]:
        """A character with both a byte token and a piece maps to the piece, which comes later."""
        return {
            piece: model_id
            for tokenizer, model_ids in reversed(self.parts)
            for model_id, piece in zip(model_ids, tokenizer.token_bytes, strict=False)
            if piece and model_id > UNK
        }

    def _update_run_pattern(self, texts: list[str], as_target: bool) -> re.Pattern[str]:
        """Return a pattern for `texts` whose group n matches a run of extension n's characters."""
        parts, pattern = self._parts_by_character[as_target], self._run_patterns[as_target]
        unseen = sorted(set(_SENTINEL).union(*texts) - parts.keys())
        if unseen or not pattern:
            lossy = self.find_lossy_characters(unseen, as_target)
            parts |= dict.fromkeys(unseen, 0) | dict.fromkeys(lossy, 1)
            groups = (
                build_run_pattern("".join(c for c in parts if parts[c] == part) or "\n")
                for part in range(1, len(self.parts))
            )
            pattern = re.compile("|".join(map("({})".format, groups)))
            self._run_patterns[as_target] = pattern
        return pattern

    def _encode_runs(
        self, text: str, run_pattern: re.Pattern[str], as_target: bool
    ) -> Iterator[list[int]]:
        def encode_gap(start: int, end: int) -> list[int]:
            if start == end:
                return []
            if start:
                return self._to_model_ids(
                    0, self._tokenize_continuation(text[start:end], as_target)
                )
            return self._to_model_ids(0, self._tokenize_text(0, text[:end], as_target))

        offset = 0
        for run in run_pattern.finditer(text):
            yield encode_gap(offset, run.start())
            part, words = run.lastindex or 0, run[0] if run.start() else f" {run[0]}"
            yield self._to_model_ids(part, self._tokenize_text(part, words, as_target))
            offset = run.end()
        yield encode_gap(offset, len(text))

    def _tokenize_text(self, part: int, text: str, as_target: bool) -> list[int]:
        return self.parts[part][0].encode([text], 1, as_target)[0]

    def _tokenize_continuation(self, text: str, as_target: bool) -> list[int]:
        piece_ids = self._tokenize_text(0, _SENTINEL + text, as_target)
        return piece_ids[self._sentinel_lengths[as_target] :]

    @cached_property
    def _sentinel_lengths(self) -> list[int]:
        return [len(self._tokenize_text(0, _SENTINEL, as_target)) for as_target in (False, True)]

    def _to_model_ids(self, part: int, piece_ids: list[int]) -> list[int]:
        model_ids, unmapped = self.parts[part][1], self._unmapped_pieces[part]
        if unmapped.isdisjoint(piece_ids):
            return [model_ids[piece_id] for piece_id in piece_ids]
        return [
            model_id
            for i in piece_ids
            for model_id in (self._decompose_piece(part, i) if i in unmapped else [model_ids[i]])
        ]

    @cached_property
    def _unmapped_pieces(self) -> list[set[int]]:
        """For each part: trimmed pieces, and special tokens, which some tokenizers find in text."""
        return [
            {
                piece_id
                for piece_id, piece in enumerate(tokenizer.token_bytes)
                if not piece or model_ids[piece_id] == UNK
            }
            for tokenizer, model_ids in self.parts
        ]

    def _decompose_piece(self, part: int, piece_id: int) -> list[int]:
        """Encode an unmapped piece's text greedily, with the longest pieces that the model has."""
        if (part, piece_id) not in self._decompositions:
            tokenizer, model_ids = self.parts[part]
            piece = tokenizer.token_bytes[piece_id]
            remainder, ids = piece or tokenizer.names[piece_id].encode(), []
            # With an extension no character is unknown, so <unk> is the literal text "<unk>".
            if model_ids[piece_id] == UNK and not piece and len(self.parts) == 1:
                remainder, ids = b"", [UNK]
            while remainder:
                sizes = range(len(remainder), 0, -1)
                size = next((n for n in sizes if remainder[:n] in self.ids_by_bytes), 1)
                ids.append(self.ids_by_bytes.get(remainder[:size], UNK))
                remainder = remainder[size:]
            self._decompositions[part, piece_id] = ids
        return self._decompositions[part, piece_id]
