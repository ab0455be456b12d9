"""Converting a Hugging Face model to a model directory."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.errors import ParameterError, UserError
from trunsum.models.config import MASKED_TOKEN_BIAS, SIDES, ModelConfig, StackConfig
from trunsum.models.state_dict import EMBEDDING_COPIES, OUTPUT_PROJECTION, get_embedding_keys
from trunsum.models.transformer import FIRST_POSITION, Transformer
from trunsum.pretrained.decoder_initialization import (
    build_decoder_config,
    get_source_weight_name,
    initialize_decoder,
    seed_decoder_initialization,
)
from trunsum.pretrained.families import ACTIVATIONS
from trunsum.pretrained.hub import HuggingFaceModel, wrap_load_errors
from trunsum.pretrained.import_metadata import import_metadata
from trunsum.pretrained.import_tokenizer import import_vocabulary
from trunsum.serialization.checkpoints import LoadedModel, write_model
from trunsum.serialization.model_card import write_model_card
from trunsum.serialization.model_directory import MODEL_DIRECTORY
from trunsum.tokenization.special_tokens import EOS, PAD
from trunsum.tokenization.vocabulary import MAX_TOKENS, VOCABULARY_FILE, Vocabulary

_TOKEN_TYPE_WEIGHT = "embeddings.token_type_embeddings.weight"


def import_model(
    name: str,
    destination: Path,
    *,
    task: str | None = None,
    to: str | None = None,
    decoder: str | None = None,
    layers: int | None = None,
) -> LoadedModel:
    """Convert a Hugging Face model, write it as a model directory, and return it.

    Args:
        name: A hub name or a directory.
        destination: The model directory to write.
        task: Overrides the task of an encoder-decoder model: "summarize" or "translate".
        to: Overrides the default output language of an encoder-decoder model.
        decoder: The decoder to add to an encoder-only model: "swcm" (default) or "cino-cum".
        layers: Keep only this many of the lowest layers of an encoder-only model.

    Raises:
        UserError: The model cannot be loaded or is unsupported, an argument does not apply to it,
            or `destination` holds a trained model.
    """
    with create_import_directory(destination) as directory:
        with wrap_load_errors(name):
            hf_model = HuggingFaceModel.from_name(name)
            vocabulary = import_vocabulary(hf_model, task, to)
            if not hf_model.family.is_encoder_only and (decoder or layers):
                raise ParameterError(
                    "it has a decoder; `decoder` and `layers` are for an encoder-only model",
                    "decoder",
                    "layers",
                )
            if hf_model.family.is_encoder_only and (task or to):
                raise ParameterError(
                    "it is an encoder-only model, so its training data decides `task` and `to`",
                    "task",
                    "to",
                )
            config = _build_model_config(hf_model, vocabulary, decoder or "swcm", layers)
            network = _build_network(hf_model, config, vocabulary)
        metadata = import_metadata(hf_model, vocabulary, config.encoder.max_positions, task, to)
        model = LoadedModel(network, metadata)
        write_model(model, vocabulary, directory)
        write_model_card(directory, metadata, hf_model.provenance)
    return model


def create_import_directory(destination: Path) -> AbstractContextManager[Path]:
    """Return the staging directory that replaces `destination`, unless that has been trained."""
    if (destination / VOCABULARY_FILE).is_file() and Vocabulary.load(destination).has_task_token:
        raise UserError(f"{destination} holds a trained model or its data; name a new directory")
    return replace(MODEL_DIRECTORY, writer_command="trunsum import").create(destination)


def _build_model_config(
    hf_model: HuggingFaceModel, vocabulary: Vocabulary, decoder_type: str, layers: int | None
) -> ModelConfig:
    family, hf_config, weights = hf_model.family, hf_model.config, hf_model.weights
    if (activation := hf_model.get_config_value("activation")) not in ACTIVATIONS:
        raise UserError(f"its activation, {activation}, is not supported")
    # `tie_word_embeddings` is true even for FLAN-T5, whose matrices differ.
    embedding = weights[family.get_hf_weight_names(EMBEDDING_COPIES[0])[0]]
    is_tied = weights.get("lm_head.weight", embedding).equal(embedding)
    if not is_tied and not family.is_t5:
        raise UserError("its input and output embeddings differ, which only T5's may")
    if not all(weights[name].equal(embedding) for name in weights if "embed_tokens" in name):
        raise UserError("its encoder's and decoder's embeddings differ, and trunsum's are tied")
    # Only XLM-R's `max_position_embeddings` includes the rows before the first position.
    reserved_positions = FIRST_POSITION if family.is_encoder_only else 0
    position_count = getattr(hf_config, "max_position_embeddings", None) or getattr(
        hf_config, "n_positions", MAX_TOKENS
    )
    stacks = {
        side: StackConfig(
            layers=hf_model.get_config_value("layers", side),
            ffn_width=hf_model.get_config_value("ffn_width", side),
            heads=hf_model.get_config_value("heads", side),
            pre_norm=family.pre_norm,
            positions=family.positions,
            max_positions=position_count - reserved_positions,
            position_buckets=getattr(hf_config, "relative_attention_num_buckets", 0),
            max_distance=getattr(hf_config, "relative_attention_max_distance", 0),
        )
        for side in SIDES
    }
    # A configuration may omit it, since transformers always trains mBART from </s>, T5 from <pad>.
    start_token = PAD if family.is_t5 else EOS
    if family.is_encoder_only:
        layer_count = stacks["encoder"].layers
        if layers and layers > layer_count:
            raise ParameterError(f"`layers` is {layers}, but it has only {layer_count}", "layers")
        stacks["encoder"] = replace(stacks["encoder"], layers=layers or layer_count)
        stacks["decoder"] = build_decoder_config(decoder_type, stacks["encoder"])
    elif (hf_start_id := hf_model.generation_config.decoder_start_token_id) is not None:
        start_token = vocabulary.model_ids[hf_start_id]
    output_bias = weights.get("final_logits_bias", torch.zeros(1))
    config = ModelConfig(
        len(vocabulary),
        hf_model.get_config_value("width"),
        stacks["encoder"],
        stacks["decoder"],
        activation=ACTIVATIONS[activation],
        scale_embedding=getattr(hf_config, "scale_embedding", False),
        layernorm_embedding=family.layernorm_embedding,
        dropout=hf_model.get_config_value("dropout"),
        attention_dropout=0.0,  # on a CPU, any other value disables fused attention
        activation_dropout=0.0,
        pointer=False,
        start_token=start_token,
        output_bias=bool(output_bias.any()) or len(vocabulary) > hf_config.vocab_size,
        norm_eps=getattr(hf_config, "layer_norm_eps", ModelConfig.norm_eps),
        tie_output=is_tied,
    )
    return _apply_t5_settings(config, hf_config) if family.is_t5 else config


def _apply_t5_settings(config: ModelConfig, hf_config: Any) -> ModelConfig:
    return replace(
        config,
        norm_eps=hf_config.layer_norm_epsilon,
        rms_norm=True,
        linear_bias=False,
        gated_activation=hf_config.is_gated_act,
        head_width=hf_config.d_kv,
        scale_attention=False,
        scale_output=hf_config.model_type == "t5" and hf_config.scale_decoder_outputs,
    )


@torch.no_grad()
def _build_network(
    hf_model: HuggingFaceModel, config: ModelConfig, vocabulary: Vocabulary
) -> Transformer:
    network = Transformer.allocate(config)
    if hf_model.family.is_encoder_only:
        seed_decoder_initialization(network)
        embedding = _convert_weight(hf_model, EMBEDDING_COPIES[0], vocabulary)
        initialize_decoder(network.decoder, embedding)
    state = network.state_dict()
    for name in state.keys() - get_embedding_keys(config)[1:]:
        source_name = get_source_weight_name(name, config.decoder) or name
        is_random = source_name.startswith("decoder.") and hf_model.family.is_encoder_only
        if not is_random and not name.endswith(".version"):
            state[name].copy_(_convert_weight(hf_model, source_name, vocabulary))
    return network.eval()


def _convert_weight(hf_model: HuggingFaceModel, name: str, vocabulary: Vocabulary) -> Tensor:
    """Return the weight that trunsum calls `name`, in trunsum's token and position numbering."""
    is_gated = getattr(hf_model.config, "is_gated_act", False)
    if name == "output_bias" and hf_model.family.is_t5:  # it has a bias only to suppress <s>
        weight = torch.zeros(hf_model.config.vocab_size)
    else:
        parts = [hf_model.weights[n] for n in hf_model.family.get_hf_weight_names(name, is_gated)]
        weight = torch.cat(parts) if len(parts) > 1 else parts[0]
    if name in (EMBEDDING_COPIES[0], OUTPUT_PROJECTION, "output_bias"):
        rows = weight.flatten() if name == "output_bias" else weight
        fill_value = MASKED_TOKEN_BIAS if name == "output_bias" else 0
        reordered = rows.new_full((len(vocabulary), *rows.shape[1:]), fill_value)
        reordered[vocabulary.model_ids[: len(rows)]] = rows
        return reordered
    if "embed_positions" in name:
        weight = F.pad(weight, (0, 0, FIRST_POSITION - hf_model.family.first_position, 0))
        if _TOKEN_TYPE_WEIGHT in hf_model.weights:  # every token has type 0
            weight = weight + hf_model.weights[_TOKEN_TYPE_WEIGHT][0]
    return weight
