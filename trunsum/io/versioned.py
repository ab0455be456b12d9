"""Versioned directory and file formats, written atomically and never over a user's files."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.io.atomic import resolve_path, write_directory_atomically, write_file_atomically
from trunsum.io.checksum import compute_checksum

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DirectoryFormat:
    """A directory format, identified by a JSON index that names it and lists the files."""

    name: str
    version: int
    index_file: str
    writer_command: str  # the command that writes it, for error messages
    has_checksums: bool = False  # for binary content, in which damage would go unnoticed
    editable_files: tuple[str, ...] = ()  # not in the index, and copied into a replacement
    added_keys: tuple[
        str, ...
    ] = ()  # from `write_entry`; a replacement with equal files keeps them

    def read_index(self, directory: Path) -> dict[str, Any]:
        """Return the index of `directory`.

        Raises:
            UserError: The index is missing or too new, or a file's size or checksum is wrong.
        """
        index = self._try_read_index(directory)
        if index is None:
            cause = f"no valid {self.index_file}" if directory.exists() else "no such directory"
            raise UserError(
                f"{directory} is not {self.name} ({cause}); `{self.writer_command}` makes it"
            )
        check_version(directory, index["version"], self.version)
        for name, size in index["files"].items():
            if not (directory / name).is_file() or (directory / name).stat().st_size != size:
                raise UserError(f"{directory / name} is missing or damaged: expected {size} bytes")
        for name, checksum in index.get("checksums", {}).items():  # early directories have none
            if name in index["files"] and compute_checksum(directory / name) != checksum:
                raise UserError(
                    f"{directory / name} is damaged: its checksum differs from that in "
                    f"{self.index_file}"
                )
        return index

    def write_index(self, directory: Path, content: dict[str, Any]) -> None:
        """Write the index with `content`. Call it last: it records every other file's size."""
        names = sorted(self._list_files(directory) - {self.index_file, *self.editable_files})
        sizes = {name: (directory / name).stat().st_size for name in names}
        index = {"format": self.name, "version": self.version, **content, "files": sizes}
        if self.has_checksums:
            index["checksums"] = {name: compute_checksum(directory / name) for name in names}
        _write_json(directory / self.index_file, index)

    def read_entry(self, directory: Path, key: str) -> Any:
        """Return the value of `key` in the index, or None. No other file is verified."""
        return (self._try_read_index(directory) or {}).get(key)

    def write_entry(self, directory: Path, key: str, value: object) -> None:
        """Set `key` in the index of a complete `directory`, atomically."""
        index = self.read_index(directory)
        with write_file_atomically(directory / self.index_file) as staged:
            _write_json(staged, index | {key: value})

    @contextmanager
    def create(self, destination: Path) -> Iterator[Path]:
        """Yield an empty directory, which replaces `destination` only if the block succeeds.

        Raises:
            UserError: `destination` contains a file that its index does not list, or is the
                current directory or a mount point.
        """
        self._check_replaceable(destination)
        with write_directory_atomically(resolve_path(destination)) as directory:
            for name in self.editable_files:
                if (path := resolve_path(destination) / name).is_file():
                    (directory / name).write_bytes(path.read_bytes())
            yield directory
            self._copy_added_entries(destination, directory)
            self._check_replaceable(destination)  # a user may have added files in the meantime

    def build_foreign_file_error(self, destination: Path, foreign_path: Path | str) -> UserError:
        """Return the error for a `destination` that contains `foreign_path`, a user's file."""
        return UserError(
            f"{destination} holds {foreign_path}, which `{self.writer_command}` did not write; "
            "name a new directory"
        )

    def _copy_added_entries(self, source: Path, destination: Path) -> None:
        has_equal_files = self.read_entry(source, "checksums") == self.read_entry(
            destination, "checksums"
        )
        for key in self.added_keys:
            if (value := self.read_entry(source, key)) is None:
                continue
            if has_equal_files:
                self.write_entry(destination, key, value)
            else:
                logger.warning("discarding the %s of %s, since its other files change", key, source)

    def _check_replaceable(self, destination: Path) -> None:
        directory = resolve_directory(destination)
        index = self._try_read_index(directory)
        names = [*index["files"], self.index_file, *self.editable_files] if index else []
        files = [Path(name) for name in names]
        indexed_paths = {*files, *(parent for file in files for parent in file.parents)}
        for path in directory.rglob("*"):
            if path.relative_to(directory) not in indexed_paths or path.is_symlink():
                raise self.build_foreign_file_error(destination, path.relative_to(directory))
        # A mount point cannot be renamed, and a shell would be left in a deleted directory.
        if os.path.ismount(directory) or Path.cwd().is_relative_to(directory):
            raise UserError(
                f"{destination} is the current directory or a mount point, and cannot be replaced; "
                "name a new directory"
            )

    def _try_read_index(self, directory: Path) -> dict[str, Any] | None:
        try:
            index = json.loads((directory / self.index_file).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        match index:
            case {"format": self.name, "version": int(), "files": dict()}:
                return index
        return None

    @staticmethod
    def _list_files(directory: Path) -> set[str]:
        files = (path for path in directory.rglob("*") if not path.is_dir())
        return {path.relative_to(directory).as_posix() for path in files}


@dataclass(frozen=True)
class FileFormat:
    """A file format, identified by a header that names it and a vocabulary's fingerprint."""

    name: str
    version: int
    writer_command: str  # the command that writes it, for error messages
    read_header: Callable[[Path], object]  # raises ValueError if the file has none

    def build_header(self, fingerprint: str) -> dict[str, str]:
        """Return the header to store in a file for the vocabulary with `fingerprint`."""
        return {"format": self.name, "version": str(self.version), "vocabulary": fingerprint}

    def check_header(self, path: Path, fingerprint: str) -> None:
        """Raise UserError if `path` has another format, a newer version or another fingerprint."""
        header = self._try_read_header(path)
        if header is None or not header.get("version", "").isdecimal():
            cause = "damaged, or in another format" if path.exists() else "no such file"
            raise UserError(
                f"{path} is not a {self.name} file ({cause}); `{self.writer_command}` makes one"
            )
        check_version(path, int(header["version"]), self.version)
        if header.get("vocabulary") != fingerprint:
            raise UserError(
                f"{path} was made for another vocabulary ({header.get('vocabulary')}, not "
                f"{fingerprint}); run `{self.writer_command}` on this data"
            )

    @contextmanager
    def create(self, destination: Path) -> Iterator[Path]:
        """Yield a path to write, which replaces `destination` only if the block succeeds.

        Raises:
            UserError: `destination` exists and is not in this format.
        """
        self._check_replaceable(destination)
        with write_file_atomically(resolve_path(destination)) as staged:
            yield staged
            self._check_replaceable(destination)  # a user may have created it in the meantime

    def _check_replaceable(self, destination: Path) -> None:
        path = resolve_path(destination)
        if path.exists() and self._try_read_header(path) is None:
            raise UserError(
                f"{destination} exists, and `{self.writer_command}` did not write it; "
                "name a new file"
            )

    def _try_read_header(self, path: Path) -> dict[str, str] | None:
        try:
            header = self.read_header(path) if path.is_file() else None
        except ValueError:
            return None
        if isinstance(header, dict) and header.get("format") == self.name:
            return {key: str(value) for key, value in header.items()}
        return None


def check_version(path: Path, version: int, max_version: int) -> None:
    """Raise UserError if the format `version` of `path` is newer than `max_version`."""
    if version > max_version:
        raise UserError(
            f"{path} has format version {version}, and this trunsum reads up to {max_version}: "
            "upgrade trunsum"
        )


def resolve_directory(destination: Path) -> Path:
    """Return the real path of `destination`, which need not exist; raise UserError for a file."""
    directory = resolve_path(destination)
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{destination} is a file; name a new directory")
    return directory


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
