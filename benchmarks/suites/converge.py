"""Time for the recipe to reach the validation loss that stock fairseq has after a fixed time."""

import re
from collections.abc import Iterator
from functools import partial

from benchmarks.corpora import load_prepared_data
from benchmarks.fairseq_commands import (
    build_baseline_flags,
    build_common_flags,
    build_precision_flags,
    parse_validation_curve,
)
from benchmarks.options import Options
from benchmarks.results import ResultStore
from benchmarks.shell import CommandError, Shell
from benchmarks.suite import Case, Row, Suite
from benchmarks.workloads import Workload, read_split
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.tokenization.vocabulary import MAX_TOKENS, TOKENIZER_FILE

CORPORA = ["news", "allsides", "crosslingual"]
DISABLED_INTERVAL = 1_000_000


def build_cases(options: Options) -> Iterator[Case]:
    workload = f"{options.minutes:g} minutes"
    settings = f"lr {options.stock_lr:g}, warm-up {options.stock_warmup}"
    yield Case(workload, "stock", partial(train_stock, options), settings)
    # The recipe may choose a precision that stock fairseq lacks, so it also runs in stock's.
    for system, precision in [("trunsum", ""), (f"trunsum-{options.precision}", options.precision)]:
        yield Case(workload, system, partial(run_recipe, options, workload, precision))


def load_data(options: Options) -> PreparedData:
    return load_prepared_data(options.corpora, options.work / "converge", CORPORA, 8000)


def load_workload(options: Options) -> Workload:
    data, splits = load_data(options), ("train", "valid")
    return Workload(
        data.directory.parent,
        data.vocabulary,
        MAX_TOKENS,
        lambda: [read_split(data, name, split) for split in splits for name in CORPORA],
    )


def train_stock(options: Options, shell: Shell) -> Row:
    shell.timeout += 60 * options.minutes
    arch = "trunsum_tiny" if options.quick else "trunsum_small"
    result = shell.run(
        *("fairseq-train", load_workload(options).stock_directory, "--save-dir", shell.directory),
        *build_baseline_flags(arch, options.on_gpu),
        *build_common_flags(4096, MAX_TOKENS, options.stock_lr, options.stock_warmup),
        *build_precision_flags(options.precision),
        *("--stop-time-hours", options.minutes / 60, "--validate-interval", DISABLED_INTERVAL),
        *(["--max-update", 2] if options.quick else []),
    )
    return {"precision": options.precision, **parse_validation_curve(result.stdout)[-1]}


def run_recipe(options: Options, workload: str, precision: str, shell: Shell) -> Row:
    """Run `recipes/train.sh` with its defaults, except for validation, until the target loss."""
    target = get_best_stock_loss(options, workload)
    shell.timeout += 2 * 60 * options.minutes

    def read_curve() -> list[Row]:
        log = shell.directory / "train.log"
        return parse_validation_curve(log.read_text()) if log.exists() else []

    def find_target_point() -> Row | None:
        return next((point for point in read_curve() if point["nll_loss"] <= target), None)

    result = shell.run(
        *(
            "recipes/train.sh",
            load_data(options).directory.with_name("corpora.yaml"),
            shell.directory,
        ),
        *("--validate-interval-updates", 2 if options.quick else options.validate_every),
        *("--valid-beam", 0, "--patience", -1, "--log-format", "json"),
        # As for a large corpus, and with the whole validation set, from which `target` comes.
        *("--max-update", 20000, "--save-interval-updates", 500, "--max-valid-items", 10**9),
        *(["--arch", "trunsum_tiny", "--warmup-updates", 4] if options.quick else []),
        env={"PRECISION": precision, "VOCAB": load_data(options).directory / TOKENIZER_FILE},
        until=lambda _: bool(find_target_point()),
    )
    if not (point := find_target_point()):
        raise CommandError(f"training ended above the target loss of {target}")
    used_precision = re.search(r"Training in (\w+)", result.stdout)[1]
    return {
        "precision": used_precision,
        **point,
        "target_loss": target,
        "details": {"curve": read_curve()},
    }


def get_best_stock_loss(options: Options, workload: str) -> float:
    """Return the lowest validation loss among the stored stock runs of `workload`."""
    rows = [row for row in ResultStore(options, "converge").rows if row["workload"] == workload]
    losses = [row["nll_loss"] for row in rows if row["system"] == "stock" and "nll_loss" in row]
    if not losses:
        raise UserError("run `converge --systems stock` first, with the same --minutes and --out")
    return min(losses)


SUITE = Suite(build_cases, [("seconds", "stock")])
