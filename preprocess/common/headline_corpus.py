"""The output layout of both `clean` and `cmhg`: one JSON Lines file per split, and a manifest."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from trunsum.errors import UserError
from trunsum.io.atomic import resolve_path


def check_inputs_outside(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise UserError if replacing `output_directory` would delete one of `input_paths`."""
    for path in input_paths:
        if path != Path("-") and resolve_path(path).is_relative_to(resolve_path(output_directory)):
            raise UserError(
                f"{output_directory} contains the input {path}, and would be replaced; "
                "name a new directory"
            )


def write_manifest(directory: Path, corpus_name: str, lang: str, splits: Iterable[str]) -> None:
    """Write `directory`/corpora.yaml, with one summarization corpus from "text" to "title"."""
    corpus = {
        "task": "summarize",
        "source_lang": lang,
        "target_lang": lang,
        "source_field": "text",
        "target_field": "title",
        **{split: f"{split}.jsonl" for split in splits},
    }
    manifest = yaml.safe_dump({"corpora": {corpus_name: corpus}}, sort_keys=False)
    (directory / "corpora.yaml").write_text(manifest, encoding="utf-8")
