"""Converting a trained model's vocabulary to a tokenizer.json that needs no custom class.

A tokenizer.json has a single model. That is the original tokenizer's, which may be a unigram model
or operate on bytes, so the normalizer segments the text that belongs to a `TokenizerExtension`: it
brackets each character, then joins adjacent brackets, one BPE merge at a time. The model only
looks up the contents of each bracket.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from trunsum.errors import UserError
from trunsum.pretrained.export_config import GenerationConfigBuilder
from trunsum.runtime.requirements import import_optional
from trunsum.text.normalize import SUBSTITUTIONS, WHITESPACE
from trunsum.tokenization.special_tokens import BOS, EOS, PAD, UNK
from trunsum.tokenization.tokenizers import SPACE_MARK, SentencePiece, unpack_files
from trunsum.tokenization.vocabulary import SENTENCEPIECE, Vocabulary

tokenizers = import_optional("tokenizers", "hf")
Regex, Replace = tokenizers.Regex, tokenizers.normalizers.Replace
decoders, pre_tokenizers = tokenizers.decoders, tokenizers.pre_tokenizers

OPEN, CLOSE = "\t", "\n"  # the brackets; normalized text contains neither
_BRACKET_PATTERN = f"{OPEN}[^{CLOSE}]*{CLOSE}"
# ByteLevel's built-in pattern, repeated here so that it can skip brackets.
_WORD_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# Unigram scores above and below that of any other segmentation.
_MAX_SCORE, _MIN_SCORE = -1e-3, -1e4
_MAX_PROBE_COUNT, _MAX_MISMATCH_RATE = 2000, 0.01


def build_tokenizer_files(builder: GenerationConfigBuilder) -> dict[str, bytes]:
    """Return the contents of tokenizer.json and tokenizer_config.json, by file name.

    Raises:
        UserError: The exported tokenizer would segment text differently from trunsum.
    """
    vocabulary, hf_ids = builder.vocabulary, builder.hf_ids
    tokenizer = _build_tokenizer(vocabulary, list(hf_ids))
    _check_segmentation(tokenizer, vocabulary, hf_ids)
    prefix, suffix = ([hf_ids[model_id] for model_id in ids] for ids in builder.shared_affixes)
    # The template syntax would parse the colon in <lang:en>, so tokens are named by their ids.
    special_tokens = [
        {"id": f"#{hf_id}", "ids": [hf_id], "tokens": [tokenizer.id_to_token(hf_id)]}
        for hf_id in {*prefix, *suffix}
    ]
    template = [*(f"#{hf_id}" for hf_id in prefix), "$A", *(f"#{hf_id}" for hf_id in suffix)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        template, None, special_tokens
    )
    special_ids = {"bos_token": BOS, "pad_token": PAD, "eos_token": EOS, "unk_token": UNK}
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{key: vocabulary.symbols[model_id] for key, model_id in special_ids.items()},
        "model_max_length": builder.metadata.max_source_tokens,
        "model_input_names": ["input_ids", "attention_mask"],
        # With several directions, the caller's prefix contains special tokens.
        "split_special_tokens": len(builder.directions) == 1,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps(config, indent=2).encode(),
    }


def list_tokens(files: dict[str, bytes]) -> list[str]:
    """Return the string of each id, from the result of `build_tokenizer_files`."""
    tokenizer = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    return list(map(tokenizer.id_to_token, range(tokenizer.get_vocab_size())))


@dataclass(frozen=True)
class _ExtensionPieces:
    """The characters and subwords of all of a vocabulary's extensions."""

    characters: str  # any other unknown character falls back to bytes
    pieces: list[str]  # made of `characters`, with SPACE_MARK for a space

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary) -> Self:
        encoder = vocabulary.encoder
        pieces_by_extension = [tokenizer.names for tokenizer, _ in encoder.parts[1:]]
        first_alphabet = {
            piece for pieces in pieces_by_extension[:1] for piece in pieces if len(piece) == 1
        }
        extension_indices = dict.fromkeys(  # by character
            encoder.find_lossy_characters(sorted(first_alphabet - {SPACE_MARK}), False), 0
        )
        for index, extension in enumerate(vocabulary.extensions):
            extension_indices |= dict.fromkeys(extension.characters, index)
        reachable_pieces = [
            piece
            for index, pieces in enumerate(pieces_by_extension)
            for piece in pieces
            if set(map(extension_indices.get, piece.lstrip(SPACE_MARK))) == {index}
        ]
        return cls("".join(extension_indices), reachable_pieces)

    @property
    def character_pattern(self) -> str:
        """An Oniguruma pattern that matches one of `characters`."""
        escaped = "".join(f"\\x{{{ord(character):x}}}" for character in self.characters)
        return f"[{escaped}]" if escaped else "(?!)"

    def iter_replacements(self) -> Iterator[tuple[str, str]]:
        """Yield the string replacements that join brackets, in merge order."""
        for merge in _derive_merges(self.pieces):
            yield _add_brackets(merge), _add_brackets(["".join(merge)])


def _add_brackets(pieces: Iterable[str]) -> str:
    return "".join(OPEN + piece.replace(SPACE_MARK, " ") + CLOSE for piece in pieces)


def _derive_merges(pieces: list[str]) -> list[tuple[str, str]]:
    """Recover the BPE merges from sentencepiece's `pieces`, which are in priority order."""
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    merges = []
    for piece in pieces:
        parts = list(piece)
        while len(parts) > 2:
            pair_ranks = (ranks.get(left + right, math.inf) for left, right in pairwise(parts))
            _, index = min((rank, index) for index, rank in enumerate(pair_ranks))
            parts[index : index + 2] = [parts[index] + parts[index + 1]]
        if len(parts) == 2:
            merges.append((parts[0], parts[1]))
    return merges


def _build_tokenizer(vocabulary: Vocabulary, model_ids: list[int]) -> Any:
    original = _read_original_tokenizer(vocabulary)
    extensions = _ExtensionPieces.from_vocabulary(vocabulary)
    for token in original.get("added_tokens", []):
        if not token["special"]:
            raise UserError(f"its tokenizer has added words, such as {token['content']!r}")
    if vocabulary.is_trimmed and "merges" in original["model"]:
        raise UserError(
            "its BPE vocabulary was trimmed, which removes the steps of its merges; "
            "prepare and train without --trim"
        )
    is_byte_level = original.get("decoder", {}).get("type") == "ByteLevel"
    tokens = _build_token_strings(vocabulary, model_ids, is_byte_level)
    model = _build_subword_model(original["model"], tokens, extensions, is_byte_level)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(
        [
            token
            for token, model_id in zip(tokens, model_ids, strict=True)
            if not vocabulary.token_bytes[model_id]
        ]
    )
    omits_prefix_space = is_byte_level and not original["pre_tokenizer"].get("add_prefix_space")
    tokenizer.normalizer = _build_normalizer(extensions, omits_prefix_space)
    tokenizer.pre_tokenizer = _build_pre_tokenizer(is_byte_level)
    tokenizer.decoder = _build_decoder(is_byte_level)
    return tokenizer


def _build_normalizer(extensions: _ExtensionPieces, omits_prefix_space: bool) -> Any:
    """The original normalizer is omitted: extensions cover the characters that it would change."""
    character = extensions.character_pattern
    steps = [
        *(Replace(Regex(pattern), replacement) for pattern, replacement in SUBSTITUTIONS),
        Replace(Regex(WHITESPACE.pattern), " "),
        Replace(Regex(r"\A | \z"), ""),
        tokenizers.normalizers.NFC(),
        tokenizers.normalizers.Prepend(f"{CLOSE} "),  # `Replace` cannot insert at offset 0
    ]
    if omits_prefix_space:
        steps.append(Replace(Regex(f"(?<={CLOSE}) (?!{character})"), ""))
    steps += [Replace(Regex(f"(?= ?{character})"), OPEN), Replace(Regex(f"(?<={OPEN}.)"), CLOSE)]
    steps += [Replace(old, new) for old, new in extensions.iter_replacements()]
    return tokenizers.normalizers.Sequence(steps)


def _build_pre_tokenizer(is_byte_level: bool) -> Any:
    bracket_remover = pre_tokenizers.Split(Regex(f"[{OPEN}{CLOSE}]"), "removed")
    if not is_byte_level:
        metaspace = pre_tokenizers.Metaspace(prepend_scheme="never")
        return pre_tokenizers.Sequence([bracket_remover, metaspace])
    patterns = rf"\A{CLOSE}|{_BRACKET_PATTERN}", f"{_BRACKET_PATTERN}|{_WORD_PATTERN}"
    word_splitters = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([*word_splitters, bracket_remover, byte_level])


def _build_decoder(is_byte_level: bool) -> Any:
    if is_byte_level:
        steps = [decoders.ByteLevel()]
    else:
        steps = [decoders.Replace(SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Replace(Regex(r"\A +"), "")])


def _read_original_tokenizer(vocabulary: Vocabulary) -> dict[str, Any]:
    """Return the imported tokenizer.json, or an equivalent for the source sentencepiece model."""
    if vocabulary.tokenizer_type == SENTENCEPIECE:
        files = {"source.spm": vocabulary.tokenizer_model}
    else:
        files = unpack_files(vocabulary.tokenizer_model)
    if "tokenizer.json" in files:
        return json.loads(files["tokenizer.json"])
    source = SentencePiece(files.get("source.spm") or files["sentencepiece.bpe.model"])
    scores = {
        source.names[piece_id]: source.processor.get_score(piece_id)
        for piece_id, token_bytes in enumerate(source.token_bytes)
        if token_bytes
    }
    if all(score.is_integer() for score in scores.values()):  # a BPE model's scores are ranks
        pieces = sorted(scores, key=lambda piece: -scores[piece])
        return {"model": {"merges": _derive_merges(pieces)}}
    return {"model": {"vocab": scores.items()}}


def _build_token_strings(
    vocabulary: Vocabulary, model_ids: list[int], is_byte_level: bool
) -> list[str]:
    """Return the string of each token. New tokens follow the original tokenizer's notation."""
    original_ids = set(vocabulary.model_ids)
    byte_level = pre_tokenizers.ByteLevel(False, use_regex=False)

    def format_token(model_id: int) -> str:
        if model_id in original_ids or not (token_bytes := vocabulary.token_bytes[model_id]):
            return vocabulary.symbols[model_id] or f"<filler#{model_id}>"
        if not (text := token_bytes.decode(errors="ignore")):
            return f"<0x{token_bytes[0]:02X}>"
        if is_byte_level:
            return byte_level.pre_tokenize_str(text)[0][0]
        return text.replace(" ", SPACE_MARK)

    return [format_token(model_id) for model_id in model_ids]


def _build_subword_model(
    original: Any, tokens: list[str], extensions: _ExtensionPieces, is_byte_level: bool
) -> Any:
    """Rebuild the `original` unigram or BPE model so that it never splits an extension's piece."""
    if "merges" not in original:
        scores = dict(original["vocab"]) | dict.fromkeys(extensions.pieces, _MAX_SCORE)
        alphabet = {piece for piece in scores if len(piece) == 1}
        # Special tokens have a score of 0, which would make them the best segmentation.
        scored_tokens = [
            (token, scores.get(token) or _score_unlisted_token(token, alphabet)) for token in tokens
        ]
        return tokenizers.models.Unigram(scored_tokens, tokens.index("<unk>"), byte_fallback=True)
    hf_ids = {token: hf_id for hf_id, token in enumerate(tokens)}
    extension_merges = _derive_merges([] if is_byte_level else extensions.pieces)
    merges = [
        (left, right)
        for left, right in dict.fromkeys([*extension_merges, *map(tuple, original["merges"])])
        if hf_ids.keys() >= {left, right, left + right}
    ]
    # Merges cannot build a piece from bytes, since partial characters have no token ids.
    options = {"ignore_merges": is_byte_level, "byte_fallback": not is_byte_level}
    return tokenizers.models.BPE(hf_ids, merges, unk_token="<unk>", **options)


def _score_unlisted_token(token: str, alphabet: set[str]) -> float:
    """Score a token that the source's unigram model lacks, such as Marian's target-side pieces.

    Marian looks up a run of characters outside the source's `alphabet` in vocab.json, and uses no
    other target-side piece. Those must lose to a segmentation into single characters.
    """
    return _MIN_SCORE if alphabet.isdisjoint(token) else _MIN_SCORE * (len(token) + 1)


def _check_segmentation(tokenizer: Any, vocabulary: Vocabulary, hf_ids: dict[int, int]) -> None:
    """Compare both tokenizers on sampled subwords, to detect settings that were not converted."""
    probes = vocabulary.token_bytes[:: len(vocabulary) // _MAX_PROBE_COUNT + 1]
    if vocabulary.is_trimmed:  # as a word of its own, a suffix may need a removed subword
        probes = [token_bytes for token_bytes in probes if token_bytes.startswith(b" ")]
    texts = [token_bytes.decode(errors="ignore") for token_bytes in probes if len(token_bytes) > 1]
    mismatches = [
        text
        for text, model_ids in zip(texts, vocabulary.encode(texts), strict=True)
        if model_ids and tokenizer.encode(text).ids != [hf_ids[model_id] for model_id in model_ids]
    ]
    if len(mismatches) > _MAX_MISMATCH_RATE * len(texts):
        raise UserError(
            f"its exported tokenizer would segment {len(mismatches)} of {len(texts)} "
            f"words differently from trunsum, such as {mismatches[0].strip()!r}"
        )
