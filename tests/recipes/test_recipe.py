"""recipes/train.sh and recipes/news-corpus/run.sh, on small synthetic inputs."""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from trunsum.data.prepared import SPLITS, PreparedData

REPOSITORY_ROOT = Path(__file__).parents[2]
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def write_newswire(directory):
    runpy.run_path(str(REPOSITORY_ROOT / "examples/demo/newswire.py"))["main"](directory)


def test_newswire_test_items_are_disjoint_from_training(tmp_path):
    write_newswire(tmp_path)

    def read_sources(split):
        files = tmp_path.glob(f"synthetic/*.{split}.jsonl")
        return {
            json.loads(line)["source"] for file in files for line in file.read_bytes().splitlines()
        }

    assert len(read_sources("test")) == 600 and not read_sources("test") & read_sources("train")


def test_train_script_passes_its_variables_to_trunsum_train(tmp_path):
    (tmp_path / "trunsum").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "trunsum").chmod(0o755)
    variables = {"PRECISION": "bf16", "VOCAB": "my model", "PREPARE": "--trim --shard 1/2"}
    env = ENV | variables | {"PATH": f"{tmp_path}:{ENV['PATH']}"}

    def get_arguments(*flags):
        command = [REPOSITORY_ROOT / "recipes/train.sh", "a b.yaml", "my work", *flags]
        return subprocess.check_output(command, env=env, text=True).splitlines()

    assert get_arguments("--adam-betas", "(0.9, 0.9)") == [
        *("train", "a b.yaml", "my work", "--precision=bf16", "--vocab=my model"),
        *("--trim", "--shard", "1/2", "--adam-betas", "(0.9, 0.9)"),
    ]
    assert "--precision=bf16" not in get_arguments("--fp16")


def test_news_corpus_recipe_turns_pages_into_prepared_data(tmp_path):
    rng, pages, work_directory = random.Random(1), tmp_path / "my pages", tmp_path / "wörk"
    words = ["".join(rng.choices("abdeiklmnorstu", k=rng.randint(3, 8))) for _ in range(400)]

    def make_sentence(length):
        return " ".join(rng.choices(words, k=length)).capitalize()

    pages.mkdir()
    titles = [make_sentence(7) for _ in range(30)]
    for number, title in enumerate(titles):
        body = "".join(f"<p>{make_sentence(30)}.</p>" for _ in range(4))
        page = f"<html><title>{title} | News</title><article><h1>{title}</h1>{body}</article>"
        (pages / f"{number}.html").write_text(page)
    shutil.copy(pages / "0.html", pages / "again.html")
    (pages / "empty.html").touch()

    command = [
        REPOSITORY_ROOT / "recipes/news-corpus/run.sh",
        pages,
        work_directory,
        "en",
        "--valid",
        "3",
        "--test",
        "3",
    ]
    result = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert result.returncode == 0 and "empty.html" in result.stderr, result.stderr
    data = PreparedData(work_directory / "data")
    (name,) = data.corpora
    assert data.corpora[name].sizes == {"train": 24, "valid": 3, "test": 3}
    targets = (target for split in SPLITS for target in data.split(name, split).target)
    assert sorted(map(data.vocabulary.decode, targets)) == sorted(titles)

    (work_directory / "checkpoints").mkdir()
    (work_directory / "checkpoints/checkpoint_last.pt").touch()
    rerun = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert rerun.returncode == 1 and "name a new WORK" in rerun.stderr and not rerun.stdout
