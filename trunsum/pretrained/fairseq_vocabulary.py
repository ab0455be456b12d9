"""Converting a data-bin's dictionaries, and a subword model, to a `Vocabulary`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from trunsum.errors import ParameterError, UserError
from trunsum.io.lines import read_lines
from trunsum.tokenization.fairseq_tokenizer import (
    BPE_SUBWORDS,
    SENTENCEPIECE_SUBWORDS,
    TOKENS_FILE,
    BpeSegmenter,
    detect_subword_type,
)
from trunsum.tokenization.tokenizers import SentencePiece, pack_files
from trunsum.tokenization.vocabulary import FAIRSEQ, Vocabulary

logger = logging.getLogger(__name__)

# The files that fairseq's own `from_pretrained` looks for beside the dictionaries.
_DEFAULT_FILE_NAMES = {
    SENTENCEPIECE_SUBWORDS: ["sentencepiece.bpe.model"],
    BPE_SUBWORDS: ["code", "bpecodes"],
}
_FLAGS = {SENTENCEPIECE_SUBWORDS: "--sentencepiece-model", BPE_SUBWORDS: "--bpe-codes"}


def build_vocabulary(
    dictionaries: Sequence[list[str]],
    data: Path,
    sentencepiece_model: Sequence[Path],
    bpe_codes: Sequence[Path],
) -> Vocabulary:
    """Return one vocabulary for both sides: the target's ids, and then the tokens that it lacks.

    Args:
        dictionaries: The source's tokens and the target's.
        data: The directory that they come from.
        sentencepiece_model: No file, one for both sides, or the source's and the target's.
        bpe_codes: Likewise.

    Raises:
        UserError: A subword file is unreadable, or does not match the dictionaries.
    """
    source_tokens, target_tokens = dictionaries
    subword_type, paths = _select_subword_files(source_tokens, data, sentencepiece_model, bpe_codes)
    files, other_tokens = {}, list(source_tokens)
    for side, path, dictionary in zip(("source", "target"), paths, dictionaries, strict=False):
        if subword_type == BPE_SUBWORDS:
            files[f"{side}.{subword_type}"] = _read_codes(path)
        else:
            files[f"{side}.{subword_type}"] = path.read_bytes()
            other_tokens += _list_pieces(path, dictionary)  # fine-tuning may need the unused ones
    known_tokens = set(target_tokens)
    tokens = target_tokens + [t for t in dict.fromkeys(other_tokens) if t not in known_tokens]
    return Vocabulary(
        tokenizer_model=pack_files(files | {TOKENS_FILE: json.dumps(tokens).encode()}),
        model_ids=list(range(len(tokens))),
        controls={},
        size=len(tokens),
        template=("{text}", "</s>"),
        tokenizer_type=FAIRSEQ,
    )


def _select_subword_files(
    tokens: list[str], data: Path, sentencepiece_model: Sequence[Path], bpe_codes: Sequence[Path]
) -> tuple[str | None, list[Path]]:
    """Return the subword type, and the source's and the target's file, if there are any."""
    paths, detected_type = [*sentencepiece_model, *bpe_codes], detect_subword_type(tokens)
    if len(paths) > 2 or (sentencepiece_model and bpe_codes):
        message = "give either `sentencepiece_model` or `bpe_codes`, once or once for each side"
        raise ParameterError(message, "sentencepiece_model", "bpe_codes")
    if paths:
        subword_type = BPE_SUBWORDS if bpe_codes else SENTENCEPIECE_SUBWORDS
        if detected_type not in (None, subword_type):
            raise UserError(f"the dictionary in {data} needs {_FLAGS[detected_type]}")
        return subword_type, [paths[0], paths[-1]]
    if detected_type:
        for path in (data / name for name in _DEFAULT_FILE_NAMES[detected_type]):
            if path.is_file():
                logger.warning("segmenting text with %s", path)
                return detected_type, [path, path]
        logger.warning(
            "the dictionary has subwords, so without %s the model reads and writes segmented text",
            _FLAGS[detected_type],
        )
    return None, []


def _read_codes(path: Path) -> bytes:
    codes = "\n".join(line.strip(" ") for line in read_lines(path))
    try:
        BpeSegmenter(codes)
    except UserError as error:
        raise UserError(f"{path}, {error}") from error
    return codes.encode()


def _list_pieces(path: Path, dictionary: list[str]) -> list[str]:
    """Return the text pieces of a sentencepiece model, which must have most of `dictionary`."""
    try:
        tokenizer = SentencePiece(path.read_bytes())
    except RuntimeError as error:
        raise UserError(f"{path} is not a sentencepiece .model file") from error
    # A dictionary also has the characters that the model does not cover, and padding.
    subwords = {token for token in dictionary if len(token) > 1 and "madeupword" not in token}
    if 2 * len(subwords.intersection(tokenizer.names)) < len(subwords):
        raise UserError(f"{path} lacks most of the dictionary's tokens, so it is another model's")
    return [name for name, text in zip(tokenizer.names, tokenizer.token_bytes, strict=True) if text]
