"""The check that an experiment, which skips finished steps, is resumed with the same inputs."""

from collections.abc import Mapping
from pathlib import Path

from trunsum.workflow.input_record import InputRecord, refuse_changed_inputs

_PENDING_SUFFIX = ".pending"


def check_experiment_inputs(
    work_directory: Path,
    name: str,
    variables: Mapping[str, str | None],
    data_directory: Path | None,
) -> None:
    """Compare `variables` and the files in `data_directory` with the record `name`, if it exists.

    They become that record only with `commit_experiment_inputs`, so that an input which makes a
    stage fail can be corrected. Files and variables may be added, for steps that have not run.

    Raises:
        UserError: A variable or file has changed, or a file is missing.
    """
    record, path = InputRecord(dict(variables)), _get_record_path(work_directory, name)
    if data_directory:
        record.add_directory(data_directory, work_directory)
    if path.exists():
        previous = InputRecord.read(path)
        changes = record.describe_changes(previous)
        changes += [f"{role} (deleted)" for role in previous.files if role not in record.files]
        hint = f"restore them, name a new WORK, or delete {path} and every result of those inputs"
        refuse_changed_inputs(changes, work_directory, hint)
        record.settings = previous.settings | record.settings
    record.write(path.with_suffix(_PENDING_SUFFIX))


def commit_experiment_inputs(work_directory: Path, name: str) -> None:
    """Make the inputs of the last `check_experiment_inputs` the record `name`."""
    path = _get_record_path(work_directory, name)
    if path.with_suffix(_PENDING_SUFFIX).exists():
        path.with_suffix(_PENDING_SUFFIX).replace(path)


def _get_record_path(work_directory: Path, name: str) -> Path:
    return work_directory / "inputs" / f"{name}.json"
