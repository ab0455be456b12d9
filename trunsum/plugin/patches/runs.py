"""One run for each --save-dir: no second writer, and no restart over its checkpoints."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer
from omegaconf import OmegaConf

import trunsum
from trunsum.serialization.checkpoints import read_checkpoint
from trunsum.workflow.continuation import resolve_continuation
from trunsum.workflow.locks import lock_save_directory
from trunsum.workflow.save_directory import SaveDirectory, is_intact_checkpoint

logger = logging.getLogger(__name__)


def lock_training(original: Any, cfg: Any, main: Any, **kwargs: Any) -> None:
    """Run fairseq-train's `main` under a lock: two runs would replace each other's checkpoints."""
    if "validate_and_save" not in main.__globals__ or cfg.checkpoint.no_save:
        return original(cfg, main, **kwargs)
    return original(cfg, partial(_run_with_lock, main), **kwargs)


def continue_run(original: Any, cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    """Load the latest checkpoint in --save-dir, if there is one and the flags allow it.

    fairseq starts again, forgets the best score and overwrites checkpoint_best.pt after
    --reset-optimizer, --reset-meters or --restore-file, or if checkpoint_last.pt is missing.
    """
    if cfg.no_save:
        return original(cfg, trainer, **kwargs)
    directory = SaveDirectory(Path(cfg.save_dir), trainer.checkpoint_suffix)
    if latest_path := directory.find_latest_checkpoint():
        config: Any = OmegaConf.to_container(trainer.cfg, resolve=True, enum_to_str=True)
        checksum = getattr(trainer.task, "validation_checksum", None)
        overrides = resolve_continuation(directory, latest_path, config, checksum)
        # A copy: checkpoints store `cfg`, from which a repeated command is recognized.
        cfg = SimpleNamespace(**config["checkpoint"] | overrides)
        if latest_path != directory.last_path and trainer.is_data_parallel_master:
            logger.warning(
                "%s is missing or damaged; falling back to %s", directory.last_path, latest_path
            )
            PathManager.copy(str(latest_path), str(directory.last_path), overwrite=True)
    if trainer.data_parallel_world_size > 1:  # the other ranks wait for that copy
        torch.distributed.barrier()
    result = original(cfg, trainer, **kwargs)
    if not trainer.get_num_updates():  # --stop-time-hours must not count another run's time
        trainer._previous_training_time = 0
    _restore_best_score(directory, latest_path, cfg.maximize_best_checkpoint_metric)
    return result


def ignore_nan_score(
    original: Any, cfg: Any, trainer: Trainer, epoch_iterator: Any, score: float | None
) -> Any:
    """Keep NaN out of the best score, after which any score would replace checkpoint_best.pt."""
    is_nan = score is not None and math.isnan(score)
    return original(cfg, trainer, epoch_iterator, None if is_nan else score)


def _run_with_lock(main: Callable[..., None], cfg: Any, **kwargs: Any) -> None:
    """Lock in the one rank that writes. The others exit when they lose their connection to it."""
    trunsum.register()  # fairseq's own launcher calls this function in a new interpreter
    if not distributed_utils.is_master(cfg.distributed_training):
        return main(cfg, **kwargs)
    with lock_save_directory(Path(cfg.checkpoint.save_dir), cfg.checkpoint.checkpoint_suffix):
        return main(cfg, **kwargs)


def _restore_best_score(directory: SaveDirectory, latest_path: Path | None, maximize: bool) -> None:
    """Make the score to beat at least that of checkpoint_best.pt, and never another run's.

    checkpoint_last.pt may be older than checkpoint_best.pt, after a kill or a manual rollback.
    """
    scores = vars(checkpoint_utils.save_checkpoint)
    if latest_path is None:
        scores.pop("best", None)
    elif is_intact_checkpoint(directory.best_path):
        best_score = read_checkpoint(directory.best_path)["extra_state"].get("best")
        if best_score is not None:
            scores["best"] = (max if maximize else min)(best_score, scores.get("best", best_score))
