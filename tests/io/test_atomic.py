import errno
import fcntl
import itertools
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from trunsum.errors import UserError
from trunsum.io.atomic import create_staging_directory, write_file_atomically
from trunsum.io.versioned import DirectoryFormat

FORMAT = DirectoryFormat("notes", 1, "index.json", "take notes")


def write_notes(destination, text):
    with FORMAT.create(destination) as directory:
        (directory / "inner").mkdir()
        (directory / "inner/text").write_text(text)
        FORMAT.write_index(directory, {})


def read_notes(directory):
    FORMAT.read_index(directory)
    return (directory / "inner/text").read_text()


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def abort_write(destination):
    with pytest.raises(ZeroDivisionError), FORMAT.create(destination):
        raise ZeroDivisionError


def run_until_killed(step, destination):
    """Replace `destination` in a process that is killed at file operation `step`, if reached."""
    program = f"""
import itertools, os, sys
from pathlib import Path
from trunsum.io.versioned import DirectoryFormat
steps = itertools.count(1)
def kill_at_step(event, _):
    changes = "open os.mkdir os.rename os.remove os.rmdir fcntl.flock".split()
    if event in changes and next(steps) == {step}:
        os.kill(os.getpid(), {signal.SIGKILL:d})
notes = {FORMAT!r}
sys.addaudithook(kill_at_step)
with notes.create(Path(sys.argv[1])) as directory:
    (directory / "inner").mkdir()
    (directory / "inner/text").write_text("new")
    notes.write_index(directory, {{}})
"""
    status = subprocess.run([sys.executable, "-c", program, destination]).returncode
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def test_kill_at_any_step_keeps_data_and_next_run_cleans_up(tmp_path):
    data, outcomes = tmp_path / "data", []
    for step in itertools.count(1):
        write_notes(data, "old")
        if not run_until_killed(step, data):
            break
        text_after_kill = read_notes(data) if data.exists() else None
        abort_write(data)
        outcomes.append((text_after_kill, read_notes(data)))
        assert list_names(tmp_path) == ["data"]
    assert list(dict.fromkeys(outcomes)) == [("old", "old"), (None, "old"), ("new", "new")]


def test_interrupt_between_renames_restores_old_directory(tmp_path, monkeypatch):
    def interrupt_replace(source, destination):
        if Path(source).name == "new":
            raise KeyboardInterrupt
        return Path.rename(source, destination)

    write_notes(tmp_path / "data", "old")
    monkeypatch.setattr(Path, "replace", interrupt_replace)
    with pytest.raises(KeyboardInterrupt):
        write_notes(tmp_path / "data", "new")
    assert (list_names(tmp_path), read_notes(tmp_path / "data")) == (["data"], "old")


def test_rollback_keeps_old_directory_if_destination_was_recreated(tmp_path, caplog):
    write_notes(tmp_path / "data", "old")
    with create_staging_directory(tmp_path / "data") as staging_directory:
        Path(staging_directory, "new").mkdir()
        (tmp_path / "data").rename(Path(staging_directory, "old"))
        write_notes(tmp_path / "data", "another run's")
    assert (read_notes(Path(staging_directory, "old")), read_notes(tmp_path / "data")) == (
        "old",
        "another run's",
    )
    assert f"cannot remove {staging_directory}" in caplog.text


def test_cleanup_skips_locked_and_user_directories(tmp_path):
    user_directories = ["data.partial", "data.trunsum-0123abcd.partial", "elsewhere"]
    for name in user_directories:
        (tmp_path / name).mkdir()
        (tmp_path / name / "thesis").write_text("mine")
    (tmp_path / "elsewhere/.trunsum.lock").touch()
    (tmp_path / "data.trunsum-00000000.partial").symlink_to("elsewhere")
    with write_file_atomically(tmp_path / "data") as slow_path:
        slow_path.write_text("slow")
        with write_file_atomically(tmp_path / "data") as quick_path:
            quick_path.write_text("quick")
    assert (tmp_path / "data").read_text() == "slow"
    assert [(tmp_path / name / "thesis").read_text() for name in user_directories] == ["mine"] * 3
    assert len(list_names(tmp_path)) == 5


def test_write_without_lock_support_keeps_other_staging_directories(tmp_path, monkeypatch):
    def fail_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    with create_staging_directory(tmp_path / "data") as staging_directory:
        write_notes(tmp_path / "data", "text")
        assert list_names(tmp_path) == ["data", Path(staging_directory).name]
    assert (list_names(tmp_path), read_notes(tmp_path / "data")) == (["data"], "text")


def test_files_are_synced_before_rename_and_parent_after(tmp_path, monkeypatch):
    data, synced = tmp_path / "data", {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: data.exists()}))
    write_notes(data, "text")
    before = {path.stat().st_ino: False for path in [data, *data.rglob("*")]}
    assert synced == before | {tmp_path.stat().st_ino: True}


def test_full_disk_error_names_destination_and_keeps_old_directory(tmp_path):
    write_notes(tmp_path / "data", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as raised:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            write_notes(tmp_path / "data", "long" * 1000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(raised.value).endswith(f"File too large: '{tmp_path}/data'")
    assert (list_names(tmp_path), read_notes(tmp_path / "data")) == (["data"], "old")


@pytest.mark.parametrize(
    "create_entry", [Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to("..")]
)
def test_create_rejects_directory_with_user_files(tmp_path, create_entry):
    write_notes(tmp_path / "data", "old")
    create_entry(tmp_path / "data/inner/mine")
    with pytest.raises(UserError, match="holds inner/mine, which `take notes` did not write"):
        write_notes(tmp_path / "data", "new")
    assert list_names(tmp_path / "data/inner") == ["mine", "text"]


def test_create_preserves_symlink_to_directory(tmp_path):
    write_notes(tmp_path / "data", "old")
    (tmp_path / "link").symlink_to("data")
    write_notes(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and read_notes(tmp_path / "data") == "new"


def test_create_rejects_empty_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="is the current directory"):
        write_notes(Path(), "text")


@pytest.mark.parametrize("index", ['{"format": "notes"}', '{"format": "notes", "files": 1}', "[]"])
def test_read_index_rejects_damaged_index(tmp_path, index):
    (tmp_path / "index.json").write_text(index)
    with pytest.raises(UserError, match=r"no valid index\.json"):
        FORMAT.read_index(tmp_path)
