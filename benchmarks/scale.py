"""`python -m benchmarks.scale`: check for linear time and constant memory at 10x the input."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from benchmarks.corpora import generate_sentences, write_lines, write_synthetic_corpus
from benchmarks.fairseq_commands import TINY_TRAINING_FLAGS
from benchmarks.shell import CommandError, Shell, measure_resource_usage

PAIR_COUNTS, LINE_COUNTS = (100_000, 1_000_000), (10_000, 100_000)
MAX_TIME_RATIO, MAX_MEMORY_RATIO = 12, 1.25  # large run over small run, with a margin for noise
Command = tuple[object, ...]


def build_prepare_commands(shell: Shell) -> Iterator[tuple[str, list[Command]]]:
    work_directory = shell.directory
    manifests = [
        write_synthetic_corpus(
            work_directory / f"{count}-pairs", count, mean_words=20, vocab_size=8000
        )
        for count in PAIR_COUNTS
    ]
    prepare = "trunsum-preprocess", "prepare", "--workers", 2
    yield "prepare", [(*prepare, manifest, work_directory / "data") for manifest in manifests]
    prepare_with_vocab = (*prepare, "--vocab", work_directory / "data")
    yield (
        "prepare --vocab",
        [(*prepare_with_vocab, manifest, work_directory / "again") for manifest in manifests],
    )


def build_translate_commands(shell: Shell) -> Iterator[tuple[str, list[Command]]]:
    data, checkpoints, model = (shell.directory / name for name in ("tiny", "checkpoints", "model"))
    manifest = write_synthetic_corpus(
        shell.directory / "corpus", 2000, mean_words=4, vocab_size=500
    )
    shell.run("trunsum-preprocess", "prepare", manifest, data)
    schedule = "--lr", 0.01, "--max-update", 100  # enough to learn to emit </s>
    shell.run("fairseq-train", data, *TINY_TRAINING_FLAGS, *schedule, "--save-dir", checkpoints)
    shell.run("trunsum", "export", checkpoints / "checkpoint_last.pt", "--data", data, "-o", model)
    files = [
        write_lines(shell.directory / f"{count}.txt", generate_sentences("de", 4), count)
        for count in LINE_COUNTS
    ]
    yield "translate", [("trunsum", "translate", model, file, "--device", "cpu") for file in files]


CHECKS = {"prepare": build_prepare_commands, "translate": build_translate_commands}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scale")
    parser.add_argument("--commands", nargs="+", choices=CHECKS, default=list(CHECKS))
    options, rows = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = "1"  # spin-waiting threads would add CPU time
    with tempfile.TemporaryDirectory(prefix="trunsum-scale-") as scratch:
        shell = Shell(Path(scratch), timeout=3600)
        for name, commands in (check for key in options.commands for check in CHECKS[key](shell)):
            print(name, file=sys.stderr, flush=True)
            small, large = (measure_resource_usage(shell, command) for command in commands)
            time_ratio, memory_ratio = (
                large.cpu_seconds / small.cpu_seconds,
                large.peak_mib / small.peak_mib,
            )
            outcome = (
                "yes" if time_ratio <= MAX_TIME_RATIO and memory_ratio <= MAX_MEMORY_RATIO else "NO"
            )
            seconds, mib = zip(small, large, strict=True)
            rows.append([name, *seconds, time_ratio, *mib, memory_ratio, outcome])
    headers = ["", "CPU s", "at 10x", "ratio", "peak MiB", "at 10x", "ratio", "holds"]
    print(tabulate(rows, headers, "pipe", floatfmt=["", ".1f", ".1f", ".1f", ".0f", ".0f", ".2f"]))
    return 0 if all(row[-1] == "yes" for row in rows) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"scale: error: {error}")
