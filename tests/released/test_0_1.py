"""The files in fixtures/0.1 are still readable. See fixtures/README.md."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import trunsum
from tests import commands
from tests.builders import WORDS
from trunsum.data.lexicon import read_lexicon
from trunsum.data.prepared import PreparedData
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import ModelDirectory
from trunsum_preprocess.cli import main as preprocess

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/0.1"
CHECKPOINT = FIXTURE_DIRECTORY / "checkpoint_last.pt"
MODEL_FLAGS = (
    "--arch trunsum_tiny --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 "
    "--encoder-ffn-embed-dim 32 --dropout 0 --criterion trunsum_loss --optimizer trunsum_muon"
)


def read_columns(name):
    rows = [
        line.split("\t") for line in (FIXTURE_DIRECTORY / name).read_text("utf-8").splitlines()[1:]
    ]
    return [source for source, _ in rows], [target for _, target in rows]


def hash_directory(directory):
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def assert_generates_test_targets(model):
    for name, generate in (("words", model.translate), ("titles", model.summarize)):
        sources, targets = read_columns(f"{name}.test.tsv")
        assert generate(sources) == targets


def test_fixtures_are_unmodified():
    assert hash_directory(FIXTURE_DIRECTORY) == "c5b74014e003b922"


@pytest.mark.parametrize("corpus", ["words", "titles"])
def test_prepared_data_decodes_to_input_text(corpus):
    data = PreparedData(FIXTURE_DIRECTORY / "data")
    train = data.split(corpus, "train")
    texts = [[data.vocabulary.decode(ids) for ids in side] for side in (train.source, train.target)]
    assert tuple(texts) == read_columns(f"{corpus}.train.tsv")
    assert data.split(corpus, "test").references() == read_columns(f"{corpus}.test.tsv")[1]


@pytest.mark.parametrize("engine", ["ctranslate2", "torch"])
def test_model_directory_generates_test_targets(engine):
    assert_generates_test_targets(trunsum.load(FIXTURE_DIRECTORY / "model", "cpu", engine=engine))


def test_checkpoint_generates_test_targets():
    output = commands.run_generate(
        FIXTURE_DIRECTORY / "data", CHECKPOINT, "--gen-subset test.words"
    )
    assert output.best_hypotheses == read_columns("words.test.tsv")[1]


def test_checkpoint_exports_to_stored_model(tmp_path):
    export_checkpoints([CHECKPOINT], FIXTURE_DIRECTORY / "data", tmp_path / "model")
    exported, stored = (
        ModelDirectory.read(directory / "model") for directory in (tmp_path, FIXTURE_DIRECTORY)
    )
    assert (exported.config, exported.metadata) == (stored.config, stored.metadata)
    np.testing.assert_equal(exported.read_weights(), stored.read_weights())
    assert_generates_test_targets(trunsum.load(tmp_path / "model", "cpu"))


def test_training_resumes_from_checkpoint(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path)
    flags = (
        "--lr 2e-2 --clip-norm 1 --lr-scheduler inverse_sqrt --warmup-updates 100 "
        "--max-tokens 600 --max-update 1003 --disable-validation"
    )
    steps = commands.run_train(FIXTURE_DIRECTORY / "data", tmp_path, flags, MODEL_FLAGS).get_stats(
        "train_inner"
    )
    assert [int(step["num_updates"]) for step in steps] == [1001, 1002, 1003]
    assert float(steps[-1]["lr"]) == pytest.approx(2e-2 * (100 / 1003) ** 0.5, rel=1e-4)
    assert max(float(step["loss"]) for step in steps) < 0.05
    export_checkpoints([tmp_path / CHECKPOINT.name], FIXTURE_DIRECTORY / "data", tmp_path / "model")
    assert_generates_test_targets(trunsum.load(tmp_path / "model", "cpu"))


def test_lexicon_translates_every_word():
    vocabulary = PreparedData(FIXTURE_DIRECTORY / "data").vocabulary
    ids, probabilities = read_lexicon(FIXTURE_DIRECTORY / "lexicon.tsv", vocabulary)
    pieces = [piece for (piece,) in vocabulary.encode(list(WORDS))]
    assert [vocabulary.decode(ids[piece]) for piece in pieces] == list(WORDS.values())
    assert (probabilities == 1).all()


def test_pseudo_corpus_is_recognized_as_finished(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "moved"))
    flags = "--teacher model --sample 8 --min-source-characters 18 --precision fp32 -o pseudo"
    assert preprocess(["pseudo", "corpora.yaml", "words", *flags.split()]) == 0
    assert ["kept", "8"] in map(str.split, capsys.readouterr().out.splitlines())
    assert (
        Path("pseudo/pairs.jsonl").read_bytes()
        == (FIXTURE_DIRECTORY / "pseudo/pairs.jsonl").read_bytes()
    )
