"""Nothing that trunsum loads may run code. Each payload here would only create a marker."""

import argparse
import contextlib
import copy
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from fairseq import options
from omegaconf.errors import UnsupportedInterpolationType

import trunsum
from tests import commands
from trunsum.data.embeddings import read_embeddings
from trunsum.data.lexicon import read_lexicon
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.plugin.patches import safety
from trunsum.serialization.checkpoints import export_checkpoints, read_checkpoint
from trunsum_preprocess.prepare import prepare

TRAINING_ROUTES = "resume", "--restore-file", "--finetune-from-model"
# These build the components that a checkpoint names.
EVALUATION_ROUTES = "generate", "interactive", "validate"
TRUNSUM_ROUTES = "export", "export --refiner", "generate --refiner"


class Marker:
    """Unpickling this object, or evaluating `expression`, creates the directory `path`."""

    def __init__(self, path):
        self.path = path
        self.expression = f"__import__('os').mkdir({str(path)!r})"

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def marker(tmp_path):
    return Marker(tmp_path / "marker")


@pytest.fixture
def state(trained_checkpoint):
    return copy.deepcopy(read_checkpoint(trained_checkpoint))


@pytest.fixture
def load_by_route(data, trained_checkpoint, tmp_path):
    """A function that saves `state` as a checkpoint, and loads it by `route`."""

    def save_and_load(route, state):
        path, input_path = tmp_path / "checkpoint_last.pt", tmp_path / "lines.txt"
        torch.save(state, path)
        input_path.write_text("Rat Stadt\n")
        training_flags = f"{commands.QUICK_LEARNING_FLAGS} --no-save --max-update"
        decoding_flags = "--gen-subset test.titles --beam 1"
        match route:
            case "resume":
                commands.run_train(data, tmp_path, f"{training_flags} 201")
            case "--restore-file":
                commands.run_train(data, tmp_path / "new", f"{training_flags} 201 {route} {path}")
            case "--finetune-from-model":
                commands.run_train(data, tmp_path / "new", f"{training_flags} 1 {route} {path}")
            case "generate":
                commands.run_generate(data, path, decoding_flags)
            case "interactive":
                commands.run_interactive(data, path, input_path, "--mode translate --beam 1")
            case "validate":
                commands.run_validate(data, path)
            case "export":
                export_checkpoints([path], data, tmp_path / "model")
            case "export --refiner":
                export_checkpoints([trained_checkpoint], data, tmp_path / "model", path)
            case "generate --refiner":
                commands.run_generate(
                    data, trained_checkpoint, f"{decoding_flags} --refiner {path}"
                )

    return save_and_load


def test_marker_detects_an_unsafe_load(marker, tmp_path):
    torch.save({"extra": marker}, tmp_path / "file.pt")
    torch.load(tmp_path / "file.pt", weights_only=False)
    marker.path.rmdir()
    eval(marker.expression)
    assert marker.path.exists()


@pytest.mark.parametrize("route", [*TRAINING_ROUTES, *EVALUATION_ROUTES, *TRUNSUM_ROUTES])
def test_checkpoint_with_a_pickled_object_is_rejected(load_by_route, state, marker, route):
    with pytest.raises(UserError, match="safe to load"):
        load_by_route(route, state | {"extra": marker})
    assert not marker.path.exists()


@pytest.mark.parametrize("route", ["resume", "generate", "export"])
@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
def test_torch_force_no_weights_only_load_is_ignored(
    load_by_route, state, marker, monkeypatch, route
):
    """Many users set that variable, because stock fairseq loads no checkpoint without it."""
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(UserError, match="safe to load"):
        load_by_route(route, state | {"extra": marker})
    assert not marker.path.exists()


@pytest.mark.parametrize("route", ["resume", *EVALUATION_ROUTES, "export"])
def test_checkpoint_flags_are_not_imported_or_evaluated(
    load_by_route, state, marker, tmp_path, route
):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/__init__.py").write_text(marker.expression)
    payloads = {
        "user_dir": str(tmp_path / "plugin"),
        "model_overrides": marker.expression,
        "adam_betas": marker.expression,
        "update_freq": marker.expression,
    }
    for group in filter(None, state["cfg"].values()):
        flags = group if isinstance(group, dict) else vars(group)
        flags |= {name: payloads[name] for name in payloads.keys() & flags.keys()}
    assert state["cfg"]["optimizer"]["adam_betas"] == marker.expression
    load_by_route(route, state)
    assert not marker.path.exists()


def test_config_interpolation_is_not_evaluated(load_by_route, state, marker):
    state["cfg"]["task"]["valid_beam"] = f'${{eval:"{marker.expression}"}}'
    with pytest.raises((UserError, UnsupportedInterpolationType)):
        load_by_route("validate", state)
    assert not marker.path.exists()


def set_unsafe_model(state, expression):
    """fairseq's convolutional model passes its layers to `eval`."""
    state["cfg"]["model"] = argparse.Namespace(arch="fconv", encoder_layers=expression)


def set_unsafe_criterion(state, expression):
    state["cfg"]["criterion"] = {"_name": "ctc", "wer_args": expression, "sentence_avg": False}


def set_legacy_args(state, expression):
    """fairseq prefers `args` to `cfg`."""
    flags = vars(state["cfg"]["model"]) | {"arch": "fconv", "encoder_layers": expression}
    state["args"] = argparse.Namespace(**flags)


def set_unsafe_transformer_flag(state, expression):
    flags = vars(state["cfg"]["model"]) | {"_name": "transformer", "arch": "transformer"}
    state["cfg"]["model"] = argparse.Namespace(
        **flags | {"encoder_xformers_att_config": expression}
    )


@pytest.mark.parametrize(
    ("route", "modify_state"),
    [
        ("resume", set_unsafe_model),
        ("export", set_unsafe_model),
        *((route, set_unsafe_model) for route in EVALUATION_ROUTES),
        ("validate", set_unsafe_criterion),
        ("generate", set_legacy_args),
        ("generate", set_unsafe_transformer_flag),
    ],
)
def test_checkpoint_cannot_select_a_component_that_calls_eval(
    load_by_route, state, marker, route, modify_state
):
    modify_state(state, marker.expression)
    with contextlib.suppress(Exception):  # any error is acceptable, provided that no code ran
        load_by_route(route, state)
    assert not marker.path.exists()


@pytest.mark.parametrize("parse_known", [False, True])
def test_components_are_checked_in_a_python_program(state, marker, tmp_path, parse_known):
    set_unsafe_model(state, marker.expression)
    torch.save(state, tmp_path / "unsafe.pt")
    flags = ["data", "--task", "trunsum"]
    options.parse_args_and_arch(options.get_generation_parser(), flags, parse_known=parse_known)
    with pytest.raises(UserError, match="its model is fconv"):
        commands.load_checkpoint(tmp_path / "unsafe.pt")


def test_components_are_checked_in_a_spawned_rank(state, marker, tmp_path, monkeypatch):
    def start_rank(cfg, main):
        monkeypatch.setattr(safety, "_should_check_components", False)  # as in a new interpreter
        pickle.loads(pickle.dumps(main))(cfg)

    set_unsafe_model(state, marker.expression)
    torch.save(state, tmp_path / "unsafe.pt")
    options.parse_args_and_arch(options.get_validation_parser(), ["data", "--task", "trunsum"])
    with pytest.raises(UserError, match="its model is fconv"):
        safety.propagate_component_check(
            start_rank, tmp_path / "unsafe.pt", commands.load_checkpoint
        )


@pytest.mark.parametrize("engine", ["ctranslate2", "torch"])
def test_extra_files_in_a_model_directory_are_not_read(model_directory, marker, tmp_path, engine):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    for name in ("model.bin", "model.pt", "pytorch_model.bin"):
        torch.save(marker, directory / name)
    (directory / "__init__.py").write_text(marker.expression)
    modified, original = (
        trunsum.load(path, "cpu", engine=engine) for path in (directory, model_directory)
    )
    assert modified.translate(["Rat Stadt"]) == original.translate(["Rat Stadt"])
    assert not marker.path.exists()


def replace_with_pickle(directory, index, name, marker):
    """Pad the pickle to the size in `index`, so that the file passes the size check."""
    size = json.loads((directory / index).read_bytes())["files"][name]
    (directory / name).write_bytes(pickle.dumps(marker).ljust(size))


@pytest.mark.parametrize("engine", ["ctranslate2", "torch"])
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.model", "vocabulary.json"])
def test_pickle_in_a_model_directory_is_rejected(model_directory, marker, tmp_path, name, engine):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    replace_with_pickle(directory, "config.json", name, marker)
    with pytest.raises(UserError):
        trunsum.load(directory, "cpu", engine=engine)
    assert not marker.path.exists()


def test_prepared_data_rejects_the_object_dtype(data, tmp_path):
    """NumPy would interpret the file's bytes as pointers."""
    directory = shutil.copytree(data, tmp_path / "data")
    index = json.loads((directory / "data.json").read_bytes())
    (directory / "data.json").write_text(json.dumps(index | {"id_type": "O"}))
    with pytest.raises(UserError):
        PreparedData(directory)


@pytest.mark.parametrize("save", [torch.save, lambda marker, path: np.save(path, [marker])])
def test_pickled_embeddings_and_lexicons_are_rejected(data, marker, tmp_path, save):
    save(marker, path := tmp_path / "file.npy")
    vocabulary = PreparedData(data).vocabulary
    with pytest.raises(UserError, match="not a trunsum embeddings file"):
        read_embeddings(path, vocabulary, 32)
    with pytest.raises(UserError):
        read_lexicon(path, vocabulary)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    "value",
    [
        "!!python/object/apply:os.mkdir [{path}]",
        "!!python/object/new:os.mkdir [{path}]",
        '"{expression}"',
        "$(mkdir {path})",
        "mkdir {path} |",
    ],
)
@pytest.mark.parametrize("key", ["vocab_size", "train"])
def test_manifest_values_are_not_executed(marker, tmp_path, key, value):
    values = {"vocab_size": 400, "train": "train.jsonl"}
    values[key] = value.format(path=marker.path, expression=marker.expression)
    (tmp_path / "corpora.yaml").write_text(
        f"vocab_size: {values['vocab_size']}\ncorpora:\n  titles:\n    task: summarize\n"
        "    source_lang: en\n    target_lang: en\n    source_field: a\n    target_field: b\n"
        f"    train: {values['train']}\n"
    )
    (tmp_path / "train.jsonl").write_text('{"a": "the harbour", "b": "harbour"}\n')
    with pytest.raises(UserError, match=r"line 1: vocab_size|mkdir|line 9"):
        prepare(tmp_path / "corpora.yaml", tmp_path / "data", workers=1)
    assert not marker.path.exists()


@pytest.fixture
def teacher(tmp_path):
    """A local Hugging Face directory, and a function that loads it."""
    pytest.importorskip("transformers")
    from tests.preprocess.pseudo.tiny_models import save_model
    from trunsum_preprocess.pseudo.direction import TeacherJob
    from trunsum_preprocess.pseudo.settings import Settings
    from trunsum_preprocess.pseudo.teachers import load_teacher

    name = save_model(tmp_path / "teacher", "t5")
    job, settings = TeacherJob("summarize", "en", "en"), Settings(max_summary_tokens=3)
    return tmp_path / "teacher", lambda: load_teacher(name, job, settings, "cpu")


def test_teacher_with_pickled_weights_is_rejected(teacher, marker, monkeypatch):
    directory, load = teacher
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    (directory / "model.safetensors").unlink()
    torch.save({"shared.weight": marker}, directory / "pytorch_model.bin")
    with pytest.raises(UserError, match="cannot load the teacher"):
        load()
    assert not marker.path.exists()


@pytest.mark.parametrize("converted", [True, False], ids=["ctranslate2", "transformers"])
def test_teacher_custom_classes_are_not_imported(teacher, marker, monkeypatch, converted):
    directory, load = teacher
    if not converted:
        monkeypatch.setattr("trunsum.pretrained.engines.CONVERTIBLE_MODEL_TYPES", set())
    (directory / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (directory / name).write_text(marker.expression)
    auto_map = {
        "AutoConfig": "own.A",
        "AutoModelForSeq2SeqLM": "own.B",
        "AutoTokenizer": ["own.C"] * 2,
    }
    for path in (directory / "config.json", directory / "tokenizer_config.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"auto_map": auto_map}))
    loaded = load()
    assert loaded.runtime_info["engine"] == ("ctranslate2" if converted else "transformers")
    assert len(loaded.generate_results(["city council"])) == 1
    assert not marker.path.exists()
