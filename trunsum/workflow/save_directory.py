"""The checkpoint files of one run."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunsum.io.checksum import is_zip_intact
from trunsum.serialization.checkpoints import read_checkpoint

NEW_RUN_HINT = "name another --save-dir, or another WORK for a recipe"


@dataclass(frozen=True)
class SaveDirectory:
    """The files in --save-dir whose names end in --checkpoint-suffix."""

    path: Path
    suffix: str = ""

    @property
    def last_path(self) -> Path:
        return self.path / f"checkpoint_last{self.suffix}.pt"

    @property
    def best_path(self) -> Path:
        return self.path / f"checkpoint_best{self.suffix}.pt"

    def list_checkpoints(self) -> list[Path]:
        """Return the files that fairseq-train may overwrite or delete."""
        pattern = rf"checkpoint(_last|_best|\d+|_\d+_\d+|\.best_.+){re.escape(self.suffix)}\.pt"
        paths = sorted(self.path.glob("checkpoint*.pt"))
        return [path for path in paths if re.fullmatch(pattern, path.name)]

    def find_latest_checkpoint(self) -> Path | None:
        """Return checkpoint_last.pt or, if it is missing or damaged, the newest intact one.

        If none is intact, return a damaged one, so that reading it raises an error that names it.
        """
        if is_intact_checkpoint(self.last_path):
            return self.last_path
        paths = self.list_checkpoints()
        if intact_paths := list(filter(is_intact_checkpoint, paths)):
            return max(intact_paths, key=lambda path: get_update_count(read_checkpoint(path)))
        return self.last_path if self.last_path in paths else next(iter(paths), None)


def is_intact_checkpoint(path: Path) -> bool:
    return path.is_file() and is_zip_intact(path)


def get_update_count(checkpoint: dict[str, Any]) -> int:
    return checkpoint["optimizer_history"][-1]["num_updates"]


def format_fine_tuning_hint(checkpoint: str | Path) -> str:
    """Return how to train from `checkpoint` with other flags, without overwriting its run."""
    return f"{NEW_RUN_HINT}, and pass --finetune-from-model {checkpoint} to keep its weights"
