"""A recipe's WORK refuses changed inputs, and keeps its model."""

import json
import re
import shutil

import pytest
import torch

from tests.released.harness import RELEASED_DIRECTORY
from trunsum.data.manifest import read_manifest
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.workflow.data_comparison import describe_data_changes
from trunsum.workflow.locks import lock_save_directory
from trunsum.workflow.work_directory import WorkDirectory


@pytest.fixture(params=["recorded", "unrecorded"])
def work(request, data, tmp_path):
    """A trained WORK that also holds its inputs. Version 0.1.0 left them unrecorded."""
    work = WorkDirectory(shutil.copytree(data.parent, tmp_path / "work"))
    if request.param == "recorded":
        assert start_run(work)
    work.checkpoints_path.mkdir()
    (work.checkpoints_path / "checkpoint_best.pt").touch()
    return work


def start_run(work, **prepare_flags):
    return work.start_run(read_manifest(work.path / "corpora.yaml"), prepare_flags)


def test_moved_and_reformatted_inputs_resume(work, tmp_path):
    work = WorkDirectory(work.path.rename(tmp_path / "moved"))
    manifest = work.path / "corpora.yaml"
    manifest.write_text("# a comment\n" + json.dumps(json.loads(manifest.read_text()), indent=1))
    assert not start_run(work, workers="2")
    assert not start_run(work)


@pytest.mark.parametrize(
    ("file_name", "pattern", "replacement", "message"),
    [
        ("corpora.yaml", '"task"', '"weight": 2, "task"', "words.weight (1.0 -> 2.0)"),
        ("corpora.yaml", '"titles":', '"heads":', "corpora ("),
        ("corpora.yaml", "words.test", "words.valid", "words.valid.jsonl"),
        ("corpora.yaml", ', "test": "words.test.jsonl"', "", "words"),
        ("corpora.yaml", '"source_field": "source"', '"source_field": "target"', "words"),
        ("words.test.jsonl", "Rat", "Tat", "words.test.jsonl"),
        ("words.valid.jsonl", ".*\n", "", "words.valid.jsonl"),
        ("titles.train.jsonl", "^", '{"source": "a b", "target": "a"}\n', "titles.train.jsonl"),
    ],
)
def test_changed_input_is_named(work, file_name, pattern, replacement, message):
    path = work.path / file_name
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    for _ in range(2):  # a refusal does not update the record
        with pytest.raises(UserError, match=f"changed: .*{re.escape(message)}.*name a new WORK"):
            start_run(work)


def test_changed_vocabulary_and_prepare_flags_are_named(work, data):
    start_run(work)
    with pytest.raises(UserError, match=r"VOCAB \(null -> .*PREPARE .*--trim"):
        start_run(work, vocab=data, trim=True)


def test_running_training_blocks_the_recipe(work):
    with lock_save_directory(work.checkpoints_path), pytest.raises(UserError, match="in use"):
        start_run(work)


def test_released_data_matches_its_manifest():
    manifest = read_manifest(RELEASED_DIRECTORY / "inputs/corpora.yaml")
    assert describe_data_changes(manifest, PreparedData(RELEASED_DIRECTORY / "data"), False) == []


def test_model_survives_deleted_checkpoints(data, trained_checkpoint, tmp_path, caplog):
    work = WorkDirectory(shutil.copytree(data.parent, tmp_path / "work"))
    work.checkpoints_path.mkdir()
    best_path = shutil.copy(trained_checkpoint, work.checkpoints_path / "checkpoint_best.pt")
    state = torch.load(best_path, weights_only=False)
    state["extra_state"] |= {"best": 1.0, "val_loss": 2.0}
    torch.save(state, work.checkpoints_path / "checkpoint_last.pt")
    assert work.export_model() == best_path and "unchanged" not in caplog.text
    work.export_model()
    assert "unchanged: they are from update 200 of an earlier run" in caplog.text

    best_path.unlink()
    with pytest.raises(UserError, match=r"checkpoint_best\.pt is missing"):
        work.export_model()
    shutil.rmtree(work.checkpoints_path)
    with pytest.raises(UserError, match="a new run would replace"):
        start_run(work)
