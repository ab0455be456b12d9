import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import trunsum
from tests.builders import build_corpus_entry, generate_word_pairs, prepare_corpora
from tests.commands import load_checkpoint, run_train
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints


def test_export_writes_self_contained_checkpoint_average(data, trained_checkpoint, tmp_path):
    data_copy = shutil.copytree(data, tmp_path / "data")
    run_train(data, tmp_path, "--max-update 1 --disable-validation --dropout 0.2")
    checkpoints = [trained_checkpoint, tmp_path / "checkpoint_last.pt"]
    export_checkpoints(checkpoints, data_copy, tmp_path / "model")
    first, second = (load_checkpoint(path)["model"] for path in checkpoints)
    for name, weight in safetensors.torch.load_file(tmp_path / "model/model.safetensors").items():
        torch.testing.assert_close(weight, (first[name] + second[name]) / 2)
    shutil.rmtree(data_copy)
    model = trunsum.load((tmp_path / "model").rename(tmp_path / "moved"))
    assert model.languages == ["en"] and model.translate(["Rat Stadt"])[0]


def test_export_rejects_mismatched_checkpoints_without_output(data, trained_checkpoint, tmp_path):
    run_train(data, tmp_path, "--max-update 1 --disable-validation --decoder-layers 1")
    with pytest.raises(UserError, match=r"cannot average .*: decoder\.layers is 1, expected 2"):
        export_checkpoints(
            [trained_checkpoint, tmp_path / "checkpoint_last.pt"], data, tmp_path / "model"
        )
    other = prepare_corpora(tmp_path, words=build_corpus_entry(train=generate_word_pairs(9, 0)))
    with pytest.raises(UserError, match="another vocabulary"):
        export_checkpoints([trained_checkpoint], other, tmp_path / "model")
    assert not list(tmp_path.glob("model*"))


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("damage", ["half", "empty", "text", "tensor", "code"])
def test_damaged_checkpoint_error_names_file(data, trained_checkpoint, tmp_path, damage):
    content, bad = trained_checkpoint.read_bytes(), tmp_path / "bad.pt"
    if damage in ("tensor", "code"):
        torch.save([torch.ones(2)] if damage == "tensor" else RunsCode(tmp_path / "ran"), bad)
    else:
        bad.write_bytes(
            {"half": content[: len(content) // 2], "empty": b"", "text": b"hello"}[damage]
        )
    for read in (
        load_checkpoint,
        lambda path: export_checkpoints([path], data, tmp_path / "model"),
    ):
        with pytest.raises(UserError, match=r"bad\.pt is damaged"):
            read(bad)
    assert list(tmp_path.iterdir()) == [bad]


def test_export_overwrites_only_model_directories(data, trained_checkpoint, tmp_path):
    for _ in range(2):
        export_checkpoints([trained_checkpoint], data, tmp_path / "model")
    (tmp_path / "model/notes.txt").write_text("mine")
    for directory in (tmp_path / "model", data):
        with pytest.raises(UserError, match="did not write"):
            export_checkpoints([trained_checkpoint], data, directory)
    assert (tmp_path / "model/notes.txt").read_text() == "mine"


def test_load_rejects_damaged_or_newer_directory(model_directory, tmp_path):
    with pytest.raises(UserError, match="no such directory"):
        trunsum.load(tmp_path / "model")
    directory = shutil.copytree(model_directory, tmp_path / "model")
    (directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"model\.safetensors is missing or damaged"):
        trunsum.load(directory)
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"version": config["version"] + 1}))
    with pytest.raises(UserError, match="upgrade trunsum"):
        trunsum.load(directory)


@pytest.mark.parametrize("section", ["model", "repertoire"])
def test_unknown_config_key_error_names_key(model_directory, tmp_path, section):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    config[section]["lora_rank"] = 8
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(
        UserError, match=f"{section}: unknown key 'lora_rank'; it may be from a newer"
    ):
        trunsum.load(directory)


def zero_middle(path):
    content = bytearray(path.read_bytes())
    start, count = len(content) // 2, len(content) // 10
    content[start : start + count] = bytes(count)
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["model.safetensors", "vocabulary.json"])
def test_load_rejects_file_with_wrong_checksum(model_directory, tmp_path, name):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    assert trunsum.load(directory).languages == ["en"]
    zero_middle(directory / name)
    with pytest.raises(UserError, match=f"{name} is damaged: its checksum differs"):
        trunsum.load(directory)


def test_export_rejects_checkpoint_with_zeroed_tensors(data, trained_checkpoint, tmp_path):
    zero_middle(checkpoint := Path(shutil.copy(trained_checkpoint, tmp_path)))
    with pytest.raises(UserError, match="is damaged: its content differs from its checksums"):
        export_checkpoints([checkpoint], data, tmp_path / "model")
