"""Fault injection detects each known defect of a writer, and passes a correct one."""

import signal

import pytest

from benchmarks.faults.injection import Baseline, Trial
from benchmarks.faults.jobs import Job, RecoveryError, check_directory_is_complete
from benchmarks.shell import build_program_command

WRITER = """#!/usr/bin/env python
import sys
from pathlib import Path
defect, output = sys.argv[1], Path(sys.argv[2])
directory = output if defect == "not atomic" else output.with_name("stage")
if defect == "leftover" and directory.exists():
    directory = output.with_name("another")
directory.mkdir(parents=True, exist_ok=True)
for name in "ab":
    with (directory / name).open("a" if defect == "appends" else "w") as file:
        file.write(name)
directory.rename(output)
"""


def run_writer_trial(defect, work_directory):
    """Kill the writer between its two files."""

    def kill_writer(trial):
        assert (
            trial.run(*build_program_command("kill_on_write"), trial.directory, 3, 0).exit_status
            == -signal.SIGKILL
        )
        return "killed"

    writer = work_directory / "writer"
    writer.write_text(WRITER)
    writer.chmod(0o755)
    (work_directory / "job").mkdir()
    baseline = Baseline.from_job(
        Job("job", (writer, defect), check_directory_is_complete), work_directory
    )
    assert baseline.write_counts == {False: 4}
    return Trial(baseline, work_directory / "case", replaces_output=False).inject_fault(kill_writer)


def test_atomic_writer_passes_trial(tmp_path):
    assert run_writer_trial("none", tmp_path) == "killed, left 1 files"


@pytest.mark.parametrize(
    ("defect", "message"),
    [
        ("not atomic", "neither the previous one nor the complete new one"),
        ("leftover", "the rerun left stage"),
        ("appends", "the rerun differs in a$"),
    ],
)
def test_trial_detects_defect(tmp_path, defect, message):
    with pytest.raises(RecoveryError, match=message):
        run_writer_trial(defect, tmp_path)
