"""Detecting accidental damage to stored files."""

import functools
import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path


def _cache_until_modified[Result](function: Callable[[Path], Result]) -> Callable[[Path], Result]:
    """One command opens the same large file several times."""
    cached = functools.lru_cache(maxsize=1024)(lambda path, *_version: function(path))

    @functools.wraps(function)
    def call_cached(path: Path) -> Result:
        status = path.stat()
        return cached(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns)

    return call_cached


@_cache_until_modified
def compute_checksum(path: Path) -> str:
    """Return the file's XXH3 hash, which is computed at close to the speed of memory."""
    import xxhash  # the base layers import only the standard library at start-up

    with path.open("rb") as file:
        return "xxh3_64:" + hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


@_cache_until_modified
def is_zip_intact(path: Path) -> bool:
    """Return whether every member of a zip file, such as a checkpoint, matches its CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, NotImplementedError, ValueError):
        return False
