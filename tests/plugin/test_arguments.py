import pytest
from fairseq import options

from tests.commands import run_generate, run_interactive, run_train, run_validate
from trunsum.errors import UserError
from trunsum.plugin.arguments import Command, detect_command


@pytest.mark.parametrize(
    ("build_parser", "flags", "expected"),
    [
        (options.get_training_parser, ["--arch", "trunsum_tiny"], Command.TRAIN),
        (options.get_validation_parser, [], Command.VALIDATE),
        (options.get_generation_parser, [], Command.GENERATE),
        (options.get_interactive_generation_parser, [], Command.INTERACTIVE),
        (options.get_eval_lm_parser, [], Command.VALIDATE),
    ],
)
def test_detect_command_ignores_the_program_name(monkeypatch, build_parser, flags, expected):
    monkeypatch.setattr("sys.argv", ["fairseq-train"])
    args = options.parse_args_and_arch(build_parser(), ["data", "--task", "trunsum", *flags])
    assert detect_command(args) is expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--amp", "does not support --amp"),
        ("--memory-efficient-fp16", "does not support --memory-efficient-fp16"),
        ("--best-checkpoint-metric rogue", "rogue is not one of: loss, .*rougeL_titles"),
        ("--best-checkpoint-metric bleu --valid-beam 0", "needs a --valid-beam"),
        ("--valid-subset valid.nope", "no subset 'valid.nope'; it has: train.words, valid.words"),
        ("--mixing-temperature 0", "--mixing-temperature must be above 0"),
        ("--max-source-positions 3", "--max-source-positions must be 5 or more"),
        ("--encoder-attention-heads 5", "5 does not divide the width, 32"),
        ("--decoder-embed-dim 64", "must equal --encoder-embed-dim"),
        ("--label-smoothing 1.5", "--label-smoothing must be"),
        ("--fp16 --bf16", "either --fp16 or --bf16"),
        ("--task translation", "add --task trunsum"),
        ("--lr-scheduler inverse_sqrt --warmup-updates 0", "--warmup-updates of 1 or more"),
        ("--criterion cross_entropy --best-checkpoint-metric loss_words", "needs --criterion"),
        ("--adam-betas 0.9", "--adam-betas takes two numbers"),
    ],
)
def test_training_rejects_invalid_flags(data, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        run_train(data, tmp_path, f"--max-update 1 {flags}")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--encoder-layerdrop 0.1", "--adaptive-input", "--dropout 1"])
def test_training_names_an_unsupported_model_flag_in_one_line(data, tmp_path, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        run_train(data, tmp_path, flag)
    (line,) = capsys.readouterr().err.splitlines()
    assert flag.split()[0] in line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gen-subset test.nope", "no subset 'test.nope'"),
        ("--nbest 6", "--nbest 6 must be from 1 to --beam"),
        ("--print-alignment", "does not support --print-alignment"),
        ("--sampling-topk 3", "need --sampling"),
        ("--max-source-positions 600", "more than the 512"),
        ("--to en", "for fairseq-interactive"),
        ("--path nowhere.pt", "nowhere.pt: no such checkpoint"),
    ],
)
def test_generate_rejects_invalid_flags(data, trained_checkpoint, flags, message):
    with pytest.raises(UserError) as error_info:
        run_generate(data, trained_checkpoint, flags)
    assert message in error_info.value.format_for_cli()


def test_interactive_requires_mode_for_a_model_with_two_tasks(data, trained_checkpoint, tmp_path):
    (tmp_path / "in.txt").write_text("Rat\n")
    with pytest.raises(UserError) as error_info:
        run_interactive(data, trained_checkpoint, tmp_path / "in.txt")
    assert "--mode; this model has: translate, summarize" in error_info.value.format_for_cli()


def test_validate_reproduces_the_scores_logged_in_training(data, tmp_path):
    expected = run_train(data, tmp_path, "--max-update 2").get_stats("valid")[-1]
    actual = run_validate(data, tmp_path / "checkpoint_last.pt").get_stats("valid")[-1]
    assert all(actual[name] == expected[name] for name in ("loss", "loss_words", "rougeL"))
