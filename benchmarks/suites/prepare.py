"""Time and memory to turn text into training data, given the vocabulary."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.corpora import (
    build_translation_entry,
    find_translation_files,
    load_shared_data,
    repeat_lines,
    write_manifest,
)
from benchmarks.options import Options
from benchmarks.shell import CORE_COUNT, CommandResult, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.workloads import SIDES
from trunsum.tokenization.special_tokens import SPECIAL_TOKENS
from trunsum.tokenization.vocabulary import TOKENIZER_FILE


def build_cases(options: Options) -> Iterator[Case]:
    small_count, large_count = (1000, 10_000) if options.quick else (100_000, 1_000_000)
    for pair_count in (small_count, large_count):
        workload = f"{pair_count} pairs"
        yield Case(workload, "trunsum", partial(prepare_with_trunsum, options, pair_count))
        yield Case(
            workload,
            "stock",
            partial(prepare_with_stock, options, pair_count),
            enabled_by_default=pair_count == small_count,
        )


def prepare_with_trunsum(options: Options, pair_count: int, shell: Shell) -> Row:
    texts = {side: str(path) for side, path in _write_texts(options, pair_count, shell).items()}
    # Only trunsum has these splits, so that its time includes the search for leaks.
    held_out = {
        split: find_translation_files(options.get_required_path("corpora"), split)
        for split in ("valid", "test")
    }
    corpora = {"news": build_translation_entry(train=texts, **held_out)}
    manifest = write_manifest(shell.directory / "corpora.yaml", corpora)
    data = load_shared_data(options.corpora, options.work, 8000)
    result = shell.run(
        *("trunsum-preprocess", "prepare", manifest, shell.directory / "data"),
        *("--vocab", data.directory, "--workers", CORE_COUNT),
        track_memory=True,
    )
    return _aggregate_metrics([result])


def prepare_with_stock(options: Options, pair_count: int, shell: Shell) -> Row:
    data = load_shared_data(options.corpora, options.work, 8000)
    dictionary = shell.directory / "dict.txt"
    symbols = data.vocabulary.symbols[len(SPECIAL_TOKENS) :]
    dictionary.write_text("".join(f"{symbol} 1\n" for symbol in symbols), encoding="utf-8")
    encode = *build_program_command("encode_pieces"), data.directory / TOKENIZER_FILE, CORE_COUNT
    commands = [
        (*encode, text, shell.directory / f"pieces.{side}")
        for side, text in _write_texts(options, pair_count, shell).items()
    ]
    binarize = (
        *("fairseq-preprocess", "--source-lang", "source", "--target-lang", "target"),
        *("--trainpref", shell.directory / "pieces", "--destdir", shell.directory / "data"),
        *("--srcdict", dictionary, "--joined-dictionary", "--workers", CORE_COUNT),
    )
    return _aggregate_metrics(
        [shell.run(*command, track_memory=True) for command in [*commands, binarize]]
    )


def _write_texts(options: Options, pair_count: int, shell: Shell) -> dict[str, Path]:
    files = find_translation_files(options.get_required_path("corpora"), "train")
    return {
        side: repeat_lines(
            [pair[side] for pair in files], pair_count, shell.directory / f"text.{side}"
        )
        for side in SIDES
    }


def _aggregate_metrics(steps: list[CommandResult]) -> Row:
    return {
        "seconds": sum(step.seconds for step in steps),
        "peak_mib": max(step.peak_bytes for step in steps) / 2**20,
    }


SUITE = Suite(build_cases, [("seconds", "stock")])
