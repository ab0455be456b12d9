import shutil

import pytest

from tests.commands import assert_same_weights, load_checkpoint, run_train
from trunsum.errors import UserError


@pytest.fixture(scope="module")
def started_run(data, tmp_path_factory):
    save_directory = tmp_path_factory.mktemp("begun")
    run_train(data, save_directory, "--max-update 4 --valid-beam 0")
    return save_directory


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--activation-fn gelu", "another architecture.* is relu, not gelu"),
        ("--encoder-layers 3", r"another architecture.* encoder\.\w+ is 2, not 3"),
        ("--optimizer adam", "--optimizer trunsum_adam.*another --save-dir.*--finetune-from-model"),
        ("--best-checkpoint-metric rougeL", "best score by loss.*another --save-dir"),
        ("--max-tokens 9999", "beyond the end of the epoch.*--reset-dataloader"),
    ],
)
def test_resume_rejects_an_incompatible_flag_and_names_the_remedy(
    data, started_run, tmp_path, flags, message
):
    save_directory = shutil.copytree(started_run, tmp_path / "copy")
    with pytest.raises(UserError, match=message):
        run_train(data, save_directory, f"--max-update 5 {flags}")
    assert read_files(save_directory) == read_files(started_run)


def test_reset_dataloader_allows_another_batch_size(data, started_run, tmp_path):
    save_directory = shutil.copytree(started_run, tmp_path / "copy")
    flags = "--max-update 5 --valid-beam 0 --max-tokens 9999 --reset-dataloader"
    assert run_train(data, save_directory, flags).has_logged("--max-tokens (300 -> 9999)")


def test_missing_restore_file_is_an_error(data, tmp_path):
    with pytest.raises(UserError, match="no such checkpoint"):
        run_train(data, tmp_path, "--max-update 1 --restore-file checkpoint_lats.pt")


def test_resume_restores_the_early_stopping_count(data, tmp_path):
    flags = "--lr 1e-12 --patience 3 --validate-interval-updates 1 --valid-beam 0 --dropout 0.2"
    run_train(data, tmp_path, f"{flags} --max-update 3")
    run_train(data, tmp_path, f"{flags} --max-update 50")
    assert (
        load_checkpoint(tmp_path / "checkpoint_last.pt")["optimizer_history"][-1]["num_updates"]
        == 4
    )


def test_last_epoch_is_saved_regardless_of_save_interval(data, tmp_path):
    run_train(
        data, tmp_path, "--max-epoch 1 --save-interval 99 --validate-interval 99 --valid-beam 0"
    )
    assert {path.name for path in tmp_path.iterdir()} == {
        "checkpoint_best.pt",
        "checkpoint_last.pt",
    }


def test_persistent_loader_workers_do_not_change_the_batches(data, tmp_path):
    flags = "--disable-validation --max-update"
    uninterrupted = run_train(data, tmp_path / "uninterrupted", f"{flags} 25 --num-workers 0")
    for max_update in (4, 25):
        run_train(data, tmp_path / "resumed", f"{flags} {max_update} --num-workers 2")
    assert len(uninterrupted.get_stats("train")) >= 3  # epochs
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)


@pytest.mark.parametrize(
    "stop_flags",
    ["--max-update 4", "--max-update 50 --lr 1e-12 --patience 1 --validate-interval-updates 1"],
)
def test_resume_leaves_a_finished_run_unchanged(data, tmp_path, stop_flags):
    run_train(data, tmp_path, f"{stop_flags} --valid-beam 0")
    original_bytes = (tmp_path / "checkpoint_last.pt").read_bytes()
    assert run_train(data, tmp_path, f"{stop_flags} --valid-beam 0").has_logged("already reached")
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == original_bytes


def test_resume_replaces_a_truncated_checkpoint_or_names_it(data, tmp_path):
    def truncate_checkpoint(name):
        path = tmp_path / "resumed" / name
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    flags = "--disable-validation --save-interval-updates 2 --max-update"
    run_train(data, tmp_path / "uninterrupted", f"{flags} 8")
    run_train(data, tmp_path / "resumed", f"{flags} 6")
    truncate_checkpoint("checkpoint_last.pt")
    truncate_checkpoint("checkpoint_1_6.pt")
    resumed = run_train(data, tmp_path / "resumed", f"{flags} 8")
    assert (
        resumed.has_logged("falling back to")
        and resumed.get_stats("train_inner")[0]["num_updates"] == "5"
    )
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)

    for path in (tmp_path / "resumed").iterdir():
        truncate_checkpoint(path.name)
    with pytest.raises(UserError, match=r"checkpoint_last\.pt is damaged"):
        run_train(data, tmp_path / "resumed", f"{flags} 9")


def test_fine_tuning_refuses_to_overwrite_its_initial_checkpoint(data, started_run):
    with pytest.raises(UserError, match="would overwrite"):
        run_train(
            data,
            started_run,
            f"--max-update 1 --finetune-from-model {started_run}/checkpoint_best.pt",
        )
