import random

import pytest

import trunsum
from tests.builders import WORDS, build_corpus_entry, prepare_corpora
from tests.commands import QUICK_LEARNING_FLAGS, run_generate, run_interactive, run_train
from trunsum.cli.main import main
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.tokenization.special_tokens import LENGTH_TOKENS, get_length_token


def make_title_pairs(count, seed):
    """Each title is a prefix of one sentence, with a length that the text does not predict."""
    rng, words = random.Random(seed), list(WORDS.values())
    texts = (" ".join(rng.choices(words, k=5)) for _ in range(count))
    return [(text, " ".join(words[: rng.choice([2, 4, 7])])) for text in texts]


TEXTS = [text for text, _ in make_title_pairs(6, 1)]


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("length")
    data = prepare_corpora(
        directory,
        titles=build_corpus_entry(train=make_title_pairs(300, 0), test=make_title_pairs(6, 1)),
    )
    run_train(data, directory, f"{QUICK_LEARNING_FLAGS} --max-update 200")
    export_checkpoints([directory / "checkpoint_last.pt"], data, directory / "model")
    (directory / "in.txt").write_text("\n".join(TEXTS))
    return directory


@pytest.mark.parametrize(("length", "expected_length"), [(12, 12), (24, 25), (45, 45)])
def test_every_interface_meets_requested_length(work_directory, capsys, length, expected_length):
    arguments = work_directory / "data", work_directory / "checkpoint_last.pt"
    outputs = run_generate(*arguments, f"--length {length}").best_hypotheses
    assert [len(output) for output in outputs] == [expected_length] * 6
    assert (
        run_interactive(*arguments, work_directory / "in.txt", f"--length {length}").best_hypotheses
        == outputs
    )
    for engine in ("torch", "auto"):
        model = trunsum.load(work_directory / "model", engine=engine)
        assert model.summarize(["", *TEXTS], length=length, beam=1) == ["", *outputs]
    capsys.readouterr()
    assert (
        main(
            [
                "summarize",
                str(work_directory / "model"),
                str(work_directory / "in.txt"),
                f"--length={length}",
            ]
        )
        == 0
    )
    assert capsys.readouterr().out.splitlines() == outputs


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4}, {"sampling": True}])
def test_unreachable_length_gives_nearest_clean_summary(work_directory, options, caplog):
    model = trunsum.load(work_directory / "model")
    clean = {title for _, title in make_title_pairs(50, 0)}
    for length in (18, 34):  # no title is within 15% of these
        caplog.clear()
        assert set(model.summarize(TEXTS, length=length, **options)) <= clean
        assert "6 of 6 summaries miss the requested length" in caplog.text


def test_length_is_clamped_to_training_range(work_directory, caplog):
    assert (
        len(trunsum.load(work_directory / "model").summarize(TEXTS[:1], length=900, beam=1)[0])
        == 45
    )
    assert "writes summaries of 12 to 45 characters, not 900" in caplog.text


def test_invalid_length_requests_raise_error(work_directory, data, trained_checkpoint, tmp_path):
    for length in (0, 2.5, "30"):
        with pytest.raises(UserError, match="`length` must be an integer"):
            trunsum.load(work_directory / "model").summarize(TEXTS, length=length)
    with pytest.raises(UserError, match=r"for summaries, and test\.words has none"):
        run_generate(data, trained_checkpoint, "--length 20 --gen-subset test.words")
    run_train(data, tmp_path, "--max-update 1 --length-rate 0 --disable-validation")
    with pytest.raises(UserError, match="--length-rate above 0"):
        run_generate(data, tmp_path / "checkpoint_last.pt", "--length 20")


def test_length_does_not_affect_translations(data, trained_checkpoint):
    plain, with_length = (
        run_generate(data, trained_checkpoint, flags) for flags in ("", "--length 12")
    )
    assert with_length.best_hypotheses[:16] == plain.best_hypotheses[:16]
    assert ["<len" in line for (line,) in with_length.get_lines("S")] == [False] * 16 + [True] * 7


def test_length_rate_sets_fraction_of_length_tokens(data, tmp_path, criterion_batches):
    from trunsum.data.prepared import PreparedData

    vocabulary, has_length_token = PreparedData(data).vocabulary, []
    run_train(data, tmp_path, "--max-epoch 8 --length-rate 0.25 --disable-validation --no-save")
    for batch in criterion_batches[True]:
        assert batch["net_input"]["src_tokens"].numel() <= 300
        for source, target in zip(batch["net_input"]["src_tokens"], batch["target"], strict=True):
            task, _, third = (vocabulary.symbols[index] for index in source[:3])
            if task == "<Summary>":
                has_length_token.append(third in LENGTH_TOKENS)
            if third in LENGTH_TOKENS:
                assert (task, third) == (
                    "<Summary>",
                    get_length_token(len(vocabulary.decode(target))),
                )
    assert sum(has_length_token) / len(has_length_token) == pytest.approx(0.25, abs=0.06)


def test_length_token_approximates_length():
    assert all(abs(int(get_length_token(n)[4:-1]) / n - 1) < 0.08 for n in range(20, 1000))
