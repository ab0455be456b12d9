"""The manifest: a YAML file that lists the corpora to prepare, and their files."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from trunsum.data.data_bin import find_split_files, is_data_bin
from trunsum.data.hf_dataset import DatasetSplit, is_saved_dataset
from trunsum.data.paths import find_aligned_files, find_files, resolve_path
from trunsum.data.prepared import SPLITS
from trunsum.data.readers import AlignedFiles, PairFiles, RecordFile, UnlabelledFile
from trunsum.data.yaml_node import YamlNode
from trunsum.errors import UserError
from trunsum.io.encoding import canonicalize_encoding
from trunsum.io.formats import RECORD_FORMATS, detect_record_format
from trunsum.text import languages
from trunsum.tokenization.vocabulary import TASK_TOKENS

DEFAULT_VOCAB_SIZE = 8000
# Task -> the keys that name a record's fields, in the order of a `Pair`'s texts.
_FIELD_KEYS = {
    "translate": ("source_field", "target_field"),
    "summarize": ("source_field", "target_field"),
    "denoise": ("source_field", "source_field"),
    "refine": ("source_field", "target_field", "draft_field"),
}
_ALL_FIELD_KEYS = _FIELD_KEYS["refine"]
_DRAFT_ONLY_FIELD_KEYS = ("draft_field", "target_field")
_FILE_OPTION_KEYS = ("format", "encoding", "sheet")  # valid for a corpus and for one file
_HUB_NAME_PATTERN = r"\w[\w.-]*/\w[\w.-]*"

_Fields = dict[str, YamlNode]


@dataclass(frozen=True)
class RawCorpus:
    """A corpus as the manifest describes it, before `prepare` encodes it."""

    name: str
    task: str
    source_lang: str
    target_lang: str
    weight: float
    splits: dict[str, list[PairFiles]]  # only the splits that the manifest lists
    refiner_omits_source: bool = False  # true for a refine corpus that has drafts but no articles


@dataclass(frozen=True)
class Manifest:
    vocab_size: int
    corpora: list[RawCorpus]
    training: YamlNode | None = None  # the options of `trunsum train`, which validates them


def read_manifest(path: Path) -> Manifest:
    """Read and validate the entire manifest, so that a mistake is reported before any long work.

    Raises:
        UserError: A key or value is invalid, or a file is missing. The message gives the line.
    """
    root = YamlNode.from_file(path, "the manifest")
    fields = root.get_fields(["corpora"], ["vocab_size", "training"])
    vocab_size = DEFAULT_VOCAB_SIZE
    if "vocab_size" in fields:
        vocab_size = int(fields["vocab_size"].get_text(r"[1-9](_?\d){0,6}", "an integer like 8000"))
    entries = fields["corpora"].get_entries().values()
    corpora = [_parse_corpus(key, value) for key, value in entries]
    return Manifest(vocab_size, corpora, fields.get("training"))


def _parse_corpus(key: YamlNode, corpus: YamlNode) -> RawCorpus:
    # The name becomes a directory name, a log key and part of `--gen-subset test.NAME`.
    name = key.get_text(r"\w[\w-]*", "a name of letters, digits, _ and -")
    fields = corpus.get_fields(
        ["task", "source_lang"],
        ["target_lang", *SPLITS, *_ALL_FIELD_KEYS, "weight", *_FILE_OPTION_KEYS],
    )
    if not fields.keys() & SPLITS:
        raise key.build_error(f"{name} needs at least one of {', '.join(SPLITS)}")
    task = fields["task"].get_choice(TASK_TOKENS)
    if task == "denoise":
        fields.setdefault("target_lang", fields["source_lang"])
        if fields["target_lang"].get_text() != fields["source_lang"].get_text():
            raise fields["target_lang"].build_error(
                "target_lang must equal source_lang for the task denoise"
            )
    if "target_lang" not in fields:
        raise corpus.build_error(f"{name} needs target_lang")
    for unused_key in (fields.keys() & _ALL_FIELD_KEYS) - set(_FIELD_KEYS[task]):
        raise fields[unused_key].build_error(f"{unused_key} has no meaning for the task {task}")
    return RawCorpus(
        name,
        task,
        source_lang=_parse_language(fields["source_lang"]),
        target_lang=_parse_language(fields["target_lang"]),
        weight=_parse_weight(fields["weight"]) if "weight" in fields else 1.0,
        splits={
            split: [
                reader
                for entry in fields[split].to_list()
                for reader in _parse_entry(entry, task, fields)
            ]
            for split in SPLITS
            if split in fields
        },
        refiner_omits_source=_get_field_keys(task, fields) == _DRAFT_ONLY_FIELD_KEYS,
    )


def _get_field_keys(task: str, corpus_fields: _Fields) -> tuple[str, ...]:
    is_draft_only = task == "refine" and "source_field" not in corpus_fields
    return _DRAFT_ONLY_FIELD_KEYS if is_draft_only else _FIELD_KEYS[task]


def _parse_entry(entry: YamlNode, task: str, corpus_fields: _Fields) -> Sequence[PairFiles]:
    """Parse one entry of a split: PATH, or a mapping with `file`, `dataset` or `source`."""
    keys = entry.get_entries() if entry.is_mapping else {}
    if "dataset" in keys or (not keys and is_saved_dataset(resolve_path(entry))):
        return [_parse_dataset(entry, task, corpus_fields)]
    if not keys and is_data_bin(resolve_path(entry)):
        return _parse_data_bin(entry, task, corpus_fields)
    if keys and "file" not in keys:
        if task in ("denoise", "refine"):
            raise entry.build_error(f"the task {task} reads one file, and not line-aligned ones")
        return _parse_aligned_files(entry, corpus_fields)
    options = _get_file_options(entry, corpus_fields, _FILE_OPTION_KEYS)
    paths = find_files(options["file"]).values()
    return [_parse_single_file(entry, path, task, options) for path in paths]


def _parse_single_file(entry: YamlNode, path: Path, task: str, options: _Fields) -> PairFiles:
    encoding = _parse_encoding(options)
    file_format = _parse_format(path, options)
    if file_format in (None, "lines") and task == "denoise" and "source_field" not in options:
        return UnlabelledFile(path, encoding, file_format)
    if file_format is None or file_format == "lines":
        raise entry.build_error(
            f"{path.name} is not named like JSON Lines, CSV, TSV, Parquet, xlsx or XML; give the "
            "corpus a `format`, or name line-aligned files as {source: FILE, target: FILE}"
        )
    has_language_fields = file_format == "xml"
    field_names = _get_field_names(entry, path, task, options, has_language_fields)
    sheet = options["sheet"].get_text() if "sheet" in options else None
    return RecordFile(path, field_names, file_format, encoding, sheet)


def _parse_dataset(entry: YamlNode, task: str, corpus_fields: _Fields) -> DatasetSplit:
    fields = {"dataset": entry}
    if entry.is_mapping:
        fields = entry.get_fields(["dataset"], ["split", "config", "revision"])
    node = fields.pop("dataset")
    if not (path := resolve_path(node)).is_dir():
        path = Path(node.get_text(_HUB_NAME_PATTERN, "a directory or a hub name like OWNER/NAME"))
    field_names = _get_field_names(entry, path, task, corpus_fields, task == "translate")
    options = {"split": entry.name} | {key: value.get_text() for key, value in fields.items()}
    return DatasetSplit(path, field_names, **options)


def _parse_data_bin(entry: YamlNode, task: str, corpus_fields: _Fields) -> list[AlignedFiles]:
    if task in ("denoise", "refine"):
        raise entry.build_error(f"the task {task} reads one file, and not a data-bin's pairs")
    languages = corpus_fields["source_lang"].get_text(), corpus_fields["target_lang"].get_text()
    try:
        files = find_split_files(resolve_path(entry), entry.name, languages)
    except UserError as error:
        raise entry.build_error(str(error)) from None
    file_format = _parse_aligned_format(files[0][0], corpus_fields)
    return [AlignedFiles(*paths, "utf-8", "utf-8", (file_format, file_format)) for paths in files]


def _get_field_names(
    entry: YamlNode, path: Path, task: str, corpus_fields: _Fields, has_language_fields: bool
) -> tuple[str, ...]:
    field_keys = _get_field_keys(task, corpus_fields)
    if has_language_fields:
        corpus_fields = _add_language_fields(corpus_fields)
    if not corpus_fields.keys() >= set(field_keys):
        required_keys = " and ".join(dict.fromkeys(field_keys))
        raise entry.build_error(f"the corpus needs {required_keys} to read {path.name}")
    return tuple(corpus_fields[key].get_text() for key in field_keys)


def _parse_aligned_files(entry: YamlNode, corpus_fields: _Fields) -> list[AlignedFiles]:
    sides = entry.get_fields(["source", "target"])
    source_options, target_options = (
        _get_file_options(sides[side], corpus_fields, ["format", "encoding"])
        for side in ("source", "target")
    )
    fields = _add_language_fields(corpus_fields)
    paths = find_aligned_files(source_options["file"], target_options["file"])
    return [
        AlignedFiles(
            source_path,
            target_path,
            _parse_encoding(source_options),
            _parse_encoding(target_options),
            formats=(
                _parse_aligned_format(source_path, source_options),
                _parse_aligned_format(target_path, target_options),
            ),
            fields=(fields["source_field"].get_text(), fields["target_field"].get_text()),
        )
        for source_path, target_path in paths
    ]


def _add_language_fields(corpus_fields: _Fields) -> _Fields:
    """In SGML, XML, TMX and translation data sets, the languages are the default fields."""
    defaults = {f"{side}_field": corpus_fields[f"{side}_lang"] for side in ("source", "target")}
    return defaults | corpus_fields


def _parse_format(path: Path, options: _Fields) -> str | None:
    if "format" in options:
        return options["format"].get_choice(["lines", *RECORD_FORMATS])
    return detect_record_format(path)


def _parse_aligned_format(path: Path, options: _Fields) -> str | None:
    """Ignore a corpus's record `format`, which is for its other files."""
    formats = _parse_format(path, options), detect_record_format(path)
    return next((name for name in formats if name in ("lines", "xml")), None)


def _get_file_options(
    entry: YamlNode, corpus_fields: _Fields, option_keys: Collection[str]
) -> _Fields:
    """Return `corpus_fields`, overridden by `file` and the options in `{file: PATH, ...}`."""
    file_fields = entry.get_fields(["file"], option_keys) if entry.is_mapping else {"file": entry}
    return corpus_fields | file_fields


def _parse_language(node: YamlNode) -> str:
    return node.get_text(languages.LANGUAGE_CODE_PATTERN, languages.LANGUAGE_CODE_DESCRIPTION)


def _parse_weight(node: YamlNode) -> float:
    text = node.get_text(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", "a number above 0, like 2 or 0.5")
    if not 0 < float(text) < math.inf:
        raise node.build_error(f"weight must be a finite number above 0, not {text}")
    return float(text)


def _parse_encoding(options: _Fields) -> str:
    name = options["encoding"].get_text() if "encoding" in options else "utf-8"
    try:
        return canonicalize_encoding(name)
    except UserError as error:
        raise options["encoding"].build_error(str(error)) from None
