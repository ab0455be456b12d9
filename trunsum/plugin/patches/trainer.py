"""The training step: its seed, its optimizer, and ranks that have no batch or run out of memory."""

import logging
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from fairseq.optim.lr_scheduler import build_lr_scheduler
from fairseq.trainer import Trainer

from trunsum.errors import UserError
from trunsum.plugin.optimizers import MAX_SKIPS_IN_A_ROW, build_optimizer, should_build_optimizer
from trunsum.plugin.patches import launcher
from trunsum.runtime.memory import is_out_of_memory

logger = logging.getLogger(__name__)


@dataclass
class _StepState:
    has_communicated: bool = False  # once the ranks have exchanged data, none can retry the step
    consecutive_oom_count: int = 0


def run_train_step(original: Any, trainer: Trainer, samples: list[Any], **kwargs: Any) -> Any:
    """Run one update on the non-empty `samples`, and skip them if they exhaust the memory.

    fairseq discards a rank's sample size if its last batch is a dummy, and a rank that runs out of
    memory blocks the others.

    Raises:
        UserError: Memory ran out in too many consecutive updates, or after communication began.
    """
    state, is_distributed = _get_step_state(trainer), trainer.data_parallel_world_size > 1
    state.has_communicated = False
    try:
        if non_empty_samples := [sample for sample in samples if sample]:
            logging_output = original(trainer, non_empty_samples, raise_oom=True)
            state.consecutive_oom_count = 0
            return logging_output
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        state.consecutive_oom_count += 1
        # PyTorch's DDP, which has no `all_reduce_grads`, communicates during the backward pass.
        can_skip = not is_distributed or (
            hasattr(trainer.model, "all_reduce_grads") and not state.has_communicated
        )
        if not can_skip or state.consecutive_oom_count >= MAX_SKIPS_IN_A_ROW:
            raise UserError(
                f"rank {trainer.data_parallel_rank} is out of memory; "
                "lower --max-tokens, and raise --update-freq to match"
            ) from error
        logger.warning("rank %d is out of memory, and skips its batch", trainer.data_parallel_rank)
    return _run_dummy_step(original, trainer) if is_distributed else None


def reduce_stop_signal(original: Any, trainer: Trainer, *statistics: Any, **kwargs: Any) -> Any:
    """Add the stop signal to the all-reduced statistics: ranks receive it at different times."""
    _get_step_state(trainer).has_communicated = True
    logging_outputs, (*sums, signal_sum) = original(
        trainer, *statistics, launcher.current_run.stop_signal, **kwargs
    )
    launcher.current_run.any_rank_signalled = bool(signal_sum)
    return logging_outputs, sums


def seed_generators(original: Any, trainer: Trainer) -> None:
    """Seed only the CPU and CUDA generators.

    `torch.manual_seed` formats a stack trace for every unavailable device type, at every update.
    """
    if not trainer.cuda:
        return original(trainer)
    seed = trainer.cfg.common.seed + trainer.get_num_updates()
    torch.default_generator.manual_seed(seed)
    return torch.cuda.manual_seed(seed)


def build_unwrapped_optimizer(original: Any, trainer: Trainer) -> None:
    """Build one of trunsum's optimizers from the model, without fairseq's `FP16Optimizer`.

    That wrapper copies every parameter in both directions, clears `.grad`, and does not save the
    fp32 weights. Stock optimizers still get it.
    """
    if not should_build_optimizer(trainer.cfg):
        return original(trainer)
    optimizer = build_optimizer(trainer.cfg, trainer.get_model(), trainer.get_criterion())
    trainer._optimizer = optimizer
    trainer._lr_scheduler = build_lr_scheduler(trainer.cfg.lr_scheduler, optimizer)
    trainer._lr_scheduler.step_update(0)
    return None


def ignore_absent_parameters(original: Any, module: Any, *recursion_state: Any) -> Any:
    """Leave absent biases out of the shared parameters: fairseq would log a line for each."""
    groups = original(module, *recursion_state)
    return groups and [names for names in groups if attrgetter(names[0])(module) is not None]


def _run_dummy_step(train_step: Any, trainer: Trainer) -> Any:
    """Take part in the other ranks' all-reduce, with zero gradients."""
    trainer.model.module.accumulate_grads = False  # an error inside `no_sync` leaves this set
    # fairseq's dummy batch may come from validation, whose logging output has different keys.
    dataset = trainer.task.dataset(trainer.cfg.dataset.train_subset)
    trainer.reset_dummy_batch(dataset.collater([dataset[0]]))
    return train_step(trainer, [{}], raise_oom=True)


def _get_step_state(trainer: Trainer) -> _StepState:
    return vars(trainer).setdefault("_trunsum_step_state", _StepState())
