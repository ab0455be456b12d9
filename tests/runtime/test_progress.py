import sys

import pytest

from trunsum.runtime.progress import create_progress_bar


@pytest.mark.parametrize(
    ("is_terminal", "options", "is_printed"),
    [
        (True, {}, True),
        (True, {"terminal_only": True}, True),
        (True, {"terminal_only": True, "disable": True}, False),
        (False, {}, False),
        (False, {"delay": 0}, True),
        (False, {"terminal_only": True, "delay": 0, "disable": False}, False),
    ],
)
def test_progress_bar_output_depends_on_terminal(
    capsys, monkeypatch, is_terminal, options, is_printed
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert list(create_progress_bar(range(3), desc="counting", **options)) == [0, 1, 2]
    assert ("counting" in capsys.readouterr().err) == is_printed
