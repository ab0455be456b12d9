"""Atomic writes: after any failure, a destination is complete or absent.

Output is written in a staging directory, NAME.trunsum-XXXXXXXX.partial, and then renamed. The
writing process locks a file in it, and the kernel releases the lock however the process exits. A
later process removes the staging directories that are not locked.
"""

import errno
import fcntl
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trunsum.errors import UserError

logger = logging.getLogger(__name__)

_LOCK_FILE = ".trunsum.lock"
_NEW, _OLD = "new", "old"  # both exist only during a directory swap
_NO_SPACE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def write_file_atomically(destination: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `destination` only if the block succeeds."""
    with create_staging_directory(destination) as staging_directory:
        staged = Path(staging_directory, destination.name)  # its suffix may select compression
        yield staged
        rename_durably(staged, destination)


@contextmanager
def write_directory_atomically(destination: Path) -> Iterator[Path]:
    """Yield an empty directory, which replaces `destination` only if the block succeeds."""
    with create_staging_directory(destination) as staging_directory:
        directory = Path(staging_directory, _NEW)
        directory.mkdir()
        yield directory
        for path in [*directory.rglob("*"), directory]:
            _sync_path(path)
        if destination.exists():  # a rename cannot replace a non-empty directory
            destination.rename(Path(staging_directory, _OLD))
        rename_durably(directory, destination)


@contextmanager
def create_staging_directory(destination: Path) -> Iterator[str]:
    """Yield a temporary sibling of `destination`: a rename is atomic only on one file system."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_staging_directories(destination)
    staging_directory, lock = _create_locked_directory(destination)
    try:
        with add_path_to_disk_errors(destination):
            yield str(staging_directory)
    finally:
        _remove_staging_directory(staging_directory, lock, destination)


def rename_durably(staged: Path, destination: Path) -> None:
    """Rename `staged` so that a power failure can neither empty the file nor undo the rename."""
    _sync_path(staged)
    staged.replace(destination)
    _sync_path(destination.parent)


def resolve_path(destination: Path) -> Path:
    """Return the path that a write to `destination` affects, resolving symbolic links and `..`.

    Raises:
        UserError: The links form a loop.
    """
    path = Path(os.path.realpath(destination))
    if any(part.is_symlink() for part in (path, *path.parents)):  # realpath stops at a loop
        raise UserError(f"{destination} is a loop of symbolic links")
    return path


@contextmanager
def add_path_to_disk_errors(path: Path) -> Iterator[None]:
    """Set `path` as the file name of a disk-full OSError, which has none if `write` raised it."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE_ERRNOS and error.filename is None:
            error.filename = str(path)
        raise


def _sync_path(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot sync a directory, and a directory may be write-only.
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.EACCES)):
            raise


def _create_locked_directory(destination: Path) -> tuple[Path, BinaryIO]:
    while True:  # until the directory is locked, another process may remove it as stale
        name = f"{destination.name}.trunsum-{secrets.token_hex(4)}.partial"
        staging_directory = destination.with_name(name)
        staging_directory.mkdir()
        try:
            lock = (staging_directory / _LOCK_FILE).open("xb")
        except FileNotFoundError:
            continue
        with suppress(OSError):  # if locks are unsupported, no other process can get one either
            fcntl.flock(lock, fcntl.LOCK_EX)
        if (staging_directory / _LOCK_FILE).exists():
            return staging_directory, lock
        lock.close()


def _remove_stale_staging_directories(destination: Path) -> None:
    name_pattern = re.compile(re.escape(destination.name) + r"\.trunsum-[0-9a-f]{8}\.partial")
    for staging_directory in sorted(destination.parent.glob("*.partial")):
        if not name_pattern.fullmatch(staging_directory.name) or staging_directory.is_symlink():
            continue
        with suppress(OSError):  # it is in use, or belongs to another user
            if not (staging_directory / _LOCK_FILE).exists():
                staging_directory.rmdir()  # it is empty if it has no lock file
                continue
            with (staging_directory / _LOCK_FILE).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_staging_directory(staging_directory, lock, destination)


def _remove_staging_directory(staging_directory: Path, lock: BinaryIO, destination: Path) -> None:
    """Roll back an incomplete swap, and remove the directory.

    The lock file is removed last, so that the next process can finish if this one is killed.
    """
    try:
        with lock:
            if (staging_directory / _OLD).exists() and (staging_directory / _NEW).exists():
                rename_durably(staging_directory / _OLD, destination)
            for path in staging_directory.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                elif path.name != _LOCK_FILE:
                    path.unlink()
            (staging_directory / _LOCK_FILE).unlink()
        staging_directory.rmdir()  # after closing: NFS keeps an entry for an open file
    except FileNotFoundError:
        pass  # another process has just removed it
    except OSError as error:
        logger.warning(f"cannot remove {staging_directory}: {error}")
