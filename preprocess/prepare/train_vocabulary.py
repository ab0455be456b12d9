"""Training a new sentencepiece vocabulary on the corpora."""

import io
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sentencepiece import SentencePieceTrainer

from trunsum.data.manifest import RawCorpus
from trunsum.errors import ParameterError, UserError
from trunsum.tokenization.special_tokens import BOS, EOS, PAD, SPECIAL_TOKENS, UNK
from trunsum.tokenization.vocabulary import FIXED_CONTROLS, Vocabulary

from .text_sample import WeightedSample, sample_training_text

logger = logging.getLogger(__name__)

BYTE_PIECE_COUNT = 256
_MIN_LEARNED_PIECES = 8
_MIN_CHARACTER_FRACTION = 1e-6  # a rarer character gets no piece, and is encoded as bytes
_SEGMENTS_PER_COUNT = 1000  # bounds the memory that counting characters takes


def train_vocabulary(corpora: Sequence[RawCorpus], vocab_size: int) -> Vocabulary:
    """Return a BPE vocabulary of at most `vocab_size` ids, with byte fallback for other text.

    Raises:
        UserError: `vocab_size` is too small, or there is no training text.
    """
    languages = {corpus.target_lang for corpus in corpora}
    control_count = len(FIXED_CONTROLS) + len(languages)
    reserved_count = len(SPECIAL_TOKENS) + BYTE_PIECE_COUNT + control_count
    if vocab_size < (min_size := reserved_count + _MIN_LEARNED_PIECES):
        raise UserError(f"vocab_size {vocab_size} is too small: the minimum here is {min_size}")
    sample = sample_training_text(corpora).values()
    # However large the alphabet, a third of the learned pieces is reserved for longer ones.
    rare_character_table = build_rare_character_table(
        sample, (vocab_size - reserved_count) * 2 // 3
    )
    weighted_lines = [
        f"{text}\t{weight}"
        for segments, weight in sample
        for segment in segments
        if (text := segment.translate(rare_character_table).strip(" "))
    ]
    if not weighted_lines:
        raise ParameterError(
            "no training text to learn a vocabulary from; add some, or pass `vocab`", "vocab"
        )
    model = train_tokenizer(weighted_lines, vocab_size - control_count)
    vocabulary = Vocabulary.build(model, languages)
    if len(vocabulary) < vocab_size:
        logger.warning(f"the text supports a vocabulary of {len(vocabulary)}, not of {vocab_size}")
    # Drop any padding ids that would exceed `vocab_size`.
    return replace(vocabulary, size=min(len(vocabulary), vocab_size))


def build_rare_character_table(sample: WeightedSample, max_characters: int) -> dict[int, str]:
    """Return a `str.translate` table that maps characters too rare for a piece to spaces.

    At most `max_characters` distinct characters remain. sentencepiece's `character_coverage`
    cannot go below 98%, which may be too many characters for a small vocabulary.
    """
    counts = np.zeros(sys.maxunicode + 1)
    for segments, weight in sample:
        for start in range(0, len(segments), _SEGMENTS_PER_COUNT):
            text = "".join(segments[start : start + _SEGMENTS_PER_COUNT])
            text_counts = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
            counts[: len(text_counts)] += weight * text_counts
    # sentencepiece reserves U+2581 and U+2585, and skips any line that contains the latter.
    unusable = [*range(ord(" ")), 0x2581, 0x2585]
    counts[unusable] = 0
    code_points = np.flatnonzero(counts)
    by_frequency = code_points[np.argsort(-counts[code_points], kind="stable")]
    frequent_count = int((counts[by_frequency] >= _MIN_CHARACTER_FRACTION * counts.sum()).sum())
    rare = by_frequency[min(max_characters, frequent_count) :].tolist()
    return dict.fromkeys([*unusable, *rare], " ")


def train_tokenizer(weighted_lines: list[str], max_pieces: int, **options: Any) -> bytes:
    """Train a sentencepiece BPE model, and return it serialized.

    Args:
        weighted_lines: Lines of text, each followed by a tab and an integer weight.
        max_pieces: The maximum size of the model, including special tokens and bytes.
        options: Further arguments of `SentencePieceTrainer.train`.
    """
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(weighted_lines),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",  # trains over ten times as fast as unigram, and gives no more tokens
        vocab_size=max_pieces,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",  # the default, NFKC, rewrites punctuation and joiners
        bos_id=BOS,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNK,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
