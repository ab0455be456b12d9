import dataclasses
import errno
import itertools
import os
import signal
import subprocess
import sys

import pytest

from tests.preprocess.pseudo import scripted as program
from tests.preprocess.pseudo.scripted import PAIRS, read_files
from trunsum_preprocess.pseudo import run
from trunsum_preprocess.pseudo.settings import Settings


@pytest.fixture
def start_process(corpora, tmp_path):
    def spawn_command(flags, output_name, kill_step=0):
        arguments = ["pseudo", corpora, "--teacher", "scripted", "-o", tmp_path / output_name]
        command = [sys.executable, program.__file__, str(kill_step), *arguments, *flags.split()]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    return spawn_command


def test_run_killed_at_any_step_resumes_to_same_bytes(
    run_pseudo, teacher_calls, start_process, tmp_path
):
    flags = "news --chunk-size 12"
    expected = read_files(run_pseudo(flags).directory)
    chunks_redone = set()
    for step in itertools.count(1):
        if start_process(flags, f"killed{step}", kill_step=step).wait() != -signal.SIGKILL:
            break
        pairs = tmp_path / f"killed{step}" / "pairs.jsonl"
        assert not pairs.exists() or pairs.read_bytes() == expected["pairs.jsonl"]
        teacher_calls.clear()
        assert read_files(run_pseudo(flags, output_name=f"killed{step}").directory) == expected
        chunks_redone.add(len(teacher_calls))
    assert chunks_redone == {0, 1, 2}


def test_concurrent_shards_match_single_run(run_pseudo, teacher_calls, start_process, tmp_path):
    shards = ["1/3", "2/3", "3/3", "1/2"]  # the last overlaps the others
    processes = [
        start_process(f"news --chunk-size 1 --shard {shard}", "shared") for shard in shards
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert read_files(tmp_path / "shared") == read_files(
        run_pseudo("news --chunk-size 1").directory
    )


def test_last_shard_writes_pairs_file(run_pseudo, teacher_calls):
    for shard, missing_count in [("2/2", 3), ("2/2", 3), ("9/9", 3), ("1/4", 1)]:
        result = run_pseudo(f"news --chunk-size 4 --shard {shard}")
        assert result.pairs is None and f"{missing_count} of 6 chunks are left" in result.out
    assert len(run_pseudo("news --chunk-size 4").pairs) == 18
    assert sorted(itertools.chain(*teacher_calls)) == sorted(text for _, text in PAIRS)


def test_finished_run_loads_no_teacher(run_pseudo, teacher_calls, monkeypatch):
    first = run_pseudo("news")
    monkeypatch.setattr(run, "load_teacher", None)
    assert run_pseudo("news").out == first.out
    (first.directory / "pairs.jsonl").unlink()
    assert "pairs.jsonl is missing or damaged" in run_pseudo("news").err


@pytest.mark.parametrize("shard", ["1/1", "1/2"])
def test_different_run_is_rejected_with_differences(run_pseudo, teacher_calls, tmp_path, shard):
    flags = "news --chunk-size 4"
    run_pseudo(f"{flags} --shard {shard}")
    assert "(--beam was 5, and is now 2)" in run_pseudo(f"{flags} --beam 2").err
    assert "--skip-filter was not given" in run_pseudo(f"{flags} --skip-filter script").err
    assert "(the teacher has changed)" in run_pseudo(flags, teacher="another").err
    data = tmp_path / "news.train.jsonl"
    data.write_text(data.read_text().replace("Quelle", "Kwelle"))
    assert "(the input has changed)" in run_pseudo(flags).err


def test_shards_must_use_same_device_type(run_pseudo, teacher_calls):
    flags = "news --chunk-size 4"
    run_pseudo(f"{flags} --shard 1/2 --device cuda:0")
    assert "device was cuda, and is now cpu" in run_pseudo(f"{flags} --shard 2/2").err
    assert run_pseudo(f"{flags} --shard 2/2 --device cuda:1").pairs


def test_foreign_directory_is_not_modified(run_pseudo, teacher_calls, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "pairs.jsonl").write_text("precious")
    assert "holds pairs.jsonl, which" in run_pseudo("news", output_name="mine").err
    assert read_files(tmp_path / "mine") == {"pairs.jsonl": b"precious"}
    assert "is a file" in run_pseudo("news", output_name="mine/pairs.jsonl").err


def test_foreign_file_beside_lock_file_is_not_modified(run_pseudo, teacher_calls):
    directory = run_pseudo("news").directory
    for name in ("pairs.jsonl", "pseudo.json"):
        (directory / name).unlink()
    (directory / "dropped.jsonl").write_text("precious")
    assert "holds dropped.jsonl, which" in run_pseudo("news").err
    assert (directory / "dropped.jsonl").read_text() == "precious"


def test_full_disk_error_names_directory_and_keeps_saved_chunks(
    run_pseudo, teacher_calls, monkeypatch
):
    def raise_disk_full(descriptor):
        if len(teacher_calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    flags = "news --chunk-size 12"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        failed = run_pseudo(flags)
    assert failed.status == 1
    assert failed.err.endswith(f"No space left on device: '{failed.directory}'\n")
    resumed = read_files(run_pseudo(flags).directory)
    assert [len(texts) for texts in teacher_calls] == [12, 11, 11]
    assert resumed == read_files(run_pseudo(flags, output_name="undisturbed").directory)


def test_every_setting_is_stored():
    """A setting that `to_dict` omitted could change between a run's chunks unnoticed."""
    assert len(Settings().to_dict()) == len(dataclasses.fields(Settings))
