"""`python -m benchmarks.faults`"""

import argparse
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from tabulate import tabulate

from benchmarks.faults.injection import (
    Baseline,
    Trial,
    enter_mount_namespace,
    fill_disk,
    kill_at_random_time,
    kill_during_write,
    mount_tmpfs,
)
from benchmarks.faults.jobs import RecoveryError, build_jobs
from benchmarks.shell import CommandError

COMMANDS = ("prepare", "pseudo", "export", "train")
FAULT_TYPES = RANDOM_KILL, WRITE_KILL, FULL_DISK = (
    "killed at any moment",
    "killed writing",
    "full disk",
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.faults")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--kills", type=int, default=50, help="in all (default: %(default)s)")
    parser.add_argument("--full-disks", type=int, default=4, help="for each (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args()


def generate_faults(
    options: argparse.Namespace, name: str
) -> Iterator[tuple[str, Callable[[Trial], str | None]]]:
    """Yield the faults for the command `name`.

    Each has its own random generator, so that retrying one does not change the others.
    """
    kills = range(options.commands.index(name), options.kills, len(options.commands))
    for index in range(len(kills)):
        rng = random.Random(f"{options.seed} {name} kill {index}")
        if index % 3 == 2:  # only a third, since a tiny run mostly imports
            yield RANDOM_KILL, partial(kill_at_random_time, rng)
        else:
            yield WRITE_KILL, partial(kill_during_write, rng)
    for index in range(options.full_disks):  # first no free space, then equal ranges of it
        rng = random.Random(f"{options.seed} {name} disk {index}")
        bands = max(1, options.full_disks - 1)
        yield FULL_DISK, partial(fill_disk, rng, (max(0, index - 1) / bands, index / bands))


def inject_faults(options: argparse.Namespace, work_directory: Path, disk: Path) -> bool:
    """Print each fault's outcome and a summary. Return whether every command recovered."""
    baselines = {
        job.name: Baseline.from_job(job, work_directory) for job in build_jobs(work_directory)
    }
    injected: Counter[tuple[str, str]] = Counter()
    recovered: Counter[tuple[str, str]] = Counter()
    for name in options.commands:
        for index, (fault_type, fault) in enumerate(generate_faults(options, name)):
            replaces_output = bool(baselines[name].job.previous_command and index % 2)
            directory = (disk if fault_type == FULL_DISK else work_directory) / "case"
            title = f"{name}, over an earlier output" if replaces_output else name
            injected[name, fault_type] += 1
            try:
                outcome = Trial(baselines[name], directory, replaces_output).inject_fault(fault)
                recovered[name, fault_type] += 1
                print(f"ok      {title}: {outcome}", flush=True)
            except RecoveryError as error:
                print(f"FAILED  {title}: {error}", flush=True)
    rows = [
        [
            name,
            *(
                f"{recovered[name, fault_type]} of {injected[name, fault_type]}"
                for fault_type in FAULT_TYPES
            ),
        ]
        for name in options.commands
    ]
    print(f"\n{tabulate(rows, ['survived', *FAULT_TYPES], 'pipe')}\n")
    print(f"{recovered.total()} of {injected.total()} faults survived.")
    return recovered == injected


def main() -> int:
    options = parse_options()
    os.environ["OMP_NUM_THREADS"] = "1"  # more threads slow down a model this small
    if options.full_disks:
        enter_mount_namespace()
    with tempfile.TemporaryDirectory(prefix="trunsum-faults-") as scratch:
        work_directory = Path(scratch).resolve()
        with (
            mount_tmpfs(work_directory / "disk")
            if options.full_disks
            else nullcontext(work_directory) as disk
        ):
            return 0 if inject_faults(options, work_directory, disk) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"faults: error: {error}")
