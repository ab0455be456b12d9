"""The default fairseq-train flags for fine-tuning each family of models."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.tokenizers import unpack_files
from trunsum.tokenization.vocabulary import HUGGINGFACE

Flags = Mapping[str, str | float | bool]  # flag name, with underscores -> value


class FamilyDefaults(NamedTuple):
    """The flags of every run, and the overrides for a run with --lora-rank."""

    common: Flags
    lora: Flags


# Muon at the learning rate of a new model would destroy the pretrained weights. Dropout is the
# model's own.
FINE_TUNING_FLAGS: Flags = {
    "optimizer": "trunsum_adam",
    "adam_betas": "(0.9, 0.999)",
    "weight_decay": 0.01,
    "lr": 1e-4,
}
_DEFAULT = FamilyDefaults(FINE_TUNING_FLAGS, {"lr": 1e-3})
# T5 overflows in fp16. Only its learning rates were compared on validation data; see
# docs/quality.md.
_T5 = FamilyDefaults({**FINE_TUNING_FLAGS, "lr": 3e-4, "fp16": False}, {"lr": 1e-3})
_DEFAULTS_BY_MODEL_TYPE = {"t5": _T5, "mt5": _T5}


def get_fine_tuning_defaults(directory: ModelDirectory, settings: Flags) -> Flags:
    """Return the flags for `--init-from directory` that the user's `settings` then override.

    The value False means that the family cannot use that switch.
    """
    defaults = _DEFAULTS_BY_MODEL_TYPE.get(_read_model_type(directory), _DEFAULT)
    lora_flags = {**defaults.lora, "lora_int8": True} if settings.get("lora_rank") else {}
    return {**defaults.common, **lora_flags}


def _read_model_type(directory: ModelDirectory) -> str:
    """Return transformers' name of the family that `directory` derives from, or ""."""
    if directory.vocabulary.tokenizer_type != HUGGINGFACE:
        return ""
    files = unpack_files(directory.vocabulary.tokenizer_model)
    return json.loads(files["config.json"])["model_type"]
