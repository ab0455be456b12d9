"""A record of the inputs from which a recipe made its results, to detect later changes."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from trunsum.data.hf_dataset import DatasetSplit
from trunsum.data.manifest import Manifest
from trunsum.data.readers import AlignedFiles, PairFiles, RecordFile
from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.io.checksum import compute_checksum
from trunsum.io.stored import check_keys
from trunsum.io.versioned import check_version

_FORMAT_VERSION = 1
_MAX_LISTED_CHANGES = 5


@dataclass
class InputRecord:
    """Named settings, and the checksums of files.

    Attributes:
        settings: Values that JSON can store.
        files: For each role, such as "news.train[0].file", the file's path and its checksum. Only
            the checksum is compared, so files may be moved, or rewritten with the same content.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        if isinstance(stored, dict) and isinstance(stored.get("version"), int):
            check_version(path, stored["version"], _FORMAT_VERSION)
        stored = check_keys(stored, str(path), ["version", "settings", "files"])
        return cls(stored["settings"], stored["files"])

    def write(self, path: Path) -> None:
        stored = {"version": _FORMAT_VERSION, "settings": self.settings, "files": self.files}
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    def add_file(self, role: str, path: Path) -> None:
        self.files[role] = [str(path), compute_checksum(path)]

    def add_directory(self, directory: Path, excluded_directory: Path) -> None:
        """Add every file below `directory`, except hidden ones and `excluded_directory`."""
        for parent, directory_names, file_names in os.walk(directory, followlinks=True):
            directory_names[:] = [
                name
                for name in sorted(directory_names)
                if name[0] != "." and Path(parent, name).resolve() != excluded_directory.resolve()
            ]
            for path in (Path(parent, name) for name in sorted(file_names) if name[0] != "."):
                if path.is_file():
                    self.add_file(str(path.relative_to(directory)), path)

    def add_manifest(self, manifest: Manifest) -> None:
        """Add the parsed values and the listed files, so that comments and layout do not count."""
        self.settings["vocab_size"] = manifest.vocab_size
        self.settings["corpora"] = [corpus.name for corpus in manifest.corpora]
        for corpus in manifest.corpora:
            self._add_settings(
                corpus.name,
                task=corpus.task,
                source_lang=corpus.source_lang,
                target_lang=corpus.target_lang,
                weight=corpus.weight,
                file_counts={split: len(readers) for split, readers in corpus.splits.items()},
            )
            for split, readers in corpus.splits.items():
                for index, reader in enumerate(readers):
                    self._add_reader(f"{corpus.name}.{split}[{index}]", reader)

    def describe_changes(self, previous: Self) -> list[str]:
        """Describe the differences in the settings and files that both records have."""
        changes = [
            f"{name} ({json.dumps(previous.settings[name], ensure_ascii=False)} -> "
            f"{json.dumps(value, ensure_ascii=False)})"
            for name, value in self.settings.items()
            if previous.settings.get(name, value) != value
        ]
        changed_paths = (
            path
            for role, (path, checksum) in self.files.items()
            if role in previous.files and previous.files[role][1] != checksum
        )
        return changes + list(dict.fromkeys(changed_paths))

    def _add_reader(self, role: str, reader: PairFiles) -> None:
        if isinstance(reader, DatasetSplit):
            self.files[f"{role}.file"] = [str(reader.path), reader.compute_checksum()]
            return
        self.add_file(f"{role}.file", reader.path)
        self._add_settings(role, encoding=reader.encoding)
        if isinstance(reader, AlignedFiles):
            self.add_file(f"{role}.target", reader.target_path)
            self._add_settings(role, target_encoding=reader.target_encoding)
            self._add_settings(role, format=list(reader.formats), fields=list(reader.fields))
        elif isinstance(reader, RecordFile):
            self._add_settings(
                role, format=reader.format, fields=list(reader.fields), sheet=reader.sheet
            )
        else:
            self._add_settings(role, format=reader.format, fields=None)

    def _add_settings(self, prefix: str, **values: Any) -> None:
        self.settings |= {f"{prefix}.{key}": value for key, value in values.items()}


def refuse_changed_inputs(changes: list[str], results: Path, hint: str) -> None:
    """Raise UserError if there are `changes`, since `results` were made from other inputs."""
    if changes:
        listed = ", ".join(changes[:_MAX_LISTED_CHANGES])
        if len(changes) > _MAX_LISTED_CHANGES:
            listed += f" and {len(changes) - _MAX_LISTED_CHANGES} more"
        raise UserError(f"{results} was made from other inputs; changed: {listed}; {hint}")
