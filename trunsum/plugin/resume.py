"""Checks that the flags of fairseq-train are compatible with the checkpoint that it will load."""

import argparse
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trunsum.data.lexicon import read_lexicon
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.io.checksum import compute_checksum
from trunsum.models.config import ARCHITECTURES, ModelConfig
from trunsum.serialization.checkpoints import read_checkpoint
from trunsum.serialization.metadata import METADATA_KEY, ModelMetadata
from trunsum.training.initialization import FREEZING_FLAGS
from trunsum.workflow.continuation import DEFAULT_RESTORE_FILE
from trunsum.workflow.options import format_flag
from trunsum.workflow.save_directory import NEW_RUN_HINT, SaveDirectory, format_fine_tuning_hint


def check_resumption(args: argparse.Namespace, data: PreparedData) -> None:
    """Check `args` and `data` against the checkpoint that training will load, if there is one.

    With a checkpoint, this clears --init-from and --init-embeddings in `args`, since they apply
    only to a new model.

    Raises:
        UserError: The checkpoint is unreadable, or the flags would silently corrupt the run.
    """
    if args.finetune_from_model:
        _check_not_in_save_directory(Path(args.finetune_from_model), Path(args.save_dir))
    has_embeddings = args.init_embeddings and Path(args.init_embeddings).is_file()
    args.embeddings_checksum = (
        compute_checksum(Path(args.init_embeddings)) if has_embeddings else None
    )
    path = _find_checkpoint_to_resume(args)
    is_fine_tuning = path is None
    if path is None:
        if not args.finetune_from_model:
            if getattr(args, "lora_rank", None) and not getattr(args, "init_from", None):
                raise UserError("--lora-rank adapts trained weights: add --init-from MODEL")
            return
        path = Path(args.finetune_from_model)
    state = read_checkpoint(path)
    saved_config, task_state = state["cfg"], state.get("task_state", {})

    if METADATA_KEY in task_state:
        metadata = ModelMetadata.from_dict(task_state[METADATA_KEY], f"{path}: {METADATA_KEY}")
        metadata.check_vocabulary(data, str(path))
        if not is_fine_tuning and metadata.key_sentences != args.key_sentences:
            preposition = "with" if metadata.key_sentences else "without"
            raise UserError(
                f"{path} was trained {preposition} --key-sentences; resume it the same way"
            )
    if {args.arch, getattr(saved_config["model"], "arch", None)} <= ARCHITECTURES.keys():
        if not getattr(saved_config["model"], "pointer_history", False):
            args.pointer_history = False  # the default applies only to a new pointer
        _check_architecture(args, saved_config["model"], path)
    if "pointer.shares" in state["model"]:
        _check_lexicon(args, data, state["model"], path)
    _resolve_initialization(args, saved_config["model"], path, is_fine_tuning)
    if not is_fine_tuning and not args.reset_optimizer and "last_optimizer_state" in state:
        _check_training_state(args, saved_config, path)


def _check_not_in_save_directory(checkpoint: Path, save_directory: Path) -> None:
    checkpoint = checkpoint.resolve()
    if checkpoint.parent == save_directory.resolve() and checkpoint.name.startswith("checkpoint"):
        raise UserError(f"training would overwrite {checkpoint}; {NEW_RUN_HINT}")


def _find_checkpoint_to_resume(args: argparse.Namespace) -> str | Path | None:
    """Return the latest checkpoint in --save-dir, or else --restore-file or --continue-once."""
    directory = SaveDirectory(Path(args.save_dir), args.checkpoint_suffix)
    latest_path = directory.find_latest_checkpoint()
    if args.restore_file == DEFAULT_RESTORE_FILE:
        return latest_path or args.continue_once
    if latest_path and not args.no_save:
        return latest_path
    # Returned even if it is missing, so that reading it fails: fairseq would train from scratch.
    return args.restore_file.replace(".pt", f"{args.checkpoint_suffix}.pt")


def _check_architecture(
    args: argparse.Namespace, saved_args: argparse.Namespace, path: str | Path
) -> None:
    saved, requested = _get_architecture_config(saved_args), _get_architecture_config(args)
    for name, saved_value, requested_value in _iter_differences(saved, requested):
        raise UserError(
            f"{path} has another architecture than the flags: its {name} is {saved_value}, "
            f"not {requested_value}; pass the flags that it was trained with"
        )


def _get_architecture_config(args: argparse.Namespace) -> ModelConfig:
    """Return the config without dropout and length limits, which do not affect the weights."""
    config = ModelConfig.from_flags(args, vocab_size=0).copy_without_dropout()
    return replace(
        config,
        encoder=replace(config.encoder, max_positions=0),
        decoder=replace(config.decoder, max_positions=0),
    )


def _iter_differences(first: Any, second: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted name and both values of every field in which two dataclasses differ."""
    for field in fields(first):
        first_value, second_value = getattr(first, field.name), getattr(second, field.name)
        if is_dataclass(first_value) and is_dataclass(second_value):
            yield from _iter_differences(first_value, second_value, f"{prefix}{field.name}.")
        elif first_value != second_value:
            yield prefix + field.name, first_value, second_value


def _check_lexicon(
    args: argparse.Namespace, data: PreparedData, weights: dict[str, Any], path: str | Path
) -> None:
    """Refuse a different lexicon, which the checkpoint's would silently replace."""
    if lexicon_path := getattr(args, "lexicon", None):
        target_ids, probabilities = read_lexicon(Path(lexicon_path), data.vocabulary)
    else:  # --copy is the identity lexicon
        target_ids, probabilities = np.arange(len(data.vocabulary))[:, None], np.ones(1)
    if not (
        np.array_equal(weights["pointer.translations"].numpy(), target_ids)
        and np.allclose(weights["pointer.shares"].float().numpy(), probabilities, atol=0.01)
    ):
        raise UserError(
            f"{path} has another lexicon; pass the --copy or --lexicon that it was trained with"
        )


def _resolve_initialization(
    args: argparse.Namespace, saved_args: Any, path: str | Path, is_fine_tuning: bool
) -> None:
    """Check --init-embeddings and --init-from, and clear them: the checkpoint has the weights."""
    init_from = getattr(args, "init_from", None)
    if is_fine_tuning and args.init_embeddings:
        raise UserError(f"{path} already has embeddings; leave out --init-embeddings")
    if is_fine_tuning and init_from:
        raise UserError("choose either --init-from or --finetune-from-model")
    saved_checksum = getattr(saved_args, "init_checksum", None)
    if init_from and args.init_checksum != saved_checksum:
        raise UserError(
            f"{path} did not start from {init_from}; to start from that model, {NEW_RUN_HINT}"
        )
    # Version 0.1.0 stored no such checksum.
    embeddings_checksum = getattr(saved_args, "embeddings_checksum", args.embeddings_checksum)
    if args.embeddings_checksum not in (None, embeddings_checksum):
        raise UserError(
            f"{path} did not start from --init-embeddings {args.init_embeddings}; "
            f"to start from those, {NEW_RUN_HINT}"
        )
    args.init_checksum, args.embeddings_checksum = saved_checksum, embeddings_checksum
    args.init_embeddings = args.init_from = None


def _check_training_state(
    args: argparse.Namespace, saved_config: dict[str, Any], path: str | Path
) -> None:
    """Refuse flags that invalidate the saved optimizer state or best score."""
    for component in ("optimizer", "criterion"):
        config = saved_config[component]
        saved_name = (config if isinstance(config, dict) else vars(config))["_name"]
        if saved_name != getattr(args, component):
            raise UserError(
                f"{path} was trained with --{component} {saved_name}; "
                f"to change that, {format_fine_tuning_hint(path)}"
            )
    for name in FREEZING_FLAGS:
        if getattr(saved_config["model"], name, None) != getattr(args, name, None):
            raise UserError(
                f"{path} differs in {format_flag(name)}; "
                f"to change that, {format_fine_tuning_hint(path)}"
            )
    saved_metric = saved_config["checkpoint"]["best_checkpoint_metric"]
    if saved_metric != args.best_checkpoint_metric and not args.reset_meters:
        raise UserError(
            f"{path} stores a best score by {saved_metric}; for --best-checkpoint-metric "
            f"{args.best_checkpoint_metric}, {format_fine_tuning_hint(path)}"
        )
