"""Random Hugging Face models of each family, with tokenizers that are trained on a few lines."""

import io
import json
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from tests.builders import generate_word_pairs

VARIANTS = ["bart", "mbart50", "m2m", "nllb", "marian", "marian-multi"]
# "t5" has the original's architecture, and "flan-t5" and "mt5" the gated and untied one.
T5_VARIANTS = ["t5", "flan-t5", "mt5"]
# Each variant's codes for German and English.
LANGUAGE_CODES = {
    "mbart50": ("de_DE", "en_XX"),
    "m2m": ("de", "en"),
    "nllb": ("deu_Latn", "eng_Latn"),
}
MAX_POSITIONS = 64

_GERMAN, _ENGLISH = zip(*generate_word_pairs(60, 0), ("a < s > / .", "a < s > / ."), strict=True)
_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
_MODEL_TYPES = {"mbart50": "mbart", "m2m": "m2m_100", "nllb": "m2m_100", "marian-multi": "marian"}


def save_hf_model(parent, variant):
    tokenizer, directory = _build_tokenizer(parent, variant), parent / "original"
    torch.manual_seed(1)
    if variant == "xlm-roberta":
        network = _build_encoder(tokenizer)
    elif variant in T5_VARIANTS:
        network = _build_t5(variant, tokenizer)
    else:
        network = _build_seq2seq_network(variant, tokenizer)
    with torch.no_grad():
        for name, weight in network.state_dict().items():
            if weight.dim() == 1 or name == "final_logits_bias":  # they start as zeros and ones
                weight += 0.2 * torch.randn_like(weight)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def _build_seq2seq_network(variant, tokenizer):
    is_marian = variant.startswith("marian")
    config = transformers.AutoConfig.for_model(
        _MODEL_TYPES.get(variant, variant),
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        d_model=32,
        encoder_layers=2,
        decoder_layers=1,
        encoder_attention_heads=4,
        decoder_attention_heads=2,
        encoder_ffn_dim=48,
        decoder_ffn_dim=40,
        activation_function="swish" if is_marian else "gelu",
        scale_embedding=variant != "bart",
        init_std=0.3,  # large weights make the output depend on the input
        max_position_embeddings=MAX_POSITIONS,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.pad_token_id if is_marian else tokenizer.eos_token_id,
    )
    network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    network.generation_config.update(
        num_beams=3,
        min_length=6,
        max_length=14,
        no_repeat_ngram_size=2,
        length_penalty=2.0,
        early_stopping=True,
        forced_bos_token_id=tokenizer.bos_token_id if variant == "bart" else None,
        forced_eos_token_id=tokenizer.eos_token_id,
    )
    return network


def _build_t5(variant, tokenizer):
    prefixes = {
        "summarization": "summarize: ",
        "translation_en_to_de": "translate: ",
        "translation_en_to_en": "translate to English: ",
    }
    task_params = {name: {"prefix": prefix} for name, prefix in prefixes.items()}
    config = transformers.AutoConfig.for_model(
        variant.removeprefix("flan-"),
        vocab_size=len(tokenizer) + (0 if variant == "mt5" else 3),  # real ones have spare rows
        d_model=32,
        d_kv=8,
        num_heads=3,  # which does not divide the width
        d_ff=40,
        num_layers=3,
        num_decoder_layers=2,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=9,  # shorter than the texts
        feed_forward_proj="relu" if variant == "t5" else "gated-gelu",
        tie_word_embeddings=variant == "t5",
        n_positions=MAX_POSITIONS,
        decoder_start_token_id=tokenizer.pad_token_id,
        task_specific_params=None if variant == "mt5" else task_params,
    )
    network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if variant != "t5":
        network.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(network.shared.weight))
    for name, weight in network.named_parameters():
        if "Attention" in name:  # large weights make the output depend on the input
            torch.nn.init.normal_(weight, std=1.0 if "bias" in name or ".o." in name else 0.2)
    network.generation_config.update(
        num_beams=3, min_length=6, max_length=14, early_stopping=True, forced_eos_token_id=1
    )
    return network


def _build_encoder(tokenizer):
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=48,
        max_position_embeddings=MAX_POSITIONS + 2,
        initializer_range=0.3,
        layer_norm_eps=1e-2,  # far enough from the default to affect the outputs
    )
    return transformers.XLMRobertaForMaskedLM(config)


def _build_tokenizer(directory, variant):
    lines = _GERMAN + _ENGLISH
    if variant in ("bart", "nllb"):
        ids, merges = _train_bpe(lines, variant == "bart")
        if variant == "bart":
            return transformers.BartTokenizer(vocab=ids, merges=merges)
        codes = ["eng_Latn", "deu_Latn", "zho_Hans", "zho_Hant"]
        return transformers.NllbTokenizer(vocab=ids, merges=merges, extra_special_tokens=codes)
    shared, pieces = _train_sentencepiece(directory / "shared.model", lines)
    if variant in ("mbart50", "xlm-roberta", *T5_VARIANTS):
        scored = [(piece, -1 - rank / 97) for rank, piece in enumerate(pieces)]
        proto = ModelProto.FromString(Path(shared).read_bytes())
        normalizer_options = {
            "_spm_precompiled_charsmap": proto.normalizer_spec.precompiled_charsmap
        }
        if variant in T5_VARIANTS:
            letters = sorted(set("summarize:translatetoEnglish") - set(pieces))
            specials = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
            vocab = [*specials, *scored, *((letter, -9.0) for letter in letters)]
            return transformers.T5Tokenizer(vocab=vocab, extra_ids=2, **normalizer_options)
        if variant == "mbart50":
            return transformers.MBart50Tokenizer(
                vocab=[("", 0.0)] * 3 + scored, **normalizer_options
            )
        specials = [(token, 0.0) for token in _SPECIAL_TOKENS]
        return transformers.XLMRobertaTokenizer(
            vocab=[*specials, *scored, ("<mask>", 0.0)], **normalizer_options
        )
    if variant == "m2m":
        tokens = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
        ids = _write_vocab_file(directory, [*_SPECIAL_TOKENS, *reversed(pieces)])
        return transformers.M2M100Tokenizer(ids, shared, additional_special_tokens=tokens)
    source, german = _train_sentencepiece(directory / "source.model", _GERMAN)
    target, english = _train_sentencepiece(directory / "target.model", _ENGLISH)
    codes = [">>eng<<", ">>fra<<"] if variant == "marian-multi" else []
    ids = _write_vocab_file(
        directory, ["</s>", "<unk>", *codes, *sorted({*german, *english}), "<pad>"]
    )
    return transformers.MarianTokenizer(
        source, target, ids, source_lang="de", target_lang=None if codes else "en"
    )


def _train_bpe(lines, byte_level):
    split = tokenizers.pre_tokenizers
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = split.ByteLevel(False) if byte_level else split.Metaspace()
    options = {"vocab_size": 320, "initial_alphabet": split.ByteLevel.alphabet()}
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=[*_SPECIAL_TOKENS, "<mask>"],
        show_progress=False,
        **options if byte_level else {"vocab_size": 90},
    )
    bpe.train_from_iterator(lines, trainer)
    model = json.loads(bpe.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def _train_sentencepiece(path, lines):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=70,
        character_coverage=1.0,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return str(path), processor.id_to_piece(list(range(3, len(processor))))


def _write_vocab_file(directory, tokens):
    (directory / "ids.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    return str(directory / "ids.json")
