"""Training options from the manifest, the command line and Python."""

from pathlib import Path

import pytest

import trunsum
from trunsum.cli.main import main
from trunsum.data.yaml_node import YamlNode
from trunsum.errors import UserError
from trunsum.plugin.train_process import check_flags
from trunsum.workflow.defaults import PLUGIN_FLAGS, TRAINING_FLAGS
from trunsum.workflow.options import TrainingOptions, format_flags, parse_flags


@pytest.fixture
def merge_options(tmp_path):
    def write_and_merge(text, **overrides):
        (tmp_path / "corpora.yaml").write_text(text)
        section = YamlNode.from_file(tmp_path / "corpora.yaml", "training")
        return TrainingOptions.merge(section, overrides)

    return write_and_merge


def test_keywords_override_the_manifest(merge_options, tmp_path):
    text = """
        max-update: 10
        lr: 1e-3
        cpu: true
        copy: no
        adam_betas: [0.9, 0.98]
        lexicon: my lexicon
        init_from: google/flan-t5-small
        key_sentences: true
    """
    options = merge_options(text, lr=0.5, key_sentences=None, vocab=Path("v"), update_freq=(1, 2))
    assert format_flags(options.values) == [
        *("--max-update=10", "--cpu", "--adam-betas=0.9,0.98", f"--lexicon={tmp_path}/my lexicon"),
        *("--init-from=google/flan-t5-small", "--lr=0.5", "--vocab=v", "--update-freq=1,2"),
    ]


def test_none_selects_the_default_instead_of_omitting_the_flag(merge_options):
    options = merge_options("lr: 1\npatience: null\ninit_from: null", lr=None, cpu=False)
    assert options.values == {"cpu": False}


@pytest.mark.parametrize("arguments", ["--lr 1e-3 in.yaml work", "in.yaml --lr 1e-3 work"])
def test_flag_value_is_not_taken_for_a_path(arguments, capsys):
    with pytest.raises(SystemExit):
        main(["train", *arguments.split()])
    assert "--lr and its value must follow the positional arguments" in capsys.readouterr().err


def test_command_line_flags_keep_their_values():
    arguments = ["--cpu", "--patience", "-1", "-a", "trunsum_tiny", "--lr=1", "--lr", "[2, 3]"]
    expected = {"cpu": True, "patience": "-1", "a": "trunsum_tiny", "lr": "[2, 3]"}
    assert parse_flags(arguments) == expected
    with pytest.raises(UserError, match="unexpected argument '2' after 1"):
        parse_flags(["--lr", "1", "2"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("save_dir: x", "save_dir is not allowed"),
        ("user_dir: x", "user_dir cannot be set in a manifest"),
        ("adam_betas: exit(1)", "adam_betas must be a name, a number or a list"),
        ("lr:", "lr needs a value"),
        ("max_update: 2", "max_update appears twice"),
        ("lr: {a: 1}", "lr must be .* not a list or mapping"),
    ],
)
def test_invalid_manifest_option_is_reported_with_its_line(merge_options, line, message):
    with pytest.raises(UserError, match=f"corpora.yaml, line 2: {message}"):
        merge_options(f"max-update: 1\n{line}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max_updates: 5", "unknown training option max_updates; did you mean max_update"),
        ("trimm: false", "unknown training option trimm; did you mean trim"),
        ("max_tokens: many", "argument max_tokens: invalid int value: 'many'"),
    ],
)
def test_fairseq_error_gets_the_manifest_line(merge_options, capsys, line, message):
    options = merge_options(f"lr: 1\n{line}")
    trunsum.register()
    with pytest.raises(SystemExit):
        check_flags(PLUGIN_FLAGS | TRAINING_FLAGS | options.values)
    error = options.build_error(capsys.readouterr().err.partition("error: ")[2])
    assert f"corpora.yaml, line 2: {message}" in str(error)


def test_error_names_a_keyword_in_python_and_a_flag_in_a_command():
    message = "--max-tokens exceeds --batch-size in models--a--b"
    error = TrainingOptions.merge(None, {"max_tokens": 1}).build_error(message)
    assert str(error) == "`max_tokens` exceeds `batch_size` in models--a--b"
    assert error.format_for_cli() == message
