import json
import shlex
from types import SimpleNamespace

import pytest

from tests.prompting.fixtures import causal_model, isolated_environment, server  # noqa: F401
from trunsum.cli.main import main


@pytest.fixture
def write_records(tmp_path):
    def write_file(pairs=6, name="news.jsonl"):
        if isinstance(pairs, int):
            pairs = [(f"story {n}", f"head {n}") for n in range(pairs)]
        rows = (dict(zip(["text", "title"], pair, strict=False)) for pair in pairs)
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write_file


@pytest.fixture
def run_few_shot(capsys, caplog):
    def run_command(model, file, flags=""):
        capsys.readouterr()
        caplog.clear()
        status = main(["few-shot", str(model), str(file), "--lang", "bo", *shlex.split(flags)])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, lines=out.split("\n")[:-1], err=err, log=caplog.text)

    return run_command
