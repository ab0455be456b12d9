"""No command overwrites a user's files, through any form of output path."""

import os
import stat
from pathlib import Path

import pytest

from trunsum.cli.main import main as trunsum_main
from trunsum_preprocess.cli import main as preprocess_main

COMMANDS = {
    "prepare": (preprocess_main, "prepare {manifest} {output}"),
    "pseudo": (preprocess_main, "pseudo {manifest} titles --drafts --teacher teacher -o {output}"),
    "lexicon": (preprocess_main, "lexicon {data} -o {output}"),
    "embeddings": (preprocess_main, "embeddings {data} -o {output}"),
    "export": (trunsum_main, "export mine/text.txt --data {data} -o {output}"),
}
COMPARE = "compare mine/text.txt mine/text.txt --lang en --sources mine/text.txt --resamples 10 -o"


@pytest.fixture(autouse=True)
def user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    Path("mine/text.txt").write_text("The ferry sank\n")
    Path("to-directory").symlink_to("mine")
    Path("to-file").symlink_to("mine/text.txt")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")


def take_snapshot(*directories):
    modes = {
        path: path.lstat().st_mode for directory in directories for path in directory.rglob("*")
    }
    return {path: path.read_bytes() if stat.S_ISREG(mode) else mode for path, mode in modes.items()}


def run_rejected_command(main, command_line, capsys, *directories):
    before = take_snapshot(Path(), *directories)
    capsys.readouterr()
    assert main(command_line.split()) == 1
    assert take_snapshot(Path(), *directories) == before
    (error,) = capsys.readouterr().err.splitlines()
    return error


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_reject_user_file_or_directory_as_output(command, data, capsys):
    main, template = COMMANDS[command]
    manifest = data.parent / "corpora.yaml"
    outputs = ["mine", "mine/text.txt", "to-directory", "to-file", ".", "mine/..", "pipe", "loop"]
    outputs += ["absent/../mine", "absent/../mine/text.txt", manifest, data.parent]
    outputs += [data / "tokenizer.model", data / "words", *[data] * (command != "prepare")]
    for output in outputs:
        command_line = template.format(manifest=manifest, data=data, output=output)
        error = run_rejected_command(main, command_line, capsys, data.parent)
        assert f"error: {output} " in error
        assert "name a new" in error or "loop of symbolic links" in error


@pytest.mark.parametrize("suffix", ["md", "png", "html"])
@pytest.mark.parametrize(
    "stem", ["mine/notes", "to-directory/notes", "absent/../mine/notes", "link"]
)
def test_compare_rejects_user_file_as_output(stem, suffix, capsys):
    Path(f"mine/notes.{suffix}").write_text("| my | table |\n")
    Path(f"link.{suffix}").symlink_to(f"mine/notes.{suffix}")
    assert f"{stem}.{suffix} exists" in run_rejected_command(
        trunsum_main, f"{COMPARE} {stem}", capsys
    )


def test_compare_replaces_its_outputs_unless_table_was_edited(capsys):
    for name in ("first", "second"):
        assert trunsum_main(f"{COMPARE} out --names {name}".split()) == 0
    assert sorted(map(str, Path().glob("out*"))) == ["out.html", "out.md", "out.png"]
    table = Path("out.md").read_text()
    assert "| second " in table and ">second<" in Path("out.html").read_text()
    Path("out.md").write_text(f"{table}\nMy conclusions\n")
    assert "out.md exists" in run_rejected_command(trunsum_main, f"{COMPARE} out", capsys)
    Path("out.md").unlink()  # without the table, the plot could be any matplotlib output
    assert "out.png exists" in run_rejected_command(trunsum_main, f"{COMPARE} out", capsys)
