"""Attention over packed sequences: the flash kernel, or PyTorch's padded attention."""

import contextlib
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from trunsum.kernels.backend import can_interpret_loops, uses_triton
from trunsum.kernels.dropout import apply_dropout
from trunsum.kernels.flash import compute_flash_attention, split_projections
from trunsum.kernels.linear import LinearFunction, uses_onednn
from trunsum.kernels.packing import Packed

# All but cuDNN, which builds a plan for every new shape: nearly every batch or step here.
SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MIN_PER_HEAD_LENGTH = 400  # tokens


def compute_attention(
    projections: Sequence[Tensor],
    queries: Packed,
    keys: Packed,
    causal: bool,
    dropout_rate: float,
    scale: float | None = None,
    position_bias: Tensor | None = None,
    biases: Sequence[Tensor | None] = (),
    overwrite_kv: bool = False,
) -> Tensor:
    """Return [query tokens, heads, head width].

    Args:
        projections: q, k and v, in that order, merged into any number of tensors of
            [tokens, parts, heads, head width].
        queries: The layout of the query tokens.
        keys: The layout of the key tokens. Sequence i of `queries` attends to sequence i of `keys`.
        causal: Whether to mask later positions.
        dropout_rate: Of the attention weights.
        scale: The factor of q k^T. The default is 1 / sqrt(head width).
        position_bias: For self-attention, [heads, 2 * max_distance + 1]. It is added to the scaled
            scores, at index clamp(key position - query position) + max_distance.
        biases: Only if `uses_flash`: for each of `projections`, None, or a bias that was added to
            it without a gradient. The kernel computes that gradient.
        overwrite_kv: Whether the backward pass may overwrite the last of two `projections`, k and
            v, with its gradient. Its rows may then have any stride.
    """
    projection = projections[0]
    if uses_flash(projection.device, projection.dtype, projection.size(3)):
        return compute_flash_attention(
            projections,
            queries,
            keys,
            causal,
            dropout_rate,
            scale,
            position_bias,
            biases,
            overwrite_kv,
        )

    q, k, v = split_projections(projections)
    q, k, v = (padded.transpose(1, 2) for padded in (queries.pad(q), keys.pad(k), keys.pad(v)))
    mask = None if causal else keys.key_mask  # a causal mask already hides right padding
    if position_bias is not None:
        # In fp32, because the gradient of one distance is a sum over many positions.
        bias = _expand_position_bias(position_bias.float(), keys.max_seqlen, causal).to(q.dtype)
        mask, causal = bias if mask is None else bias + _to_additive_mask(mask, q.dtype), False
    if (
        not causal
        and uses_onednn(q)
        and queries.max_seqlen * keys.max_seqlen >= MIN_PER_HEAD_LENGTH**2
    ):
        output = _attend_per_head(q, k, v, mask, dropout_rate, scale)
    else:
        output = compute_padded_attention(q, k, v, mask, dropout_rate, causal, scale)
    return queries.unpad(output.transpose(1, 2))


def compute_padded_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_rate: float = 0.0,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attend over [sequences, heads, length, head width].

    `mask` is either boolean, and True for visible keys, or is added to the scaled scores.
    """
    # PyTorch's fused CPU kernel is slow in bf16, and has neither dropout nor a gradient for `mask`.
    has_mask_gradient = mask is not None and mask.requires_grad
    if q.is_cpu and (q.dtype == torch.bfloat16 or dropout_rate or has_mask_gradient):
        return _attend_with_bmm(q, k, v, mask, dropout_rate, causal, scale)
    with sdpa_kernel(SDPA_BACKENDS) if q.is_cuda else contextlib.nullcontext():
        return F.scaled_dot_product_attention(
            q, k, v, mask, dropout_rate, is_causal=causal, scale=scale
        )


def _expand_position_bias(position_bias: Tensor, length: int, causal: bool) -> Tensor:
    """[heads, distances] -> [1, heads, queries, keys]. With `causal`, later keys get -inf."""
    max_distance = position_bias.size(1) // 2
    distances = torch.arange(1 - length, length, device=position_bias.device)
    diagonals = position_bias[:, distances.clamp(-max_distance, max_distance) + max_distance]
    if causal:
        diagonals = diagonals.masked_fill(distances > 0, -torch.inf)
    return diagonals.unfold(1, length, 1).flip(1).contiguous()[None]


def _to_additive_mask(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return mask.to(dtype).log() if mask.dtype == torch.bool else mask


def _scale_queries(q: Tensor, scale: float | None) -> Tensor:
    return q if scale == 1 else q * (q.size(3) ** -0.5 if scale is None else scale)


def _attend_per_head(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout_rate: float, scale: float | None
) -> Tensor:
    """For long fp32 sequences on a CPU, oneDNN's speed outweighs the cost of a call per head."""
    operands = [x.flatten(0, 1) for x in (_scale_queries(q, scale), k, v)]
    biases = [None] * len(operands[0])
    if mask is not None:
        biases = list(_to_additive_mask(mask, q.dtype).expand(*q.shape[:2], -1, -1).flatten(0, 1))
    multiply, heads = LinearFunction.apply, []
    for query, key, value, bias in zip(*operands, biases, strict=True):
        if bias is None or len(bias) == 1:  # the same for every query, so oneDNN can add it
            scores = multiply(query, key.contiguous(), None if bias is None else bias[0])
        else:
            scores = multiply(query, key.contiguous(), None).add_(bias)
        weights = apply_dropout(scores.softmax(1), dropout_rate)
        heads.append(multiply(weights, value.contiguous().T, None))
    return torch.stack(heads).unflatten(0, q.shape[:2])


def _attend_with_bmm(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_rate: float,
    causal: bool,
    scale: float | None,
) -> Tensor:
    scores = _scale_queries(q, scale) @ k.mT  # [sequences, heads, queries, keys]
    if causal:
        mask = torch.ones(scores.shape[2:], dtype=torch.bool).tril()
    if mask is not None:
        scores += _to_additive_mask(mask, scores.dtype)
    return apply_dropout(scores.softmax(3), dropout_rate) @ v


def uses_flash(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    if not uses_triton(device) or head_width > 128:
        return False
    if device.type != "cuda":  # Triton's interpreter, whose `tl.dot` cannot read bf16
        return dtype != torch.bfloat16 and can_interpret_loops()
    return dtype != torch.float32 and torch.cuda.get_device_capability(device) >= (8, 0)
