import pytest

from benchmarks.shell import CommandError, Shell


def test_command_error_includes_exit_status_and_stderr(tmp_path):
    with pytest.raises(CommandError, match="exit status 3: disk error"):
        Shell(tmp_path, 60).run("sh", "-c", "echo disk error >&2; exit 3")


def test_timeout_kills_child_processes(tmp_path):
    with pytest.raises(CommandError, match=r"timed out after 0\.1 s"):
        Shell(tmp_path, 0.1).run("sh", "-c", "sleep 600; true")


def test_until_stops_command_at_matching_line(tmp_path):
    script = "echo a; echo b; sleep 600"
    assert Shell(tmp_path, 60).run("sh", "-c", script, until="b\n".__eq__).stdout == "a\nb\n"
