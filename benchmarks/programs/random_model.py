"""`random_model SHAPE DIRECTORY TEXT...`: write a Hugging Face BART or T5 with random weights."""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

from benchmarks.hf_baselines import MAX_POSITIONS, OUTPUT_TOKENS, SHAPES, ModelShape

T5_RESERVED_ROWS = 128  # rows without a piece, as in the published models


def train_bart_tokenizer(files: list[str], size: int) -> transformers.BartTokenizer:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train(files, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    return transformers.BartTokenizer(model["vocab"], merges, model_max_length=MAX_POSITIONS)


def train_t5_tokenizer(files: list[str], size: int) -> transformers.T5Tokenizer:
    """Score the pieces of a BPE vocabulary by rank, which is faster than training a unigram one."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    special_tokens = ["<pad>", "</s>", "<unk>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size - T5_RESERVED_ROWS, special_tokens=special_tokens, show_progress=False
    )
    tokenizer.train(files, trainer)
    ranks = range(tokenizer.get_vocab_size())
    pieces = [(tokenizer.id_to_token(rank), -1 - rank / size) for rank in ranks]
    return transformers.T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=MAX_POSITIONS)


def build_t5(shape: ModelShape) -> transformers.PreTrainedModel:
    config = transformers.T5Config(
        vocab_size=shape.vocab_size,
        d_model=shape.width,
        d_kv=shape.width // shape.heads,
        d_ff=shape.width * 8 // 3,
        num_layers=shape.layers,
        num_heads=shape.heads,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
    )
    network = transformers.T5ForConditionalGeneration(config)
    # transformers ties a new model's output matrix in any case. FLAN-T5's files have their own.
    network.lm_head.weight = torch.nn.Parameter(network.shared.weight.data.roll(1, 0) / shape.width)
    return network


def build_bart(shape: ModelShape) -> transformers.PreTrainedModel:
    sizes = {"layers": shape.layers, "ffn_dim": 4 * shape.width, "attention_heads": shape.heads}
    config = transformers.BartConfig(
        vocab_size=shape.vocab_size,
        d_model=shape.width,
        max_position_embeddings=MAX_POSITIONS,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    network = transformers.BartForConditionalGeneration(config)
    # bart-large-cnn's search at a fixed length, which counts the start token, <s> and </s>.
    network.generation_config.update(
        num_beams=4,
        length_penalty=2.0,
        no_repeat_ngram_size=3,
        early_stopping=True,
        forced_bos_token_id=config.bos_token_id,
        forced_eos_token_id=config.eos_token_id,
        min_length=OUTPUT_TOKENS + 2,
        max_length=OUTPUT_TOKENS + 3,
    )
    return network


def main(name: str, directory: str, *files: str) -> None:
    shape = SHAPES[name]
    torch.manual_seed(0)
    (build_t5 if shape.is_t5 else build_bart)(shape).save_pretrained(Path(directory))
    train_tokenizer = train_t5_tokenizer if shape.is_t5 else train_bart_tokenizer
    train_tokenizer(list(files), shape.vocab_size).save_pretrained(directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
