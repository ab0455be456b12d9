"""The commands under test, and the checks on what each leaves after an interruption."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpora import write_manifest, write_synthetic_corpus
from benchmarks.fairseq_commands import TINY_TRAINING_FLAGS
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import read_checkpoint

OUTPUT_NAME = "output"  # a command's output directory, the only entry in its parent
Digests = dict[str, str]  # relative path -> digest


class RecoveryError(Exception):
    """A command violated an atomicity or recovery guarantee."""


def hash_directory(directory: Path) -> Digests:
    return {
        path.relative_to(directory).as_posix(): _hash_path(path) for path in directory.rglob("*")
    }


def _hash_path(path: Path) -> str:
    """Return a digest of `path`. A checkpoint has timestamps, so only its weights are hashed."""
    if path.is_dir():
        return "directory"
    if path.suffix != ".pt":
        return hashlib.sha256(path.read_bytes()).hexdigest()
    try:
        weights = read_checkpoint(path)["model"].values()
    except UserError:
        return "damaged"
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights)).hexdigest()


def check_directory_is_complete(output: Path, expected: Digests, previous: Digests | None) -> None:
    if output.exists() and hash_directory(output) not in (expected, previous):
        raise RecoveryError("the output is neither the previous one nor the complete new one")
    backups = map(hash_directory, output.parent.glob("*/*"))
    if previous and not output.exists() and previous not in backups:
        raise RecoveryError("the previous output is lost")


def check_pairs_are_complete(output: Path, expected: Digests, _: Digests | None) -> None:
    actual = hash_directory(output)
    if "pairs.jsonl" in actual and not expected.items() <= actual.items():
        raise RecoveryError("pairs.jsonl exists, but the corpus is incomplete")


def check_checkpoints_are_complete(output: Path, expected: Digests, _: Digests | None) -> None:
    for path in output.glob("*.pt"):
        if _hash_path(path) not in expected.values():
            raise RecoveryError(f"{path.name} matches no checkpoint of the baseline run")


@dataclass(frozen=True)
class Job:
    name: str
    command: tuple[object, ...]  # without its last argument, the output directory
    check_interrupted_output: Callable[[Path, Digests, Digests | None], None]
    previous_command: tuple[object, ...] = ()  # writes an output for `command` to replace
    peak_disk_ratio: int = 1  # approximate peak disk usage over the output's size


def build_jobs(work_directory: Path) -> Iterator[Job]:
    """Yield the jobs in dependency order: each reads the baseline outputs of earlier ones."""
    data, checkpoints, model = (
        work_directory / name / OUTPUT_NAME for name in ("prepare", "train", "export")
    )
    manifest = write_synthetic_corpus(
        work_directory / "corpus", pair_count=200, mean_words=8, vocab_size=500
    )
    other_manifest = write_synthetic_corpus(
        work_directory / "other-corpus", pair_count=100, mean_words=8, vocab_size=400
    )
    prepare = "trunsum-preprocess", "prepare", "--workers", 2
    yield Job(
        "prepare", (*prepare, manifest), check_directory_is_complete, (*prepare, other_manifest)
    )
    # The learning rate rises until the loss does too, so that the best checkpoint is not the last.
    schedule = (
        *("--lr", 0.6, "--lr-scheduler", "inverse_sqrt", "--warmup-updates", 20),
        *("--max-update", 20, "--save-interval-updates", 4),
    )
    yield Job(
        "train",
        ("fairseq-train", data, *TINY_TRAINING_FLAGS, *schedule, "--save-dir"),
        check_checkpoints_are_complete,
    )
    export = "trunsum", "export", "--data", data, checkpoints / "checkpoint_last.pt"
    export_average = (*export, checkpoints / "checkpoint_best.pt", "-o")
    yield Job("export", export_average, check_directory_is_complete, (*export, "-o"))
    pseudo = (
        *("trunsum-preprocess", "pseudo", _write_summary_manifest(manifest)),
        *("titles", "--to", "en"),
        *("--teacher", model, "--device", "cpu", "--beam", 2, "--chunk-size", 50),
        *("--no-repeat-ngram-size", 1),
        *("--min-length-ratio", 0.2, "-o"),  # so that some pairs are kept and some dropped
    )
    # The peak includes the chunks, rounded up to disk pages.
    yield Job("pseudo", pseudo, check_pairs_are_complete, peak_disk_ratio=3)


def _write_summary_manifest(manifest: Path) -> Path:
    """Write a manifest that lists the same text as German summary pairs, for translation."""
    files = {side: f"train.{side}" for side in ("source", "target")}
    corpus = {"task": "summarize", "source_lang": "de", "target_lang": "de", "train": files}
    return write_manifest(manifest.with_name("titles.yaml"), {"titles": corpus})
