"""`trunsum train` and `trunsum.train`, with their real child processes."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import trunsum
from tests.builders import generate_word_pairs
from tests.commands import load_checkpoint
from tests.pretrained.hf_models import save_hf_model
from trunsum.data.manifest import read_manifest
from trunsum.data.prepared import PreparedData
from trunsum.pretrained.resolve import resolve_model
from trunsum.scoring.scorer import Scorer
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.workflow.evaluation import evaluate_corpus

TRAINING = {
    "arch": "trunsum_tiny",
    "encoder_embed_dim": 16,
    "max_target_positions": 6,
    "max_tokens": 300,
    "max_update": 100_000,
    "log_interval": 1,
    "precision": "fp32",
    "cpu": True,
    "workers": 1,
}
MAIN = "import sys; from trunsum.cli.main import main; sys.exit(main())"


def test_command_stops_on_sigterm_and_function_resumes(data, tmp_path, capsys):
    inputs = shutil.copytree(
        data.parent, tmp_path / "inputs", ignore=shutil.ignore_patterns("data")
    )
    manifest, work = inputs / "corpora.yaml", tmp_path / "my wörk"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"training": TRAINING}))
    command = [sys.executable, "-c", MAIN, "train", manifest, work, "--vocab-size", "440"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **options) as stopped:
        try:
            assert any(line.startswith("update 1 of 100,000, loss ") for line in stopped.stdout)
            with pytest.raises(trunsum.UserError, match="in use by another"):
                trunsum.train(manifest, work)
        finally:
            stopped.terminate()
        assert "stopped by a signal" in stopped.stdout.read()
    assert stopped.returncode == 143 and not (work / "model").exists()
    with pytest.raises(trunsum.UserError, match=r"changed: PREPARE .*--vocab-size=440"):
        trunsum.train(manifest, work)

    model = trunsum.train(manifest, work, vocab_size=440, max_update=1, max_test_items=8)
    assert len(model.vocabulary) == 440
    scores, printed = (work / "scores.txt").read_text(), capsys.readouterr().out
    assert scores in printed and "words, 8 items, evenly spaced among 16\n" in scores
    pairs = list(map(json.loads, (inputs / "titles.test.jsonl").read_text().splitlines()))
    outputs, scorer = model.summarize(pair["source"] for pair in pairs), Scorer("en")
    report = scorer.report(scorer.statistics(outputs, [[pair["target"] for pair in pairs]]))
    assert f"titles, 7 items\n{report}" in scores and pairs[0]["source"] in printed
    assert "| titles, 7 items |" in (work / "model/README.md").read_text()
    assert (work / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert any(work.glob("tensorboard/train_inner/events.*"))


def test_init_from_fine_tunes_a_transformers_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets")
    )
    original = save_hf_model(tmp_path, "flan-t5")
    records = [{"de": source, "en": target} for source, target in generate_word_pairs(8, 1, 1, 3)]
    (tmp_path / "pairs.json").write_text(json.dumps(records))
    corpus = {"task": "translate", "source_lang": "de", "target_lang": "en", "train": "*.json"}
    corpus |= {"source_field": "de", "target_field": "en"}
    training = {"init_from": original.name, "max_update": 2, "cpu": True, "workers": 1}
    manifest, work = tmp_path / "corpora.yaml", tmp_path / "work"
    manifest.write_text(json.dumps({"corpora": {"words": corpus}, "training": training}))

    options = {"freeze_encoder_layers": 1, "lr": None, "precision": "fp32", "max_test_items": 0}
    model = trunsum.train(manifest, work, **options)
    assert "== Scores" not in capsys.readouterr().out and not (work / "scores.txt").exists()
    assert model.metadata.languages_by_task == {"translate": ["en"]}
    assert model.vocabulary.prompts["translate"]["en"] == "Translate to English:"
    config = load_checkpoint(work / "checkpoints/checkpoint_last.pt")["cfg"]
    assert config["optimizer"]["_name"] == "trunsum_adam" and config["optimization"]["lr"] == [3e-4]
    initial, trained = (
        ModelDirectory.read(resolve_model(path)).read_weights()
        for path in (original, work / "model")
    )
    changes = [
        abs(trained[key] - initial[key]).max()
        for key in ("encoder.layers.0.fc2.weight", "encoder.layers.1.fc2.weight")
    ]
    assert changes[0] == 0 < changes[1] < 1e-3  # two updates of Adam, each of about `lr`


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp8"}, "`precision` must be one of fp32, fp16, bf16"),
        ({"max_test_items": -1}, "`max_test_items` must be an integer of 0 or more"),
        ({"save_dir": "elsewhere"}, "checkpoints go to WORK/checkpoints"),
    ],
)
def test_invalid_option_creates_nothing(data, tmp_path, options, message):
    with pytest.raises(trunsum.UserError, match=message):
        trunsum.train(data.parent / "corpora.yaml", tmp_path / "work", **options)
    assert not any(tmp_path.iterdir())


def test_evaluation_samples_a_split_and_skips_an_untrained_language(data, model_directory, caplog):
    model, manifest = trunsum.load(model_directory), read_manifest(data.parent / "corpora.yaml")
    corpus, prepared = manifest.corpora[0], PreparedData(data)
    result = evaluate_corpus(model, prepared, corpus, "valid", 3)
    assert result.references == prepared.split("words", "valid").references()[::3]
    assert result.outputs == model.translate(result.sources)
    assert result.format_heading() == "words, 3 items, evenly spaced among 9 (valid)"
    assert not evaluate_corpus(model, prepared, replace(corpus, target_lang="fr"), "valid", 3)
    assert "valid.words is not scored" in caplog.text
