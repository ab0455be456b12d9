import sys

import pytest

from trunsum.startup import reject_windows


@pytest.mark.parametrize(
    ("program", "error_type"), [("Scripts/trunsum.exe", SystemExit), ("app.py", ImportError)]
)
def test_windows_is_rejected_in_one_line(monkeypatch, program, error_type):
    with monkeypatch.context() as patch, pytest.raises(error_type, match=r"^.*Windows.*WSL 2$"):
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "argv", [program])
        reject_windows()
