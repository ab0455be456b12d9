"""Hugging Face baselines, their imports, and the text that both run on, cached on disk."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpora import build_translation_entry, find_translation_files, write_manifest
from benchmarks.options import Options
from benchmarks.shell import Shell, build_program_command
from benchmarks.workloads import build_directory_once
from trunsum.data.prepared import PreparedData
from trunsum.io.lines import read_lines
from trunsum.io.records import read_records
from trunsum.text.normalize import normalize_text

MAX_POSITIONS = 1024
OUTPUT_TOKENS = 64  # the length of every output of a random model
MIN_ARTICLE_WORDS = 200  # shorter articles are excluded
SENTENCE_STRIDE = 4  # every fourth pair is enough, and is faster to prepare


class ModelShape(NamedTuple):
    layers: int  # in each of the encoder and the decoder
    width: int
    heads: int
    vocab_size: int
    is_t5: bool = False  # with FLAN-T5's gated feed-forward layers; otherwise BART


SHAPES = {
    "bart-large": ModelShape(12, 1024, 16, 50264),
    "bart-base": ModelShape(6, 768, 12, 50265),
    "marian": ModelShape(6, 512, 8, 58101),  # the sizes of opus-mt-de-en
    "flan-t5-base": ModelShape(12, 768, 12, 32128, is_t5=True),
    "tiny": ModelShape(1, 32, 2, 4000),
    "tiny-t5": ModelShape(1, 48, 2, 4000, is_t5=True),
}
_SUMMARY_ENTRY = {"task": "summarize", "source_lang": "en", "target_lang": "en"}
CORPORA = {"sentences": build_translation_entry(), "articles": _SUMMARY_ENTRY}


def get_text_files(options: Options, corpus: str) -> dict[str, Path]:
    directory = build_directory_once(
        options.work / "originals/text", partial(_write_text_files, options)
    )
    return {side: directory / f"{corpus}.{side}" for side in ("source", "target")}


def _write_text_files(options: Options, directory: Path) -> None:
    """Write normalized text, so that transformers and trunsum read the same characters."""
    corpora_directory = options.get_required_path("corpora")
    files = find_translation_files(corpora_directory, "train")
    stories = read_records(corpora_directory / "en/reuters21578.jsonl.xz", ["text", "title"])
    pairs = {
        "sentences": [
            pair
            for sides in files
            for pair in zip(*(read_lines(Path(file)) for file in sides.values()), strict=True)
        ][::SENTENCE_STRIDE],
        "articles": [pair for _, pair in stories if len(pair[0].split()) >= MIN_ARTICLE_WORDS],
    }
    for corpus, texts in pairs.items():
        for side, lines in zip(("source", "target"), zip(*texts, strict=True), strict=True):
            content = "".join(f"{normalize_text(line)}\n" for line in lines)
            (directory / f"{corpus}.{side}").write_text(content, encoding="utf-8")


@dataclass(frozen=True)
class HuggingFaceBaseline:
    options: Options
    name: str  # a key of SHAPES for random weights, or a model name on the hub

    @cached_property
    def name_or_path(self) -> str:
        """The argument for transformers' `from_pretrained`."""
        if self.name not in SHAPES:
            return self.name
        files = [
            file for corpus in CORPORA for file in get_text_files(self.options, corpus).values()
        ]

        def write_model(staging_directory: Path) -> None:
            self._run_command(
                *build_program_command("random_model"), self.name, staging_directory, *files
            )

        return str(build_directory_once(self._directory / "original", write_model))

    @cached_property
    def imported_directory(self) -> Path:
        if not (directory := self._directory / "imported").exists():
            self._run_command("trunsum", "import", self.name_or_path, "-o", directory)
        return directory

    @cached_property
    def ctranslate2_directory(self) -> Path:
        """The model in int8, from CTranslate2's own converter."""

        def convert_model(directory: Path) -> None:
            self._run_command(
                *("ct2-transformers-converter", "--model", self.name_or_path, "--force"),
                *("--output_dir", directory, "--quantization", "int8"),
                *("--copy_files", "tokenizer.json"),
            )

        return build_directory_once(self._directory / "ctranslate2", convert_model)

    def prepare_data(self, corpus: str) -> PreparedData:
        if not (directory := self._directory / corpus).exists():
            files = {side: str(file) for side, file in get_text_files(self.options, corpus).items()}
            corpora = {corpus: CORPORA[corpus] | {"train": files}}
            manifest = write_manifest(directory.with_suffix(".yaml"), corpora)
            vocab_flags = "--vocab", self.imported_directory
            self._run_command("trunsum-preprocess", "prepare", manifest, directory, *vocab_flags)
        return PreparedData(directory)

    @property
    def _directory(self) -> Path:
        return self.options.work / "originals" / self.name

    def _run_command(self, *arguments: object) -> None:
        Shell(self._directory, 3600).run(*arguments)
