"""Converting a Hugging Face tokenizer to a `Vocabulary`."""

import itertools
import logging
import re
from typing import Any

from trunsum.errors import UserError
from trunsum.pretrained.hub import HuggingFaceModel, get_language_token_ids, get_marian_token_ids
from trunsum.tokenization.prompts import Prompts
from trunsum.tokenization.special_tokens import BOS, EOS, LENGTH_TOKENS, PAD, SPECIAL_TOKENS, UNK
from trunsum.tokenization.tokenizers import open_tokenizer
from trunsum.tokenization.vocabulary import (
    HUGGINGFACE,
    PROMPT,
    SOURCE_CODE,
    TARGET_CODE,
    Vocabulary,
)

logger = logging.getLogger(__name__)

_FLAN_TASK_PARAMS = {
    "summarization": {"prefix": "summarize:"},
    "translation_en_to_de": {"prefix": "translate English to German:"},
    "translation_en_to_fr": {"prefix": "translate English to French:"},
    "translation_en_to_ro": {"prefix": "translate English to Romanian:"},
    "translation_en_to_en": {"prefix": "Translate to English:"},  # from any of its languages
}


def import_vocabulary(
    hf_model: HuggingFaceModel, task: str | None = None, to: str | None = None
) -> Vocabulary:
    """Build a vocabulary whose `model_ids` maps each Hugging Face token id to trunsum's.

    The special tokens take fairseq's ids, which renumbers only Marian's and T5's tokens. `task`
    and `to` are those of `import_model`.

    Raises:
        UserError: The tokenizer is missing or unsupported.
    """
    tokenizer, archive = hf_model.tokenizer, hf_model.build_tokenizer_archive()
    hf_size = hf_model.config.vocab_size
    if LENGTH_TOKENS[0] in tokenizer.get_added_vocab():
        raise UserError("`trunsum export-hf` wrote it; use the model directory that it came from")
    token_bytes = open_tokenizer(archive).token_bytes
    # Without files, transformers creates a tokenizer that has only special tokens.
    if sum(map(bool, token_bytes)) < min(hf_size, 20) / 2:
        raise UserError("it has no tokenizer files")
    if getattr(tokenizer, "separate_vocabs", False):
        raise UserError("its source and target have separate vocabularies")
    if (source := getattr(tokenizer, "src_lang", None)) and not get_language_token_ids(tokenizer):
        raise UserError(f"its tokenizer has no token for {source}; is its tokenizer.json missing?")
    bos_id, mask_id, template = (
        tokenizer.bos_token_id,
        tokenizer.mask_token_id,
        _infer_template(tokenizer),
    )
    if hf_model.family.is_t5:
        template, mask_id = (PROMPT, *template), tokenizer.get_added_vocab().get("<extra_id_0>")
        if bos_id is None and hf_size > len(token_bytes):
            bos_id = hf_size - 1  # a row without a token, so the softmax stays the original's
    special_ids = {
        tokenizer.unk_token_id: UNK,
        bos_id: BOS,
        tokenizer.pad_token_id: PAD,
        tokenizer.eos_token_id: EOS,
    }
    unused_ids = itertools.count(len(SPECIAL_TOKENS))
    model_ids = [
        special_ids[hf_id] if hf_id in special_ids else next(unused_ids) for hf_id in range(hf_size)
    ]
    model_ids += [UNK] * (len(token_bytes) - hf_size)  # tokens without an embedding row

    language_ids = get_language_token_ids(tokenizer) or get_marian_token_ids(tokenizer)
    hf_control_ids = {
        TARGET_CODE.format(language=code): hf_id for code, hf_id in language_ids.items()
    }
    hf_control_ids["<mask>"] = mask_id
    control_ids = {
        token: model_ids[hf_id]
        for token, hf_id in hf_control_ids.items()
        if hf_id in range(hf_size)
    }
    return Vocabulary(
        tokenizer_model=archive,
        model_ids=model_ids,
        controls=control_ids,
        size=next(unused_ids),
        template=template,
        tokenizer_type=HUGGINGFACE,
        forced_prefix=_infer_forced_prefix(hf_model, model_ids),
        prompts=_read_prompts(hf_model, task, to) if hf_model.family.is_t5 else {},
    )


def _read_prompts(hf_model: HuggingFaceModel, task: str | None, to: str | None) -> Prompts:
    """Return the prefixes in a T5's `task_specific_params`, such as "summarize:"."""
    prompts: Prompts = {}
    config = hf_model.config
    task_params = getattr(config, "task_specific_params", None) or {}
    # FLAN-T5's small sizes have T5's parameters. Only a name tells the others from T5 1.1.
    names = f"{config.name_or_path} {hf_model.card_title}".lower()
    is_flan = config.is_gated_act and ("translation_en_to_ro" in task_params or "flan" in names)
    for name, params in (_FLAN_TASK_PARAMS | task_params if is_flan else task_params).items():
        if not (prefix := (params.get("prefix") or "").strip()):
            continue
        if name == "summarization":
            prompts["summarize"] = {(task == "summarize" and to) or "en": prefix}
        elif match := re.fullmatch(r"translation_en_to_(\w+)", name):
            prompts.setdefault("translate", {})[match[1]] = prefix
    if not prompts and config.model_type == "t5" and config.is_gated_act:
        logger.warning(
            "%s declares no task prefix, so until it is fine-tuned it reads texts without one. "
            "If it is a FLAN-T5, put `flan` in its directory's name",
            config.name_or_path,
        )
    return prompts


def _infer_template(tokenizer: Any) -> tuple[str, ...]:
    """Find the special tokens that `tokenizer` adds around a text, by encoding a probe."""
    placeholders = {tokenizer.bos_token_id: "<s>", tokenizer.eos_token_id: "</s>"}
    placeholders |= dict.fromkeys(get_language_token_ids(tokenizer).values(), SOURCE_CODE)
    text_ids = tokenizer("a", add_special_tokens=False).input_ids
    parts = [placeholders.get(hf_id, "{text}") for hf_id in tokenizer("a").input_ids]
    template = tuple(part for part, _ in itertools.groupby(parts))
    if template.count("{text}") != 1 or parts.count("{text}") != len(text_ids):
        raise UserError(
            f"unsupported special-token template {parts}: "
            f"expected one contiguous text span of {len(text_ids)} token(s)"
        )
    return (TARGET_CODE, *template) if get_marian_token_ids(tokenizer) else template


def _infer_forced_prefix(hf_model: HuggingFaceModel, model_ids: list[int]) -> tuple[str, ...]:
    """Return the tokens that start every output, after the decoder's start token."""
    if type(hf_model.tokenizer).__name__ == "MBartTokenizer":
        raise UserError("it is the first mBART, of 25 languages, and not mBART-50")
    if get_language_token_ids(hf_model.tokenizer):
        return (TARGET_CODE,)
    forced_id = getattr(hf_model.generation_config, "forced_bos_token_id", None)
    if forced_id is not None and model_ids[forced_id] != BOS:
        raise UserError(f"its forced_bos_token_id is {forced_id}, and only <s> is supported")
    return () if forced_id is None else ("<s>",)
