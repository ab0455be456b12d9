"""Flash attention (Dao et al., 2022) whose tiles cross the boundaries of packed sequences.

PyTorch's variable-length kernel allocates separate tiles to every sequence, so a sentence of 25
tokens costs as much as one of 128. Here a tile is any range of tokens, and each query is masked to
the span of keys in its sequence.

With s = scale * q k^T, p = softmax(s), o = p v and delta = sum(grad_o * o) along the head width:
    d s = p * (grad_o v^T - delta),  d q = scale * d s k,  d k = scale * d s^T q,  d v = p^T grad_o
One kernel sums over keys for d q and another over queries for d k and d v, so no atomic addition
makes a run nondeterministic.

A position bias is added to s by distance, and its gradient is the sum of each diagonal of d s.
Dropout applies to p where it multiplies v or grad_o, and to grad_o v^T.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl
from trunsum.kernels.dropout import apply_product_dropout, compute_drop_threshold, draw_factors
from trunsum.kernels.gradients import reduce_partial_gradients
from trunsum.kernels.packing import Packed

# A program handles ROWS queries (or keys) of one head, and loops over STRIDE keys (or queries).
# Of 11 settings timed on an H100, this was the fastest for sentences, leads and articles.
ROWS = 64
TILING = {"ROWS": ROWS, "STRIDE": 32, "num_warps": 4, "num_stages": 3}


def compute_flash_attention(
    projections: Sequence[Tensor],
    queries: Packed,
    keys: Packed,
    causal: bool,
    dropout_rate: float,
    scale: float | None,
    position_bias: Tensor | None,
    biases: Sequence[Tensor | None],
    overwrite_kv: bool,
) -> Tensor:
    """As `compute_attention`. Gradients are written merged, which saves concatenating them."""
    scale = projections[0].size(3) ** -0.5 if scale is None else scale
    options = causal, dropout_rate, scale, overwrite_kv
    biases = biases or [None] * len(projections)
    return _FlashAttention.apply(queries, keys, *options, position_bias, *biases, *projections)


def split_projections(projections: Sequence[Tensor]) -> list[Tensor]:
    """Return q, k and v, each [tokens, heads, head width]."""
    return [part for merged in projections for part in merged.unbind(1)]


@jit_kernel()
def _load_sequence_bounds(
    token: tl.tensor, token_count: int, sequence_ids: tl.tensor, other_cu_seqlens: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the start and end of each token's sequence in `other_cu_seqlens`."""
    sequence_id = tl.load(sequence_ids + tl.minimum(token, token_count - 1))
    return tl.load(other_cu_seqlens + sequence_id), tl.load(other_cu_seqlens + sequence_id + 1)


@jit_kernel()
def _compute_head_pointers(
    x: tl.tensor, token: tl.tensor, token_end: int, TOKEN_STRIDE: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return pointers to this program's head for `token`, [tokens, columns], and their mask."""
    column = tl.arange(0, 16 if WIDTH <= 16 else 32 if WIDTH <= 32 else 64 if WIDTH <= 64 else 128)
    pointers = (
        x + tl.program_id(1) * WIDTH + token.to(tl.int64)[:, None] * TOKEN_STRIDE + column[None, :]
    )
    return pointers, (token < token_end)[:, None] & (column < WIDTH)[None, :]


@jit_kernel()
def _load_head(
    x: tl.tensor, token: tl.tensor, token_end: int, TOKEN_STRIDE: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    pointers, mask = _compute_head_pointers(x, token, token_end, TOKEN_STRIDE, WIDTH)
    return tl.load(pointers, mask, 0.0)


@jit_kernel()
def _store_head(
    x: tl.tensor,
    token: tl.tensor,
    token_end: int,
    TOKEN_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    pointers, mask = _compute_head_pointers(x, token, token_end, TOKEN_STRIDE, WIDTH)
    tl.store(pointers, values, mask)


@jit_kernel()
def _store_column_sums(
    sums_out: tl.tensor,  # [tiles, heads, WIDTH], or None
    token: tl.tensor,
    token_end: int,
    TILE_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    """Store this tile's term of the gradient of a projection's bias."""
    if sums_out is not None:
        sums = tl.sum(tl.where((token < token_end)[:, None], values, 0.0), 0)
        tile = tl.program_id(0) + tl.arange(0, 1)
        _store_head(sums_out, tile, tl.num_programs(0), TILE_STRIDE, WIDTH, sums[None, :])


@jit_kernel()
def _compute_scores(
    row_vectors: tl.tensor,
    column_vectors: tl.tensor,
    token: tl.tensor,
    span_start: tl.tensor,
    span_end: tl.tensor,
    position_bias: tl.tensor,
    distance: tl.tensor,  # [ROWS, STRIDE]: key index - query index
    SCALE: tl.constexpr,
    MAX_DISTANCE: tl.constexpr,
) -> tl.tensor:
    """Return [ROWS, STRIDE], scaled for exp2, and -inf where `token` is outside a row's span."""
    scores = tl.dot(row_vectors, tl.trans(column_vectors)) * (SCALE * 1.4426950408889634)
    if position_bias is not None:
        center = position_bias + tl.program_id(1) * (2 * MAX_DISTANCE + 1) + MAX_DISTANCE
        bias = tl.load(center + tl.minimum(tl.maximum(distance, -MAX_DISTANCE), MAX_DISTANCE))
        scores += bias.to(tl.float32) * 1.4426950408889634
    is_visible = (token[None, :] >= span_start[:, None]) & (token[None, :] < span_end[:, None])
    return tl.where(is_visible, scores, float("-inf"))


@jit_kernel()
def _drop_weights(
    x: tl.tensor,
    factors: tl.tensor,  # one for each head and query, then one for each key
    query: tl.tensor,  # `query` and `key` broadcast to the shape of `x`
    key: tl.tensor,
    query_count: int,
    key_end: int,
    THRESHOLD: tl.constexpr,
) -> tl.tensor:
    if THRESHOLD > 0:
        query_factor = tl.load(
            factors + tl.program_id(1) * query_count + query, query < query_count, 0
        )
        key_factor = tl.load(factors + tl.num_programs(1) * query_count + key, key < key_end, 0)
        x = apply_product_dropout(x, query_factor, key_factor, THRESHOLD)
    return x


@jit_kernel()
def _sum_by_distance(
    tile: tl.tensor,  # [ROWS queries, STRIDE keys], where STRIDE <= ROWS
    first_distance: tl.tensor,  # of tile[0, 0]
    MAX_DISTANCE: tl.constexpr,
    BINS: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> tl.tensor:
    """Return [BINS]: the sum of the elements that each index of the position bias was added to."""
    diagonal = tl.arange(0, 2 * ROWS)  # from the bottom left corner
    row = ROWS - 1 - diagonal[:, None] + tl.arange(0, STRIDE)[None, :]
    skewed = tl.gather(tile, row & (ROWS - 1), 0)
    sums = tl.sum(tl.where((row >= 0) & (row < ROWS), skewed, 0.0), 1)
    min_distance = first_distance - (ROWS - 1)
    left_sum = tl.sum(tl.where(min_distance + diagonal <= -MAX_DISTANCE, sums, 0.0), 0)
    right_sum = tl.sum(tl.where(min_distance + diagonal >= MAX_DISTANCE, sums, 0.0), 0)
    distance = tl.arange(0, BINS) - MAX_DISTANCE
    index = distance - min_distance
    bins = tl.where(
        (index >= 0) & (index < 2 * ROWS), tl.gather(sums, index & (2 * ROWS - 1), 0), 0.0
    )
    bins = tl.where(distance == -MAX_DISTANCE, left_sum, bins)
    return tl.where(distance == MAX_DISTANCE, right_sum, bins)


@jit_kernel("token_count", "sequence_ids")
def _forward_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    position_bias: tl.tensor,
    factors: tl.tensor,
    out: tl.tensor,
    log_sums_out: tl.tensor,  # [heads, query tokens], to base 2
    sequence_ids: tl.tensor,
    key_cu_seqlens: tl.tensor,
    token_count: int,
    CAUSAL: tl.constexpr,
    SCALE: tl.constexpr,
    MAX_DISTANCE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    Q_STRIDE: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    query = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    span_start, span_end = _load_sequence_bounds(query, token_count, sequence_ids, key_cu_seqlens)
    if CAUSAL:
        span_end = tl.minimum(span_end, query + 1)
    loop_end = tl.max(span_end, 0)
    queries = _load_head(q, query, token_count, Q_STRIDE, WIDTH)
    running_max = tl.full((ROWS,), -1e30, tl.float32)  # finite, for rows with no visible key yet
    sum_exp = tl.zeros((ROWS,), tl.float32)
    accumulator = tl.zeros(queries.shape, tl.float32)
    for start in range(tl.min(span_start, 0), loop_end, STRIDE):
        key = start + tl.arange(0, STRIDE)
        keys, distance = (
            _load_head(k, key, loop_end, KV_STRIDE, WIDTH),
            key[None, :] - query[:, None],
        )
        scores = _compute_scores(
            queries, keys, key, span_start, span_end, position_bias, distance, SCALE, MAX_DISTANCE
        )
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - new_max[:, None]), tl.exp2(running_max - new_max)
        running_max, sum_exp = new_max, sum_exp * rescale + tl.sum(weights, 1)
        weights = _drop_weights(
            weights, factors, query[:, None], key[None, :], token_count, loop_end, THRESHOLD
        )
        values = _load_head(v, key, loop_end, KV_STRIDE, WIDTH)
        accumulator = tl.dot(weights.to(values.dtype), values, accumulator * rescale[:, None])
    sum_exp = tl.where(sum_exp == 0, 1.0, sum_exp)  # filler may have no keys at all
    _store_head(out, query, token_count, OUT_STRIDE, WIDTH, accumulator / sum_exp[:, None])
    tl.store(
        log_sums_out + tl.program_id(1) * token_count + query,
        running_max + tl.log2(sum_exp),
        query < token_count,
    )


@jit_kernel("token_count", "sequence_ids")
def _backward_query_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    position_bias: tl.tensor,
    factors: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    grad_out: tl.tensor,
    deltas_out: tl.tensor,  # [heads, query tokens]
    grad_q_out: tl.tensor,
    q_sums_out: tl.tensor,  # see `_store_column_sums`
    partial_sums_out: tl.tensor,  # [query tiles, heads, BINS], for `position_bias`; or None
    sequence_ids: tl.tensor,
    key_cu_seqlens: tl.tensor,
    token_count: int,
    BINS: tl.constexpr,
    CAUSAL: tl.constexpr,
    SCALE: tl.constexpr,
    MAX_DISTANCE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    Q_STRIDE: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    query = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    span_start, span_end = _load_sequence_bounds(query, token_count, sequence_ids, key_cu_seqlens)
    if CAUSAL:
        span_end = tl.minimum(span_end, query + 1)
    loop_end, statistic_offset = tl.max(span_end, 0), tl.program_id(1) * token_count + query
    queries = _load_head(q, query, token_count, Q_STRIDE, WIDTH)
    grad_outputs = _load_head(grad_out, query, token_count, OUT_STRIDE, WIDTH)
    outputs = _load_head(out, query, token_count, OUT_STRIDE, WIDTH)
    delta = tl.sum(grad_outputs.to(tl.float32) * outputs.to(tl.float32), 1)
    tl.store(deltas_out + statistic_offset, delta, query < token_count)
    # Rows past the last query get weights of 0, because `grad_bias` sums over rows.
    log_sum = tl.load(log_sums + statistic_offset, query < token_count, float("inf"))
    grad_q, grad_bias = tl.zeros(queries.shape, tl.float32), tl.zeros((BINS,), tl.float32)
    for start in range(tl.min(span_start, 0), loop_end, STRIDE):
        key = start + tl.arange(0, STRIDE)
        keys, values = (
            _load_head(k, key, loop_end, KV_STRIDE, WIDTH),
            _load_head(v, key, loop_end, KV_STRIDE, WIDTH),
        )
        distance = key[None, :] - query[:, None]
        scores = _compute_scores(
            queries, keys, key, span_start, span_end, position_bias, distance, SCALE, MAX_DISTANCE
        )
        grad_weights = tl.dot(grad_outputs, tl.trans(values))
        grad_weights = _drop_weights(
            grad_weights, factors, query[:, None], key[None, :], token_count, loop_end, THRESHOLD
        )
        grad_scores = tl.exp2(scores - log_sum[:, None]) * (grad_weights - delta[:, None])
        grad_q = tl.dot(grad_scores.to(keys.dtype), keys, grad_q)
        if partial_sums_out is not None:
            first_distance = start - tl.program_id(0) * ROWS
            grad_bias += _sum_by_distance(
                grad_scores, first_distance, MAX_DISTANCE, BINS, ROWS, STRIDE
            )
    if partial_sums_out is not None:
        program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        tl.store(partial_sums_out + program * BINS + tl.arange(0, BINS), grad_bias)
    grad_q = grad_q * SCALE
    _store_head(grad_q_out, query, token_count, Q_STRIDE, WIDTH, grad_q)
    _store_column_sums(q_sums_out, query, token_count, Q_STRIDE, WIDTH, grad_q)


@jit_kernel("token_count", "query_count", "sequence_ids")
def _backward_key_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    position_bias: tl.tensor,
    factors: tl.tensor,
    log_sums: tl.tensor,
    grad_out: tl.tensor,
    deltas: tl.tensor,
    grad_k_out: tl.tensor,
    grad_v_out: tl.tensor,
    k_sums_out: tl.tensor,  # see `_store_column_sums`
    v_sums_out: tl.tensor,
    sequence_ids: tl.tensor,
    query_cu_seqlens: tl.tensor,
    token_count: int,
    query_count: int,
    SUMS_STRIDE: tl.constexpr,
    CAUSAL: tl.constexpr,
    SCALE: tl.constexpr,
    MAX_DISTANCE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    Q_STRIDE: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    key = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    span_start, span_end = _load_sequence_bounds(key, token_count, sequence_ids, query_cu_seqlens)
    if CAUSAL:
        span_start = tl.maximum(span_start, key)
    loop_end = tl.max(span_end, 0)
    keys, values = (
        _load_head(k, key, token_count, KV_STRIDE, WIDTH),
        _load_head(v, key, token_count, KV_STRIDE, WIDTH),
    )
    grad_k, grad_v = tl.zeros(keys.shape, tl.float32), tl.zeros(keys.shape, tl.float32)
    for start in range(tl.min(span_start, 0), loop_end, STRIDE):
        query = start + tl.arange(0, STRIDE)
        statistic_offset = tl.program_id(1) * query_count + query
        queries = _load_head(q, query, loop_end, Q_STRIDE, WIDTH)
        grad_outputs = _load_head(grad_out, query, loop_end, OUT_STRIDE, WIDTH)
        log_sum = tl.load(log_sums + statistic_offset, query < loop_end, 0.0)
        delta = tl.load(deltas + statistic_offset, query < loop_end, 0.0)
        distance = key[:, None] - query[None, :]
        scores = _compute_scores(
            keys, queries, query, span_start, span_end, position_bias, distance, SCALE, MAX_DISTANCE
        )
        weights = tl.exp2(scores - log_sum[None, :])
        kept_weights = _drop_weights(
            weights, factors, query[None, :], key[:, None], query_count, token_count, THRESHOLD
        )
        grad_v = tl.dot(kept_weights.to(grad_outputs.dtype), grad_outputs, grad_v)
        grad_weights = tl.dot(values, tl.trans(grad_outputs))
        grad_scores = kept_weights * grad_weights - weights * delta[None, :]
        grad_k = tl.dot(grad_scores.to(queries.dtype), queries, grad_k)
    # No other program reads this tile of k and v, so the gradients may overwrite it.
    grad_k = grad_k * SCALE
    _store_head(grad_k_out, key, token_count, KV_STRIDE, WIDTH, grad_k)
    _store_head(grad_v_out, key, token_count, KV_STRIDE, WIDTH, grad_v)
    _store_column_sums(k_sums_out, key, token_count, SUMS_STRIDE, WIDTH, grad_k)
    _store_column_sums(v_sums_out, key, token_count, SUMS_STRIDE, WIDTH, grad_v)


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Packed,
        keys: Packed,
        causal: bool,
        dropout_rate: float,
        scale: float,
        overwrite_kv: bool,
        position_bias: Tensor | None,
        *tensors: Tensor,  # the projections' biases, then the projections
    ) -> Tensor:
        count = len(tensors) // 2
        ctx.biases, ctx.overwrite_kv = tensors[:count], overwrite_kv
        projections = [merged.contiguous() for merged in tensors[count:-1]]
        projections.append(tensors[-1] if overwrite_kv else tensors[-1].contiguous())
        q, k, v = split_projections(projections)
        token_count, head_count, width = q.shape
        out = q.new_empty(q.shape)
        log_sums = q.new_empty(head_count, token_count, dtype=torch.float32)
        factors = draw_factors(dropout_rate, head_count * token_count + len(k), q.device)
        position_bias = None if position_bias is None else position_bias.contiguous()
        ctx.layouts = queries, keys
        ctx.constants = TILING | {
            "CAUSAL": causal,
            "SCALE": scale,
            "MAX_DISTANCE": 0 if position_bias is None else position_bias.size(1) // 2,
            "THRESHOLD": compute_drop_threshold(dropout_rate),
            "Q_STRIDE": q.stride(0),
            "KV_STRIDE": k.stride(0),
            "OUT_STRIDE": head_count * width,
            "WIDTH": width,
        }
        spans = queries.sequence_ids, keys.cu_seqlens, token_count
        _forward_kernel[ceil_div(token_count, ROWS), head_count](
            q, k, v, position_bias, factors, out, log_sums, *spans, **ctx.constants
        )
        ctx.save_for_backward(out, log_sums, position_bias, factors, *projections)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        out, log_sums, position_bias, factors, *projections = ctx.saved_tensors
        queries, keys = ctx.layouts
        grad_projections = [torch.empty_like(merged) for merged in projections[:-1]]
        last = projections[-1]
        grad_projections.append(last.detach() if ctx.overwrite_kv else torch.empty_like(last))
        column_sums = [
            log_sums.new_empty(ceil_div(len(merged), ROWS), *merged.shape[1:])
            for merged in projections
        ]
        q_sums, k_sums, v_sums = (
            None if bias is None else part
            for bias, sums in zip(ctx.biases, column_sums, strict=True)
            for part in sums.unbind(1)
        )
        q, k, v = split_projections(projections)
        grad_q, grad_k, grad_v = split_projections(grad_projections)
        inputs = q, k, v, position_bias, factors
        shared_arguments = log_sums, grads[0].contiguous(), torch.empty_like(log_sums)

        grid, partial_sums, bin_count = (ceil_div(len(q), ROWS), q.size(1)), None, 1
        if ctx.needs_input_grad[6]:
            bin_count = 1 << position_bias.size(1).bit_length()
            partial_sums = log_sums.new_empty(*grid, bin_count)
        spans = queries.sequence_ids, keys.cu_seqlens, len(q)
        _backward_query_kernel[grid](
            *inputs,
            out,
            *shared_arguments,
            grad_q,
            q_sums,
            partial_sums,
            *spans,
            bin_count,
            **ctx.constants,
        )
        outputs = grad_k, grad_v, k_sums, v_sums
        sizes = keys.sequence_ids, queries.cu_seqlens, len(k), len(q), column_sums[-1].stride(0)
        _backward_key_kernel[ceil_div(len(k), ROWS), q.size(1)](
            *inputs, *shared_arguments, *outputs, *sizes, **ctx.constants
        )
        grad_bias = (
            None if partial_sums is None else partial_sums[..., : position_bias.size(1)].sum(0)
        )
        grad_biases = [
            None if bias is None else reduce_partial_gradients(sums.flatten(1)[:, None], [bias])[0]
            for bias, sums in zip(ctx.biases, column_sums, strict=True)
        ]
        return *[None] * 6, grad_bias, *grad_biases, *grad_projections
