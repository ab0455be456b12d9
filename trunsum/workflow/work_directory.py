"""A training run's WORK, whose checkpoints, model and scores all come from one set of inputs.

Callers hold the lock of `trunsum.workflow.locks.hold_work_directory`.
"""

import json
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from trunsum.data.manifest import Manifest
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.io.checksum import compute_checksum
from trunsum.serialization.model_directory import MODEL_DIRECTORY, ModelDirectory
from trunsum.tokenization.vocabulary import VOCABULARY_FILE, Vocabulary
from trunsum.workflow.data_comparison import describe_data_changes
from trunsum.workflow.input_record import InputRecord, refuse_changed_inputs
from trunsum.workflow.locks import lock_save_directory
from trunsum.workflow.options import Flags, format_flags

logger = logging.getLogger(__name__)

_DEFAULTS_FILE = "default_flags.json"


@dataclass(frozen=True)
class WorkDirectory:
    path: Path

    @property
    def data_path(self) -> Path:
        return self.path / "data"

    @property
    def checkpoints_path(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model_path(self) -> Path:
        return self.path / "model"

    @property
    def scores_path(self) -> Path:
        return self.path / "scores.txt"

    @property
    def log_path(self) -> Path:
        return self.path / "train.log"

    @property
    def tensorboard_path(self) -> Path:
        return self.path / "tensorboard"

    @property
    def plot_path(self) -> Path:
        return self.path / "curves.png"

    def get_outputs_path(self, split: str) -> Path:
        return self.path / f"generate-{split}.jsonl"

    def has_checkpoints(self) -> bool:
        """Return whether training has saved anything.

        Raises:
            UserError: fairseq-train is running here, so the answer could change.
        """
        if not self.checkpoints_path.is_dir():
            return False
        with lock_save_directory(self.checkpoints_path):
            return any(self.checkpoints_path.glob("checkpoint*.pt"))

    def check_untrained(self) -> None:
        """Raise UserError if preparing the data again would invalidate checkpoints or a model."""
        if self.has_checkpoints():
            raise UserError(
                f"{self.checkpoints_path} need the vocabulary and splits that this would replace; "
                "name a new WORK"
            )
        if self._has_trained_model():
            raise UserError(
                f"{self.checkpoints_path} has no checkpoint to resume from, and a new run would "
                f"replace {self.model_path}; move that directory, or name a new WORK"
            )

    def start_run(self, manifest: Manifest, prepare_flags: Flags) -> bool:
        """Record the inputs of a new run, or check them against those of the existing run.

        Returns:
            Whether the run is new, so that the caller must prepare the data.

        Raises:
            UserError: An input has changed, or a new run would replace a trained model.
        """
        is_new = not self.has_checkpoints()
        if is_new:
            self.check_untrained()
            # An attempt that saved no checkpoint must not add to the new run's curves.
            for path in self.log_path, *self.tensorboard_path.glob("*/events.out.tfevents.*"):
                path.unlink(missing_ok=True)
        # --workers does not affect the data.
        flags = shlex.join(format_flags(prepare_flags | {"vocab": False, "workers": False}))
        vocab = Path(prepare_flags["vocab"]) if "vocab" in prepare_flags else None
        record = InputRecord({"VOCAB": self._identify_vocabulary(vocab), "PREPARE": flags})
        record.add_manifest(manifest)
        record_path = self.path / "inputs.json"
        if not is_new:
            changes = (
                record.describe_changes(InputRecord.read(record_path))
                if record_path.exists()  # version 0.1.0 wrote none
                else describe_data_changes(
                    manifest, PreparedData(self.data_path), "--shard" in flags
                )
            )
            hint = "to resume, restore them; otherwise name a new WORK"
            refuse_changed_inputs(changes, self.path, hint)
        record.write(record_path)
        return is_new

    def write_defaults(self, flags: Flags) -> None:
        """Store the defaults that were chosen for a new run, so that resuming keeps them."""
        with write_file_atomically(self.path / _DEFAULTS_FILE) as path:
            path.write_text(json.dumps(flags, indent=2) + "\n", encoding="utf-8")

    def read_defaults(self) -> Flags:
        """Return the stored defaults. A run from before they were stored has none."""
        path = self.path / _DEFAULTS_FILE
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def export_model(self) -> Path:
        """Export the best checkpoint, or without validation the last one, and return its path.

        Raises:
            UserError: The best checkpoint was deleted, so a worse one would replace the model.
        """
        # These import torch, which the checks before training do not need.
        from trunsum.serialization.checkpoints import export_checkpoints, read_checkpoint
        from trunsum.workflow.save_directory import SaveDirectory, get_update_count

        directory = SaveDirectory(self.checkpoints_path)
        path = directory.best_path
        if not path.exists():
            path = directory.find_latest_checkpoint() or directory.last_path
        state = read_checkpoint(path)
        previous_checksum = self._compute_model_checksum()
        best_score = state["extra_state"].get("best")
        if previous_checksum and best_score not in (None, state["extra_state"].get("val_loss")):
            raise UserError(
                f"{directory.best_path} is missing, and {path} is not as good; "
                f"to export it anyway, move {self.model_path}"
            )
        self.scores_path.unlink(missing_ok=True)  # they may be another model's
        export_checkpoints([path], self.data_path, self.model_path)
        if self._compute_model_checksum() == previous_checksum:
            logger.warning(
                "%s and its scores are unchanged: they are from update %d of an earlier run",
                self.model_path,
                get_update_count(state),
            )
        return path

    def _has_trained_model(self) -> bool:
        if not (self.model_path / MODEL_DIRECTORY.index_file).exists():
            return False
        return not ModelDirectory.read(self.model_path).metadata.is_imported

    def _compute_model_checksum(self) -> str | None:
        try:
            return ModelDirectory.read(self.model_path).compute_checksum()
        except UserError:  # it is absent, or damaged and about to be replaced
            return None

    def _identify_vocabulary(self, vocab: Path | None) -> str | None:
        """Return a value that changes with the content of `vocab`, and not with its location."""
        if vocab is None:
            return None
        if vocab.resolve() == self.data_path.resolve():  # `prepare` is about to replace it
            return "WORK/data"
        if (vocab / VOCABULARY_FILE).is_file():
            return Vocabulary.load(vocab).fingerprint
        if not vocab.is_file():
            return str(vocab)  # `prepare` explains the error
        return compute_checksum(vocab)
