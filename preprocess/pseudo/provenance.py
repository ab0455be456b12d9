"""The record in pseudo.json of a run's inputs, and the comparison of two such records.

Every key here is a stored format: a run resumes only if it reproduces its stored record.
"""

import hashlib
from pathlib import Path
from typing import Any

from trunsum.data.hf_dataset import DatasetSplit
from trunsum.data.manifest import RawCorpus
from trunsum.data.readers import AlignedFiles, PairFiles, RecordFile
from trunsum.prompting.endpoint import EndpointUrl
from trunsum.prompting.types import ClientConfig

from .settings import Settings

Record = dict[str, Any]


def describe_run(
    corpus: RawCorpus,
    teacher: str,
    round_trip: str | None,
    settings: Settings,
    client_config: ClientConfig,
) -> Record:
    """Return the part of the record that needs neither a loaded model nor parsed input."""
    return {
        "input": {
            "corpus": corpus.name,
            "task": corpus.task,
            "source_lang": corpus.source_lang,
            "target_lang": corpus.target_lang,
            "files": [_describe_files(files) for files in corpus.splits[settings.split]],
        },
        "teacher": _describe_endpoint(teacher, client_config) or _describe_teacher(teacher),
        "round_trip": _describe_teacher(round_trip) if round_trip else None,
        "settings": settings.to_dict(),
    }


def describe_differences(stored: Record, requested: Record) -> list[str]:
    """Describe each entry of `requested` that differs in `stored`. Parameters are in backticks."""
    differences = [
        f"`{name}` was {_format_setting(stored_value)}, and is now {_format_setting(value)}"
        for name, value in requested["settings"].items()
        if (stored_value := stored["settings"].get(name)) != value
    ]
    labels = {"teacher": "the teacher", "round_trip": "the `round_trip` teacher"}
    if stored["settings"].get("split") == requested["settings"]["split"]:
        labels["input"] = "the input"
    differences += [
        f"{label} has changed"
        for key, label in labels.items()
        if _remove_paths(stored[key]) != _remove_paths(requested[key])
    ]
    # Chunks are ranges of the selection, which also depends on the held-out items.
    if not differences and (selection := requested.get("selection")):
        stored_count, count = (
            entry["skipped"]["held out"] for entry in (stored["selection"], selection)
        )
        if stored["selection"] != selection:
            differences.append(
                f"the selection has changed: {stored_count:,} pairs were held out, now {count:,}"
            )
    return differences or [
        f"the {role.replace('_', '-')}'s {name} was {stored_value}, and is now {value}"
        for role, runtime in requested.get("runtime", {}).items()
        for name, value in runtime.items()
        if (stored_value := stored["runtime"][role].get(name)) != value
    ]


def _describe_files(files: PairFiles) -> Record:
    if isinstance(files, AlignedFiles):
        return {
            "source": _describe_file(files.path),
            "target": _describe_file(files.target_path),
            "encoding": files.encoding,
            "target_encoding": files.target_encoding,
        }
    if isinstance(files, DatasetSplit):
        return {"dataset": str(files.path), "checksum": files.compute_checksum()}
    assert isinstance(files, RecordFile), "other file types contain no pairs"
    return _describe_file(files.path) | {
        "fields": list(files.fields),
        "format": files.format,
        "encoding": files.encoding,
        "sheet": files.sheet,
    }


def _describe_file(path: Path) -> Record:
    return {"path": str(path.resolve()), "sha256": _hash_file(path)}


def _describe_endpoint(name: str, config: ClientConfig) -> Record | None:
    if config.endpoint is None:
        return None
    return {"name": name, "endpoint": str(EndpointUrl(config.endpoint)), "body": config.extra_body}


def _describe_teacher(name: str) -> Record:
    directory = Path(name)
    if not directory.is_dir():
        return {"name": name}
    paths = sorted(path for path in directory.iterdir() if path.is_file() and path.name[0] != ".")
    digests = {path.name: _hash_file(path) for path in paths}
    return {"path": str(directory.resolve()), "sha256": digests}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remove_paths(value: Any) -> Any:
    """Remove every "path" key: files compare by checksum, so a run can move between machines."""
    if isinstance(value, dict):
        return {key: _remove_paths(item) for key, item in value.items() if key != "path"}
    return list(map(_remove_paths, value)) if isinstance(value, list) else value


def _format_setting(value: Any) -> str:
    if value is None or value is False or value == []:
        return "not given"
    return "given" if value is True else repr(value)
