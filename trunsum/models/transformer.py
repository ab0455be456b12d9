"""The encoder-decoder Transformer over packed sequences. It needs torch but not fairseq."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trunsum.kernels.attention import compute_attention, uses_flash
from trunsum.kernels.bias_activation import apply_bias_activation
from trunsum.kernels.embedding import apply_embedding
from trunsum.kernels.linear import apply_linear
from trunsum.kernels.memory_projection import project_memory
from trunsum.kernels.packing import Packed
from trunsum.models.config import ModelConfig, StackConfig
from trunsum.models.layers import (
    AddNorm,
    AttentionContext,
    Layer,
    ResidualStream,
    SelfAttention,
    SourceAttention,
    get_fused_bias,
    is_fused_projection,
)
from trunsum.models.pointer import Pointer
from trunsum.models.position_bias import RelativePositionBias
from trunsum.models.state_dict import Fp32Weights, register_state_dict_hooks
from trunsum.tokenization.special_tokens import EOS, PAD

FIRST_POSITION = PAD + 1  # fairseq numbers positions from the id after the padding id


class Transformer(nn.Module):
    """An encoder, a decoder, their shared embedding matrix, and optionally a pointer."""

    output_bias: Tensor | None  # Marian's; a buffer, because transformers does not train it either

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        shape, is_tied = (config.vocab_size, config.width), config.tie_output
        self.embed_tokens = _build_embedding(TiedEmbedding if is_tied else Embedding, *shape)
        self.embed_target = None if config.tie_target else _build_embedding(Embedding, *shape)
        # As an embedding, it is frozen and optimized like `embed_tokens`.
        self.embed_output = None if is_tied else _build_embedding(nn.Embedding, *shape)
        self.encoder = Stack(config, config.encoder, is_decoder=False)
        self.decoder = Stack(config, config.decoder, is_decoder=True)
        self.pointer = Pointer(config) if config.pointer else None
        output_bias = torch.zeros(config.vocab_size) if config.output_bias else None
        self.register_buffer("output_bias", output_bias)
        self.fp32_weights = Fp32Weights()
        register_state_dict_hooks(self)

    @classmethod
    def from_weights(cls, config: ModelConfig, weights: Mapping[str, Tensor]) -> Self:
        """Build a model in evaluation mode that uses the tensors of the state dict `weights`.

        Random initialization, which takes seconds for a large model, is avoided by building on the
        meta device. Initializers skip meta tensors, because some meta ops import torch._dynamo.
        """
        with torch.device("meta"):
            model = cls(config)
        model.load_state_dict(weights, assign=True)
        return model.eval()

    @classmethod
    def allocate(cls, config: ModelConfig) -> Self:
        """Build a model whose state dict the caller will fill, without drawing random numbers.

        Norms have their default weights. Every other entry is uninitialized memory.
        """
        with torch.device("meta"):
            model = cls(config)
        # `to_empty` would import SymPy, and would discard the sinusoids.
        tensors = chain(model.named_parameters(), model.named_buffers())
        weights = {name: torch.empty(x.shape, dtype=x.dtype) for name, x in tensors if x.is_meta}
        model.load_state_dict(weights, assign=True)
        for module in model.modules():
            if isinstance(module, nn.LayerNorm):
                module.reset_parameters()
        return model

    def encode(self, source: Packed) -> Tensor:
        """Return the encoder's output, called the memory: [source tokens, width]."""
        context = EncoderContext(source, self._attention_dropout, self.encoder.compute_bias())
        return self.encoder(self.embed_tokens(source.tokens), source.positions, context)

    def decode(self, source: Packed, memory: Tensor, decoder_input: Packed) -> Tensor:
        """Return the features that predict each next target token: [target tokens, width]."""
        options = self._attention_dropout, self.decoder.compute_bias()
        projected = self._project_memory(memory)
        context = DecoderContext(decoder_input, source, memory, projected, *options)
        embedded = self.embed_decoder_input(decoder_input.tokens, decoder_input.positions)
        return self.decoder(embedded, decoder_input.positions, context)

    def embed_decoder_input(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Embed the decoder's input, with `config.start_token` for the </s> at position 0."""
        if self.config.start_token != EOS:
            tokens = tokens.masked_fill(positions == 0, self.config.start_token)
        return (self.embed_target or self.embed_tokens)(tokens)

    @property
    def output_weight(self) -> Tensor:
        """[vocabulary, width]: the matrix that maps features to logits."""
        return (self.embed_tokens if self.embed_output is None else self.embed_output).weight

    def compute_logits(self, features: Tensor) -> Tensor:
        """[..., width] -> [..., vocabulary], without the pointer."""
        return apply_linear(features, self.output_weight, self.output_bias)

    def uses_flash(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Return whether every attention module would use the flash kernel in training."""
        config = self.config
        return all(
            uses_flash(device, dtype, config.get_head_width(stack))
            for stack in (config.encoder, config.decoder)
        )

    def _project_memory(self, memory: Tensor) -> dict[SourceAttention, Tensor]:
        """Return the keys and values of the layers whose projections can be computed together."""
        modules: list[Any] = [layer.encoder_attn for layer in self.decoder.layers]
        modules = [module for module in modules if is_fused_projection(module.kv_proj)]
        if not modules:
            return {}
        weights = [module.kv_proj.weight for module in modules]
        biases = [module.kv_proj.bias for module in modules if self.config.linear_bias]
        return {
            module: kv.unflatten(1, (2, module.head_count, -1))
            for module, kv in zip(modules, project_memory(memory, weights, biases), strict=True)
        }

    @property
    def _attention_dropout(self) -> float:
        return self.config.attention_dropout if self.training else 0.0


class Stack(nn.Module):
    """The encoder or the decoder."""

    sinusoids: Tensor

    def __init__(self, model: ModelConfig, config: StackConfig, is_decoder: bool) -> None:
        super().__init__()
        self.config, self.dropout_rate = config, model.dropout
        self.embed_scale = math.sqrt(model.width) if model.scale_embedding else 1.0
        self.output_scale = model.width**-0.5 if model.scale_output and is_decoder else None
        self.position_bias = (
            RelativePositionBias(config, is_decoder) if config.positions == "relative" else None
        )
        row_count = FIRST_POSITION + config.max_positions
        if config.has_position_weights:
            self.embed_positions = _build_embedding(Embedding, row_count, model.width)
            self.embed_positions.requires_grad_(config.positions == "learned")
        elif config.positions == "sinusoidal":
            sinusoids = compute_sinusoids(row_count, model.width)
            self.register_buffer("sinusoids", sinusoids, persistent=False)
        self.layernorm_embedding = (
            nn.LayerNorm(model.width, model.norm_eps) if model.layernorm_embedding else None
        )
        self.layers = nn.ModuleList(
            Layer(model, config, is_decoder, has_middle_ffn=index in config.doubled_layers)
            for index in range(config.layers)
        )
        self.layer_norm = AddNorm(model) if config.pre_norm else None

    def forward(self, embedded: Tensor, positions: Tensor, context: AttentionContext) -> Tensor:
        """[tokens, width] -> [tokens, width]"""
        x = self._add_positions(embedded, positions)
        if self.training and self.dropout_rate:
            x = apply_bias_activation(x, None, "linear", self.dropout_rate)  # only the dropout
        stream = ResidualStream(x)
        for layer in self.layers:
            stream = layer(stream, context)
        x = stream.residual if self.layer_norm is None else self.layer_norm(*stream)[1]
        return x if self.output_scale is None else x * self.output_scale

    def compute_bias(self) -> Tensor | None:
        """Return the `position_bias` of `compute_attention` for all layers, if there is one."""
        return None if self.position_bias is None else self.position_bias()

    def _add_positions(self, embedded: Tensor, positions: Tensor) -> Tensor:
        x = embedded if self.embed_scale == 1 else embedded * self.embed_scale
        if self.config.has_position_weights:
            x = x + self.embed_positions(positions + FIRST_POSITION)
        elif self.config.positions == "sinusoidal":
            x = x + F.embedding(positions, self.sinusoids[FIRST_POSITION:])
        return x if self.layernorm_embedding is None else self.layernorm_embedding(x)


class Embedding(nn.Embedding):
    def forward(self, tokens: Tensor) -> Tensor:
        return apply_embedding(tokens, self.weight)


class TiedEmbedding(nn.Embedding):
    def forward(self, tokens: Tensor) -> Tensor:
        # On a CPU, a sparse gradient adds a few rows to the output layer's, not a whole matrix.
        # torch cannot add two sparse fp16 tensors there.
        is_sparse = tokens.is_cpu and self.weight.dtype != torch.float16
        return apply_embedding(tokens, self.weight, is_sparse)


@dataclass(frozen=True)
class EncoderContext:
    """The encoder's `AttentionContext` for a packed batch."""

    source: Packed
    dropout_rate: float
    position_bias: Tensor | None = None

    def attend_self(self, module: SelfAttention, qkv: Tensor) -> Tensor:
        biases = [get_fused_bias(module.qkv_proj)]
        options = self.dropout_rate, module.scale, self.position_bias, biases
        return compute_attention([qkv], self.source, self.source, False, *options)


@dataclass(frozen=True)
class DecoderContext:
    """The decoder's `AttentionContext` for a packed batch."""

    target: Packed
    source: Packed
    memory: Tensor
    projected_memory: Mapping[SourceAttention, Tensor]  # the other layers project `memory` later
    dropout_rate: float
    position_bias: Tensor | None = None

    def attend_self(self, module: SelfAttention, qkv: Tensor) -> Tensor:
        biases = [get_fused_bias(module.qkv_proj)]
        options = self.dropout_rate, module.scale, self.position_bias, biases
        return compute_attention([qkv], self.target, self.target, True, *options)

    def attend_source(self, module: SourceAttention, q: Tensor) -> Tensor:
        kv = self.projected_memory.get(module)
        biases = get_fused_bias(module.q_proj), get_fused_bias(module.kv_proj)
        options = self.dropout_rate, module.scale, None, biases, kv is not None
        kv = module.project_keys_and_values(self.memory) if kv is None else kv
        return compute_attention([q[:, None], kv], self.target, self.source, False, *options)


def compute_sinusoids(row_count: int, width: int) -> Tensor:
    """Return fairseq's position table: all sines, all cosines, and a zero if `width` is odd.

    It is on the CPU even in a meta model, because no state dict contains it.
    """
    half_width = width // 2
    log_ratio = math.log(10_000) / max(half_width - 1, 1)
    frequencies = torch.exp(torch.arange(half_width, device="cpu") * -log_ratio)
    angles = torch.arange(row_count, device="cpu")[:, None] * frequencies
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))


def _build_embedding(module_type: type[nn.Embedding], row_count: int, width: int) -> nn.Embedding:
    weight = torch.empty(row_count, width)
    if not weight.is_meta:
        weight.normal_().mul_(width**-0.5)
        weight[PAD] = 0
    return module_type.from_pretrained(weight, freeze=False, padding_idx=PAD)
