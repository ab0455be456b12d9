"""`python -m benchmarks SUITE...`: measure the selected cases and write their reports."""

import logging
import re
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from multiprocessing.pool import ThreadPool

from benchmarks.options import Options, parse_options
from benchmarks.results import ResultStore, get_git_commit, write_report
from benchmarks.shell import CommandError, Shell
from benchmarks.suite import Case, Row
from benchmarks.suites import (
    converge,
    decode,
    features,
    finetune,
    imported,
    lora,
    prepare,
    score,
    startup,
    train,
    warm,
)
from trunsum.errors import UserError

SUITES = {
    "train": train.SUITE,
    "converge": converge.SUITE,
    "decode": decode.SUITE,
    "features": features.SUITE,
    "finetune": finetune.SUITE,
    "lora": lora.SUITE,
    "imported": imported.SUITE,
    "warm": warm.SUITE,
    "startup": startup.SUITE,
    "prepare": prepare.SUITE,
    "score": score.SUITE,
}


def main() -> None:
    options = parse_options(list(SUITES))
    # Importing fairseq turns on DEBUG logging, and triggers a deprecation warning in torch.
    logging.basicConfig(level=logging.WARNING)
    warnings.filterwarnings("ignore", category=FutureWarning)
    failure_count = 0
    for name in options.suites:
        suite, results = SUITES[name], ResultStore(options, name)
        try:
            pending_cases = filter(
                partial(should_measure, options, results), suite.build_cases(options)
            )
            for case, row in measure_cases(name, pending_cases, options):
                results.save_row(case.key, row)
                failure_count += "failed" in row and case.key["system"].startswith("trunsum")
        finally:  # an interrupted run still reports its finished rows
            if results.rows:
                print(f"\n## {name}\n\n{write_report(results, suite)}", flush=True)
    if failure_count:
        raise CommandError(f"{failure_count} of trunsum's rows failed")


def should_measure(options: Options, results: ResultStore, case: Case) -> bool:
    """Return whether `case` is selected and has no successful stored row, or `--redo` is set."""
    stored_row = None if options.redo else results.find_row(case.key)
    return case.is_selected(options) and (not stored_row or "failed" in stored_row)


def measure_cases(
    suite: str, cases: Iterable[Case], options: Options
) -> Iterator[tuple[Case, Row]]:
    def run_case(case: Case) -> tuple[Case, Row]:
        return case, measure_case(suite, case, options)

    if options.together:
        return ThreadPool(16).imap_unordered(run_case, cases)
    return map(run_case, cases)


def measure_case(suite: str, case: Case, options: Options) -> Row:
    """Measure `case` in an empty directory. A command's failure is stored in the row."""
    title = " ".join([suite, *case.key.values()]).strip()
    print(title, file=sys.stderr, flush=True)
    shell = Shell(options.work / "runs" / re.sub(r"\W+", "-", title), options.time_limit)
    shutil.rmtree(shell.directory, ignore_errors=True)
    shell.directory.mkdir(parents=True)
    commit = get_git_commit()
    try:
        metrics = case.measure(shell)
    except CommandError as error:
        print(f"  {error}\n  the logs are in {shell.directory}", file=sys.stderr)
        metrics = {"failed": str(error)}
    return metrics | {"commit": commit, "commands": shell.history}


if __name__ == "__main__":
    try:
        main()
    except (CommandError, FileNotFoundError, UserError) as error:
        sys.exit(f"benchmarks: error: {error}")
    except KeyboardInterrupt:
        sys.exit("benchmarks: interrupted; run it again to resume")
