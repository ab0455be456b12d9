"""The conditions under which a command may continue the run in its --save-dir.

A directory holds one run. A command that would overwrite that run with another, or would finish
at once as if its own flags had produced the checkpoints, is refused.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.serialization.checkpoints import read_checkpoint
from trunsum.workflow.options import format_flag
from trunsum.workflow.save_directory import (
    NEW_RUN_HINT,
    SaveDirectory,
    format_fine_tuning_hint,
    get_update_count,
)
from trunsum.workflow.settings import (
    LIMIT_FLAGS,
    PRECISION_FLAGS,
    Settings,
    extract_settings,
    find_changed_flags,
    format_changes,
)

logger = logging.getLogger(__name__)

DEFAULT_RESTORE_FILE = "checkpoint_last.pt"
VALIDATION_CHECKSUM_KEY = "validation_checksum"  # in a checkpoint's `extra_state`

_DESTRUCTIVE_RESET_FLAGS = "reset_optimizer", "reset_meters"  # both discard the best score
_RESET_FLAGS = *_DESTRUCTIVE_RESET_FLAGS, "reset_dataloader", "reset_lr_scheduler"
# Flags that change what a validation score means.
_SCORE_FLAGS = {
    "best_checkpoint_metric",
    "maximize_best_checkpoint_metric",
    "valid_subset",
    "max_valid_items",
    "max_valid_steps",
    "max_source_positions",
    "max_target_positions",
}


def resolve_continuation(
    directory: SaveDirectory,
    checkpoint_path: Path,
    config: Mapping[str, Any],
    validation_checksum: str | None,
) -> dict[str, Any]:
    """Check that a command may continue its directory's run.

    Args:
        directory: The command's --save-dir.
        checkpoint_path: The latest checkpoint in it.
        config: The command's root configuration, in the form that a checkpoint stores.
        validation_checksum: The checksum of the validation data, or None if it is unknown.

    Returns:
        Overrides for the `checkpoint` group, under which a repeated command resumes. fairseq
        would apply --restore-file and --reset-* at every start.

    Raises:
        UserError: The command would lose the run's results, or misrepresent them.
    """
    state = read_checkpoint(checkpoint_path)
    saved, requested = extract_settings(state["cfg"]), extract_settings(config)
    changed_flags = find_changed_flags(saved, requested)
    hyperparameters = [
        flag for flag in changed_flags if flag not in (*LIMIT_FLAGS, *PRECISION_FLAGS)
    ]
    saved_options, options = state["cfg"]["checkpoint"], config["checkpoint"]
    _check_initial_checkpoint(directory, saved_options, options)
    resets = {
        flag: options[flag] and bool(hyperparameters or not saved_options[flag])
        for flag in _RESET_FLAGS
    }
    for flag in _DESTRUCTIVE_RESET_FLAGS:
        if resets[flag]:
            raise UserError(
                f"{format_flag(flag)} would overwrite the checkpoints in {directory.path}, even "
                "with worse ones; omit it to resume, or " + format_fine_tuning_hint(checkpoint_path)
            )

    def refuse_changes(flags: list[str], reason: str) -> None:
        if flags:
            raise UserError(
                f"{directory.path} was trained with other flags: "
                f"{format_changes(flags, saved, requested)}; {reason}; "
                f"restore them, or {NEW_RUN_HINT}"
            )

    if reached_limit := _find_reached_limit(state, requested):
        was_finished = _find_reached_limit(state, saved) is not None
        is_lowered = was_finished and not 0 < saved[reached_limit] <= requested[reached_limit]
        refuse_changes(
            hyperparameters + [reached_limit] * is_lowered,
            f"it has already reached its {format_flag(reached_limit)}, so nothing would be trained",
        )
    if "seed" in changed_flags:
        refuse_changes(hyperparameters, "a run keeps its seed")
    if directory.best_path.exists() and not requested["disable_validation"]:
        reason = f"new scores would not be comparable with that of {directory.best_path.name}"
        score_flags = _get_score_flags(requested)
        refuse_changes([flag for flag in changed_flags if flag in score_flags], reason)
        saved_checksum = state["extra_state"].get(VALIDATION_CHECKSUM_KEY)
        if saved_checksum and validation_checksum and saved_checksum != validation_checksum:
            raise UserError(
                f"{directory.path} was validated on other data, so {reason}; "
                f"{format_fine_tuning_hint(checkpoint_path)}"
            )
    if changed_flags:
        logger.warning(
            "resuming after update %d, with changed flags: %s",
            get_update_count(state),
            format_changes(changed_flags, saved, requested),
        )
    return resets | {"restore_file": DEFAULT_RESTORE_FILE, "finetune_from_model": None}


def _check_initial_checkpoint(
    directory: SaveDirectory, saved_options: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    """Refuse a checkpoint to start from, unless the run did start from it."""
    for flag in ("restore_file", "finetune_from_model", "continue_once"):
        path, saved_path = options[flag], saved_options.get(flag)
        if path in (None, DEFAULT_RESTORE_FILE):
            continue
        accepted_paths = directory.last_path, Path(saved_path or directory.last_path)
        if Path(path).resolve() not in map(Path.resolve, accepted_paths):
            raise UserError(
                f"{directory.path} holds a run that did not start from {path}; "
                f"omit {format_flag(flag)} to resume that run, or {NEW_RUN_HINT}"
            )


def _find_reached_limit(checkpoint: dict[str, Any], settings: Settings) -> str | None:
    """Return the first of `LIMIT_FLAGS` under which `checkpoint` has finished training."""
    extra_state = checkpoint["extra_state"]
    counts = {
        "max_update": get_update_count(checkpoint),
        "max_epoch": extra_state["train_iterator"]["epoch"] - 1,
        "patience": extra_state.get("patience", {}).get("num_runs", 0),
        "stop_time_hours": extra_state.get("previous_training_time", 0) / 3600,
    }
    return next((flag for flag in LIMIT_FLAGS if 0 < settings[flag] <= counts[flag]), None)


def _get_score_flags(settings: Settings) -> set[str]:
    metric = settings["best_checkpoint_metric"]
    if metric.startswith("loss"):
        return _SCORE_FLAGS | {"label_smoothing", "sentence_avg"}
    return _SCORE_FLAGS | ({"valid_beam"} if metric.startswith(("bleu", "rouge")) else set())
