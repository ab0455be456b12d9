"""The output directory, which is safe for concurrent processes and for a kill at any point.

Every change is made under one file lock and ends in a rename, so a kill loses only unsaved chunks.
"""

import fcntl
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trunsum.errors import ParameterError, UserError
from trunsum.io.atomic import add_path_to_disk_errors, rename_durably
from trunsum.io.json_lines import write_json_lines
from trunsum.io.records import read_records
from trunsum.io.versioned import DirectoryFormat, resolve_directory

from .filters import DROP_REASONS
from .provenance import Record, describe_differences

PSEUDO_DIRECTORY = DirectoryFormat("a pseudo corpus", 1, "pseudo.json", "trunsum-preprocess pseudo")
PAIRS_FILE, DROPPED_FILE = "pairs.jsonl", "dropped.jsonl"
_LOCK_FILE = ".pseudo.lock"  # created first and never removed, so it also identifies the directory


class ChunkStore:
    """Saves a run's chunks under `directory`/unfinished, and merges them once all exist.

    Raises:
        UserError: `directory` contains files that this command did not write.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._chunk_directory = directory / "unfinished"
        names = {path.name for path in resolve_directory(directory).glob("*")}
        if names and _LOCK_FILE not in names and not self._is_finished_copy():
            raise PSEUDO_DIRECTORY.build_foreign_file_error(directory, min(names))

    def load_run(self, requested: Record) -> Record | None:
        """Return the stored run's record, or None. Raise if it differs from `requested`."""
        if not self.directory.exists() or not any(self.directory.iterdir()):
            return None
        with self._lock_directory():
            return self._read_matching_record(requested)

    def start_run(self, record: Record) -> None:
        """Store `record`, unless another process has already started the same run."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._lock_directory():
            if self._read_matching_record(record):
                return
            if (self.directory / DROPPED_FILE).exists():  # the lock file outlives a deleted run
                raise PSEUDO_DIRECTORY.build_foreign_file_error(self.directory, DROPPED_FILE)
            self._chunk_directory.mkdir(exist_ok=True)
            header = {
                "format": PSEUDO_DIRECTORY.name,
                "version": PSEUDO_DIRECTORY.version,
                "files": {},
            }
            index_path = self._chunk_directory / PSEUDO_DIRECTORY.index_file
            self._write_records(index_path, [header | record])

    def list_missing_chunks(self, record: Record) -> list[int]:
        """Return the indices of the chunks that have not been saved."""
        with self._lock_directory():
            return [] if self._is_finished() else self._find_missing_chunks(record)

    def save_chunk(self, chunk_index: int, pairs: list[Record], dropped: list[Record]) -> None:
        with self._lock_directory():
            if not self._is_finished():  # a process with an overlapping shard may have finished
                self._write_records(self._get_chunk_path(chunk_index, DROPPED_FILE), dropped)
                self._write_records(self._get_chunk_path(chunk_index, PAIRS_FILE), pairs)

    def finish_run(self, requested: Record) -> Record:
        """Merge the chunks if all exist. Return the record, which has "counts" only then."""
        with self._lock_directory():
            record = self._read_matching_record(requested)
            assert record, "start_run must precede finish_run"
            if not self._is_finished():
                if self._find_missing_chunks(record):
                    return record
                self._merge_chunks(record)
            shutil.rmtree(self._chunk_directory, ignore_errors=True)
            return PSEUDO_DIRECTORY.read_index(self.directory)

    def _merge_chunks(self, record: Record) -> None:
        staging_directory = self._chunk_directory / "joined"
        staging_directory.mkdir(exist_ok=True)
        for name in (PAIRS_FILE, DROPPED_FILE):
            with (staging_directory / name).open("wb") as merged_file:
                for chunk_index in range(record["chunks"]["count"]):
                    merged_file.write(self._get_chunk_path(chunk_index, name).read_bytes())
        dropped = read_records(staging_directory / DROPPED_FILE, ["reason"])
        reason_counts = Counter(reason for _, (reason,) in dropped)
        counts = {
            "kept": record["selection"]["selected"] - reason_counts.total(),
            "dropped": {reason: reason_counts[reason] for reason in DROP_REASONS},
        }
        PSEUDO_DIRECTORY.write_index(staging_directory, record | {"counts": counts})
        # PAIRS_FILE is last, since its existence marks the run as finished.
        for name in (DROPPED_FILE, PSEUDO_DIRECTORY.index_file, PAIRS_FILE):
            rename_durably(staging_directory / name, self.directory / name)

    def _read_matching_record(self, requested: Record) -> Record | None:
        if self._is_finished():
            record = PSEUDO_DIRECTORY.read_index(self.directory)
        elif (self._chunk_directory / PSEUDO_DIRECTORY.index_file).exists():
            record = PSEUDO_DIRECTORY.read_index(self._chunk_directory)
        else:
            return None
        if differences := describe_differences(record, requested):
            raise ParameterError(
                f"{self.directory} holds a different run ({'; '.join(differences)}); "
                "name a new directory, or delete this one",
                *requested["settings"],
                "round_trip",
            )
        return record

    def _is_finished(self) -> bool:
        # In the second case PAIRS_FILE has been deleted, which `read_index` then reports.
        has_index = (self.directory / PSEUDO_DIRECTORY.index_file).exists()
        has_pairs = (self.directory / PAIRS_FILE).exists()
        return has_pairs or (has_index and not self._chunk_directory.exists())

    def _is_finished_copy(self) -> bool:
        """Return whether this is a finished run that was copied without its hidden lock file."""
        try:
            return bool(PSEUDO_DIRECTORY.read_index(self.directory))
        except UserError:
            return False

    def _find_missing_chunks(self, record: Record) -> list[int]:
        indices = range(record["chunks"]["count"])
        return [index for index in indices if not self._get_chunk_path(index, PAIRS_FILE).exists()]

    def _get_chunk_path(self, chunk_index: int, file_name: str) -> Path:
        return self._chunk_directory / f"{chunk_index:06}.{file_name}"

    def _write_records(self, path: Path, records: Iterable[Record]) -> None:
        temporary_path = self._chunk_directory / "partial"
        with temporary_path.open("wb") as file:
            write_json_lines(file, records)
        rename_durably(temporary_path, path)

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        lock_path = self.directory / _LOCK_FILE
        with add_path_to_disk_errors(self.directory), lock_path.open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)  # the kernel releases it on any process exit
            yield
