import shutil
from pathlib import Path

import huggingface_hub
import pytest

import trunsum
from trunsum.errors import UserError
from trunsum.pretrained.resolve import resolve_model
from trunsum.serialization.model_card import ModelCard

COMMIT = "a" * 40


@pytest.fixture(autouse=True)
def add_to_hub_cache(tmp_path, monkeypatch):
    """Switch to an empty offline cache. Return a function that adds a directory under a name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(
        "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets")
    )

    def add_directory(name, directory):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        snapshot = shutil.copytree(directory, repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)
        return snapshot

    return add_directory


@pytest.mark.parametrize("has_card", [True, False])
def test_published_model_loads_by_name(add_to_hub_cache, model_directory, has_card):
    snapshot = add_to_hub_cache("desk/headlines", model_directory)
    if not has_card:
        (snapshot / "README.md").unlink()
    assert resolve_model("desk/headlines") == snapshot
    assert trunsum.load("desk/headlines").metadata == trunsum.load(model_directory).metadata


def test_transformers_model_is_imported_once(add_to_hub_cache, get_hf_directory, tmp_path):
    snapshot = add_to_hub_cache("lab/tiny", get_hf_directory("t5"))
    (snapshot / "README.md").write_text("---\nlicense: mit\n---\n")
    path = resolve_model("lab/tiny")
    assert path.is_relative_to(tmp_path / "assets")
    assert ModelCard.read(path).front_matter.items() >= {
        ("base_model", "lab/tiny"),
        ("license", "mit"),
    }
    (snapshot / "model.safetensors").unlink()
    assert resolve_model("lab/tiny") == path


def test_t5_needs_no_owner(add_to_hub_cache, model_directory):
    snapshot = add_to_hub_cache("google-t5/t5-small", model_directory)
    assert resolve_model("t5-small") == snapshot
    Path("t5-small").mkdir()
    assert resolve_model("t5-small") == Path("t5-small")


def test_transformers_directory_is_imported_again_after_change(get_hf_directory, tmp_path):
    original = shutil.copytree(get_hf_directory("t5"), tmp_path / "original")
    path = resolve_model(original)
    assert resolve_model("original") == path != original
    (original / "README.md").write_text("changed")
    assert resolve_model(original) != path


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("work/modle", r"work/modle is not a trunsum model \(no such directory\)"),
        ("modle", r"modle is not a trunsum model \(no such directory\)"),
        ("wrk/model", "wrk/model: no such directory, and no such model"),
    ],
)
def test_mistyped_path_is_reported(name, message):
    Path("work").mkdir()
    with pytest.raises(UserError, match=message):
        trunsum.load(name)
