"""Commands whose standard streams are closed or full."""

import subprocess
import sys

import pytest

PROGRAM = "import sys; from trunsum.cli.main import main; sys.exit(main())"


@pytest.mark.parametrize(
    ("arguments", "status", "error"),
    [
        ("in.txt >&-", 1, "Bad file descriptor: 'standard output'"),
        ("in.txt >/dev/full", 1, "No space left on device: 'standard output'"),
        ("<&-", 1, "cannot read -: Bad file descriptor"),
        ("absent.txt 2>&-", 1, ""),
        ("in.txt -o out.txt <&- >&- 2>&-", 0, ""),
    ],
)
def test_unusable_stream_gives_one_line_error(tmp_path, arguments, status, error):
    (tmp_path / "in.txt").write_text("one two\n")
    command = ["bash", "-c", f'"$0" -c "$1" lead --words 1 {arguments}', sys.executable, PROGRAM]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (status, "")
    assert error in process.stderr and process.stderr.count("\n") == bool(error)
    assert status or (tmp_path / "out.txt").read_text() == "one\n"
