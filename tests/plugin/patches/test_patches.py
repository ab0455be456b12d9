"""Each test shows a fault in fairseq's original function, and its absence with the patch."""

import argparse
import errno
import inspect
import os
import pickle
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils, options, utils
from fairseq.dataclass import utils as dataclass_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from tests.builders import WORDS, generate_word_pairs
from tests.commands import (
    FUSED_FLAGS,
    PLUGIN_DIRECTORY,
    STOCK_FLAGS,
    load_checkpoint,
    run_generate,
    run_interactive,
    run_train,
)
from trunsum.errors import UserError
from trunsum.plugin.patches import ALL_TASK_PATCHES, TRUNSUM_TASK_PATCHES, apply_patches


def remove_patch(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, getattr(owner, name).__wrapped__)


def run_executable(name, *arguments, **run_options):
    program = Path(sys.executable).with_name(name)
    argv = [
        word for part in arguments for word in (part.split() if isinstance(part, str) else [part])
    ]
    env = os.environ | {"PYTHONWARNINGS": "ignore::FutureWarning"}
    return subprocess.run([program, *argv], capture_output=True, text=True, env=env, **run_options)


def test_apply_patches_is_idempotent():
    def get_patched_functions():
        patches = *ALL_TASK_PATCHES, *TRUNSUM_TASK_PATCHES
        return [getattr(patch.owner, patch.attribute) for patch in patches]

    functions = get_patched_functions()
    apply_patches()
    assert get_patched_functions() == functions


def test_stock_task_trains_and_decodes_without_the_task_patches(tmp_path):
    """It keeps --bf16 and safe loading, and its checkpoint has none of trunsum's resume state."""
    for split, seed in ("train", 1), ("valid", 2), ("test", 3):
        for language, texts in zip(
            ["de", "en"], zip(*generate_word_pairs(8, seed), strict=True), strict=True
        ):
            (tmp_path / f"{split}.de-en.{language}").write_text("\n".join(texts) + "\n")
    for language in ("de", "en"):
        entries = (f"{word} 1\n" for word in [*WORDS, *WORDS.values()])
        (tmp_path / f"dict.{language}.txt").write_text("".join(entries))
    task_flags = "--task translation --dataset-impl raw --num-workers 0"
    run_train(tmp_path, tmp_path / "bf16", f"{task_flags} --bf16 --max-update 2")
    state = load_checkpoint(tmp_path / "bf16/checkpoint_last.pt")
    assert not state["cfg"]["common"]["tpu"] and "master" in state["last_optimizer_state"]
    assert not {"patience", "ranks"} & state["extra_state"].keys()

    run_train(tmp_path, tmp_path / "stock", f"{task_flags} --max-update 2", STOCK_FLAGS)
    flags = f"{task_flags} --beam 1 --max-len-b 5 --scoring sacrebleu"
    assert (
        len(run_generate(tmp_path, tmp_path / "stock/checkpoint_last.pt", flags).best_hypotheses)
        == 8
    )


def test_checkpoint_loads_with_weights_only(trained_checkpoint):
    assert "model" in load_checkpoint(trained_checkpoint)
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        checkpoint_utils.load_checkpoint_to_cpu.__wrapped__(str(trained_checkpoint))


def test_bf16_leaves_tpu_mode_off(data):
    flags = f"{data} --task trunsum {FUSED_FLAGS} --bf16 --max-tokens 9".split()
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    assert args.tpu
    assert not dataclass_utils.convert_namespace_to_omegaconf(args).common.tpu


def test_half_precision_saves_unrounded_fp32_weights(data, tmp_path, monkeypatch):
    def is_rounded_after_training(save_directory):
        run_train(data, save_directory, "--bf16 --max-update 1 --disable-validation")
        weight = load_checkpoint(save_directory / "checkpoint_last.pt")["model"][
            "encoder.layers.0.fc1.weight"
        ]
        return weight.equal(weight.bfloat16().float())

    assert not is_rounded_after_training(tmp_path / "patched")
    remove_patch(monkeypatch, Trainer, "_build_optimizer")
    assert is_rounded_after_training(tmp_path / "original")


def test_failed_copy_keeps_the_old_checkpoint(tmp_path):
    source, last_path = tmp_path / "new.pt", tmp_path / "last.pt"
    source.write_text("newer")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for copy, expected_text in [(PathManager.copy, "old"), (PathManager.copy.__wrapped__, "new")]:
        last_path.write_text("old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (3, original_limits[1]))
        try:
            with pytest.raises((OSError, UserError)):
                copy(str(source), str(last_path), overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        assert last_path.read_text() == expected_text and len(list(tmp_path.iterdir())) == 2


def test_failed_write_leaves_no_corrupt_checkpoint(tmp_path, monkeypatch):
    def save_with_full_disk_once(state, file):
        if file.write(b"half") == file.tell():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", save_with_full_disk_once)
    monkeypatch.setattr("time.sleep", lambda _: None)
    last_path = tmp_path / "last.pt"
    with pytest.raises(UserError, match=r"cannot write .*last\.pt: No space left"):
        checkpoint_utils.torch_persistent_save({}, str(last_path))
    assert not list(tmp_path.iterdir())
    checkpoint_utils.torch_persistent_save.__wrapped__({}, str(last_path))
    assert last_path.read_bytes() == b"halfhalf"


def test_write_removes_the_temporary_file_of_a_killed_write(tmp_path):
    last_path = tmp_path / "last.pt"
    if not (child_pid := os.fork()):
        torch.save = lambda state, file: os._exit(0)  # like SIGKILL, this skips all cleanup
        try:
            checkpoint_utils.torch_persistent_save({}, str(last_path))
        finally:
            os._exit(1)
    os.waitpid(child_pid, 0)
    assert list(tmp_path.iterdir()) and not last_path.exists()
    checkpoint_utils.torch_persistent_save({"complete": True}, str(last_path))
    assert list(tmp_path.iterdir()) == [last_path] and torch.load(last_path) == {"complete": True}


def test_user_dir_may_name_another_copy(tmp_path):
    args = argparse.Namespace(user_dir=str(shutil.copytree(PLUGIN_DIRECTORY, tmp_path / "trunsum")))
    utils.import_user_module(args)
    with pytest.raises(ImportError, match="not globally unique"):
        utils.import_user_module.__wrapped__(args)


def test_missing_arch_is_reported_by_name(data, capsys):
    flags = [str(data), "--task", "trunsum"]
    with pytest.raises(RuntimeError, match=r"^$"):
        inspect.unwrap(options.parse_args_and_arch)(options.get_training_parser(), flags)
    with pytest.raises(SystemExit):
        options.parse_args_and_arch(options.get_training_parser(), flags)
    (line,) = capsys.readouterr().err.splitlines()
    assert "required: --arch" in line


def test_interactive_reads_utf16_and_ignores_lone_carriage_returns(
    data, trained_checkpoint, tmp_path
):
    (tmp_path / "in.txt").write_bytes("Rat\rStadt\r\nBrücke\n".encode("utf-16"))
    sources = run_interactive(
        data, trained_checkpoint, tmp_path / "in.txt", "--mode translate"
    ).get_lines("S")
    assert sources == [["<Trans> <2en> Rat Stadt"], ["<Trans> <2en> Brücke"]]


def test_executable_reports_an_error_in_one_line(tmp_path):
    flags = f"missing --user-dir trunsum --task trunsum {FUSED_FLAGS} --max-tokens 9 --save-dir"
    process = run_executable("fairseq-train", flags, tmp_path, cwd=PLUGIN_DIRECTORY.parent)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and "missing is not prepared data" in line


def test_executable_prints_results_and_a_formatted_log(data, trained_checkpoint, tmp_path):
    flags = (
        "--user-dir",
        PLUGIN_DIRECTORY,
        "--task trunsum --mode translate --path",
        trained_checkpoint,
    )
    process = run_executable("fairseq-interactive", data, *flags, input="Rat Stadt\n", cwd=tmp_path)
    assert [line[:3] for line in process.stdout.splitlines()] == ["S-0", "W-0", "H-0", "D-0", "P-0"]
    assert {line.split(" | ")[1] for line in process.stderr.splitlines()} == {"INFO"}


def test_data_path_may_contain_a_colon(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "run-08:30")
    assert len(utils.split_paths.__wrapped__(str(data))) == 2
    run_train(data, data, "--max-update 1 --valid-beam 0")
    assert len(run_generate(data, data / "checkpoint_last.pt", "--beam 1").best_hypotheses) == 23


def test_hydra_train_names_commands_to_use(monkeypatch):
    from fairseq import models, tasks

    monkeypatch.setattr("sys.argv", ["bin/fairseq-hydra-train"])
    with pytest.raises(SystemExit, match="use fairseq-train"):
        tasks.setup_task(argparse.Namespace(_name="trunsum"))
    with pytest.raises(SystemExit, match="use fairseq-train"):
        models.build_model(argparse.Namespace(_name="trunsum_tiny"), None)
