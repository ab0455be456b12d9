"""Training throughput, with Adam unless a system's name says otherwise."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.batches import BatchSource
from benchmarks.corpora import load_shared_data
from benchmarks.fairseq_commands import (
    MALLOC_ENV,
    build_baseline_flags,
    build_common_flags,
    build_precision_flags,
    build_trunsum_flags,
)
from benchmarks.options import Options
from benchmarks.shell import Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.workloads import PREPARATION_LOCK, CorpusSplit, Workload, read_split
from trunsum.data.prepared import PreparedData
from trunsum.models.config import ARCHITECTURES

MAX_POSITIONS = 1024
MIN_SOURCE_TOKENS = {"ne": 512, "bo": 512}  # shorter articles are excluded
WORKLOADS = {
    "mix": ["news", "allsides", "ne", "bo"],
    "sentences": ["news"],
    "headlines": ["allsides"],
    "articles": ["ne", "bo"],
}


@dataclass(frozen=True)
class System:
    flags: str = ""
    env: dict[str, int] = field(default_factory=dict)
    precision: str | None = None  # overrides the device's default


_TUNED_FLAGS = "--user-dir benchmarks/programs/tuned_fairseq"
_COMPILED_FLAGS = "--task compiled_translation --optimizer fused_adam"
SYSTEMS = {
    "trunsum": System(),
    "stock": System(),
    "stock-malloc": System(env=MALLOC_ENV),
    "stock-compiled": System(f"{_TUNED_FLAGS} {_COMPILED_FLAGS}", MALLOC_ENV),
    "trunsum-bf16": System(precision="bf16"),
    "stock-bf16": System(f"{_TUNED_FLAGS} --arch transformer_without_tpu", MALLOC_ENV, "bf16"),
    "trunsum-no-graphs": System("--cuda-graphs off"),
    "trunsum-side-stream": System(env={"TRUNSUM_SIDE_STREAM": 1}, precision="bf16"),
    "trunsum-optimizer-graph": System(env={"TRUNSUM_OPTIMIZER_GRAPH": 1}, precision="bf16"),
    "trunsum-attention-dropout": System("--attention-dropout 0.1"),
    "trunsum-muon": System("--optimizer trunsum_muon"),
    "trunsum-pointer": System("--copy"),
}


@dataclass(frozen=True)
class Setup:
    size: str
    vocab_size: int
    max_tokens: int
    warmup_count: int
    timed_count: int
    default_systems: str  # enabled on every workload
    mix_systems: str  # also enabled on the `mix` workload


_CPU_SYSTEMS = "trunsum stock stock-malloc trunsum-bf16 stock-bf16"
PLANS = {
    "cpu": [Setup("small", 8000, 4096, 4, 14, _CPU_SYSTEMS, "stock-compiled")],
    "gpu": [
        Setup("base", 32000, 4096, 170, 100, "trunsum stock", "stock-compiled trunsum-no-graphs"),
        Setup("base", 32000, 16384, 90, 60, "", "trunsum stock stock-compiled"),
        Setup("big", 32000, 16384, 60, 40, "", "trunsum-bf16"),
        Setup("big", 32000, 32768, 45, 30, "", "trunsum-bf16"),
        Setup("big", 32000, 65536, 30, 20, "", "trunsum-bf16"),
    ],
}


def build_cases(options: Options) -> Iterator[Case]:
    for setup in PLANS[options.plan]:
        for name in WORKLOADS:
            enabled_systems = (
                f"{setup.default_systems} {setup.mix_systems if name == 'mix' else ''}".split()
            )
            for system in SYSTEMS:
                yield Case(
                    f"{name}/{setup.size}/{setup.max_tokens}",
                    system,
                    partial(measure_training, options, setup, name, system),
                    enabled_by_default=system in enabled_systems,
                )
            for variant in ("eager", "compiled") if options.eole_python else ():
                yield Case(
                    f"{name}/{setup.size}/{setup.max_tokens}",
                    "eole" if variant == "eager" else "eole-compiled",
                    partial(measure_eole, options, setup, name, variant == "compiled"),
                    enabled_by_default=variant == "eager",
                )
            if name != "mix":  # one shape cannot represent both sentences and articles
                yield Case(
                    f"{name}/{setup.size}/{setup.max_tokens}",
                    "pytorch-graph",
                    partial(measure_pytorch_graph, options, setup, name),
                    enabled_by_default=False,
                )


def load_workload(options: Options, name: str, vocab_size: int) -> Workload:
    data = load_shared_data(options.corpora, options.work, vocab_size)

    def read_corpus(corpus: str) -> CorpusSplit:
        lengths = data.split(corpus, "train").source.lengths
        return read_split(
            data, corpus, "train", np.flatnonzero(lengths >= MIN_SOURCE_TOKENS.get(corpus, 0))
        )

    directory = data.directory.with_name(name)
    return Workload(
        directory, data.vocabulary, MAX_POSITIONS, lambda: list(map(read_corpus, WORKLOADS[name]))
    )


def get_run_size(options: Options, setup: Setup) -> tuple[str, int, int, int]:
    """Return the architecture, the batch's tokens, and the warm-up and timed update counts."""
    arch, max_tokens = f"trunsum_{setup.size}", setup.max_tokens
    warmup_count, timed_count = setup.warmup_count, options.updates or setup.timed_count
    if options.quick:
        arch, max_tokens, warmup_count, timed_count = "trunsum_tiny", 2 * MAX_POSITIONS, 2, 3
    return arch, max_tokens, warmup_count, timed_count


def measure_training(
    options: Options, setup: Setup, name: str, system_name: str, shell: Shell
) -> Row:
    system, is_trunsum = SYSTEMS[system_name], system_name.startswith("trunsum")
    precision = system.precision or options.precision
    with PREPARATION_LOCK:
        workload = load_workload(options, name, setup.vocab_size)
        workload.read_lengths("train")  # writes them under the lock
        directory = workload.trunsum_directory if is_trunsum else workload.stock_directory
    arch, max_tokens, warmup_count, timed_count = get_run_size(options, setup)
    if is_trunsum:
        model = [directory, *build_trunsum_flags(arch)]
        if options.plan == "gpu" and not options.on_gpu:  # exercise the CUDA graph code
            model += ["--cuda-graphs", "on"]
    else:
        model = [directory, *build_baseline_flags(arch, options.on_gpu)]
    # trunsum starts with an empty compilation cache. The baselines reuse theirs across runs.
    cache_directory = shell.directory if is_trunsum else options.work / "compiled"
    caches = {f"{tool}_CACHE_DIR": cache_directory / tool for tool in ("TRITON", "TORCHINDUCTOR")}
    record_path = shell.directory / "updates.json"

    launch_time = time.perf_counter()  # on Linux, all processes share this clock
    shell.run(
        *build_program_command("observed_train"),
        *(record_path, warmup_count, timed_count),
        *model,
        *build_common_flags(max_tokens, MAX_POSITIONS, lr=5e-4, warmup_updates=400),
        *build_precision_flags(precision),
        *system.flags.split(),
        *("--disable-validation", "--save-dir", shell.directory),
        env=system.env | caches | options.timing_lock_env,
    )
    with PREPARATION_LOCK:  # afterwards, since under --together it waits for every warm-up
        peak_flops = measure_matmul_rate(precision, options.work, **options.timing_lock_env)
    observed = json.loads(record_path.read_text())
    metrics = summarize_updates(observed, workload, arch, warmup_count, peak_flops)
    startup_seconds = observed["updates"][0]["start"] - launch_time
    return {"precision": precision, **metrics, "startup_seconds": startup_seconds}


def measure_eole(options: Options, setup: Setup, name: str, compiled: bool, shell: Shell) -> Row:
    """Time Eole on a CPU in fp32, on the batches that the `trunsum` row trains on."""
    arch, max_tokens, warmup_count, timed_count = get_run_size(options, setup)
    peak_flops = measure_matmul_rate("fp32", options.work)
    workload = load_workload(options, name, setup.vocab_size)
    data = PreparedData(workload.trunsum_directory)
    source = BatchSource(data, (MAX_POSITIONS, MAX_POSITIONS), max_tokens)
    paths = {name: shell.directory / f"{name}.json" for name in ("batches", "record")}
    paths["batches"].write_text(json.dumps(source.list_observed_batches(warmup_count, timed_count)))
    sizes = {"sizes": ARCHITECTURES[arch], "vocab_size": len(workload.vocabulary)}
    shell.run(
        options.eole_python,
        *build_program_command("eole_train")[1:],
        json.dumps({**paths, **sizes, "compiled": compiled}, default=str),
        env=MALLOC_ENV,
    )
    observed = json.loads(paths["record"].read_text())
    metrics = summarize_updates(observed, workload, arch, warmup_count, peak_flops)
    metrics["details"]["versions"] = observed["versions"]
    return {"precision": "fp32", **metrics}


def summarize_updates(
    observed: Row, workload: Workload, arch: str, warmup_count: int, peak_flops: float
) -> Row:
    """Return the throughput and memory of a run, from the record that its program wrote."""
    (sources, targets), updates = workload.read_lengths("train"), observed["updates"]
    lengths = sources + targets
    metrics = compute_throughput(
        updates, warmup_count, [int(lengths[update["items"]].sum()) for update in updates]
    )
    items = np.concatenate([update["items"] for update in updates[warmup_count:]])
    flops = count_training_flops(arch, len(workload.vocabulary), sources[items], targets[items])
    rate = flops / (updates[-1]["end"] - updates[warmup_count - 1]["resumed"])
    return {
        **metrics,
        "gflops": rate / 1e9,
        "percent_of_matmul_rate": 100 * rate / peak_flops,
        **observed["memory"],
        "details": {
            "matmul_gflops": peak_flops / 1e9,
            "warm_up_updates": warmup_count,
            "update_seconds": [round(update["end"] - update["start"], 4) for update in updates],
        },
    }


def measure_pytorch_graph(options: Options, setup: Setup, name: str, shell: Shell) -> Row:
    """Time `graph_train` on one full batch whose pairs have the workload's mean lengths."""
    with PREPARATION_LOCK:
        workload = load_workload(options, name, setup.vocab_size)
        lengths = [round(side.mean()) for side in workload.read_lengths("train")]
    sequence_count = 2 if options.quick else setup.max_tokens // max(lengths)
    timed_count, record_path = (
        options.updates or setup.timed_count,
        shell.directory / "updates.json",
    )
    settings = {
        "arch": "trunsum_tiny" if options.quick else f"trunsum_{setup.size}",
        "vocab_size": len(workload.vocabulary),
        "lengths": lengths,
        "sequence_count": sequence_count,
        "timed_count": timed_count,
        "record": str(record_path),
    }
    shell.run(
        *build_program_command("graph_train"), json.dumps(settings), env=options.timing_lock_env
    )
    observed, token_count = json.loads(record_path.read_text()), sequence_count * sum(lengths)
    return {
        "precision": "bf16",
        "tokens_per_second": timed_count * token_count / observed["seconds"],
        "tokens_per_update": token_count,
        **observed["memory"],
    }


def compute_throughput(updates: list[Row], warmup_count: int, tokens: list[int]) -> Row:
    """Return timing metrics for the updates after the warm-up, given each update's tokens."""
    timed_updates, warmup_end = updates[warmup_count:], updates[warmup_count - 1]["end"]
    seconds = timed_updates[-1]["end"] - updates[warmup_count - 1]["resumed"]
    rate = sum(tokens[warmup_count:]) / seconds
    cpu_seconds = timed_updates[-1]["cpu_time"] - updates[warmup_count - 1]["cpu_time"]
    waiting_seconds = sum(update["waited"] for update in timed_updates)
    return {
        "tokens_per_second": rate,
        "tokens_per_cpu_second": sum(tokens[warmup_count:]) / cpu_seconds,
        "tokens_per_update": sum(tokens[warmup_count:]) / len(timed_updates),
        # The cost of compilation and graph capture, over the same updates at the steady rate.
        "warm_up_seconds": max(
            0, warmup_end - updates[0]["start"] - sum(tokens[:warmup_count]) / rate
        ),
        # Reveals a compilation or graph capture after the warm-up.
        "slowest_update_seconds": max(update["end"] - update["start"] for update in timed_updates),
        "percent_waiting_for_data": 100 * waiting_seconds / seconds,
        # After an overflow, or when out of memory, fairseq skips part of the update.
        "skipped_updates": sum(update["skipped"] for update in timed_updates) or None,
    }


@cache
def measure_matmul_rate(precision: str, work_directory: Path, **env: Path) -> float:
    shell = Shell(work_directory / "runs/matmul", 600)
    return float(shell.run(*build_program_command("matmul_rate"), precision, env=env).stdout)


def count_training_flops(
    arch: str, vocab_size: int, source_lengths: np.ndarray, target_lengths: np.ndarray
) -> int:
    """Return the FLOPs of the matrix multiplications for training on pairs of these lengths.

    Padding and masked attention positions are not counted.
    """
    layers, width, ffn_width, _ = ARCHITECTURES[arch]
    source, target = source_lengths.astype(np.int64), target_lengths.astype(np.int64)
    # Multiply-adds. Self-attention has four projections; cross-attention has two on each side.
    linear = (source + target) * (6 * width + 2 * ffn_width) * width
    # Two products: the scores, then the weighted sum.
    attention = 2 * width * (source * source + target * (target + 1) // 2 + source * target)
    forward = layers * (linear + attention) + target * width * vocab_size
    return 2 * 3 * int(forward.sum())  # the backward pass has two products for each forward one


SUITE = Suite(
    build_cases,
    [("tokens_per_second", peer) for peer in ("stock", "stock-compiled", "eole", "pytorch-graph")],
)
