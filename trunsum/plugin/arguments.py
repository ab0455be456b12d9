"""Validation and defaults that span fairseq's groups of flags, applied after all are parsed."""

import argparse
import enum
import logging
import os
import socket
from collections.abc import Mapping
from pathlib import Path

import torch
from fairseq import utils

from trunsum.data.prepared import PreparedData
from trunsum.decode.torch_engine import BATCH_TOKENS, get_batch_scale
from trunsum.errors import UserError
from trunsum.plugin.dataset import open_shards, parse_subset
from trunsum.plugin.metrics import get_metric_names
from trunsum.plugin.resume import check_resumption
from trunsum.serialization.checkpoints import require_checkpoint
from trunsum.workflow.options import format_flag

logger = logging.getLogger(__name__)

# Flags that trunsum would ignore or mishandle, each with the value that disables it.
_UNSUPPORTED_TRAINING_FLAGS = {
    "amp": False,
    "memory_efficient_fp16": False,
    "memory_efficient_bf16": False,
    "use_bmuf": False,
    "heartbeat_timeout": -1,  # it monitors the model's `forward`, which a graph replay never calls
    "zero_sharding": "none",
    "model_parallel_size": 1,
    "pipeline_model_parallel": False,
    "quantization_config_path": None,
}
_UNSUPPORTED_DECODING_FLAGS = {
    "constraints": None,
    "diverse_beam_groups": -1,
    "diversity_rate": -1,
    "lm_path": None,
    "match_source_len": False,
    "prefix_size": 0,
    "print_alignment": None,
    "print_step": False,
    "replace_unk": None,
    "retain_dropout": False,
    "retain_iter_history": False,
}
_MIN_POSITIONS = 5  # three control tokens, one text token, and </s>
_LEGACY_DDP_BACKENDS = "legacy_ddp", "no_c10d"  # synonyms: all-reduce after the backward pass
# The variables in which torchrun and srun give the world size, the rank and the local rank.
_LAUNCHER_VARIABLES = [
    ("WORLD_SIZE", "RANK", "LOCAL_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
]


class Command(enum.Enum):
    """The commands of fairseq that trunsum distinguishes."""

    TRAIN = enum.auto()
    VALIDATE = enum.auto()
    GENERATE = enum.auto()
    INTERACTIVE = enum.auto()

    @property
    def is_decoding(self) -> bool:
        return self in (Command.GENERATE, Command.INTERACTIVE)


def detect_command(args: argparse.Namespace) -> Command:
    """Return the command whose parser produced `args`, from the groups of flags that it defines.

    The result does not depend on the program's name, so it also holds under `python -m`, under
    `torchrun` and in a Python program. TRAIN is the one command whose checkpoints are not checked
    for unsafe components, so it is never the fallback: an unknown parser counts as VALIDATE.
    """
    if hasattr(args, "beam"):
        return Command.INTERACTIVE if hasattr(args, "buffer_size") else Command.GENERATE
    return Command.TRAIN if hasattr(args, "max_update") else Command.VALIDATE


def validate_and_resolve_args(args: argparse.Namespace) -> None:
    """Check the flags of a command with --task trunsum, and set derived defaults in `args`.

    Raises:
        UserError: A flag is invalid, unsupported, or inconsistent with another or a checkpoint.
    """
    command = detect_command(args)
    for name in ("max_source_positions", "max_target_positions"):
        if (limit := getattr(args, name, None)) is not None and limit < _MIN_POSITIONS:
            raise UserError(f"{format_flag(name)} must be {_MIN_POSITIONS} or more, got {limit}")
    for name in ("max_tokens", "batch_size", "length", "max_valid_items"):
        if (size := getattr(args, name)) is not None and size < 1:
            raise UserError(f"{format_flag(name)} must be 1 or more, got {size}")
    if command is Command.TRAIN:
        _check_training_args(args)
        _resolve_training_args(args)
    elif not args.path:
        raise UserError("--path is required: name a checkpoint")
    else:
        for path in utils.split_paths(args.path):
            require_checkpoint(path)
        _resolve_decoding_shard(args, command)
    if command.is_decoding:
        _resolve_decoding_args(args, command)
    if args.num_workers is None:  # on a CPU, a loader process would take a core from the model
        args.num_workers = 3 if _uses_gpu(args) else 0


def _check_training_args(args: argparse.Namespace) -> None:
    _reject_unsupported_flags(args, _UNSUPPORTED_TRAINING_FLAGS)
    if args.ddp_backend in ("fully_sharded", "slowmo"):
        raise UserError(f"--task trunsum does not support --ddp-backend {args.ddp_backend}")
    if args.optimizer is None:
        raise UserError("choose an --optimizer, such as trunsum_adam")
    if args.max_tokens is None and args.batch_size is None:
        raise UserError("set the batch size with --max-tokens or --batch-size")
    if not args.mixing_temperature > 0:
        raise UserError(f"--mixing-temperature must be above 0, got {args.mixing_temperature}")
    if not 0 <= args.length_rate < 1:
        raise UserError(f"--length-rate must be at least 0 and below 1, got {args.length_rate}")
    if args.length or args.refine or args.refiner:
        raise UserError("--length, --refine and --refiner are for decoding")
    if getattr(args, "lora_alpha", None) and not getattr(args, "lora_rank", None):
        raise UserError("--lora-alpha needs --lora-rank")
    if args.valid_beam < 0:
        raise UserError(f"--valid-beam must be 0 or more, got {args.valid_beam}")
    if args.lr_scheduler == "inverse_sqrt" and args.warmup_updates < 1:
        raise UserError("--lr-scheduler inverse_sqrt needs --warmup-updates of 1 or more")


def _resolve_training_args(args: argparse.Namespace) -> None:
    _resolve_distributed_args(args)
    _resolve_cuda_graphs(args)
    if args.lr_scheduler == "polynomial_decay" and not isinstance(args.total_num_update, float):
        if not args.max_update:
            raise UserError("--lr-scheduler polynomial_decay needs --max-update")
        args.total_num_update = float(args.max_update)
    if args.max_epoch:  # otherwise fairseq may end without a final validation and checkpoint
        args.save_interval = min(args.save_interval, args.max_epoch)
        args.validate_interval = min(args.validate_interval, args.max_epoch)
    # fairseq keeps one dataset for each subset name, and the training dataset is resampled. A
    # trailing "." gives the same subset a second name.
    args.valid_subset = ",".join(
        f"{subset}." if subset == args.train_subset else subset
        for subset in args.valid_subset.split(",")
    )
    args.ignore_unused_valid_subsets = True  # that check looks for files in fairseq's own format

    data = open_shards(args.data)[0]
    has_valid_split = any(corpus.sizes.get("valid") for corpus in data.corpora.values())
    if not has_valid_split and args.valid_subset == "valid" and not args.disable_validation:
        logger.warning("no corpus has a valid split, so there will be no checkpoint_best.pt")
        args.disable_validation = True
    if not args.disable_validation:
        _resolve_best_checkpoint_metric(args, data)
    check_resumption(args, data)


def _resolve_distributed_args(args: argparse.Namespace) -> None:
    """Set the world size, rank, init method and backend from the flags and the launcher."""
    uses_gpu = _uses_gpu(args)
    gpu_count = torch.cuda.device_count() if uses_gpu else 0
    # With at most one GPU fairseq ignores the launcher, and the ranks would train independently.
    launcher_variables = _find_launcher_variables()
    if launcher_variables and "MASTER_ADDR" in os.environ:
        world_size, rank, local_rank = (int(os.environ[name]) for name in launcher_variables)
        args.distributed_world_size, args.distributed_rank = world_size, rank
        args.device_id = local_rank % max(1, gpu_count)
        args.distributed_init_method, args.distributed_no_spawn = "env://", True
    elif launcher_variables and not args.distributed_world_size:
        raise UserError("srun started several tasks: export MASTER_ADDR and MASTER_PORT for them")
    args.distributed_world_size = args.distributed_world_size or max(1, gpu_count)
    if args.distributed_world_size == 1:
        return

    if not (args.distributed_init_method or launcher_variables):
        if uses_gpu and args.distributed_world_size > gpu_count:
            raise UserError(
                f"--distributed-world-size {args.distributed_world_size} exceeds this machine's "
                f"{gpu_count} GPU(s); for several machines, use torchrun"
            )
        port = args.distributed_port if args.distributed_port > 0 else _find_free_port()
        args.distributed_init_method = f"tcp://localhost:{port}"
    if not uses_gpu:
        args.distributed_backend = "gloo"
        if args.ddp_backend not in _LEGACY_DDP_BACKENDS:
            raise UserError("on a CPU, several ranks need --ddp-backend legacy_ddp")
    # fairseq's broadcast of a checkpoint cannot be loaded with `weights_only`.
    args.load_checkpoint_on_all_dp_ranks = True


def _find_launcher_variables() -> tuple[str, str, str] | None:
    """Return the variable names of the launcher that started several ranks, if any did."""
    for names in _LAUNCHER_VARIABLES:
        if all(name in os.environ for name in names) and int(os.environ[names[0]]) > 1:
            return names
    return None


def _find_free_port() -> int:
    with socket.create_server(("localhost", 0)) as server:
        return server.getsockname()[1]


def _resolve_cuda_graphs(args: argparse.Namespace) -> None:
    components = args.arch, args.criterion, args.optimizer
    # PyTorch's DDP needs autograd hooks, which a graph replay does not call.
    needs_hooks = args.distributed_world_size > 1 and args.ddp_backend not in _LEGACY_DDP_BACKENDS
    if needs_hooks or not all(name.startswith("trunsum_") for name in components):
        if args.cuda_graphs == "on":
            raise UserError(
                "--cuda-graphs on needs trunsum's --arch, --criterion and --optimizer, "
                "and --ddp-backend legacy_ddp"
            )
        args.cuda_graphs = "off"


def _resolve_best_checkpoint_metric(args: argparse.Namespace, data: PreparedData) -> None:
    """Check that validation logs the metric, and maximize it if it is ROUGE or BLEU."""
    metric = args.best_checkpoint_metric
    subsets = [parse_subset(data, name)[1] for name in args.valid_subset.split(",")]
    # fairseq looks up the metric in every subset, so only corpora common to all of them qualify.
    corpus_names = [
        corpus.name for corpus in subsets[0] if all(corpus in subset for subset in subsets)
    ]
    if metric in get_metric_names(corpus_names):
        if not args.valid_beam:
            raise UserError(f"--best-checkpoint-metric {metric} needs a --valid-beam of 1 or more")
        args.maximize_best_checkpoint_metric = True
    elif metric.startswith("loss_") and args.criterion != "trunsum_loss":
        raise UserError(f"--best-checkpoint-metric {metric} needs --criterion trunsum_loss")
    elif args.criterion == "trunsum_loss":
        loss_names = ["loss", "nll_loss", "ppl", *(f"loss_{name}" for name in corpus_names)]
        if metric not in loss_names:
            choices = ", ".join([*loss_names, *get_metric_names(corpus_names)])
            raise UserError(f"--best-checkpoint-metric {metric} is not one of: {choices}")


def _resolve_decoding_shard(args: argparse.Namespace, command: Command) -> None:
    """Map --num-shards to ranks, and give every shard a separate results directory.

    fairseq-generate ignores --num-shards, and would write all shards' results to one file.
    """
    args.distributed_world_size = args.distributed_world_size or 1
    if not 0 <= args.shard_id < args.num_shards:
        raise UserError(
            f"--shard-id must be at least 0 and below --num-shards ({args.num_shards}), "
            f"got {args.shard_id}"
        )
    if args.num_shards > 1:
        if command is not Command.GENERATE:
            raise UserError("--num-shards is for fairseq-generate")
        args.distributed_world_size, args.distributed_rank = args.num_shards, args.shard_id
        if args.results_path:
            args.results_path = str(Path(args.results_path, f"shard{args.shard_id}"))


def _resolve_decoding_args(args: argparse.Namespace, command: Command) -> None:
    _reject_unsupported_flags(args, _UNSUPPORTED_DECODING_FLAGS)
    args.refine |= args.refiner is not None
    if args.refine and args.score_reference:
        raise UserError("--score-reference generates no draft for --refine")
    if args.mode == "translate" and (args.length or args.refine):
        raise UserError("--length and --refine are for summaries")
    if args.sampling:
        args.beam = args.nbest  # fairseq requires them to be equal: each sample is one beam
    if not 1 <= args.nbest <= args.beam:
        raise UserError(f"--nbest {args.nbest} must be from 1 to --beam, which is {args.beam}")
    if command is Command.INTERACTIVE:
        if args.score_reference:
            raise UserError("--score-reference is for fairseq-generate, which has references")
        args.buffer_size = max(args.buffer_size, args.batch_size or 1)
        if args.max_tokens is None:  # fairseq would decode a buffer one line at a time
            args.batch_size = args.batch_size or min(args.buffer_size, 64)
    elif args.mode or args.to:
        raise UserError(
            "--mode and --to are for fairseq-interactive; a corpus defines its task and language"
        )
    elif args.max_tokens is None and args.batch_size is None and _uses_gpu(args):
        args.max_tokens = BATCH_TOKENS * get_batch_scale(torch.device("cuda", 0))
    # If only one of --max-len-a and --max-len-b is given, the other takes fairseq's default.
    if args.max_len_a >= 0 or args.max_len_b >= 0:
        args.max_len_a = max(args.max_len_a, 0)
        args.max_len_b = args.max_len_b if args.max_len_b >= 0 else 200


def _reject_unsupported_flags(
    args: argparse.Namespace, disabled_values: Mapping[str, object]
) -> None:
    for name, disabled_value in disabled_values.items():
        if getattr(args, name, disabled_value) != disabled_value:
            raise UserError(f"--task trunsum does not support {format_flag(name)}")


def _uses_gpu(args: argparse.Namespace) -> bool:
    return torch.cuda.is_available() and not args.cpu
