"""The output projection and label-smoothed cross-entropy, without materializing all logits.

Each chunk of tokens is projected, its logits are overwritten with their gradient, and two more
matmuls propagate that to the hidden states and the embedding, all in the forward pass.

fairseq spreads eps over the V - 1 wrong classes. With u = eps / (V - 1) and c = 1 - eps - u:
    nll     = logsumexp(z) - z[target]
    loss    = c * nll + u * (V * logsumexp(z) - sum(z))
    d loss  = softmax(z) - u - c * onehot(target)         because c + u * V = 1

With a pointer, p = (1 - g) * (softmax(z)[target] + exp(s)), where s is the copy score. Smoothing
applies only to the softmax. With r the softmax's fraction of that sum, c becomes c * r in `d loss`:
    d loss  = (c * r + u * V) * softmax(z) - u - c * r * onehot(target),  d s = -c * (1 - r)
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl, uses_triton
from trunsum.kernels.gradients import get_gradient_buffer, use_side_stream
from trunsum.kernels.linear import add_weight_gradient, apply_linear, compute_input_gradient
from trunsum.tokenization.special_tokens import PAD

# Logits in a chunk. A GPU is fastest with few large matmuls, and a CPU if the chunk fits its cache.
GPU_CHUNK, CPU_CHUNK = 2**27, 2**22
COLUMNS = 4096


class PointerOutput(NamedTuple):
    """The pointer's terms in each target token's probability. Both are [tokens]."""

    log_odds: Tensor  # of copying: the gate's logit
    copy_log_probs: Tensor  # of the target, given that a token is copied


def compute_vocabulary_loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    smoothing: float,
    loss_scale: Tensor | float = 1.0,
    pointer_output: PointerOutput | None = None,
    bias: Tensor | None = None,
    trained_rows: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and each token's loss and nll as [2, tokens] with no gradient.

    Args:
        hidden: [tokens, width].
        weight: The output projection, [vocabulary, width].
        targets: [tokens]. PAD targets are ignored.
        smoothing: The label smoothing, eps.
        loss_scale: The factor by which the caller will multiply the loss. It changes no result,
            and is needed in the forward pass so that small fp16 gradients do not round to zero.
        pointer_output: From the model's pointer, if it has one.
        bias: Is added to the logits, and gets no gradient.
        trained_rows: For a frozen `weight`: some ids, and `weight[ids]`, which gets a gradient.
    """
    needs_grad = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad)
    if not isinstance(loss_scale, Tensor):
        loss_scale = torch.full((), loss_scale, device=hidden.device)
    scale = loss_scale if needs_grad else None
    copy_scores = (
        pointer_output.log_odds + pointer_output.copy_log_probs if pointer_output else None
    )
    row_ids, rows = trained_rows or (None, weight)
    loss, losses = _VocabularyLoss.apply(
        hidden, rows, copy_scores, targets, smoothing, scale, bias, weight.detach(), row_ids
    )
    if not pointer_output:
        return loss, losses
    gate_nll = F.softplus(pointer_output.log_odds) * (targets != PAD)  # -log(1 - g)
    gate_loss = _compute_smoothing_weights(smoothing, len(weight))[0] * gate_nll
    return loss + gate_loss.sum(), losses + torch.stack([gate_loss, gate_nll]).detach()


def _compute_smoothing_weights(smoothing: float, class_count: int) -> tuple[float, float]:
    """Return c and u of the module's docstring."""
    uniform = smoothing / (class_count - 1)
    return 1 - smoothing - uniform, uniform


def replace_logits_with_gradient(
    logits: Tensor,
    targets: Tensor,
    copy_scores: Tensor | None,
    smoothing: float,
    scale: Tensor | None,
) -> Tensor:
    """Return loss and nll as [2, tokens], and overwrite `logits` with `scale * d loss`.

    If `scale` is None, the contents of `logits` are undefined afterwards.
    """
    token_count, class_count = logits.shape
    confidence, uniform = _compute_smoothing_weights(smoothing, class_count)
    if uses_triton(logits.device):
        losses = logits.new_empty(token_count, 2, dtype=torch.float32)
        settings = confidence, uniform, scale, PAD, class_count, COLUMNS
        _compute_row_kernel[(token_count,)](
            logits, targets, copy_scores, losses, *settings, num_warps=8
        )
        return losses.T

    targets = targets[:, None]
    z = logits.to(torch.promote_types(logits.dtype, torch.float32))  # in fp32, the same tensor
    z -= z.amax(1, keepdim=True)
    target_logit, logit_sum = z.gather(1, targets), z.sum(1, keepdim=True)
    sum_exp = z.exp_().sum(1, keepdim=True)
    nll, target_weight = sum_exp.log() - target_logit, torch.full_like(target_logit, confidence)
    if copy_scores is not None:
        target_weight *= (-nll - copy_scores[:, None]).sigmoid()
        nll = -torch.logaddexp(-nll, copy_scores[:, None])
    loss = confidence * nll + uniform * (class_count * sum_exp.log() - logit_sum)
    token_mask = (targets != PAD).to(z.dtype)
    if scale is not None:
        factor = token_mask * scale
        z.mul_(factor * (target_weight + uniform * class_count) / sum_exp)
        z.scatter_add_(1, targets, -target_weight * factor)
        torch.sub(z, uniform * factor, out=logits)
    return (torch.cat([loss, nll], 1) * token_mask).T


@jit_kernel("targets")  # part of a larger buffer, so its alignment varies
def _compute_row_kernel(
    logits: tl.tensor,
    targets: tl.tensor,
    copy_scores: tl.tensor,  # None without a pointer
    losses_out: tl.tensor,  # [tokens, 2]
    confidence: float,
    uniform: float,
    scale: tl.tensor,
    PAD: tl.constexpr,
    CLASSES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    row = logits + token * CLASSES
    target = tl.load(targets + token).to(tl.int32)
    token_mask = tl.where(target == PAD, 0.0, 1.0)

    # One pass computes logsumexp(z), by rescaling the sum whenever the maximum rises.
    running_max = tl.full((), float("-inf"), tl.float32)
    sum_exp = tl.zeros((), tl.float32)
    logit_sums = tl.zeros((COLUMNS,), tl.float32)
    target_logit = tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, CLASSES, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        z = tl.load(row + column, column < CLASSES, 0.0).to(tl.float32)
        logit_sums += z
        target_logit += tl.where(column == target, z, 0.0)
        z = tl.where(column < CLASSES, z, float("-inf"))
        new_max = tl.maximum(running_max, tl.max(z, 0))
        sum_exp = sum_exp * tl.exp(running_max - new_max) + tl.sum(tl.exp(z - new_max), 0)
        running_max = new_max
    log_sum_exp = running_max + tl.log(sum_exp)
    nll, target_weight = log_sum_exp - tl.sum(target_logit, 0), confidence
    if copy_scores is not None:
        copy_score = tl.load(copy_scores + token)
        target_weight = confidence * tl.sigmoid(-nll - copy_score)
        nll = -tl.maximum(-nll, copy_score) - tl.log(1 + tl.exp(-tl.abs(nll + copy_score)))
    loss = confidence * nll + uniform * (CLASSES * log_sum_exp - tl.sum(logit_sums, 0))
    tl.store(losses_out + 2 * token, loss * token_mask)
    tl.store(losses_out + 2 * token + 1, nll * token_mask)

    if scale is not None:
        factor = tl.load(scale) * token_mask
        for start in range(0, CLASSES, COLUMNS):
            column = start + tl.arange(0, COLUMNS)
            z = tl.load(row + column, column < CLASSES, float("-inf")).to(tl.float32)
            grad = (target_weight + uniform * CLASSES) * tl.exp(z - log_sum_exp) - uniform
            grad -= tl.where(column == target, target_weight, 0.0)
            tl.store(row + column, grad * factor, column < CLASSES)


class _VocabularyLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        rows: Tensor,  # those of `weight` that get a gradient: all, unless `row_ids` is given
        copy_scores: Tensor | None,
        targets: Tensor,
        smoothing: float,
        scale: Tensor | None,
        bias: Tensor | None,
        weight: Tensor,
        row_ids: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        token_count = len(hidden)
        chunk_count = ceil_div(token_count * len(weight), CPU_CHUNK if hidden.is_cpu else GPU_CHUNK)
        chunk_size = 64 * ceil_div(
            token_count, 64 * chunk_count
        )  # complete tiles, and aligned pointers
        losses = hidden.new_empty(
            2, token_count, dtype=torch.promote_types(hidden.dtype, torch.float32)
        )
        grad_hidden, grad_weight = torch.empty_like(hidden), None
        for start in range(0, token_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            logits = apply_linear(hidden[chunk], weight, bias)
            chunk_inputs = targets[chunk], None if copy_scores is None else copy_scores[chunk]
            losses[:, chunk] = replace_logits_with_gradient(logits, *chunk_inputs, smoothing, scale)
            if scale is not None:
                grad_hidden[chunk] = compute_input_gradient(logits, weight)
            if scale is not None and ctx.needs_input_grad[1]:
                grad_logits = logits if row_ids is None else logits.index_select(1, row_ids)
                grad_weight = add_weight_gradient(grad_weight, grad_logits, hidden[chunk])
        grad_copy_scores = None
        if copy_scores is not None:  # 1 - r is exp(s + nll)
            confidence = _compute_smoothing_weights(smoothing, len(weight))[0]
            grad_copy_scores = torch.where(
                targets == PAD, 0, -confidence * (copy_scores + losses[1]).exp()
            )
        ctx.save_for_backward(grad_hidden, grad_copy_scores, scale)
        ctx.grad_weight = [grad_weight]  # backward pops it, so that autograd need not copy it
        ctx.buffer = get_gradient_buffer(rows)
        ctx.mark_non_differentiable(losses)
        return losses[0].sum(), losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad_hidden, grad_copy_scores, scale), grad_weight = (
            ctx.saved_tensors,
            ctx.grad_weight.pop(),
        )
        remaining_scale = grads[0] / scale
        grad_copy_scores = None if grad_copy_scores is None else grad_copy_scores * grads[0]
        if ctx.buffer is not None:
            with use_side_stream(grad_weight, remaining_scale):
                ctx.buffer.addcmul_(grad_weight, remaining_scale.to(grad_weight.dtype))
            grad_weight = None
        elif grad_weight is not None:
            grad_weight.mul_(remaining_scale)
        return grad_hidden * remaining_scale, grad_weight, grad_copy_scores, *[None] * 6
