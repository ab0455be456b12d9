"""Fine-tuning throughput of an imported model, against transformers' Seq2SeqTrainer."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.batches import SEED, BatchSource, count_tokens
from benchmarks.fairseq_commands import (
    MALLOC_ENV,
    build_precision_flags,
    build_trunsum_flags,
    parse_training_log,
)
from benchmarks.hf_baselines import CORPORA, MAX_POSITIONS, SHAPES, HuggingFaceBaseline
from benchmarks.options import Options
from benchmarks.programs.observed_train import EMBEDDING_FILE_VARIABLE
from benchmarks.shell import CommandError, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.suites.train import compute_throughput
from benchmarks.workloads import PREPARATION_LOCK

LEARNING_RATE = 3e-5
LABEL_SMOOTHING, CLIP_NORM, BETAS = 0.1, 1.0, (0.9, 0.98)
# Maximum relative differences. fairseq logs three decimals, and its label smoothing differs a bit.
TOLERANCES = {"loss": 3e-4, "grad_norm": 3e-3}
AGREEMENT_MAX_TOKENS = 256


@dataclass(frozen=True)
class FineTuningJob:
    """The same updates, run by `fairseq-train --init-from` or by Seq2SeqTrainer.

    Both `train_with_*` methods return each update's items and times, the peak memory and the log.
    """

    hf_model: HuggingFaceBaseline
    corpus: str
    precision: str
    max_tokens: int
    warmup_count: int
    timed_count: int
    dropout: float = 0.1
    log_interval: int = 100
    embedding_path: Path | None = None  # passes the control tokens' initial rows to the trainer

    @property
    def is_t5(self) -> bool:
        return SHAPES[self.hf_model.name].is_t5

    @cached_property
    def batches(self) -> list[Row]:
        """The batches that `observed_train` will select, which `train_with_trunsum` verifies."""
        data = self.hf_model.prepare_data(self.corpus)
        source = BatchSource(data, (MAX_POSITIONS, MAX_POSITIONS), self.max_tokens)
        return source.list_observed_batches(self.warmup_count, self.timed_count)

    def train_with_trunsum(self, shell: Shell) -> Row:
        options, record_path = self.hf_model.options, shell.directory / "updates.json"
        # A GPU plan on a CPU still exercises the CUDA graph code.
        graph_flags = (
            ["--cuda-graphs", "on"] if options.plan == "gpu" and not options.on_gpu else []
        )
        # T5 has one rate, which also applies to attention weights and activations.
        dropout_kinds = ["", "attention-", "activation-"] if self.is_t5 else [""]
        result = shell.run(
            *build_program_command("observed_train"),
            *(record_path, self.warmup_count, self.timed_count),
            self.hf_model.prepare_data(self.corpus).directory,
            *build_trunsum_flags("trunsum_base"),
            *("--init-from", self.hf_model.imported_directory),
            *(f"--{kind}dropout={self.dropout}" for kind in dropout_kinds),
            *("--seed", SEED),
            *("--max-tokens", self.max_tokens, "--lr", LEARNING_RATE, "--adam-betas", BETAS),
            *("--max-source-positions", MAX_POSITIONS, "--max-target-positions", MAX_POSITIONS),
            *("--label-smoothing", LABEL_SMOOTHING, "--clip-norm", CLIP_NORM),
            *("--log-format", "json", "--log-interval", self.log_interval),
            *("--distributed-world-size", 1, "--disable-validation", "--no-save"),
            *("--save-dir", shell.directory, *build_precision_flags(self.precision), *graph_flags),
            env={EMBEDDING_FILE_VARIABLE: self.embedding_path or ""} | options.timing_lock_env,
        )
        observed = json.loads(record_path.read_text())
        observed_items = [update["items"] for update in observed["updates"]]
        if observed_items != [batch["items"] for batch in self.batches]:
            raise CommandError("fairseq-train used different batches than Seq2SeqTrainer receives")
        log = [
            {"loss": float(stats["loss"]) * math.log(2), "grad_norm": float(stats["gnorm"])}
            for stats in parse_training_log(result.stdout + result.stderr)
        ]
        return observed | {"log": log}

    def train_with_trainer(
        self, shell: Shell, attention: str = "sdpa", malloc: bool = True, compiled: bool = False
    ) -> Row:
        batches, record_path = shell.directory / "batches.json", shell.directory / "updates.json"
        batches.write_text(json.dumps(self.batches))
        settings = {
            "model": self.hf_model.name_or_path,
            "vocab_size": len(self.hf_model.prepare_data(self.corpus).vocabulary),
            "embedding": self.embedding_path,
            "batches": batches,
            "record": record_path,
            "warm_up": self.warmup_count,
            "config": {
                "attn_implementation": attention,
                "dropout_rate" if self.is_t5 else "dropout": self.dropout,
            },
            "arguments": {
                "learning_rate": LEARNING_RATE,
                "lr_scheduler_type": "constant",
                "adam_beta1": BETAS[0],
                "adam_beta2": BETAS[1],
                "label_smoothing_factor": LABEL_SMOOTHING,
                "max_grad_norm": CLIP_NORM,
                "bf16": self.precision == "bf16",
                "torch_compile": compiled,
                "logging_steps": self.log_interval,
            },
        }
        command = *build_program_command("trainer_train"), json.dumps(settings, default=str)
        shell.run(
            *command, env=(MALLOC_ENV if malloc else {}) | self.hf_model.options.timing_lock_env
        )
        return json.loads(record_path.read_text())


class Setup(NamedTuple):
    shape: str
    precision: str
    max_tokens: int
    warmup_count: int
    timed_count: int


PLANS = {
    "cpu": [
        Setup(shape, precision, 1024, 2, 4)
        for shape in ("bart-base", "marian", "flan-t5-base")
        for precision in ("fp32", "bf16")
    ],
    "gpu": [
        Setup("bart-base", "bf16", 4096, 70, 50),
        Setup("bart-base", "bf16", 16384, 45, 30),
        Setup("bart-base", "fp32", 4096, 30, 20),
        Setup("flan-t5-base", "bf16", 4096, 45, 30),
    ],
}


def build_cases(options: Options) -> Iterator[Case]:
    trainer = FineTuningJob.train_with_trainer
    for setup, corpus in product(PLANS[options.plan], CORPORA):
        shape, precision, max_tokens, warmup_count, timed_count = setup
        workload = f"{corpus}/{shape}/{precision}/{max_tokens}"
        if options.quick:
            shape = "tiny-t5" if SHAPES[shape].is_t5 else "tiny"
            max_tokens, warmup_count, timed_count = 512, 2, 3
        size = max_tokens, warmup_count, options.updates or timed_count
        job = FineTuningJob(HuggingFaceBaseline(options, shape), corpus, precision, *size)
        # Both systems get trunsum's token ids, which only for BART are also those of transformers.
        if (corpus, precision) == ("sentences", "fp32") and not job.is_t5:
            yield Case(f"agreement/{setup.shape}", "trunsum", partial(measure_agreement, job))
        for system, variant, train, enabled_by_default in [
            ("trunsum", "", FineTuningJob.train_with_trunsum, True),
            ("trainer", "sdpa", trainer, True),
            ("trainer", "eager", partial(trainer, attention="eager"), options.plan == "cpu"),
            ("trainer", "sdpa, plain malloc", partial(trainer, malloc=False), False),
            ("trainer-compiled", "sdpa", partial(trainer, compiled=True), False),
        ]:
            if "malloc" in variant and options.plan == "gpu":
                continue
            yield Case(
                workload,
                system,
                partial(measure_fine_tuning, job, train),
                variant,
                enabled_by_default,
            )


def measure_fine_tuning(
    job: FineTuningJob, train: Callable[[FineTuningJob, Shell], Row], shell: Shell
) -> Row:
    with PREPARATION_LOCK:
        tokens = list(map(count_tokens, job.batches))
    launch_time = time.perf_counter()  # on Linux, all processes share this clock
    observed = train(job, shell)
    updates = observed["updates"]
    return {
        **compute_throughput(updates, job.warmup_count, tokens),
        **observed["memory"],
        "startup_seconds": updates[0]["start"] - launch_time,
        "details": {
            "versions": {name: metadata.version(name) for name in ("transformers", "accelerate")},
            "warm_up_updates": job.warmup_count,
            "update_seconds": [round(update["end"] - update["start"], 4) for update in updates],
        },
    }


def measure_agreement(job: FineTuningJob, shell: Shell) -> Row:
    """Compare both systems on one batch, twice, without dropout. Update 2 tests the optimizer."""
    job = replace(
        job,
        max_tokens=AGREEMENT_MAX_TOKENS,
        warmup_count=1,
        timed_count=1,
        dropout=0.0,
        log_interval=1,
        embedding_path=shell.directory / "embedding.pt",
    )
    trunsum_log = job.train_with_trunsum(shell)["log"]
    trainer_log = job.train_with_trainer(shell)["log"]
    job.embedding_path.unlink()
    check_agreement(trunsum_log, trainer_log)
    return {
        "first_loss": f"{trunsum_log[0]['loss']:.3f}; trainer {trainer_log[0]['loss']:.3f}",
        "details": {"trunsum": trunsum_log, "trainer": trainer_log},
    }


def check_agreement(trunsum_log: list[Row], trainer_log: list[Row]) -> None:
    if not len(trunsum_log) == len(trainer_log) > 0:
        raise CommandError(
            f"trunsum logged {len(trunsum_log)} updates, and the trainer {len(trainer_log)}"
        )
    for (actual, expected), name in product(zip(trunsum_log, trainer_log, strict=True), TOLERANCES):
        if not abs(actual[name] / expected[name] - 1) <= TOLERANCES[name]:
            raise CommandError(
                f"{name} is {actual[name]:.4f}, and the trainer's {expected[name]:.4f}"
            )


SUITE = Suite(
    build_cases, [("tokens_per_second", baseline) for baseline in ("trainer", "trainer-compiled")]
)
