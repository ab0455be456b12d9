"""Loading fairseq's checkpoints without running their code, and exporting them as a model."""

import argparse
import os
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.io.checksum import is_zip_intact
from trunsum.models.config import ARCHITECTURES, ModelConfig
from trunsum.models.lora import merge_adapters
from trunsum.models.state_dict import get_embedding_keys
from trunsum.models.transformer import Transformer
from trunsum.serialization.metadata import METADATA_KEY, ModelMetadata
from trunsum.serialization.model_card import ModelCard, Provenance, write_model_card
from trunsum.serialization.model_directory import MODEL_DIRECTORY, REFINER_DIRECTORY, ModelDirectory
from trunsum.tokenization.vocabulary import Vocabulary

_UNSAFE_LOAD_VARIABLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"  # fairseq's users often set it
_LOAD_ERRORS = pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError, TypeError


class LoadedModel(NamedTuple):
    network: Transformer
    metadata: ModelMetadata


def require_checkpoint(path: str | Path) -> None:
    """Raise a UserError unless `path` is a file."""
    if Path(path).is_dir():
        raise UserError(
            f"{path} is a directory; name a checkpoint file, such as checkpoint_best.pt"
        )
    if not Path(path).is_file():
        raise UserError(f"{path}: no such checkpoint file")


@contextmanager
def allow_checkpoint_loading(path: str | Path) -> Iterator[None]:
    """Let `torch.load` read fairseq's checkpoints with `weights_only`, within this block.

    Raises:
        UserError: `path` is missing, damaged, or would run code.
    """
    require_checkpoint(path)
    # torch.load ignores the CRCs. Checkpoints from before torch 1.6 are not zip files.
    if zipfile.is_zipfile(path) and not is_zip_intact(Path(path)):
        raise UserError(f"{path} is damaged: its content differs from its checksums")
    unsafe_setting = os.environ.pop(_UNSAFE_LOAD_VARIABLE, None)
    try:
        # Namespace is plain data, and the only class in a checkpoint that torch does not allow.
        with torch.serialization.safe_globals([argparse.Namespace]):
            yield
    except PermissionError:
        raise
    except _LOAD_ERRORS as error:
        raise UserError(
            f"{path} is damaged, or is not a fairseq checkpoint that is safe to load"
        ) from error
    finally:
        if unsafe_setting is not None:
            os.environ[_UNSAFE_LOAD_VARIABLE] = unsafe_setting


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return the checkpoint's state, with its tensors memory-mapped."""
    with allow_checkpoint_loading(path):
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {"cfg": state["cfg"], "model": state["model"], **state}  # other keys are optional


def average_checkpoints(checkpoints: Sequence[Path], data: PreparedData) -> LoadedModel:
    """Return the model with the mean weights of `checkpoints`.

    Raises:
        UserError: The checkpoints differ in architecture, or from `data` in vocabulary.
    """
    first_path, *other_paths = checkpoints
    config, metadata, first = _read_model_state(first_path, data)
    lexicon_ids = {name: ids.clone() for name, ids in first.items() if not ids.is_floating_point()}
    totals = {
        name: weight.double() if other_paths else weight
        for name, weight in first.items()
        if name not in lexicon_ids and name not in get_embedding_keys(config)[1:]
    }
    expected = _describe_architecture(config, metadata)
    for path in other_paths:
        other_config, other_metadata, weights = _read_model_state(path, data)
        prefix = f"cannot average {path} with {first_path}"
        actual = _describe_architecture(other_config, other_metadata)
        for key in expected | actual:
            if (value := actual.get(key)) != expected.get(key):
                raise UserError(f"{prefix}: {key} is {value}, expected {expected.get(key)}")
        if not all(ids.equal(weights[name]) for name, ids in lexicon_ids.items()):
            raise UserError(f"{prefix}: their lexicons differ")
        for name, total in totals.items():
            total += weights[name]
    mean = {name: (total / len(checkpoints)).float() for name, total in totals.items()}
    return LoadedModel(Transformer.from_weights(config, mean | lexicon_ids), metadata)


def load_refiner(checkpoint: Path, data: PreparedData) -> LoadedModel:
    """Load a checkpoint that must have been trained to refine."""
    refiner = average_checkpoints([checkpoint], data)
    if "refine" not in refiner.metadata.languages_by_task:
        raise UserError(f"--refiner {checkpoint} was not trained on a corpus with `task: refine`")
    return refiner


def export_checkpoints(
    checkpoints: Sequence[Path], data: Path, destination: Path, refiner: Path | None = None
) -> None:
    """Write the mean of `checkpoints` as the model directory `destination`.

    Args:
        checkpoints: Checkpoints of one architecture.
        data: The prepared data that they were trained on, which has their vocabulary.
        destination: A new directory, or a model directory to replace.
        refiner: The checkpoint of a separate model for the second pass.
    """
    prepared_data = PreparedData(data)
    vocabulary = prepared_data.vocabulary
    with MODEL_DIRECTORY.create(destination) as path:
        if refiner:
            write_model(load_refiner(refiner, prepared_data), vocabulary, path / REFINER_DIRECTORY)
        model = average_checkpoints(checkpoints, prepared_data)
        write_model(model, vocabulary, path)
        write_model_card(path, model.metadata, _read_provenance(checkpoints[0], prepared_data))


def write_model(model: LoadedModel, vocabulary: Vocabulary, path: Path) -> None:
    """Write a model directory's files into `path`, with the shared embedding stored once."""
    state = model.network.state_dict()
    duplicate_keys = get_embedding_keys(model.network.config)[1:]
    arrays = {name: state[name].numpy() for name in state if name not in duplicate_keys}
    ModelDirectory(path, model.network.config, vocabulary, model.metadata).write(arrays)


def load_network(directory: ModelDirectory) -> Transformer:
    """Return a model directory's Transformer, in fp32 on the CPU and in evaluation mode."""
    weights = {name: torch.from_numpy(weight) for name, weight in directory.read_weights().items()}
    return Transformer.from_weights(directory.config, weights)


def _read_provenance(checkpoint: Path, data: PreparedData) -> Provenance:
    """The base model is known only while the directory of --init-from exists."""
    config = read_checkpoint(checkpoint)["cfg"]
    init_from = getattr(config["model"], "init_from", None)
    base = ModelCard.read(Path(init_from)).front_matter if init_from else {}
    _, corpora = data.resolve_subset(config["dataset"]["train_subset"])
    return Provenance(base.get("base_model"), base.get("license"), corpora)


def _read_model_state(
    path: Path, data: PreparedData
) -> tuple[ModelConfig, ModelMetadata, dict[str, Tensor]]:
    state = read_checkpoint(path)
    args, task_state = state["cfg"]["model"], state.get("task_state", {})
    if METADATA_KEY not in task_state or getattr(args, "arch", None) not in ARCHITECTURES:
        raise UserError(f"{path} was not trained with --task trunsum and a trunsum --arch")
    metadata = ModelMetadata.from_dict(task_state[METADATA_KEY], f"{path}: {METADATA_KEY}")
    metadata.check_vocabulary(data, str(path))
    config = ModelConfig.from_flags(args, len(data.vocabulary))
    return config, metadata, merge_adapters(state["model"])


def _describe_architecture(config: ModelConfig, metadata: ModelMetadata) -> dict[str, Any]:
    """Return the settings that averaged checkpoints must share, as in {"encoder.layers": 6}."""
    settings = {"--key-sentences": metadata.key_sentences}
    for key, value in config.copy_without_dropout().to_dict().items():
        is_stack = isinstance(value, dict)
        settings |= {f"{key}.{name}": value[name] for name in value} if is_stack else {key: value}
    return settings
