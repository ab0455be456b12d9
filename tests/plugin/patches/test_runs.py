"""No command overwrites the run in its --save-dir, or presents that run as its own."""

import shutil

import pytest
import torch
from fairseq_cli import train as train_command

from tests.commands import assert_same_weights, run_train
from trunsum.errors import UserError
from trunsum.plugin.task import TrunsumTask
from trunsum.workflow.locks import lock_save_directory

FLAGS = "--valid-beam 0 --save-interval-updates 2 --max-update"


@pytest.fixture(scope="module")
def finished_run(data, tmp_path_factory):
    save_directory = tmp_path_factory.mktemp("finished")
    run_train(data, save_directory, f"{FLAGS} 4")
    return save_directory


@pytest.fixture
def copied_run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_update_numbers(output):
    return [int(stats["num_updates"]) for stats in output.get_stats("train_inner")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("4 --reset-optimizer --lr 1", "--reset-optimizer would overwrite.*--finetune-from-model"),
        ("8 --reset-meters --best-checkpoint-metric nll_loss", "--reset-meters would overwrite"),
        ("8 --restore-file {}/checkpoint_1_2.pt", "did not start from.*omit --restore-file"),
        ("8 --finetune-from-model {}/checkpoint_best.pt", "omit --finetune-from-model"),
        ("4 --lr 1 --dropout 0.5", r"--dropout \(0.0 -> 0.5\).*already reached its --max-update"),
        ("2", r"--max-update \(4 -> 2\)"),
        ("8 --seed 2", r"--seed \(1 -> 2\)"),
        ("8 --label-smoothing 0.1", "--label-smoothing.*not be comparable"),
        ("8 --valid-subset valid.words", "--valid-subset.*not be comparable"),
    ],
)
def test_command_that_would_lose_or_misrepresent_results_is_refused(
    data, finished_run, copied_run_directory, flags, message
):
    with pytest.raises(UserError, match=message):
        run_train(data, copied_run_directory, f"{FLAGS} {flags.format(finished_run)}")
    assert read_files(copied_run_directory) == read_files(finished_run)


def test_changed_validation_data_is_refused(data, copied_run_directory, monkeypatch):
    monkeypatch.setattr(TrunsumTask, "validation_checksum", "0")
    with pytest.raises(UserError, match="validated on other data"):
        run_train(data, copied_run_directory, f"{FLAGS} 8")


def test_flags_that_affect_no_result_may_change(data, finished_run, copied_run_directory):
    output = run_train(
        data, copied_run_directory, f"{FLAGS} 4 --cpu --log-interval 7 --kernels plain"
    )
    assert output.has_logged("already reached") and not output.has_logged("changed flags")
    assert read_files(copied_run_directory) == read_files(finished_run)


@pytest.mark.parametrize("replacement", [None, "checkpoint_1_2.pt"])
def test_best_checkpoint_survives_a_deleted_or_older_last_checkpoint(
    data, copied_run_directory, replacement
):
    state = torch.load(copied_run_directory / "checkpoint_best.pt", weights_only=False)
    state["extra_state"]["best"] = 0.5  # better than any later validation
    torch.save(state, copied_run_directory / "checkpoint_best.pt")
    best_bytes = (copied_run_directory / "checkpoint_best.pt").read_bytes()
    (copied_run_directory / "checkpoint_last.pt").unlink()
    if replacement:
        shutil.copy(copied_run_directory / replacement, copied_run_directory / "checkpoint_last.pt")
    output = run_train(data, copied_run_directory, f"{FLAGS} 5 --lr 1e-3")
    assert get_update_numbers(output) == ([3, 4, 5] if replacement else [5])
    assert output.has_logged("--lr (0.002 -> 0.001)")
    assert (copied_run_directory / "checkpoint_best.pt").read_bytes() == best_bytes


def test_nan_validation_does_not_reset_the_best_score(data, copied_run_directory, monkeypatch):
    scores = iter([float("nan"), 99.0])
    monkeypatch.setattr(train_command, "validate", lambda *_: [next(scores)])
    best_bytes = (copied_run_directory / "checkpoint_best.pt").read_bytes()
    run_train(data, copied_run_directory, f"{FLAGS} 7")
    assert (copied_run_directory / "checkpoint_best.pt").read_bytes() == best_bytes


def test_repeated_command_restores_and_resets_only_once(data, finished_run, tmp_path):
    flags = (
        f"--restore-file {finished_run}/checkpoint_last.pt --reset-optimizer --reset-meters "
        f"--reset-dataloader --reset-lr-scheduler {FLAGS}"
    )
    run_train(data, tmp_path / "uninterrupted", f"{flags} 3")
    outputs = [run_train(data, tmp_path / "repeated", f"{flags} {count}") for count in (1, 2, 3)]
    assert list(map(get_update_numbers, outputs)) == [[1], [2], [3]]
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "repeated", 0)


def test_stop_time_counts_only_this_run_and_ends_it_for_good(data, finished_run, tmp_path):
    state = torch.load(finished_run / "checkpoint_last.pt", weights_only=False)
    state["extra_state"]["previous_training_time"] = 7200
    state["cfg"]["optimization"]["stop_time_hours"] = 1.0
    (tmp_path / "long").mkdir()
    torch.save(state, path := tmp_path / "long/checkpoint_last.pt")
    flags = f"--stop-time-hours 1 {FLAGS}"
    assert run_train(data, path.parent, f"{flags} 9").has_logged("reached its --stop-time-hours")
    output = run_train(data, tmp_path / "tuned", f"--finetune-from-model {path} {flags} 2")
    assert get_update_numbers(output) == [1, 2]


@pytest.mark.parametrize("world_size", [1, 2])
def test_second_training_on_one_save_directory_is_refused(
    data, finished_run, copied_run_directory, world_size
):
    with (
        lock_save_directory(copied_run_directory),
        pytest.raises(UserError, match="in use by another"),
    ):
        run_train(
            data, copied_run_directory, f"{FLAGS} 8 --cpu --distributed-world-size {world_size}"
        )
    assert read_files(copied_run_directory) == read_files(finished_run)
