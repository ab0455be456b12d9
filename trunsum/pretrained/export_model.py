"""Converting a model directory to a Hugging Face directory."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from trunsum.errors import UserError
from trunsum.io.versioned import DirectoryFormat
from trunsum.models.config import SIDES, ModelConfig
from trunsum.models.state_dict import EMBEDDING_COPIES, VERSIONS
from trunsum.models.transformer import FIRST_POSITION
from trunsum.pretrained.export_config import GenerationConfigBuilder
from trunsum.pretrained.export_tokenizer import build_tokenizer_files
from trunsum.pretrained.families import ACTIVATIONS, FAMILIES, ModelFamily
from trunsum.serialization.model_card import ModelCard, Provenance
from trunsum.serialization.model_directory import CARD_FILE, REFINER_DIRECTORY, ModelDirectory
from trunsum.tokenization.tokenizers import unpack_files
from trunsum.tokenization.vocabulary import FAIRSEQ, HUGGINGFACE

EXPORT_DIRECTORY = DirectoryFormat(
    "a Hugging Face export", 1, "trunsum_export.json", "trunsum export-hf"
)
_OWN_MODEL_TYPES = "m2m_100", "mbart", "bart"  # those that trunsum's flags can reproduce
_IMPORTS = "from transformers import AutoModelForSeq2SeqLM, AutoTokenizer"
_EXAMPLE = """\
tokenizer = AutoTokenizer.from_pretrained(directory)
model = AutoModelForSeq2SeqLM.from_pretrained(directory)
{call}
print(tokenizer.decode(output[0], skip_special_tokens=True))"""
_PLAIN_CALL = """\
inputs = tokenizer(text, truncation=True, return_tensors="pt")
output = model.generate(**inputs)"""
_PREFIXED_CALL = """\
request = model.config.task_specific_params["{name}"]
inputs = tokenizer(request["prefix"] + text, truncation=True, return_tensors="pt")
output = model.generate(**inputs, forced_bos_token_id=request["forced_bos_token_id"])"""

# Takes the model and the destination. Returns the files by name, and the card's usage section.
BuildFiles = Callable[[ModelDirectory, Path], tuple[dict[str, bytes], str]]


def export_hf(model: Path, destination: Path) -> str:
    """Write the model directory `model` to `destination` in Hugging Face's format.

    Returns:
        The part of the exported README.md that shows how to call the model.

    Raises:
        UserError: transformers has no equivalent of the model or its tokenizer, or `destination`
            holds something other than an earlier export.
    """
    return write_export(model, destination, EXPORT_DIRECTORY, "transformers", _build_files)


def write_export(
    model: Path,
    destination: Path,
    directory_format: DirectoryFormat,
    library_name: str,
    build_files: BuildFiles,
) -> str:
    """Write the result of `build_files` and the model's card, and return its usage section."""
    source = ModelDirectory.read(model)
    card = ModelCard.read(model)
    if "library_name" not in card.front_matter:  # earlier versions wrote no card
        card.describe_model(source.metadata, Provenance())
    with directory_format.create(destination) as directory:
        try:
            if (model / REFINER_DIRECTORY).exists():
                raise UserError(
                    "it holds a separate refiner; run `trunsum export` without --refiner"
                )
            if source.vocabulary.tokenizer_type == FAIRSEQ:
                raise UserError("it has fairseq's dictionary, which has no equivalent tokenizer")
            files, usage = build_files(source, destination)
        except UserError as error:
            raise UserError(f"cannot export {model}: {error}") from error
        card.front_matter["library_name"] = library_name
        card.set_section("usage", f"## Usage\n\n{usage}")
        for name, content in (files | {CARD_FILE: card.format().encode()}).items():
            (directory / name).write_bytes(content)
        directory_format.write_index(directory, {})
    return usage


def _build_files(model: ModelDirectory, destination: Path) -> tuple[dict[str, bytes], str]:
    if unsupported_reason := _get_unsupported_reason(model):
        raise UserError(unsupported_reason)
    vocabulary = model.vocabulary
    is_imported = vocabulary.tokenizer_type == HUGGINGFACE
    files = unpack_files(vocabulary.tokenizer_model) if is_imported else {}
    original_config = json.loads(files.pop("config.json", "{}"))
    model_type = _find_model_type(model.config, original_config.get("model_type"))
    family = FAMILIES[model_type]

    model_ids = list(range(len(vocabulary)))  # indexed by Hugging Face id
    if model_type == original_config.get("model_type") and not vocabulary.is_trimmed:
        original_ids = vocabulary.model_ids[: original_config["vocab_size"]]
        added_ids = sorted({*model_ids} - {*original_ids}) if vocabulary.has_task_token else []
        model_ids = original_ids + added_ids
    builder = GenerationConfigBuilder(model, model_ids)
    if vocabulary.has_task_token:
        files = build_tokenizer_files(builder)
    task_params = builder.build_task_specific_params()
    hf_config = {
        **(original_config if family.is_t5 else _build_architecture(model.config, family)),
        "model_type": model_type,
        "architectures": [family.hf_class],
        "dtype": "float32",
        "vocab_size": len(model_ids),
        **({} if model.config.tie_output else {"tie_word_embeddings": False}),
        family.get_hf_config_key("dropout", "encoder"): model.config.dropout,
        **builder.get_special_token_ids(),
        "task_specific_params": task_params,
    }
    weights = _convert_weights(model, family, model_ids)
    files |= {
        "config.json": json.dumps(hf_config, indent=2).encode(),
        "generation_config.json": json.dumps(builder.build_generation_config()).encode(),
        "model.safetensors": safetensors.numpy.save(weights, {"format": "pt"}),
    }
    call = _PLAIN_CALL
    if builder.prefixes:
        call = _PREFIXED_CALL.format(name=next(iter(builder.prefixes)))
    return files, builder.format_usage(_IMPORTS, _EXAMPLE.format(call=call), destination)


def _get_unsupported_reason(model: ModelDirectory) -> str | None:
    config = model.config
    if config.decoder.doubled_layers:
        return "transformers has no decoder like swcm's, with two feed-forward blocks in a layer"
    if config.pointer:
        return "transformers has no pointer; train without --copy and --lexicon"
    if not model.metadata.languages_by_task:
        return "its decoder is untrained; train it with --init-from"
    if config.norm_eps != ModelConfig.norm_eps and not config.rms_norm:
        return f"its LayerNorm has an epsilon of {config.norm_eps}, and BART's is not configurable"
    return None


def _find_model_type(config: ModelConfig, original_type: str | None) -> str:
    """Return `original_type` if the model still has that architecture, or else one that fits."""
    for model_type in filter(None, [original_type, *_OWN_MODEL_TYPES]):
        family = FAMILIES[model_type]
        if family.hf_class and _matches_family(config, family):
            return model_type
    raise UserError(
        "transformers has no model with its combination of norms, positions and embeddings; "
        "it has those of trunsum's default flags, of BART and of mBART"
    )


def _matches_family(config: ModelConfig, family: ModelFamily) -> bool:
    """Compare what `family` fixes. On a mismatch, transformers would invent or ignore weights."""
    encoder, decoder = config.encoder, config.decoder
    return (
        config.layernorm_embedding == family.layernorm_embedding
        and encoder.pre_norm == decoder.pre_norm == family.pre_norm
        and encoder.positions == decoder.positions == family.positions
        and (family.positions == "sinusoidal" or encoder.max_positions == decoder.max_positions)
        and config.tie_target
        and (config.tie_output or family.is_t5)
    )


def _build_architecture(config: ModelConfig, family: ModelFamily) -> dict[str, Any]:
    """Build config.json's sizes anew, since the original contains stale generation settings."""
    hf_activation = next(
        hf_name
        for hf_name, trunsum_name in ACTIVATIONS.items()
        if trunsum_name == config.activation
    )
    hyperparameters = {}
    for side, stack in zip(SIDES, (config.encoder, config.decoder), strict=True):
        values = {
            "width": config.width,
            "layers": stack.layers,
            "ffn_width": stack.ffn_width,
            "heads": stack.heads,
            "activation": hf_activation,
            "dropout": config.dropout,
        }
        for trunsum_name, hf_name in family.config_keys.items():
            hyperparameters[hf_name.format(side=side)] = values[trunsum_name]
    return {
        **hyperparameters,
        "scale_embedding": config.scale_embedding,
        "max_position_embeddings": max(config.encoder.max_positions, config.decoder.max_positions),
        "attention_dropout": config.attention_dropout,
        "activation_dropout": config.activation_dropout,
        **{f"{side}_layerdrop": 0.0 for side in SIDES},
    }


def _convert_weights(
    model: ModelDirectory, family: ModelFamily, model_ids: list[int]
) -> dict[str, np.ndarray]:
    hf_weights: dict[str, np.ndarray] = {}
    for name, weight in model.read_weights().items():
        if name in EMBEDDING_COPIES:
            weight = weight[model_ids]
        elif name == "output_bias":
            weight = weight[None, model_ids]
        elif "embed_positions" in name:
            weight = weight[FIRST_POSITION - family.first_position :]
        # T5 has a bias only to suppress <s>, which the generation config bans too.
        if name not in VERSIONS and not (name == "output_bias" and family.is_t5):
            hf_names = family.get_hf_weight_names(name, model.config.gated_activation)
            hf_weights.update(zip(hf_names, np.split(weight, len(hf_names)), strict=True))
    return hf_weights
