"""`trunsum fit-ranker`, and generation with the ranker that it stores."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import trunsum
from tests.builders import generate_word_pairs
from trunsum.cli.main import main
from trunsum.decode.ranker_fitting import _L2_PENALTY, _fit_logistic_regression
from trunsum.scoring.scorer import Scorer
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import MODEL_DIRECTORY, ModelDirectory

TEXTS = [text for _, text in generate_word_pairs(80, 7, 6, 14)]


@pytest.fixture
def directory(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "model")


def run_fit_ranker(directory, texts, titles, *flags):
    path = directory.parent / "valid.jsonl"
    records = ({"text": text, "title": title} for text, title in zip(texts, titles, strict=True))
    path.write_text("\n".join(map(json.dumps, records)))
    return main(["fit-ranker", str(directory), str(path), *flags])


def compute_rouge_l(outputs, references):
    scorer = Scorer("en")
    return scorer.headline(scorer.statistics(outputs, [references]).sum(axis=0))["rougeL"]


def test_ranker_becomes_the_default_and_improves_unseen_texts(directory, capsys):
    # The model was trained to write a text's first two words, so its search misses these titles.
    titles = [" ".join(text.split()[2:5]) for text in TEXTS]
    drafts = trunsum.load(directory).summarize(TEXTS, rerank="none")
    assert run_fit_ranker(directory, TEXTS, titles, "--max-items", "40") == 0
    draft_score = compute_rouge_l(drafts[:40], titles[:40])
    assert f"{draft_score:.2f} by beam search" in capsys.readouterr().out
    model = trunsum.load(directory)
    outputs = model.summarize(TEXTS[40:])
    assert outputs == model.summarize(TEXTS[40:], rerank="ranker")
    assert compute_rouge_l(outputs, titles[40:]) > compute_rouge_l(drafts[40:], titles[40:]) + 1
    assert model.summarize(TEXTS, rerank="none") == drafts
    assert model.summarize([""]) == [""]


def test_ranker_without_gain_is_stored_only_if_forced(directory, capsys):
    config = (directory / "config.json").read_bytes()
    titles = trunsum.load(directory).summarize(TEXTS[:20], rerank="none")
    assert run_fit_ranker(directory, TEXTS[:20], titles) == 0
    assert "No gain" in capsys.readouterr().out
    assert (directory / "config.json").read_bytes() == config
    assert run_fit_ranker(directory, TEXTS[:20], titles, "--force", "--alternatives", "3") == 0
    stored = json.loads((directory / "config.json").read_bytes())
    assert stored["rankers"]["en"]["search"] == {"beam": 12, "alternatives": 3}
    stored["rankers"]["en"]["weights"]["bias"] = "high"
    (directory / "config.json").write_text(json.dumps(stored))
    with pytest.raises(trunsum.UserError, match=r"config\.json: rankers\.en is damaged"):
        trunsum.load(directory)


def test_export_keeps_ranker_only_for_equal_weights(directory, data, trained_checkpoint, caplog):
    assert run_fit_ranker(directory, TEXTS[:20], TEXTS[:20], "--force", "--beam", "1") == 0
    export_checkpoints([trained_checkpoint], data, directory)
    assert list(trunsum.load(directory).rankers) == ["en"]
    source = ModelDirectory.read(directory)
    with MODEL_DIRECTORY.create(directory) as staged:
        weights = {name: weight / 2 for name, weight in source.read_weights().items()}
        replace(source, path=staged).write(weights)
    assert not trunsum.load(directory).rankers
    assert caplog.text.count("discarding the rankers") == 1


def test_corpus_adds_word_counts_except_for_held_out_texts(directory):
    corpus = directory.parent / "corpus.csv"
    rows = ["glacier melts,glacier"] * 3 + ["glacier grows,winter", f"{TEXTS[0]},glacier"]
    corpus.write_text("\n".join(["text,title", *rows]))
    flags = "--force", "--beam", "1", "--corpus", str(corpus)
    assert run_fit_ranker(directory, TEXTS[:20], TEXTS[:20], *flags) == 0
    counts = trunsum.load(directory).rankers["en"].word_counts
    assert counts.pair_count == 24
    assert counts.get_count("glacier") == (4, 3, 3)
    assert counts.get_count("glacier", in_source=True, in_reference=True) == (3, 0, 2)
    assert counts.get_count("melts") == (3, 0, 0)
    assert "grows" not in (directory / "config.json").read_text()


def test_too_few_complete_records_are_rejected(directory, capsys):
    assert run_fit_ranker(directory, TEXTS[:21], ["city"] * 19 + ["", "?"]) == 1
    assert "has 19 records" in capsys.readouterr().err


def test_logistic_regression_zeroes_the_gradient_of_its_loss():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 4))
    labels = inputs @ [3, -2, 0, 1] + rng.logistic(size=300) > 0
    weights = torch.tensor(_fit_logistic_regression(inputs, labels), requires_grad=True)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(
        torch.tensor(inputs) @ weights, torch.tensor(labels).double(), reduction="sum"
    )
    (loss + _L2_PENALTY / 2 * weights @ weights).backward()
    assert weights.grad.abs().max() < 1e-8
