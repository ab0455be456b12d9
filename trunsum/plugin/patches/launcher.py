"""Starting the ranks of fairseq-train, and stopping them with a checkpoint after a signal."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer
from torch.multiprocessing import ProcessExitedException

import trunsum
from trunsum.errors import UserError
from trunsum.plugin.dataset import STOP_SIGNALS
from trunsum.plugin.patches.patch import wrap_globals
from trunsum.runtime.cpu import START_METHOD
from trunsum.workflow.locks import lock_save_directory

logger = logging.getLogger(__name__)

MainFunction = Callable[[Any], None]
# After one rank fails, the time that the others get before SIGTERM, and then again before SIGKILL.
_GRACE_PERIOD_SECONDS = 15


@dataclass
class TrainingRun:
    """This process's state during one call of fairseq-train's `main`."""

    command_globals: dict[str, Any] = field(default_factory=dict)  # those of fairseq_cli.train
    stop_signal: int = 0  # the number of the signal that this rank has received, or 0
    any_rank_signalled: bool = False  # as of the last all-reduce


current_run = TrainingRun()


def launch_training(original: Any, cfg: Any, main: MainFunction, **kwargs: Any) -> None:
    """Run fairseq-train's `main` with signal handling, in this process or in one for each rank.

    fairseq's launcher needs GPUs, exits on a signal before its ranks do, and prints tracebacks.
    """
    if "validate_and_save" not in main.__globals__:  # there is no training loop to wrap
        return original(cfg, main, **kwargs)
    distributed_config = cfg.distributed_training
    distributed_utils.infer_init_method(distributed_config)
    if distributed_config.distributed_init_method and not distributed_config.distributed_no_spawn:
        return _spawn_ranks(cfg, main)
    # fairseq has no option for its loaders' start method, and they must be the trainer's children.
    torch.multiprocessing.set_start_method(START_METHOD, force=True)
    with _wrap_training_loop(main.__globals__):
        original(cfg, main, **kwargs)
    if torch.distributed.is_initialized():  # its threads could abort the process at exit
        torch.distributed.destroy_process_group()
    return None


def get_early_stopping_state() -> dict[str, Any]:
    """Return the mutable best score and count of later validations, or {} outside fairseq-train.

    fairseq stores them as attributes of its function `should_stop_early`.
    """
    command_globals = current_run.command_globals
    return vars(command_globals["should_stop_early"]) if command_globals else {}


def _spawn_ranks(cfg: Any, main: MainFunction) -> None:
    """Start this machine's ranks, forward stop signals to them, and wait until they exit."""
    if distributed_utils.is_master(cfg.distributed_training) and not cfg.checkpoint.no_save:
        with lock_save_directory(Path(cfg.checkpoint.save_dir), cfg.checkpoint.checkpoint_suffix):
            pass  # rank 0 will hold the lock; this refuses a second run before its ranks start
    process_count = cfg.distributed_training.distributed_world_size
    if torch.cuda.is_available() and not cfg.common.cpu:
        # The remaining ranks are on other machines.
        process_count = min(process_count, torch.cuda.device_count())
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // process_count)))
    context = torch.multiprocessing.spawn(_run_rank, (cfg, main), process_count, join=False)
    assert context

    def forward_signal(signal_number: int, _frame: Any) -> None:
        for process in context.processes:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal_number)

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, forward_signal)
    try:
        while not context.join(grace_period=_GRACE_PERIOD_SECONDS):
            pass
    except ProcessExitedException as error:
        if error.exit_code < 0:
            raise UserError(
                f"local rank {error.error_index} was killed by {error.signal_name}"
            ) from error
        sys.exit(error.exit_code)  # the rank has already printed its error


def _run_rank(local_rank: int, cfg: Any, main: MainFunction) -> None:
    trunsum.register()
    distributed_config = cfg.distributed_training
    distributed_config.distributed_rank += local_rank
    distributed_config.device_id, distributed_config.distributed_no_spawn = local_rank, True
    try:
        distributed_utils.call_main(cfg, main)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


@contextmanager
def _wrap_training_loop(command_globals: dict[str, Any]) -> Iterator[None]:
    """Start a new `current_run`, and restore the previous signal handlers afterwards."""
    global current_run
    current_run = TrainingRun(command_globals)
    previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        with wrap_globals(command_globals, train=_train_epoch, validate_and_save=_finish_update):
            yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _train_epoch(original: Any, cfg: Any, trainer: Trainer, *args: Any) -> Any:
    """Train one epoch, unless the run has finished: fairseq would add an update at each restart."""
    limits = {
        "--max-update": (cfg.optimization.max_update, trainer.get_num_updates()),
        "--patience": (cfg.checkpoint.patience, get_early_stopping_state().get("num_runs", 0)),
        "--stop-time-hours": (
            cfg.optimization.stop_time_hours,
            trainer._previous_training_time / 3600,
        ),
    }
    for flag, (limit, count) in limits.items():
        if 0 < limit <= count:
            logger.warning("the run has already reached its %s, so nothing is trained", flag)
            return [None], True
    for signal_number in STOP_SIGNALS:  # before this point there is no state to save
        signal.signal(signal_number, _record_signal)
    return original(cfg, trainer, *args)


def _record_signal(signal_number: int, _frame: Any) -> None:
    current_run.stop_signal = signal_number


def _finish_update(
    original: Any, cfg: Any, trainer: Trainer, task: Any, epoch_iterator: Any, *args: Any
) -> Any:
    """Run the scheduled validation and checkpoint, and then act on a stop signal.

    After a signal, save checkpoint_last.pt without extra validation, so that no result changes.
    Exit with 128 + the signal number, so that no script mistakes the run for a finished one.
    """
    valid_losses, is_finished = original(cfg, trainer, task, epoch_iterator, *args)
    is_distributed = trainer.data_parallel_world_size > 1
    should_stop = current_run.any_rank_signalled if is_distributed else current_run.stop_signal
    if is_finished or not should_stop:
        return valid_losses, is_finished
    cfg.checkpoint.no_last_checkpoints = False  # a mid-epoch checkpoint has no other file name
    checkpoint_utils.save_checkpoint(cfg.checkpoint, trainer, epoch_iterator, None)
    if is_distributed:  # a launcher kills all ranks soon after one exits
        torch.distributed.barrier()
    if trainer.is_data_parallel_master:
        logger.warning("stopped by a signal after update %d", trainer.get_num_updates())
    sys.exit(128 + (current_run.stop_signal or signal.SIGTERM))
