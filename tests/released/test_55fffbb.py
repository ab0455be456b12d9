"""Readers and writers are compatible with the files of commit 55fffbb. See fixtures/README.md."""

import hashlib
import shutil
from pathlib import Path

import pytest

import trunsum
from tests.released.harness import (
    CRAWL_PORT,
    ENDPOINT_PORT,
    RELEASED_DIRECTORY,
    assert_same_output,
    list_files,
    read_checkpoint,
    read_json,
    run_command,
    serve_loopback,
)
from trunsum.data.prepared import PreparedData

EXPECTED = read_json(RELEASED_DIRECTORY / "expected.json")
WRITERS, TRAINING = EXPECTED["writers"], EXPECTED["training"]
LOSS_TOLERANCE = 0.005
SERVER_PORTS = {"crawl": CRAWL_PORT, "answers.sqlite": ENDPOINT_PORT}
# Outputs that are compared by a test of their own.
SPECIAL_OUTPUTS = {*SERVER_PORTS, "extractor.json"}


@pytest.fixture
def working_copy(tmp_path, monkeypatch):
    """Make a copy of the fixtures the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASED_DIRECTORY, tmp_path / "fixtures"))


def regenerate_output(output):
    """Delete `output` from the working copy and run the command that wrote it."""
    if Path(output).is_dir():
        shutil.rmtree(output)
    else:
        Path(output).unlink()
    run_command(WRITERS[output])


def read_column(file_name, column_index):
    lines = (RELEASED_DIRECTORY / "inputs" / file_name).read_text("utf-8").splitlines()
    return [line.split("\t")[column_index] for line in lines[1:]]


def get_stored_metadata(checkpoint_path):
    """Return what trunsum itself stores in a checkpoint, without the tensors' values."""
    state = read_checkpoint(checkpoint_path)
    state["task_state"]["repertoire"].pop("input_languages", None)  # optional, and added later
    model_flags = vars(state["cfg"]["model"])
    return {
        "task_state": dict(state["task_state"]),
        "shapes": {name: tensor.shape for name, tensor in state["model"].items()},
        "init_architecture": model_flags.get("init_architecture"),
        "init_checksum": model_flags.get("init_checksum"),
        "optimizer_keys": sorted(state.get("last_optimizer_state", {})),
        # fairseq refuses to resume under another class name.
        "criterion_name": state["optimizer_history"][-1]["criterion_name"],
        "optimizer_name": state["optimizer_history"][-1]["optimizer_name"],
    }


def test_fixtures_are_unmodified():
    digest = hashlib.sha256()
    for name in list_files(RELEASED_DIRECTORY):
        digest.update(name.encode() + (RELEASED_DIRECTORY / name).read_bytes())
    assert digest.hexdigest()[:16] == "c3011db8ef7d8b29"


@pytest.mark.parametrize("output", [name for name in WRITERS if name not in SPECIAL_OUTPUTS])
def test_command_reproduces_released_output(working_copy, output):
    regenerate_output(output)
    assert_same_output(Path(output), RELEASED_DIRECTORY / output)


@pytest.mark.parametrize("output", SERVER_PORTS)
def test_client_command_reproduces_released_output(working_copy, output):
    with serve_loopback(SERVER_PORTS[output]):
        regenerate_output(output)
    assert_same_output(Path(output), RELEASED_DIRECTORY / output)


def test_train_extractor_reproduces_released_weights(working_copy):
    regenerate_output("extractor.json")
    actual, expected = (read_json(root / "extractor.json") for root in (Path(), RELEASED_DIRECTORY))
    for page_type in ("html", "text"):
        assert actual.pop(page_type) == {
            classifier: pytest.approx(weights, abs=0.01)
            for classifier, weights in expected.pop(page_type).items()
        }
    assert actual == expected


def test_extract_reads_released_weights(working_copy):
    run_command("trunsum-preprocess extract crawl --weights extractor.json --workers 1 -o a.jsonl")
    assert_same_output(Path("a.jsonl"), Path("extracted.jsonl"))


@pytest.mark.parametrize(
    ("directory", "corpus"),
    [("data", "japanese"), ("data-extended", "tibetan"), ("data-trimmed", "tibetan")],
)
def test_prepared_data_decodes_to_input_text(directory, corpus):
    data = PreparedData(RELEASED_DIRECTORY / directory)
    split = data.split(corpus, "train")
    actual = {
        (data.vocabulary.decode(split.source[index]), data.vocabulary.decode(split.target[index]))
        for index in range(len(split))
    }
    columns = (read_column(f"{corpus}.train.tsv", index) for index in (0, 1))
    assert actual == set(zip(*columns, strict=True))


@pytest.mark.parametrize("model_name", EXPECTED["properties"])
def test_model_has_released_properties(model_name):
    model = trunsum.load(RELEASED_DIRECTORY / "models" / model_name, "cpu")
    languages = " ".join(model.languages)
    actual = {"engine": model.engine, "precision": model.precision, "languages": languages}
    assert actual == EXPECTED["properties"][model_name]


@pytest.mark.parametrize(
    ("case", "engine"),
    [
        pytest.param(case, engine, id=f"{case['model']}-{case['method']}-{engine}")
        for case in EXPECTED["decoding"]
        for engine in case["outputs"]
    ],
)
def test_model_generates_released_outputs(case, engine):
    model_directory = RELEASED_DIRECTORY / "models" / case["model"]
    model = trunsum.load(model_directory, "cpu", engine=engine, precision="fp32")
    texts, expected = zip(*case["outputs"][engine].items(), strict=True)
    assert getattr(model, case["method"])(texts, **case["options"]) == list(expected)


@pytest.mark.parametrize("command", EXPECTED["generation"])
def test_checkpoint_generates_released_hypotheses(working_copy, command):
    expected = EXPECTED["generation"][command]
    assert run_command(command).get_hypotheses() == [
        [text, pytest.approx(score, abs=1e-3)] for text, score in expected
    ]


def test_joint_training_reproduces_released_losses_and_config(working_copy):
    output = run_command(f"{TRAINING['joint']['command']} --max-update 2")
    expected_losses = TRAINING["joint"]["initial_losses"]
    assert output.get_losses() == pytest.approx(expected_losses, abs=LOSS_TOLERANCE)
    run_command("trunsum export checkpoints/joint/checkpoint_last.pt --data data -o new")
    assert_same_output(Path("new/config.json"), Path("models/joint/config.json"))


@pytest.mark.parametrize("name", ["pointer", "refiner", "fine-tuned"])
def test_training_reproduces_released_losses_and_metadata(working_copy, name):
    flags = "--save-dir new --max-update 2 --no-pointer-history"  # as in CHANGELOG.md
    output = run_command(f"{TRAINING[name]['command']} {flags}")
    expected_losses = TRAINING[name]["initial_losses"]
    assert output.get_losses() == pytest.approx(expected_losses, abs=LOSS_TOLERANCE)
    expected_metadata = get_stored_metadata(f"checkpoints/{name}/checkpoint_last.pt")
    assert get_stored_metadata("new/checkpoint_last.pt") == expected_metadata


@pytest.mark.parametrize("name", ["pointer", "fine-tuned"])
def test_checkpoint_resumes_and_exports(working_copy, name):
    run = TRAINING[name]
    output = run_command(f"{run['command']} --max-update {run['update_count'] + 2}")
    assert output.get_losses() == pytest.approx(run["resumed_losses"], abs=LOSS_TOLERANCE)
    regenerate_output(f"models/{name}")
    for file_name in (f"models/{name}/config.json", f"models/{name}/vocabulary.json"):
        assert_same_output(Path(file_name), RELEASED_DIRECTORY / file_name)


def test_unfinished_pseudo_corpus_resumes(working_copy):
    run_command(WRITERS["pseudo-unfinished"].replace("--shard 1/2", "--shard 2/2"))
    assert_same_output(Path("pseudo-unfinished"), RELEASED_DIRECTORY / "pseudo")


def test_resumed_crawl_skips_saved_pages(working_copy):
    with serve_loopback(CRAWL_PORT) as request_paths:
        run_command(WRITERS["crawl"])
    assert sorted(request_paths) == ["/missing.html", "/robots.txt", "/sitemap.txt"]
    assert_same_output(Path("crawl"), RELEASED_DIRECTORY / "crawl")


def test_prompt_cache_answers_without_requests(working_copy):
    with serve_loopback(ENDPOINT_PORT) as request_paths:
        output = run_command(WRITERS["answers.sqlite"])
    assert output.stdout.splitlines() == EXPECTED["cached_headlines"]
    assert request_paths == []


@pytest.mark.parametrize("corpus_directory", ["cleaned", "cmhg"])
def test_released_manifest_is_accepted_by_prepare(working_copy, corpus_directory):
    manifest = f"{corpus_directory}/corpora.yaml"
    run_command(f"trunsum-preprocess prepare {manifest} new --vocab data --workers 1")
    (corpus,) = read_json("new/data.json")["corpora"]
    assert sorted(corpus["sizes"]) == ["test", "train", "valid"]
