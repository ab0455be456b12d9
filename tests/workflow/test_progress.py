"""Progress from fairseq-train's log."""

import sys

import pytest

from tests.commands import run_train
from trunsum.workflow.progress import TrainingProgress
from trunsum.workflow.training_log import LogRecord


def format_line(tag, message, level="INFO"):
    return f"2027-01-10 10:46:45 | {level} | {tag} | {message}"


def test_simple_and_json_logs_give_the_same_statistics(data, tmp_path):
    def read_statistics(log_format):
        flags = f"--max-update 2 --no-save --max-valid-items 3 --log-format {log_format}"
        log = run_train(data, tmp_path, f"{flags} --valid-beam 0").log
        records = (LogRecord.parse(format_line(tag, " ".join(text.split()))) for tag, text in log)
        return {record.tag: values for record in records if (values := record.parse_statistics())}

    simple, json = read_statistics("simple"), read_statistics("json")
    assert simple.keys() == json.keys() == {"train_inner", "valid", "train"}
    for name in ("loss", "num_updates", "lr", "update"):
        assert simple["train_inner"][name] == pytest.approx(json["train_inner"][name], abs=1e-3)
    assert simple["valid"]["loss"] == json["valid"]["loss"]
    assert simple["valid"]["bsz"] == 6  # one batch, with --max-valid-items of each corpus


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"max_update": 100}, "update 50 of 100, loss 3.00, 05:00 left"),
        ({"max_update": 1000, "max_epoch": 1}, "update 50, loss 3.00, 03:00 left"),
        ({"max_update": 1000, "stop_time_hours": 0.1}, "update 50, loss 3.00, 01:00 left"),
    ],
)
@pytest.mark.parametrize("is_terminal", [False, True])
def test_time_left_follows_the_nearest_limit(monkeypatch, capsys, flags, expected, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    progress = TrainingProgress(flags)
    for update, loss in (42, 4), (50, 2):  # a resumed run, at 6 seconds for each update
        message = f"epoch 001: {update} / 80 loss={loss}, num_updates={update}, wall={6 * update}"
        with monkeypatch.context() as patch:
            patch.setattr("time.monotonic", lambda seconds=6 * update: seconds)
            progress.show_log_line(format_line("train_inner", message))
    progress.close()
    output = capsys.readouterr()
    assert expected in (output.err if is_terminal else output.out.splitlines())
