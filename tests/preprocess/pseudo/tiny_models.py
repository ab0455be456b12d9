"""Random Hugging Face models with real tokenizer classes, made without a download."""

import io
import json

import sentencepiece
import torch
import transformers

from tests.builders import generate_word_pairs

T5_TASKS = {
    "summarization": {"prefix": "summarize: ", "min_length": 30},
    "translation_en_to_de": {"prefix": "translate English to German: "},
}
_PIECES = [
    *"abcdefghijklmnopqrstuvwxyzEGR.:</>▁",
    *sorted({f"▁{word}" for _, text in generate_word_pairs(30, 0) for word in text.split()}),
]
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


def save_model(directory, variant):
    """Write a model of this variant, and return its directory as a string."""
    directory.mkdir()
    tokenizer = _build_tokenizer(directory, variant)
    tokenizer.model_max_length = 96
    config = _build_config(variant, tokenizer)
    torch.manual_seed(1)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def _build_tokenizer(directory, variant):
    def build_scored_pieces(specials):
        return [(piece, -1.0) for piece in [*specials, *_PIECES]]

    if variant in ("t5", "mt5"):
        return transformers.T5Tokenizer(
            vocab=build_scored_pieces(["<pad>", "</s>", "<unk>"]), extra_ids=0
        )
    if variant == "mbart":
        codes = transformers.models.mbart.tokenization_mbart.FAIRSEQ_LANGUAGE_CODES
        return transformers.MBartTokenizer(vocab=build_scored_pieces(_FAIRSEQ_SPECIALS + codes))
    if variant == "mbart50":
        return transformers.MBart50Tokenizer(vocab=build_scored_pieces(_FAIRSEQ_SPECIALS))
    ids = {piece: index for index, piece in enumerate([*_FAIRSEQ_SPECIALS, *_PIECES, "Ġ"])}
    if variant == "nllb":
        codes = ["eng_Latn", "deu_Latn", "zho_Hans", "zho_Hant"]
        return transformers.NllbTokenizer(vocab=ids, merges=[], additional_special_tokens=codes)
    if variant == "bart":
        return transformers.BartTokenizer(vocab=ids, merges=[])
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for _, text in generate_word_pairs(30, 0)),
        model_writer=model,
        model_type="char",
        minloglevel=2,
    )
    pieces, vocabulary = directory / "pieces.model", directory / "ids.json"
    pieces.write_bytes(model.getvalue())
    if variant == "m2m":
        vocabulary.write_text(json.dumps(ids))
        codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
        tokens = [f"__{code}__" for code in codes]
        return transformers.M2M100Tokenizer(
            str(vocabulary), str(pieces), additional_special_tokens=tokens
        )
    tokens = ["</s>", "<unk>", ">>deu<<", ">>fra<<", *_PIECES, "<pad>"]
    vocabulary.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return transformers.MarianTokenizer(str(pieces), str(pieces), str(vocabulary))


def _build_config(variant, tokenizer):
    pad, eos = tokenizer.pad_token_id, tokenizer.eos_token_id
    common = {"vocab_size": max(tokenizer.get_vocab().values()) + 1, "d_model": 32}
    common |= {"pad_token_id": pad, "eos_token_id": eos}
    if variant in ("t5", "mt5"):
        sizes = {"d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 4, "initializer_factor": 3.0}
        tasks = {"task_specific_params": T5_TASKS} if variant == "t5" else {}
        return transformers.AutoConfig.for_model(
            variant, **common, **sizes, **tasks, decoder_start_token_id=pad
        )
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 32}.items()
    }
    return transformers.AutoConfig.for_model(
        {"nllb": "m2m_100", "m2m": "m2m_100", "mbart50": "mbart"}.get(variant, variant),
        **common,
        **sizes,
        init_std=0.5,  # large weights make the output depend on the input
        max_position_embeddings=96,
        decoder_start_token_id=pad if variant == "marian" else eos,
    )
