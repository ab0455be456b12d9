"""A persistent cache of completions, in an SQLite file that several processes may share."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trunsum.errors import ParameterError
from trunsum.io.stored import check_keys
from trunsum.io.versioned import check_version
from trunsum.prompting.types import Completion, CompletionRequest
from trunsum.runtime.cache_directory import get_cache_directory

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"trun")
_FILE_NAME = "answers.sqlite"
_LOCK_TIMEOUT_SECONDS = 60


class CompletionCache:
    """One model's completions. The model's identity and the prompt are stored only as a digest.

    Args:
        path: The SQLite file or its directory, or None for the user's cache directory.
        model_identity: The model's `LanguageModel.cache_identity`.

    Raises:
        UserError: The file is not writable, or is from another program or a newer trunsum.
    """

    def __init__(self, path: Path | None, model_identity: dict[str, Any]) -> None:
        if path is None:
            path = get_cache_directory() / _FILE_NAME
        self.path = path / _FILE_NAME if path.is_dir() else path
        self._model_identity = model_identity
        self._lock = threading.Lock()
        with self._lock_database():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                self.path,
                timeout=_LOCK_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self._initialize_database()

    def get_completion(self, request: CompletionRequest) -> Completion | None:
        """Return the cached completion of `request`, or None on a miss."""
        with self._lock_database():
            query = "SELECT answer FROM answers WHERE key = ?"
            rows = self._database.execute(query, [self._compute_key(request)]).fetchall()
        if not rows:
            return None
        stored = check_keys(json.loads(rows[0][0]), str(self.path), ["text"], ["is_cut"])
        return Completion(stored["text"], stored.get("is_cut", False))

    def store_completion(self, request: CompletionRequest, completion: Completion) -> None:
        """Store `completion`. It is committed to disk when this returns."""
        stored = {"text": completion.text, "is_cut": completion.is_truncated}
        row = self._compute_key(request), json.dumps(stored)
        with self._lock_database():
            self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", row)

    def _compute_key(self, request: CompletionRequest) -> str:
        """Hash the request. A change to the hashed JSON would invalidate every user's cache."""
        key_parts = [self._model_identity, request.prompt, request.max_new_tokens]
        return hashlib.sha256(json.dumps(key_parts, sort_keys=True).encode()).hexdigest()

    def _initialize_database(self) -> None:
        """Create the schema in an empty file, then check the application id and version."""
        execute = self._database.execute
        with self._database:
            execute("BEGIN IMMEDIATE")  # another process may be creating the same file
            if not self.path.stat().st_size:
                execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                execute("CREATE TABLE answers (key TEXT PRIMARY KEY, answer TEXT NOT NULL)")
            if execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise sqlite3.DatabaseError("trunsum did not write it")
            check_version(self.path, execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION)

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        """Hold the thread lock, and convert SQLite and file system errors to `ParameterError`."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise ParameterError(
                f"cannot use {self.path} as the cache ({error}); set `cache` to another path",
                "cache",
            ) from error
