"""Converting a model directory to the files of a CTranslate2 `TransformerSpec`, in memory.

`ctranslate2.specs` writes the same files, but imports torch, which takes many times longer than
this conversion. The format is versioned, and CTranslate2 keeps reading its older versions.
"""

import json
import math
import struct
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from trunsum.decode.engine import NOT_FINITE, UnsupportedError
from trunsum.errors import UserError
from trunsum.models.config import ModelConfig, StackConfig
from trunsum.serialization.model_directory import LazyWeights, ModelDirectory
from trunsum.tokenization.special_tokens import BOS, EOS, PAD, UNK

Variables = Iterator[tuple[str, np.ndarray | np.generic]]

BINARY_VERSION, SPEC, SPEC_REVISION = 6, "TransformerSpec", 7
# CTranslate2's enum values for dtypes and for activations.
TYPES = {"float32": 0, "int8": 1, "int16": 2, "int32": 3}
ACTIVATIONS = {"relu": 0, "gelu_accurate": 1, "swish": 2, "gelu": 3, "tanh": 5}

# The shared embedding is stored once, under the name that its other uses point to.
EMBEDDING = "decoder/embeddings/weight"
SOURCE_EMBEDDING, OUTPUT_PROJECTION = "encoder/embeddings_0/weight", "decoder/projection/weight"


class Weights(NamedTuple):
    """A model directory's weights, and the precision to convert its matrices to."""

    tensors: LazyWeights
    bit_count: int | None  # of each int8 value; None for fp32

    def convert_matrix(self, ct2_names: list[str], fairseq_names: list[str]) -> Variables:
        """Stack the matrices `fairseq_names`, and split their rows equally among `ct2_names`."""
        if self.bit_count:
            # CTranslate2 would make several fp32 copies of all weights to quantize them.
            max_value = np.float32(2 ** (self.bit_count - 1) - 1)
            blocks = chain.from_iterable(map(self.tensors.iter_row_blocks, fairseq_names))
            values, scales = zip(*(_quantize_rows(rows, max_value) for rows in blocks), strict=True)
            blocks_by_suffix = {"_scale": scales, "": values}
        else:
            blocks_by_suffix = {"": tuple(self.tensors[name] for name in fairseq_names)}
        for suffix, arrays in blocks_by_suffix.items():
            parts = np.split(np.concatenate(arrays), len(ct2_names))
            yield from zip((name + suffix for name in ct2_names), parts, strict=True)


class Block(NamedTuple):
    name: str  # CTranslate2's
    norm: str  # fairseq's name, as in `linears`
    linears: list[list[str]]  # each of CTranslate2's linear layers merges one or more


SELF_ATTENTION = Block(
    "self_attention",
    "self_attn_layer_norm",
    [["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], ["self_attn.out_proj"]],
)
SOURCE_ATTENTION = Block(
    "attention",
    "encoder_attn_layer_norm",
    [
        ["encoder_attn.q_proj"],
        ["encoder_attn.k_proj", "encoder_attn.v_proj"],
        ["encoder_attn.out_proj"],
    ],
)
FEED_FORWARD = Block("ffn", "final_layer_norm", [["fc1"], ["fc2"]])
BLOCKS = {
    "encoder": [SELF_ATTENTION, FEED_FORWARD],
    "decoder": [SELF_ATTENTION, SOURCE_ATTENTION, FEED_FORWARD],
}


def build_model_files(
    directory: ModelDirectory, weight_bits: int | None = None, tokens: list[str] | None = None
) -> dict[str, bytes]:
    """Return the `files` of a `ctranslate2.Translator`.

    With `weight_bits`, matrices are quantized to that many bits, and stored as int8. `tokens` has
    the string of each id, which by default is the id in decimal.
    """
    config = directory.config
    if config.activation not in ACTIVATIONS:
        raise UnsupportedError(f"CTranslate2 has no --activation-fn {config.activation}")
    if config.pointer:
        raise UnsupportedError("CTranslate2 has no pointer, as --copy and --lexicon add")
    if config.decoder.doubled_layers:
        raise UnsupportedError("CTranslate2 has no layers like swcm's")
    variables = _convert_weights(Weights(directory.open_weights(), weight_bits), config)
    ties = {SOURCE_EMBEDDING: config.tie_target, OUTPUT_PROJECTION: config.tie_output}
    aliases = [name for name, is_tied in ties.items() if is_tied]
    tokens = tokens or list(map(str, range(config.vocab_size)))
    special_ids = {"bos": BOS, "eos": EOS, "unk": UNK, "decoder_start": config.start_token}
    settings: dict[str, object] = {
        f"{name}_token": tokens[index] for name, index in special_ids.items()
    }
    settings["layer_norm_epsilon"] = config.norm_eps
    if not config.supports_fp16:
        settings["requires_float32_activations"] = True
    source_settings = {
        "add_source_bos": False,
        "add_source_eos": False,
    }  # sources have their affixes
    return {
        "model.bin": b"".join(_serialize_variables(list(variables), aliases)),
        "config.json": json.dumps(settings | source_settings).encode(),
        "shared_vocabulary.json": json.dumps(tokens).encode(),
    }


def _convert_weights(weights: Weights, config: ModelConfig) -> Variables:
    if config.tie_target:
        yield from weights.convert_matrix([EMBEDDING], ["encoder.embed_tokens.weight"])
    else:
        yield from weights.convert_matrix([SOURCE_EMBEDDING], ["encoder.embed_tokens.weight"])
        yield from weights.convert_matrix([EMBEDDING], ["decoder.embed_tokens.weight"])
    yield from _convert_stack(weights, "encoder", config, config.encoder)
    yield from _convert_stack(weights, "decoder", config, config.decoder)
    if not config.tie_output:
        yield from weights.convert_matrix([OUTPUT_PROJECTION], ["decoder.output_projection.weight"])
    if config.scale_output:
        yield "decoder/scale_outputs", np.float32(config.width**-0.5)
    if config.output_bias:
        yield "decoder/projection/bias", weights.tensors["output_bias"]


def _quantize_rows(rows: np.ndarray, max_value: np.float32) -> tuple[np.ndarray, np.ndarray]:
    """Return `rows` in int8, as CTranslate2 would round them, and each row's scale."""
    max_magnitudes = np.abs(rows).max(1)
    if not np.isfinite(max_magnitudes).all():
        raise UserError(NOT_FINITE)
    scales = max_value / np.where(max_magnitudes > 0, max_magnitudes, max_value)
    rows *= scales[:, None]
    return np.rint(rows, out=rows).astype(np.int8), scales


def _convert_stack(
    weights: Weights, side: str, model: ModelConfig, stack: StackConfig
) -> Variables:
    yield f"{side}/num_heads", np.int16(stack.heads)
    yield f"{side}/pre_norm", np.int8(stack.pre_norm)
    yield f"{side}/activation", np.int8(ACTIVATIONS[model.activation])
    yield f"{side}/scale_embeddings", np.int8(model.scale_embedding)
    if stack.positions != "relative":
        table = _build_position_table(weights, side, model.width, stack)
        yield f"{side}/position_encodings/encodings", table
    for norm in ("layernorm_embedding", "layer_norm"):
        if f"{side}.{norm}.weight" in weights.tensors:
            yield from _convert_norm(weights, f"{side}.{norm}", f"{side}/{norm}")
    for layer in range(stack.layers):
        for block in BLOCKS[side]:
            ct2_name = f"{side}/layer_{layer}/{block.name}"
            yield from _convert_block(weights, f"{side}.layers.{layer}", ct2_name, block, model)
            if block is SELF_ATTENTION and stack.positions == "relative":
                table = weights.tensors[f"{side}.position_bias.weight"]
                yield f"{ct2_name}/relative_attention_bias", table
                yield f"{ct2_name}/relative_attention_max_distance", np.int32(stack.max_distance)


def _convert_block(
    weights: Weights, layer_name: str, ct2_name: str, block: Block, model: ModelConfig
) -> Variables:
    yield from _convert_norm(weights, f"{layer_name}.{block.norm}", f"{ct2_name}/layer_norm")
    if block is not FEED_FORWARD and not model.scale_attention:
        yield f"{ct2_name}/queries_scale", np.float32(1)
    for index, parts in enumerate(block.linears):
        is_gated = parts == ["fc1"] and model.gated_activation
        names = [f"{ct2_name}/linear_{index}{suffix}" for suffix in ["", "_noact"][: 1 + is_gated]]
        yield from weights.convert_matrix(
            [f"{name}/weight" for name in names], [f"{layer_name}.{part}.weight" for part in parts]
        )
        if model.linear_bias:
            bias = np.concatenate([weights.tensors[f"{layer_name}.{part}.bias"] for part in parts])
            biases = np.split(bias, len(names))
            yield from zip((f"{name}/bias" for name in names), biases, strict=True)


def _convert_norm(weights: Weights, fairseq_name: str, ct2_name: str) -> Variables:
    yield f"{ct2_name}/gamma", weights.tensors[f"{fairseq_name}.weight"]
    if (
        bias := weights.tensors.get(f"{fairseq_name}.bias")
    ) is not None:  # without one, it is an RMSNorm
        yield f"{ct2_name}/beta", bias


def _build_position_table(
    weights: Weights, side: str, width: int, stack: StackConfig
) -> np.ndarray:
    """Return [positions, width]. CTranslate2's sinusoids start one position before fairseq's."""
    first_position, half = PAD + 1, width // 2
    if stack.positions in ("learned", "fixed"):
        return weights.tensors[f"{side}.embed_positions.weight"][first_position:]
    table = np.zeros((stack.max_positions, width), np.float32)
    if stack.positions == "sinusoidal":
        frequencies = np.exp(np.arange(half) * -math.log(10_000) / max(half - 1, 1))
        angles = np.outer(first_position + np.arange(len(table)), frequencies)
        table[:, : 2 * half] = np.hstack([np.sin(angles), np.cos(angles)])
    return table


def _serialize_variables(
    variables: list[tuple[str, np.ndarray | np.generic]], aliases: list[str]
) -> Iterator[bytes | memoryview]:
    yield struct.pack("=I", BINARY_VERSION) + _pack_string(SPEC)
    yield struct.pack("=II", SPEC_REVISION, len(variables))
    for name, value in variables:
        shape = struct.pack(f"=B{value.ndim}I", value.ndim, *value.shape)
        yield _pack_string(name) + shape + struct.pack("=BI", TYPES[value.dtype.name], value.nbytes)
        yield np.ascontiguousarray(value).data
    yield struct.pack("=I", len(aliases))
    yield from (_pack_string(alias) + _pack_string(EMBEDDING) for alias in aliases)


def _pack_string(text: str) -> bytes:
    return struct.pack("=H", len(text) + 1) + text.encode() + b"\0"
