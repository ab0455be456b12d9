"""Workarounds for the faults of fairseq that its extension points cannot reach.

Importing this package changes nothing. `apply_patches` installs the two tables below, and each
wrapper's docstring describes the fault that it corrects.
"""

import functools
import sys

from fairseq import checkpoint_utils, models, options, scoring, tasks, utils
from fairseq import trainer as trainer_module
from fairseq.dataclass import utils as dataclass_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from trunsum.plugin.patches import (
    checkpoints,
    commands,
    launcher,
    runs,
    safety,
    stock_search,
    trainer,
)
from trunsum.plugin.patches.patch import Patch, is_trunsum_config, is_trunsum_trainer, uses_trunsum

# These apply to every task, once trunsum is registered.
ALL_TASK_PATCHES = (
    # Loading and saving checkpoints: the functions do not receive the task, and a stock task can
    # load no checkpoint on torch 2.6 or later without `load_checkpoint_safely`.
    Patch(options, "parse_args_and_arch", safety.record_command),
    # First, and so innermost: the other wrappers of `call_main` inspect the function `main`.
    Patch(distributed_utils, "call_main", safety.propagate_component_check),
    Patch(checkpoint_utils, "load_checkpoint_to_cpu", safety.load_checkpoint_safely),
    Patch(utils, "eval_str_list", safety.parse_literal),
    Patch(utils, "eval_str_dict", safety.parse_literal),
    Patch(checkpoint_utils, "torch_persistent_save", checkpoints.save_checkpoint_atomically),
    Patch(PathManager, "copy", checkpoints.copy_checkpoint_atomically),
    # The command line: these run before the task is known, or do not receive it.
    Patch(utils, "import_user_module", commands.import_user_module),
    Patch(options, "parse_args_and_arch", commands.parse_command_line),
    Patch(utils, "split_paths", commands.split_paths),
    Patch(tasks, "setup_task", commands.reject_hydra_config),
    Patch(models, "build_model", commands.reject_hydra_config),
    Patch(sys, "excepthook", commands.print_uncaught_error),
    # A stock task may use trunsum's architectures, optimizers and scorer, also with --bf16.
    Patch(dataclass_utils, "override_module_args", commands.resolve_parsed_args),
    Patch(Trainer, "_build_optimizer", trainer.build_unwrapped_optimizer),
    Patch(trainer_module, "_catalog_shared_params", trainer.ignore_absent_parameters),
    Patch(scoring, "build_scorer", commands.get_task_scorer),
    Patch(FairseqTask, "build_generator", stock_search.build_stock_generator),
    # Two runs must not share a --save-dir, whatever their tasks. With trunsum's task or
    # architecture, a later run must not overwrite an earlier one either.
    Patch(distributed_utils, "call_main", runs.lock_training),
    Patch(
        checkpoint_utils,
        "load_checkpoint",
        runs.continue_run,
        lambda cfg, trainer, **_: uses_trunsum(trainer.cfg),
    ),
    Patch(checkpoint_utils, "save_checkpoint", runs.ignore_nan_score),
)

# These apply to --task trunsum only. Any other task gets fairseq's original function.
TRUNSUM_TASK_PATCHES = (
    Patch(distributed_utils, "call_main", launcher.launch_training, is_trunsum_config),
    Patch(distributed_utils, "call_main", commands.replace_input_reader, is_trunsum_config),
    Patch(
        checkpoint_utils,
        "load_checkpoint",
        checkpoints.resume_training,
        lambda cfg, trainer, **_: is_trunsum_trainer(trainer),
    ),
    Patch(Trainer, "state_dict", checkpoints.add_resume_state, is_trunsum_trainer),
    Patch(Trainer, "load_checkpoint", checkpoints.rescale_epoch_position, is_trunsum_trainer),
    Patch(Trainer, "train_step", trainer.run_train_step, is_trunsum_trainer),
    Patch(Trainer, "_aggregate_logging_outputs", trainer.reduce_stop_signal, is_trunsum_trainer),
    Patch(Trainer, "_set_seed", trainer.seed_generators, is_trunsum_trainer),
)


@functools.cache
def apply_patches() -> None:
    """Install every patch and filter fairseq's warnings. Later calls do nothing."""
    commands.filter_warnings()
    for patch in (*ALL_TASK_PATCHES, *TRUNSUM_TASK_PATCHES):
        patch.install()
