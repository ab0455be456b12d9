"""QUICK=1 runs of the experiments, with tiny models."""

import json
import re

import pytest

import trunsum
from tests.builders import generate_word_pairs
from tests.pretrained.hf_models import save_hf_model
from tests.released.harness import RELEASED_DIRECTORY
from trunsum.pretrained.import_model import import_model

TEST_ITEM_COUNT = 3


@pytest.fixture(scope="module")
def corpora_directory(tmp_path_factory):
    """DATA for English leads and German headlines, which `model_directory` can back-translate."""
    directory = tmp_path_factory.mktemp("my corpora")

    def write_lines(name, lines):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("".join(f"{line}\n" for line in lines))

    def write_records(name, pairs, text_index):
        records = ({"text": p[text_index], "title": " ".join(p[0].split()[:2])} for p in pairs)
        write_lines(name, map(json.dumps, records))

    splits = {"train": 90, "valid": 20, "test": TEST_ITEM_COUNT}
    for seed, (split, count) in enumerate(splits.items()):
        german, english = zip(*generate_word_pairs(count, seed, 18, 20), strict=True)
        write_lines(f"en-de/translation/{split}.de", german)
        write_lines(f"en-de/translation/{split}.en", english)
        write_records(f"de/news/{split}.jsonl", generate_word_pairs(count, seed + 10, 7, 9), 0)
        pairs = generate_word_pairs(count, seed + 20, 7, 9)
        write_records(f"en-de/crosslingual/{split}.jsonl", pairs, 1)
    return directory


@pytest.fixture(scope="module")
def variables(tmp_path_factory, model_directory):
    directory = tmp_path_factory.mktemp("base")
    import_model(str(save_hf_model(directory, "flan-t5")), directory / "model")
    return {"FROM": "en", "TO": "de", "BASE": directory / "model", "TEACHER": model_directory}


def assert_reported(work_directory, systems):
    table = (work_directory / "results/systems.md").read_text()
    for system in systems:
        outputs = (work_directory / f"outputs/{system}.txt").read_bytes()
        assert outputs.count(b"\n") == TEST_ITEM_COUNT
        assert f"\n| {system} " in table


def test_cmhg_recipe_trains_decodes_and_reports(run_recipe):
    data_directory = RELEASED_DIRECTORY / "inputs/cmhg"
    run = run_recipe("cmhg", data_directory, "cpu", SYSTEMS="lead trunsum", VOCAB_SIZE=448)

    assert run.training_outputs["bo-trunsum"].has_logged("num_updates: 12 >= max_update: 12")
    assert trunsum.load(run.work_directory / "models/bo-trunsum", "cpu").languages == ["bo"]
    tables = (run.work_directory / "results/tables.md").read_text()
    for system in ("lead", "trunsum"):
        assert (run.work_directory / f"outputs/bo-{system}.txt").read_bytes().count(b"\n") == 3
        assert len(re.findall(rf"^\| {system} .*\d \(.* - .*\) \|$", tables, re.MULTILINE)) == 2


def test_de_en_recipe_fine_tunes_each_system_on_its_corpora(
    run_recipe, corpora_directory, variables
):
    run = run_recipe("de-en", corpora_directory, "cpu", **variables)

    corpora_by_model = {
        name: {key[5:] for key in output.get_stats("train")[0] if re.match("loss_(?!scale)", key)}
        for name, output in run.training_outputs.items()
    }
    assert "genuine" in corpora_by_model.pop("genuine")  # 12 updates may miss its other corpora
    pseudo = {"summarized", "back"}
    assert corpora_by_model == {
        "summarizer": {"titles"},
        "translator": {"news"},
        "zero-shot": {"titles", "news"},
        "pseudo": pseudo,
        "ats": pseudo,
        "pseudo-titles": pseudo | {"titles"},
        "trunsum": pseudo | {"titles", "news"},
    }
    systems = "lead", "trans", "pipeline", "zero-shot", "pseudo", "ats", "trunsum", "genuine"
    assert_reported(run.work_directory, systems)
    for name in ("data", "lengths", "translation"):
        assert (run.work_directory / f"results/{name}.md").exists()


def test_pretrained_recipe_fine_tunes_fits_ranker_and_reports(
    run_recipe, corpora_directory, variables, tmp_path_factory
):
    encoder = save_hf_model(tmp_path_factory.mktemp("encoder"), "xlm-roberta")
    run = run_recipe("pretrained", corpora_directory, "quick", ENCODER=encoder, **variables)

    assert trunsum.load(run.work_directory / "model", "cpu").languages == ["de"]
    assert str(encoder) in (run.work_directory / "model/config.json").read_text()
    assert_reported(run.work_directory, ("lead", "generator", "trunsum"))
