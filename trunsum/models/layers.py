"""The Transformer layer and its submodules.

Two fusions shape the interfaces. A sublayer returns its output without the last bias, which the
next kernel adds at no cost. And each residual addition runs in one kernel with the norm that
follows it, which in a pre-norm stack belongs to the next sublayer; see `ResidualStream`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch.nn.functional as F
from torch import Tensor, nn

from trunsum.kernels.add_norm import add_norm
from trunsum.kernels.attention import uses_flash
from trunsum.kernels.bias_activation import apply_bias_activation
from trunsum.kernels.gradients import get_gradient_buffer
from trunsum.kernels.linear import apply_linear
from trunsum.models.config import ModelConfig, StackConfig

# A sublayer's output, and the bias that it lacks, if any.
DeferredOutput = tuple[Tensor, Tensor | None]


class ResidualStream(NamedTuple):
    """The hidden states between sublayers: `residual + dropout(update + bias)`, not yet summed."""

    residual: Tensor  # [tokens, width]
    update: Tensor | None = None  # the last sublayer's output; None if no addition is pending
    bias: Tensor | None = None  # [width]: the bias that `update` lacks


class AttentionContext(Protocol):
    """Computes attention: over a packed batch in training, or over a cache in decoding."""

    def attend_self(self, module: "SelfAttention", qkv: Tensor, /) -> Tensor:
        """[tokens, 3, heads, head width] -> [tokens, heads, head width]"""

    def attend_source(self, module: "SourceAttention", q: Tensor, /) -> Tensor:
        """[tokens, heads, head width] -> [tokens, heads, head width]"""


class Layer(nn.Module):
    """An encoder or decoder layer.

    The attribute names are fairseq's state-dict keys. Their order fixes both the random draws of
    initialization and the layout of the optimizer state in checkpoints.
    """

    def __init__(
        self, model: ModelConfig, stack: StackConfig, is_decoder: bool, has_middle_ffn: bool
    ) -> None:
        super().__init__()
        self.activation, self.activation_dropout = model.activation, model.activation_dropout
        self.pre_norm, self.is_decoder = stack.pre_norm, is_decoder
        self.has_middle_ffn, self.is_gated = has_middle_ffn, model.gated_activation
        self.self_attn = SelfAttention(model, stack)
        self.self_attn_layer_norm = AddNorm(model)
        if has_middle_ffn:
            self.middle_fc1, self.middle_fc2 = _build_feed_forward(model, stack)
            self.middle_layer_norm = AddNorm(model)
        if is_decoder:
            self.encoder_attn = SourceAttention(model, stack)
            self.encoder_attn_layer_norm = AddNorm(model)
        self.fc1, self.fc2 = _build_feed_forward(model, stack)
        self.final_layer_norm = AddNorm(model)

    def forward(self, x: ResidualStream, context: AttentionContext) -> ResidualStream:
        run, feed_forward = self._run_sublayer, self._apply_feed_forward
        x = run(x, self.self_attn_layer_norm, self.self_attn, context)
        if self.has_middle_ffn:
            x = run(x, self.middle_layer_norm, feed_forward, self.middle_fc1, self.middle_fc2)
        if self.is_decoder:
            x = run(x, self.encoder_attn_layer_norm, self.encoder_attn, context)
        return run(x, self.final_layer_norm, feed_forward, self.fc1, self.fc2)

    def _run_sublayer(
        self,
        stream: ResidualStream,
        norm: nn.Module,
        sublayer: Callable[..., DeferredOutput],
        *arguments: object,
    ) -> ResidualStream:
        """Apply `sublayer(hidden, *arguments)` with its residual connection and its norm."""
        if self.pre_norm:
            residual, normalized = norm(*stream)
            return ResidualStream(residual, *sublayer(normalized, *arguments))
        _, normalized = norm(stream.residual, *sublayer(stream.residual, *arguments))
        return ResidualStream(normalized)

    def _apply_feed_forward(self, x: Tensor, fc1: nn.Module, fc2: nn.Module) -> DeferredOutput:
        dropout_rate = self.activation_dropout if self.training else 0.0
        x, bias = project_deferring_bias(fc1, x)
        x = apply_bias_activation(x, bias, self.activation, dropout_rate, self.is_gated)
        return project_deferring_bias(fc2, x)


class SelfAttention(nn.Module):
    def __init__(self, model: ModelConfig, stack: StackConfig) -> None:
        super().__init__()
        self.head_count, self.scale = stack.heads, None if model.scale_attention else 1.0
        self.qkv_proj = _build_input_projection(model, stack, 3)
        self.out_proj = _build_output_projection(model, stack)

    def forward(self, x: Tensor, context: AttentionContext) -> DeferredOutput:
        """[tokens, width] -> the output of the same shape, and the bias that it lacks."""
        qkv = self.qkv_proj(x).view(len(x), 3, self.head_count, -1)
        return project_deferring_bias(self.out_proj, context.attend_self(self, qkv).flatten(1))


class SourceAttention(nn.Module):
    """The decoder's cross-attention to the encoder's output."""

    def __init__(self, model: ModelConfig, stack: StackConfig) -> None:
        super().__init__()
        self.head_count, self.scale = stack.heads, None if model.scale_attention else 1.0
        self.q_proj = _build_input_projection(model, stack, 1)
        self.kv_proj = _build_input_projection(model, stack, 2)
        self.out_proj = _build_output_projection(model, stack)

    def forward(self, x: Tensor, context: AttentionContext) -> DeferredOutput:
        """[tokens, width] -> the output of the same shape, and the bias that it lacks."""
        q = self.q_proj(x).view(len(x), self.head_count, -1)
        return project_deferring_bias(self.out_proj, context.attend_source(self, q).flatten(1))

    def project_keys_and_values(self, memory: Tensor) -> Tensor:
        """[source tokens, width] -> [source tokens, 2, heads, head width]"""
        return self.kv_proj(memory).view(len(memory), 2, self.head_count, -1)


class AddNorm(nn.LayerNorm):
    """A norm that first completes the pending addition of a `ResidualStream`.

    It is a LayerNorm if it has a bias, and otherwise an RMSNorm.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.width, config.norm_eps, bias=not config.rms_norm)
        self.dropout_rate = config.dropout

    def forward(  # type: ignore[override]
        self, residual: Tensor, update: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return `residual + dropout(update + bias)`, before and after normalization."""
        if update is None and self.bias is None:
            return residual, F.rms_norm(residual, self.normalized_shape, self.weight, self.eps)
        if update is None:
            return residual, super().forward(residual)
        dropout_rate = self.dropout_rate if self.training else 0.0
        return add_norm(update, bias, residual, self.weight, self.bias, self.eps, dropout_rate)


class Linear(nn.Linear):
    """`nn.Linear` over `apply_linear`, which can leave the bias to a fused kernel.

    With `add_bias=False`, forward hooks also see the output without the bias.
    """

    def forward(self, x: Tensor, add_bias: bool = True) -> Tensor:
        return apply_linear(x, self.weight, self.bias if add_bias else None)

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # see `Transformer.from_weights`
            super().reset_parameters()


class AttentionProjection(Linear):
    """The projection to q, k or v, whose bias can get its gradient from the flash kernel."""

    def __init__(self, width: int, head_count: int, head_width: int, has_bias: bool) -> None:
        super().__init__(width, head_count * head_width, has_bias)
        self.head_width = head_width

    def forward(self, x: Tensor, add_bias: bool = True) -> Tensor:
        if add_bias and get_fused_bias(self) is not None:
            return apply_linear(x, self.weight, self.bias.detach())
        return super().forward(x, add_bias)


def is_fused_projection(projection: nn.Module) -> bool:
    """Return whether `projection` is trained in place, and its output goes to the flash kernel."""
    if not isinstance(projection, AttentionProjection):  # an adapter has replaced it
        return False
    weight = projection.weight
    is_in_place = get_gradient_buffer(weight) is not None
    return is_in_place and uses_flash(weight.device, weight.dtype, projection.head_width)


def get_fused_bias(projection: Linear) -> Tensor | None:
    """Return the bias of `projection` if it must be among the `biases` of `compute_attention`."""
    is_fused = is_fused_projection(projection) and get_gradient_buffer(projection.bias) is not None
    return projection.bias if is_fused else None


def project_deferring_bias(projection: nn.Module, x: Tensor) -> DeferredOutput:
    """Return `(output, bias)` such that `output + bias` is `projection(x)`.

    `projection` may be any module, such as an adapter around a `Linear`. Only a `Linear` can defer
    its bias; for others `bias` is None.
    """
    if isinstance(projection, Linear):
        return projection(x, add_bias=False), projection.bias
    return projection(x), None


def _build_feed_forward(model: ModelConfig, stack: StackConfig) -> tuple[Linear, Linear]:
    hidden_width = stack.ffn_width * (2 if model.gated_activation else 1)
    return (
        Linear(model.width, hidden_width, model.linear_bias),
        Linear(stack.ffn_width, model.width, model.linear_bias),
    )


def _build_input_projection(
    model: ModelConfig, stack: StackConfig, projection_count: int
) -> Linear:
    """Merge fairseq's q, k or v projections into one, initializing each as fairseq does."""
    head_count, head_width = projection_count * stack.heads, model.get_head_width(stack)
    projection = AttentionProjection(model.width, head_count, head_width, model.linear_bias)
    if not projection.weight.is_meta:
        for weight in projection.weight.detach().chunk(projection_count):
            nn.init.xavier_uniform_(weight, gain=1 / math.sqrt(2))
    return projection


def _build_output_projection(model: ModelConfig, stack: StackConfig) -> Linear:
    projection = Linear(stack.heads * model.get_head_width(stack), model.width, model.linear_bias)
    if not projection.weight.is_meta:
        nn.init.xavier_uniform_(projection.weight)
        if model.linear_bias:
            nn.init.zeros_(projection.bias)
    return projection
