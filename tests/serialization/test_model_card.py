import shutil

import pytest
from huggingface_hub import ModelCard as HubCard

from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_card import add_scores
from trunsum.serialization.model_directory import ModelDirectory


def test_card_has_languages_data_scores_and_license(model_directory, data, tmp_path):
    model = shutil.copytree(model_directory, tmp_path / "model")
    add_scores(model, {"old": {"bleu": 1}})
    add_scores(model, {"a|<b>": {"rougeL": 19.234}, "pairs": {"bleu": 7}})
    card = HubCard.load(model / "README.md")
    assert card.data.license == "unknown" and "en" in card.data.language
    assert "| a\\|\\<b> | 19.23 |  |\n| pairs |  | 7.00 |" in card.text and "old" not in card.text
    for corpus in PreparedData(data).corpora.values():
        assert f"| {corpus.name} | {corpus.task} |" in card.text
    assert ModelDirectory.read(model).metadata == ModelDirectory.read(model_directory).metadata


def test_new_export_keeps_user_edits_and_clears_scores(
    model_directory, data, trained_checkpoint, tmp_path
):
    path = shutil.copytree(model_directory, tmp_path / "model") / "README.md"
    edited = path.read_text().replace("license: unknown", "license: mit\ntags:\n- news")
    path.write_text(edited + "\nFor the night desk.\n")
    expected = path.read_text()
    add_scores(path.parent, {"test": {"bleu": 1}})
    export_checkpoints([trained_checkpoint], data, path.parent)
    assert path.read_text() == expected


def test_invalid_front_matter_is_reported(tmp_path):
    (tmp_path / "README.md").write_text("---\nlicense: [\n---\n")
    with pytest.raises(UserError, match=r"README.md is not .* valid YAML"):
        add_scores(tmp_path, {})
