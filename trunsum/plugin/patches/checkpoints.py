"""Checkpoints that are written atomically, and hold all the state that resuming needs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.plugin.patches.launcher import get_early_stopping_state
from trunsum.workflow.continuation import VALIDATION_CHECKSUM_KEY


def save_checkpoint_atomically(
    original: Any, state: Any, path: str, async_write: bool = False
) -> None:
    """Write `state` to a temporary file, sync it and rename it to `path`.

    fairseq never syncs, and after a failed write it appends the retry to the same file. It also
    saves the NumPy values that --eval-bleu logs, which `weights_only` would refuse to load.
    """
    if isinstance(state, dict) and "extra_state" in state:
        state = state | {"extra_state": _convert_numpy_values(state["extra_state"])}
    if async_write or not PathManager.supports_rename(path):
        return original(state, path, async_write)
    with _open_atomically(path) as file:
        return torch.save(state, file)


def copy_checkpoint_atomically(
    original: Any, source: str, destination: str, overwrite: bool = False
) -> bool:
    """Copy and then rename: a kill during fairseq's copy would truncate checkpoint_last.pt."""
    if not overwrite or not PathManager.supports_rename(destination):
        return original(source, destination, overwrite)
    with Path(source).open("rb") as source_file, _open_atomically(destination) as destination_file:
        shutil.copyfileobj(source_file, destination_file)
    return True


def add_resume_state(original: Any, trainer: Trainer) -> dict[str, Any]:
    """Add the early-stopping state, the world size and the validation data's checksum."""
    state = original(trainer)
    state["extra_state"]["patience"] = dict(get_early_stopping_state())
    state["extra_state"]["ranks"] = trainer.data_parallel_world_size
    state["extra_state"][VALIDATION_CHECKSUM_KEY] = trainer.task.validation_checksum
    return state


def resume_training(original: Any, cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    """Load the checkpoint, and restore the count of validations for --patience.

    Raises:
        UserError: The epoch now has fewer batches than the checkpoint has consumed, which crashes
            fairseq, or the ranks do not resume from the same state.
    """
    try:
        extra_state, epoch_iterator = original(cfg, trainer, **kwargs)
    except RuntimeError as error:
        if "dataloader mismatch" in str(error):
            raise UserError(
                "the checkpoint resumes at a batch index beyond the end of the epoch; "
                "pass --reset-dataloader after changing the data or the batch size"
            ) from error
        raise
    if extra_state and hasattr(checkpoint_utils.save_checkpoint, "best"):
        get_early_stopping_state().update(extra_state.get("patience", {}))
    if trainer.data_parallel_world_size > 1:
        _check_ranks_match(trainer, len(epoch_iterator))
    return extra_state, epoch_iterator


def rescale_epoch_position(original: Any, trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    """Convert the saved position in the epoch to the current world size.

    The position counts one rank's batches, so another world size would skip or repeat data.
    """
    extra_state = original(trainer, *args, **kwargs)
    if extra_state and "ranks" in extra_state:
        iterator_state = extra_state["train_iterator"]
        consumed_batches = iterator_state["iterations_in_epoch"] * extra_state["ranks"]
        iterator_state["iterations_in_epoch"] = consumed_batches // trainer.data_parallel_world_size
    return extra_state


def _convert_numpy_values(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _convert_numpy_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_convert_numpy_values, value))
    return value


def _check_ranks_match(trainer: Trainer, batch_count: int) -> None:
    """Compare the ranks: one that cannot read the checkpoint would silently start at update 0."""
    local_state = trainer.get_num_updates(), trainer.cfg.common.seed, batch_count
    rank_states = [local_state] * trainer.data_parallel_world_size
    torch.distributed.all_gather_object(rank_states, local_state)
    if len(set(rank_states)) > 1:
        raise UserError(
            "the ranks differ in their checkpoint, seed or data; pass the same flags to all of "
            "them, with a --save-dir that every machine can read"
        )


@contextmanager
def _open_atomically(path: str) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success.

    A run that is killed here writes the same `path` after resuming, which removes the stale file.
    """
    try:
        with write_file_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            yield file
    except (OSError, RuntimeError) as error:
        # torch.save replaces the OSError with a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__
        raise UserError(
            f"cannot write {path}: {getattr(cause, 'strerror', error)}; "
            "the earlier checkpoints are intact, and the same command resumes from them"
        ) from error
