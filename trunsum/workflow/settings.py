"""The flags that determine a run's results, and their changes between runs."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from trunsum.workflow.options import format_flag

Settings = Mapping[str, Any]  # flag name, with underscores -> value

LIMIT_FLAGS = "max_update", "max_epoch", "patience", "stop_time_hours"
PRECISION_FLAGS = "fp16", "bf16", "lora_int8"

# fairseq's groups of flags for logging, hardware, file names and decoding.
_IGNORED_GROUPS = (
    "common",
    "common_eval",
    "distributed_training",
    "bmuf",
    "checkpoint",
    "generation",
    "eval_lm",
    "interactive",
)
_RELEVANT_FLAGS_OF_IGNORED_GROUPS = {
    "seed",
    "patience",
    "best_checkpoint_metric",
    "maximize_best_checkpoint_metric",
    "save_interval",
    "save_interval_updates",
    *PRECISION_FLAGS,
}
_IGNORED_FLAGS = {
    "_name",
    "cuda_graphs",
    "data_buffer_size",
    "gen_subset",
    "kernels",
    "num_workers",
    "scoring",
    # Paths, whose contents are compared instead, and values derived from those contents.
    "data",
    "embeddings_checksum",
    "init_architecture",
    "init_checksum",
    "init_embeddings",
    "init_from",
    "lexicon",
}


def extract_settings(config: Mapping[str, Any]) -> Settings:
    """Flatten fairseq's root configuration, as a checkpoint stores it, to the relevant flags."""
    groups = {
        name: vars(group) if isinstance(group, argparse.Namespace) else group
        for name, group in config.items()
        if isinstance(group, argparse.Namespace | dict)
    }
    ignored = {flag for name in _IGNORED_GROUPS for flag in groups.get(name, ())}
    ignored = (ignored | _IGNORED_FLAGS) - _RELEVANT_FLAGS_OF_IGNORED_GROUPS
    return {
        flag: value
        for name in sorted(groups)
        for flag, value in groups[name].items()
        if flag not in ignored
    }


def find_changed_flags(saved: Settings, requested: Settings) -> list[str]:
    """Return the flags whose values differ. One that only one version defines has not changed."""
    return [flag for flag in requested if flag in saved and saved[flag] != requested[flag]]


def format_changes(flags: Iterable[str], saved: Settings, requested: Settings) -> str:
    """Return text such as "--seed (1 -> 2), --lr (0.003 -> 0.001)"."""
    return ", ".join(
        f"{format_flag(flag)} ({_format_value(saved[flag])} -> {_format_value(requested[flag])})"
        for flag in flags
    )


def _format_value(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
