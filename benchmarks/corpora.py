"""Benchmark text: repeated lines, synthetic corpora, and the corpora under `--corpora`."""

import itertools
import random
import string
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import yaml

from benchmarks.shell import Shell
from trunsum.data.prepared import SPLITS, PreparedData
from trunsum.errors import UserError
from trunsum.io.lines import read_lines
from trunsum.text.normalize import normalize_text

_SYNTHETIC_WORD_COUNT = 20_000
# Name -> (directory, source language, target language).
SUMMARY_CORPORA = {
    "allsides": ("en/allsides", "en", "en"),
    "crosslingual": ("de-en/crosslingual", "de", "en"),
    "ne": ("ne", "ne", "ne"),
    "bo": ("bo", "bo", "bo"),
}


def repeat_lines(files: Iterable[Path | str], count: int, destination: Path) -> Path:
    """Write `count` lines to `destination` by cycling through the lines of `files`."""
    # Normalized, because the other systems treat a lone CR as a line break.
    lines = (f"{normalize_text(line)}\n" for file in files for line in read_lines(Path(file)))
    with destination.open("w", encoding="utf-8") as output:
        output.writelines(itertools.islice(itertools.cycle(lines), count))
    return destination


def generate_sentences(language: str, mean_words: int) -> Iterator[str]:
    """Yield endless, nearly always distinct sentences whose words follow Zipf's law."""
    rng = random.Random(language)
    letters = string.ascii_lowercase
    lexicon = [
        "".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(_SYNTHETIC_WORD_COUNT)
    ]
    cumulative_weights = list(accumulate(1 / rank for rank in range(1, _SYNTHETIC_WORD_COUNT + 1)))
    while True:
        length = mean_words + rng.randint(-(mean_words // 2), mean_words // 2)
        yield " ".join(rng.choices(lexicon, cum_weights=cumulative_weights, k=length))


def write_lines(path: Path, lines: Iterator[str], count: int) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in islice(lines, count))
    return path


def write_synthetic_corpus(
    directory: Path, pair_count: int, mean_words: int, vocab_size: int
) -> Path:
    """Write a translation corpus named `news`, and return the path of its manifest."""
    sides = {
        "source": generate_sentences("de", mean_words),
        "target": generate_sentences("en", mean_words),
    }
    splits = {
        split: {
            side: write_lines(directory / f"{split}.{side}", lines, count).name
            for side, lines in sides.items()
        }
        for split, count in {"valid": 20, "train": pair_count}.items()
    }
    corpora = {"news": build_translation_entry(**splits)}
    return write_manifest(directory / "corpora.yaml", corpora, vocab_size=vocab_size)


def find_translation_files(corpora_directory: Path, split: str) -> list[dict[str, str]]:
    directory = corpora_directory / "de-en/translation"
    sources = sorted(directory.glob(f"{split}*.de.xz"), key=lambda path: path.name)
    if not sources:
        raise UserError(f"{directory} has no {split}*.de.xz; see benchmarks/README.md")
    return [
        {"source": str(path), "target": f"{str(path).removesuffix('de.xz')}en.xz"}
        for path in sources
    ]


def build_translation_entry(**splits: object) -> dict[str, Any]:
    return {"task": "translate", "source_lang": "de", "target_lang": "en", **splits}


def write_manifest(path: Path, corpora: dict[str, Any], **settings: object) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump({**settings, "corpora": corpora}, sort_keys=False))
    return path


def load_prepared_data(
    corpora_directory: Path | None, directory: Path, names: Sequence[str], vocab_size: int
) -> PreparedData:
    """Open `directory/data`, first preparing it from the corpora `names` if it is missing."""
    if not (directory / "data").exists():
        if not corpora_directory:
            raise UserError(f"{directory} has no prepared data; pass --corpora")
        corpora = {name: _build_manifest_entry(corpora_directory, name) for name in names}
        manifest = write_manifest(directory / "corpora.yaml", corpora, vocab_size=vocab_size)
        Shell(directory, 3600).run("trunsum-preprocess", "prepare", manifest, directory / "data")
    return PreparedData(directory / "data")


def load_shared_data(
    corpora_directory: Path | None, work_directory: Path, vocab_size: int
) -> PreparedData:
    """Open the prepared data from which the training and preparation suites draw."""
    return load_prepared_data(
        corpora_directory,
        work_directory / f"vocab-{vocab_size}",
        ["news", "allsides", "ne", "bo"],
        vocab_size,
    )


def _build_manifest_entry(corpora_directory: Path, name: str) -> dict[str, Any]:
    if name == "news":
        return build_translation_entry(
            **{split: find_translation_files(corpora_directory, split) for split in SPLITS}
        )
    directory, source_lang, target_lang = SUMMARY_CORPORA[name]
    return {
        "task": "summarize",
        "source_lang": source_lang,
        "target_lang": target_lang,
        "source_field": "text",
        "target_field": "title",
        **{split: str(corpora_directory / directory / f"{split}.jsonl.xz") for split in SPLITS},
    }


if __name__ == "__main__":  # CORPORA WORK VOCAB_SIZE, for gpu.sh
    load_shared_data(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]))
