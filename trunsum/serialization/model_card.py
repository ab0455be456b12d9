"""A model's card: README.md, with the front matter that the Hugging Face hub reads.

trunsum rewrites only its own keys and its marked sections. The rest, and `license`, is the user's.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from trunsum.data.prepared import Corpus
from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.serialization.metadata import INFERENCE_TASKS, UNKNOWN_LANGUAGE, ModelMetadata
from trunsum.serialization.model_directory import CARD_FILE
from trunsum.text.languages import canonicalize_language, is_known_language, split_subtags

UNKNOWN_LICENSE = "unknown"  # one of the hub's identifiers
PIPELINE_TAGS = {"summarize": "summarization", "translate": "translation"}

_FRONT_MATTER = re.compile(r"\A---\n(.*?)^---$\n*", re.DOTALL | re.MULTILINE)
_USAGE = """\
## Usage

`MODEL` is this directory, or its name on the Hugging Face hub.

```sh
{commands}
```"""


@dataclass(frozen=True)
class Provenance:
    """Where a model comes from.

    Attributes:
        base_model: The hub name of the model that it was imported or fine-tuned from.
        base_license: The licence that the card of that model declares.
        corpora: The training data. Empty for a model that was only imported.
    """

    base_model: str | None = None
    base_license: str | None = None
    corpora: Sequence[Corpus] = ()


@dataclass
class ModelCard:
    front_matter: dict[str, Any]
    body: str

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the card in `directory`, which is empty if there is none."""
        path = directory / CARD_FILE
        try:
            text = path.read_text("utf-8-sig") if path.is_file() else ""
            match = _FRONT_MATTER.match(text)
            front_matter = dict(yaml.safe_load(match[1]) or {}) if match else {}
        except (ValueError, TypeError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path} is not UTF-8 with valid YAML front matter: {cause}") from error
        return cls(front_matter, text[match.end() :] if match else text)

    def format(self) -> str:
        fields = {key: value for key, value in self.front_matter.items() if value is not None}
        front_matter = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False)
        return f"---\n{front_matter}---\n\n{self.body.strip()}\n"

    def set_section(self, name: str, text: str) -> None:
        """Replace the section `name`, or append it."""
        start, end = f"<!-- trunsum: {name} -->", f"<!-- trunsum: end of {name} -->"
        before, _, rest = self.body.partition(start)
        after = rest.partition(end)[2] if end in rest else rest
        self.body = f"{before.rstrip()}\n\n{start}\n{text}\n{end}{after}"

    def describe_model(self, metadata: ModelMetadata, provenance: Provenance) -> None:
        """Write the front matter and the sections for a new model, and clear earlier scores."""
        tasks = [task for task in INFERENCE_TASKS if task in metadata.languages_by_task]
        previous, license_name = self.front_matter, None
        if previous.get("base_model") == provenance.base_model:
            license_name = previous.get("license")
        if not provenance.corpora:
            license_name = provenance.base_license or license_name
        self.front_matter |= {
            "library_name": "trunsum",
            "license": license_name or UNKNOWN_LICENSE,
            "base_model": provenance.base_model,
            "language": _list_languages(metadata) or None,
            "pipeline_tag": PIPELINE_TAGS[tasks[-1]] if tasks else None,
        }
        commands = [_format_command(metadata, task) for task in tasks]
        self.set_section("description", _format_description(metadata, provenance))
        self.set_section("usage", _USAGE.format(commands="\n".join(commands)) if tasks else "")
        self.set_section("scores", "")


def write_model_card(directory: Path, metadata: ModelMetadata, provenance: Provenance) -> None:
    """Create or update the card in a staging directory."""
    card = ModelCard.read(directory)
    card.describe_model(metadata, provenance)
    (directory / CARD_FILE).write_text(card.format(), "utf-8")


def add_scores(directory: Path, scores: Mapping[str, Mapping[str, float]]) -> None:
    """Put `scores`, by data set and then by metric, in the card of the model `directory`."""
    metrics = list(dict.fromkeys(metric for row in scores.values() for metric in row))
    rows = (
        [name, *(f"{row[metric]:.2f}" if metric in row else "" for metric in metrics)]
        for name, row in scores.items()
    )
    card = ModelCard.read(directory)
    table = _format_table(["Data", *metrics], rows)
    card.set_section("scores", f"## Scores\n\n{table}" if scores else "")
    with write_file_atomically(directory / CARD_FILE) as staged:
        staged.write_text(card.format(), "utf-8")


def _list_languages(metadata: ModelMetadata) -> list[str]:
    """Return the ISO 639 codes of all inputs and outputs, as the hub accepts no other form."""
    codes = set(metadata.languages).union(*metadata.input_languages.values())
    languages = (split_subtags(code)[0] for code in codes if is_known_language(code))
    return sorted(set(map(canonicalize_language, languages)))


def _format_description(metadata: ModelMetadata, provenance: Provenance) -> str:
    parts = ["# A trunsum model"]
    if name := provenance.base_model:
        verb = "Fine-tuned" if provenance.corpora else "Imported"
        license_name = provenance.base_license or UNKNOWN_LICENSE
        parts.append(f"{verb} from `{name}` (licence: {license_name}).")
    rows = [
        [task, ", ".join(metadata.input_languages.get(task, [])), ", ".join(languages)]
        for task, languages in metadata.languages_by_task.items()
    ]
    parts.append(_format_table(["Task", "From", "Into"], rows) if rows else "It is untrained.")
    if provenance.corpora:
        rows = [
            [c.name, c.task, c.source_lang, c.target_lang, f"{c.sizes['train']:,}"]
            for c in provenance.corpora
        ]
        parts += ["## Data", _format_table(["Corpus", "Task", "From", "Into", "Pairs"], rows)]
    return "\n\n".join(parts)


def _format_command(metadata: ModelMetadata, task: str) -> str:
    language = metadata.languages_by_task[task][0]
    option = "" if language == UNKNOWN_LANGUAGE else f" --to {language}"
    return f"trunsum {task} MODEL texts.txt{option}"


def _format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    def escape(cell: str) -> str:
        return re.sub(r"[\\|<\[*`]", r"\\\g<0>", " ".join(cell.split()))

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escape, cells))} |" for cells in lines)
