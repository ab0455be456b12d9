"""The pretrained recipe's fine-tuning against Seq2SeqTrainer with PEFT, on real weights."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import metadata
from itertools import islice

from benchmarks.batches import BatchSource, count_tokens
from benchmarks.fairseq_commands import MALLOC_ENV, parse_validation_curve
from benchmarks.options import Options
from benchmarks.results import ResultStore
from benchmarks.shell import CommandError, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.suites.train import compute_throughput
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.models.lora import DEFAULT_ALPHA
from trunsum.pretrained.resolve import resolve_model
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import MAX_TOKENS
from trunsum.training.fine_tuning import get_fine_tuning_defaults
from trunsum.workflow.defaults import PLUGIN_FLAGS, TRAINING_FLAGS
from trunsum.workflow.options import Flags, format_flags

# As in recipes/pretrained/run.sh.
RANK, BATCH_SIZE, SOURCE_TOKENS = 16, 8, 96
MAX_BATCH_TOKENS = 2 * BATCH_SIZE * SOURCE_TOKENS
WARMUP_COUNT, TIMED_COUNT = 2, 8
# trunsum's learning rate decays to 0, so each length is a new run. These multiply the trainer's.
LENGTH_FACTORS = 0.6, 1.0, 1.4, 2.0


@dataclass(frozen=True)
class LoraJob:
    options: Options

    @cached_property
    def source(self) -> BatchSource:
        data = PreparedData(self.options.get_required_path("data"))
        return BatchSource(data, (SOURCE_TOKENS, MAX_TOKENS), MAX_BATCH_TOKENS, BATCH_SIZE)

    @cached_property
    def observed_batches(self) -> list[Row]:
        return self.source.list_observed_batches(WARMUP_COUNT, self.options.updates or TIMED_COUNT)

    def build_trunsum_arguments(self, update_count: int, overrides: Flags) -> list[object]:
        model = ModelDirectory.read(resolve_model(self.options.model))
        flags = {
            **PLUGIN_FLAGS,
            **TRAINING_FLAGS,
            **get_fine_tuning_defaults(model, {"lora_rank": RANK}),
            **{"init_from": model.path, "lora_rank": RANK, "dropout": 0, "label_smoothing": 0},
            **{"batch_size": BATCH_SIZE, "max_tokens": MAX_BATCH_TOKENS, "length_rate": 0},
            **{"max_source_positions": SOURCE_TOKENS, "lr_scheduler": "polynomial_decay"},
            **{"max_update": update_count, "warmup_updates": max(1, update_count // 10)},
            **{"valid_beam": 0, "no_save": True, "log_format": "json", "cpu": True},
            "max_valid_items": self.options.items or False,
        }
        return [self.source.data.directory, *format_flags(flags | overrides)]

    def run_trainer(
        self, shell: Shell, batches: list[Row], validation: list[Row], attention: str = "sdpa"
    ) -> Row:
        # The original tokenizer has <unk> for the characters that `prepare` added.
        model_ids = self.source.data.vocabulary.model_ids
        hf_ids = {index: hf_id for hf_id, index in reversed(list(enumerate(model_ids)))}

        def convert_batch(batch: Row) -> Row:
            return batch | {
                side: [[hf_ids.get(index, hf_ids[UNK]) for index in ids] for ids in batch[side]]
                for side in ("sources", "targets")
            }

        paths = {name: shell.directory / f"{name}.json" for name in ("batches", "validation")}
        for path, rows in zip(paths.values(), (batches, validation), strict=True):
            path.write_text(json.dumps(list(map(convert_batch, rows))))
        settings = {
            **paths,
            "model": self.options.model,
            "record": shell.directory / "updates.json",
            "warm_up": WARMUP_COUNT,
            "config": {"attn_implementation": attention, "dropout_rate": 0.0},
            "lora": {"r": RANK, "lora_alpha": DEFAULT_ALPHA, "target_modules": "all-linear"},
            "arguments": {
                "learning_rate": self.options.stock_lr,
                "warmup_steps": max(1, len(batches) // 10),
                "weight_decay": 0.01,
            },
        }
        command = *build_program_command("trainer_train"), json.dumps(settings, default=str)
        shell.run(*command, env=MALLOC_ENV)
        return json.loads(settings["record"].read_text())

    def summarize_throughput(self, observed: Row) -> Row:
        updates, batches = observed["updates"], self.observed_batches
        if [update["items"] for update in updates] != [batch["items"] for batch in batches]:
            raise CommandError("the systems received different batches")
        return {
            **compute_throughput(updates, WARMUP_COUNT, list(map(count_tokens, batches))),
            **observed["memory"],
            "details": {
                "versions": {name: metadata.version(name) for name in ("transformers", "peft")},
                "update_seconds": [round(update["end"] - update["start"], 4) for update in updates],
            },
        }


def build_cases(options: Options) -> Iterator[Case]:
    job, workload = LoraJob(options), f"{options.minutes:g} minutes"
    yield Case("throughput", "trunsum", partial(time_trunsum, job, {}))
    yield Case("throughput", "trainer", partial(time_trainer, job, "sdpa"), "sdpa")
    yield Case("throughput", "trunsum-fp32", partial(time_trunsum, job, {"lora_int8": False}))
    yield Case("throughput", "trainer", partial(time_trainer, job, "eager"), "eager")
    yield Case(workload, "trainer", partial(train_trainer, job), f"lr {options.stock_lr:g}")
    yield Case(workload, "trunsum", partial(train_to_target_loss, job, workload))


def time_trunsum(job: LoraJob, overrides: Flags, shell: Shell) -> Row:
    record_path, update_count = shell.directory / "updates.json", len(job.observed_batches)
    overrides = overrides | {"disable_validation": True, "save_dir": shell.directory}
    shell.run(
        *build_program_command("observed_train"),
        *(record_path, WARMUP_COUNT, update_count - WARMUP_COUNT),
        *job.build_trunsum_arguments(update_count, overrides),
    )
    return job.summarize_throughput(json.loads(record_path.read_text()))


def time_trainer(job: LoraJob, attention: str, shell: Shell) -> Row:
    return job.summarize_throughput(job.run_trainer(shell, job.observed_batches, [], attention))


def train_trainer(job: LoraJob, shell: Shell) -> Row:
    """Train for as many updates as fit in `--minutes`, with the faster attention implementation."""
    rows = _find_trainer_rows(job.options, "throughput", "tokens_per_second")
    fastest = max(rows, key=lambda row: row["tokens_per_second"])
    seconds = 60 * job.options.minutes
    update_count = math.ceil(seconds * fastest["tokens_per_second"] / fastest["tokens_per_update"])
    batches = list(islice(job.source.iterate_training_batches(), update_count))
    shell.timeout += 2 * seconds
    validation = job.source.list_validation_batches(job.options.items)
    observed = job.run_trainer(shell, batches, validation, fastest["variant"])
    return {
        "seconds": observed["updates"][-1]["end"] - observed["updates"][0]["start"],
        "updates": update_count,
        "nll_loss": observed["validation_loss"] / math.log(2),
    }


def train_to_target_loss(job: LoraJob, workload: str, shell: Shell) -> Row:
    """Return the shortest run that ends at or below the trainer's best validation loss."""
    rows = _find_trainer_rows(job.options, workload, "nll_loss")
    target, runs = min(rows, key=lambda row: row["nll_loss"]), []
    shell.timeout += 3 * 60 * job.options.minutes
    for factor in LENGTH_FACTORS:
        update_count = math.ceil(factor * target["updates"])
        arguments = job.build_trunsum_arguments(update_count, {"save_dir": shell.directory})
        runs.append(parse_validation_curve(shell.run("fairseq-train", *arguments).stdout)[-1])
        if runs[-1]["nll_loss"] <= target["nll_loss"]:
            return {**runs[-1], "target_loss": target["nll_loss"], "details": {"runs": runs}}
    raise CommandError(f"no run reached the target loss of {target['nll_loss']:.3f}: {runs}")


def _find_trainer_rows(options: Options, workload: str, metric: str) -> list[Row]:
    key = {"workload": workload, "system": "trainer"}
    rows = [row for row in ResultStore(options, "lora").rows if key.items() <= row.items()]
    if not (rows := [row for row in rows if metric in row]):
        raise UserError(f"run `lora --workloads '{workload}' --systems trainer` first")
    return rows


SUITE = Suite(build_cases, [("tokens_per_second", "trainer"), ("seconds", "trainer")])
