import json
import shlex
from types import SimpleNamespace

import pytest

from tests.preprocess.pseudo.scripted import PAIRS, ScriptedTeacher
from trunsum_preprocess.cli import main
from trunsum_preprocess.pseudo import run


@pytest.fixture
def corpora(manifest):
    news = {"task": "translate", "source_lang": "de", "train": PAIRS}
    return manifest(news=news, titles={"train": [(text, "Title") for _, text in PAIRS]})


@pytest.fixture
def teacher_calls(monkeypatch):
    """Install the scripted teacher, and return a list of the texts of each call to it."""
    calls = []

    class RecordingTeacher(ScriptedTeacher):
        def generate_results(self, texts):
            calls.append(texts)
            return super().generate_results(texts)

    monkeypatch.setattr(run, "load_teacher", RecordingTeacher)
    return calls


@pytest.fixture
def run_pseudo(corpora, tmp_path, capsys):
    """A function that runs the command in this process and reads its output files."""

    def run_command(flags, teacher="scripted", output_name="out"):
        directory = tmp_path / output_name
        arguments = ["pseudo", str(corpora), "--teacher", str(teacher), "-o", str(directory)]
        capsys.readouterr()
        status = main(arguments + shlex.split(flags))
        out, err = capsys.readouterr()
        result = SimpleNamespace(status=status, out=out, err=err, directory=directory, pairs=None)
        if not status and (directory / "pairs.jsonl").exists():
            for name in ("pairs", "dropped"):
                lines = (directory / f"{name}.jsonl").read_bytes().splitlines()
                setattr(result, name, [json.loads(line) for line in lines])
            result.record = json.loads((directory / "pseudo.json").read_bytes())
        return result

    return run_command
