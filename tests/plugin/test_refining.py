"""The generator writes a text's first word. One refiner doubles it; the other writes the last."""

import json
import shutil

import pytest

import trunsum
from tests.builders import generate_word_pairs
from tests.commands import QUICK_LEARNING_FLAGS, run_generate, run_interactive, run_train
from trunsum.cli.main import main
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum_preprocess.prepare import prepare

TRAIN, TEST = (
    [text for _, text in generate_word_pairs(*arguments)]
    for arguments in [(600, 0, 3, 3), (8, 1, 3, 3)]
)
FIELDS = {
    "titles": {"task": "summarize", "source_field": "text", "target_field": "draft"},
    "alone": {"task": "refine", "draft_field": "draft", "target_field": "twice"},
    "beside": {
        "task": "refine",
        "draft_field": "draft",
        "source_field": "text",
        "target_field": "last",
    },
}


def make_record(text):
    first, *_, last = text.split()
    return {"text": text, "draft": first, "twice": f"{first} {first}", "last": last}


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refining")
    for name, texts in {"train": TRAIN, "test": TEST}.items():
        (directory / f"{name}.jsonl").write_text(
            "\n".join(json.dumps(make_record(t)) for t in texts)
        )
    common = {"source_lang": "en", "target_lang": "en", "train": "train.jsonl"}
    corpora = {name: common | fields for name, fields in FIELDS.items()}
    corpora["titles"]["test"] = "test.jsonl"
    (directory / "corpora.yaml").write_text(json.dumps({"vocab_size": 400, "corpora": corpora}))
    prepare(directory / "corpora.yaml", directory / "data", workers=1)
    for name, subset, updates in [("joint", "titles+beside", 400), ("alone", "alone", 150)]:
        flags = f"{QUICK_LEARNING_FLAGS} --max-update {updates} --train-subset train.{subset}"
        run_train(directory / "data", directory / name, flags)
    (directory / "in.txt").write_text("\n".join(TEST))
    return directory


@pytest.mark.parametrize(("refiner", "result"), [(None, "last"), ("alone", "twice")])
def test_every_interface_refines_summaries(work_directory, tmp_path, capsys, refiner, result):
    data, checkpoint = work_directory / "data", work_directory / "joint/checkpoint_last.pt"
    separate = [f"--refiner={work_directory / refiner}/checkpoint_last.pt"] if refiner else []
    flags = " ".join(["--refine", *separate])
    drafts, refined = (
        run_generate(data, checkpoint).best_hypotheses,
        run_generate(data, checkpoint, flags).best_hypotheses,
    )
    for name, outputs in {"draft": drafts, result: refined}.items():
        assert sum(make_record(text)[name] == outputs[i] for i, text in enumerate(TEST)) >= 6
    assert (
        run_interactive(data, checkpoint, work_directory / "in.txt", flags).best_hypotheses
        == refined
    )

    assert main(["export", str(checkpoint), f"--data={data}", f"-o{tmp_path}/a", *separate]) == 0
    directory = shutil.move(tmp_path / "a", tmp_path / "moved")
    for engine in ("torch", "auto"):
        model = trunsum.load(directory, engine=engine, precision="fp32")
        assert model.summarize(TEST) == drafts
        assert model.summarize([*TEST, " "], refine=True) == [*refined, ""]
    capsys.readouterr()
    assert (
        main(
            [
                "summarize",
                str(directory),
                str(work_directory / "in.txt"),
                "--refine",
                "--precision=fp32",
            ]
        )
        == 0
    )
    assert capsys.readouterr().out.splitlines() == refined


def test_refine_without_refiner_raises_error(data, trained_checkpoint, model_directory, tmp_path):
    with pytest.raises(UserError, match="`refine` needs a model trained on a corpus with"):
        trunsum.load(model_directory).summarize([], refine=True)
    with pytest.raises(UserError, match="`refine` needs a model trained on a corpus with"):
        run_generate(data, trained_checkpoint, "--refine")
    with pytest.raises(UserError, match="was not trained on a corpus with `task: refine`"):
        export_checkpoints(
            [trained_checkpoint], data, tmp_path / "model", refiner=trained_checkpoint
        )
    assert not list(tmp_path.iterdir())


def test_training_rejects_mixed_refiner_inputs(work_directory, tmp_path):
    with pytest.raises(UserError, match="either all refine corpora must have a source_field"):
        run_train(work_directory / "data", tmp_path, "--max-update 1")


def test_ensemble_refines_only_if_every_model_can(work_directory, tmp_path):
    run_train(work_directory / "data", tmp_path, "--max-update 1 --train-subset train.titles")
    paths = [tmp_path / "checkpoint_last.pt", work_directory / "joint/checkpoint_last.pt"]
    for first, second in (paths, reversed(paths)):
        with pytest.raises(UserError, match="`refine` needs"):
            run_generate(work_directory / "data", f"{first}:{second}", "--refine")
