"""Comparison of each Triton kernel with the plain op in fp32, forward and backward."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.data.batching import pad_sequences
from trunsum.doctor.finding import Finding
from trunsum.doctor.runtime import get_supported_precisions, select_device
from trunsum.kernels import backend
from trunsum.kernels.adam import AdamSettings, apply_adam_update
from trunsum.kernels.add_norm import add_norm
from trunsum.kernels.attention import compute_attention, uses_flash
from trunsum.kernels.bias_activation import ACTIVATIONS, apply_bias_activation
from trunsum.kernels.embedding import apply_embedding
from trunsum.kernels.gradients import accumulate_in_place
from trunsum.kernels.muon import apply_muon_update
from trunsum.kernels.packing import Packed
from trunsum.kernels.vocabulary_loss import PointerOutput, compute_vocabulary_loss
from trunsum.tokenization.special_tokens import PAD

# The maximum error of either backend, as a fraction of a tensor's largest absolute value.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
DROPOUT_RATE, SEED = 0.25, 5

Op = Callable[..., Sequence[Tensor]]
TensorFactory = Callable[..., Tensor]  # takes a shape


class Case(NamedTuple):
    inputs: list[Tensor]
    op: Op
    reference_op: Op | None = None  # for the plain backend, if `op` would draw another dropout mask


def check_kernels(device_name: str | None) -> Iterator[Finding]:
    """Report each kernel's error in each precision, if Triton can run on the device."""
    device = select_device(device_name)
    if reason := backend.get_triton_unavailable_reason(device):
        yield Finding("not checked", reason)
        return
    for op in CASE_BUILDERS:
        for precision, dtype in get_supported_precisions(device).items():
            try:
                difference = measure_max_difference(op, device, dtype)
            except Exception as error:  # as when a kernel does not compile for this GPU
                finding = Finding.from_error(op, error)
                yield finding._replace(text=f"{precision} {finding.text}")
                continue
            if difference is None:
                yield Finding(op, f"{precision} has no kernel here")
                continue
            allowed = get_allowed_difference(dtype)
            text = f"{precision} differs by {difference:.1e}, of {allowed:.0e} allowed"
            yield Finding(op, text, is_fault=not difference <= allowed)  # NaN is a fault too


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    scale = expected.double().abs().max().clamp(min=torch.finfo(torch.float64).tiny)
    return ((actual.double() - expected).abs().max() / scale).item()


def get_allowed_difference(dtype: torch.dtype) -> float:
    return TOLERANCE[dtype] + TOLERANCE[torch.float32]


def measure_max_difference(op: str, device: torch.device, dtype: torch.dtype) -> float | None:
    """Return the maximum relative error of `op`'s outputs and gradients, or None if no kernel."""

    def draw_tensor(*shape: int, scale: float = 1.0) -> Tensor:
        return (scale * torch.randn(shape)).to(device, dtype)

    torch.manual_seed(0)
    try:
        backend.select_backend("triton")
        errors = [
            error
            for case in list(CASE_BUILDERS[op](draw_tensor))
            for error in _compute_case_errors(case)
        ]
    finally:
        backend.select_backend("auto")
    return torch.tensor(errors).max().item() if errors else None  # unlike `max`, it propagates NaN


def _compute_case_errors(case: Case) -> list[float]:
    backend.select_backend("triton")
    torch.manual_seed(SEED)
    inputs = [x.detach().requires_grad_() for x in case.inputs]
    actual = list(case.op(*inputs))
    backend.select_backend("plain")
    plain_inputs = [x.detach().float().requires_grad_() for x in case.inputs]
    expected = list((case.reference_op or case.op)(*plain_inputs))
    if actual[0].requires_grad:
        grad_outputs = [torch.randn_like(output) for output in actual]
        actual += torch.autograd.grad(actual, inputs, grad_outputs)
        expected += torch.autograd.grad(expected, plain_inputs, [g.float() for g in grad_outputs])
    return [compute_relative_error(*pair) for pair in zip(actual, expected, strict=True)]


def get_add_norm_mask(template: Tensor, rate: float, seed: int) -> Tensor:
    """Return the elements that `add_norm` keeps after `torch.manual_seed(seed)`."""
    ones = torch.ones_like(template)
    torch.manual_seed(seed)
    return add_norm(ones, 0 * ones[0], 0 * ones, ones[0], 0 * ones[0], 1e-5, rate)[0] != 0


def get_bias_activation_mask(template: Tensor, rate: float, seed: int) -> Tensor:
    """Return the elements that `apply_bias_activation` keeps after seeding with `seed`."""
    ones = torch.ones_like(template)
    torch.manual_seed(seed)
    return apply_bias_activation(ones, ones[0], "linear", rate) != 0


def compute_attention_weights(
    q: Tensor, k: Tensor, queries: Packed, keys: Packed, causal: bool, rate: float
) -> Tensor:
    """Return [queries, heads, key positions] after dropout, by attending to one-hot values.

    `q` and `k` are [tokens, 1, heads, head width], and no key position may reach the head width.
    """
    v = F.one_hot(keys.positions, k.size(3))[:, None, None].to(k).expand_as(k)
    output = compute_attention([q, torch.cat([k, v], 1)], queries, keys, causal, rate)
    return output[..., : keys.max_seqlen]


def _scale_dropout_mask(mask: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
    """Also check the rate: the plain op is given the kernel's mask, so it cannot reveal that."""
    if abs((dropped_fraction := 1 - mask[rows].float().mean().item()) - DROPOUT_RATE) > 0.04:
        raise ArithmeticError(f"dropout at a rate of {DROPOUT_RATE} dropped {dropped_fraction:.2f}")
    return mask / (1 - DROPOUT_RATE)


def _accumulate_gradients(
    op: Callable[..., Tensor], grad_output: Tensor, *inputs: Tensor
) -> Sequence[Tensor]:
    """Return each of `inputs` plus its gradient, which `op` adds in place where it can."""
    parameters, buffers = ([x.detach().clone() for x in inputs] for _ in range(2))
    for parameter, buffer in zip(parameters, buffers, strict=True):
        parameter.requires_grad_().grad = buffer
    with accumulate_in_place():
        op(*parameters).backward(grad_output.to(inputs[0].dtype))
    return buffers


def _build_add_norm_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    def run_op(*inputs: Tensor, rate: float = 0.0) -> Sequence[Tensor]:
        x, residual, bias, weight, norm_bias = inputs
        return add_norm(x, bias, residual, weight, norm_bias, 1e-5, rate)

    def run_with_mask(x: Tensor, residual: Tensor, bias: Tensor, *norm: Tensor) -> Sequence[Tensor]:
        return run_op((x + bias) * mask, residual, torch.zeros_like(bias), *norm)

    # A mean near 0 would hide mistakes in subtracting it.
    inputs = [
        draw_tensor(37, 100),
        1 + draw_tensor(37, 100),
        draw_tensor(100),
        draw_tensor(100),
        draw_tensor(100),
    ]
    mask = _scale_dropout_mask(get_add_norm_mask(inputs[0], DROPOUT_RATE, SEED))
    yield Case(inputs, partial(run_op, rate=DROPOUT_RATE), run_with_mask)
    yield Case(inputs, lambda *inputs: run_op(*inputs)[1:])  # post-norm uses one output
    yield Case(
        inputs, partial(_accumulate_gradients, lambda *x: run_op(*x)[1], draw_tensor(37, 100))
    )
    yield Case(
        inputs[:3], lambda x, residual, weight: add_norm(x, None, residual, weight, None, 1e-6, 0.0)
    )


def _build_bias_activation_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    def run_op(activation: str, rate: float, x: Tensor, bias: Tensor) -> Sequence[Tensor]:
        return [apply_bias_activation(x, bias, activation, rate)]

    inputs = [draw_tensor(45, 131), draw_tensor(131)]
    for activation in ACTIVATIONS:
        yield Case(inputs, partial(run_op, activation, 0.0))
    mask = _scale_dropout_mask(get_bias_activation_mask(inputs[0], DROPOUT_RATE, SEED))
    yield Case(
        inputs,
        partial(run_op, "relu", DROPOUT_RATE),
        lambda *x: [run_op("relu", 0.0, *x)[0] * mask],
    )
    yield Case(
        [draw_tensor(45, 262)],
        lambda x: [apply_bias_activation(x, None, "gelu_accurate", 0.0, True)],
    )


def _build_attention_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    def run_op(queries: Packed, keys: Packed, causal: bool, *merged: Tensor) -> Sequence[Tensor]:
        return [compute_attention(merged, queries, keys, causal, 0.0)]

    def run_with_bias(qkv: Tensor, position_bias: Tensor) -> Sequence[Tensor]:
        return [compute_attention([qkv], target, target, False, 0.0, 0.25, position_bias)]

    def run_with_dropout(*merged: Tensor) -> Sequence[Tensor]:
        return [compute_attention(merged, target, source, False, DROPOUT_RATE)]

    def run_with_mask(q: Tensor, kv: Tensor) -> Sequence[Tensor]:
        weights = compute_attention_weights(q, kv[:, :1], target, source, False, 0.0) * mask
        values = source.pad(kv[:, 1])[target.sequence_ids]  # [queries, keys, heads, head width]
        return [torch.einsum("qhk,qkhd->qhd", weights, values)]

    head_count, width = 2, 64
    qkv, q, kv = (
        draw_tensor(76, 3, head_count, width),
        draw_tensor(76, 1, head_count, width),
        draw_tensor(45, 2, head_count, width),
    )
    if uses_flash(q.device, q.dtype, width):
        target, source = (
            Packed.from_padded(pad_sequences([[9] * length for length in lengths]).to(q.device))
            for lengths in ([5, 1, 70], [3, 2, 40])
        )
        yield Case([qkv], partial(run_op, target, target, False))
        yield Case([qkv], partial(run_op, target, target, True))
        yield Case([q, kv], partial(run_op, target, source, False))
        yield Case([qkv, draw_tensor(head_count, 2 * 20 + 1)], run_with_bias)
        torch.manual_seed(SEED)
        mask = compute_attention_weights(0 * q, kv[:, :1], target, source, False, DROPOUT_RATE) != 0
        mask = _scale_dropout_mask(mask, target.sequence_ids == 2)  # these see all 40 positions
        yield Case([q, kv], run_with_dropout, run_with_mask)


def _build_embedding_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    weight, grad_output = draw_tensor(9, 100), draw_tensor(45, 100)
    tokens = torch.tensor([3, PAD, 8, 0, *[5] * 40, 3], device=weight.device)
    op = partial(apply_embedding, tokens)
    yield Case([weight], partial(_accumulate_gradients, op, grad_output))


def _build_vocabulary_loss_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    def run_op(hidden: Tensor, weight: Tensor, *pointer: Tensor) -> Sequence[Tensor]:
        pointer_output = PointerOutput(*pointer) if pointer else None
        return [compute_vocabulary_loss(hidden, weight, targets, 0.1, 8.0, pointer_output)[0]]

    def run_without_grad(*inputs: Tensor) -> Sequence[Tensor]:
        with torch.no_grad():
            return list(compute_vocabulary_loss(inputs[0], inputs[1], targets, 0.1)[1])

    token_count, class_count = 6, 4099  # more classes than a kernel reads at once
    inputs = [draw_tensor(token_count, 8), draw_tensor(class_count, 8, scale=0.3)]
    targets = torch.tensor([class_count - 1, PAD, 2, 77, 4000, 9], device=inputs[0].device)
    yield Case(inputs, run_op)
    yield Case(
        [*inputs, draw_tensor(token_count).float(), draw_tensor(token_count).float() - 8], run_op
    )
    yield Case(inputs, run_without_grad)


def _build_adam_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    @torch.no_grad()
    def run_op(initial_weights: Tensor, *grads: Tensor) -> Sequence[Tensor]:
        weights = initial_weights.clone()
        master, moments = (
            weights.float(),
            torch.zeros(2, len(initial_weights), device=initial_weights.device),
        )
        for step, grad in enumerate(grads, 1):
            settings = AdamSettings(step, 0.1, (0.9, 0.98), 1e-2, 0.05, 0.3 / 128)
            apply_adam_update(weights, master, grad.clone(), moments, settings)
        return [weights, master, *moments]

    yield Case([draw_tensor(4099), *(draw_tensor(4099, scale=128) for _ in range(3))], run_op)


def _build_muon_cases(draw_tensor: TensorFactory) -> Iterator[Case]:
    @torch.no_grad()
    def run_op(initial_weights: Tensor, *grads: Tensor) -> Sequence[Tensor]:
        weights = initial_weights.clone()
        master = weights.float()
        momentum = torch.zeros_like(master)
        for step, grad in enumerate(grads, 1):
            settings = AdamSettings(step, 0.1, (0.9, 0.98), 1e-2, 0.5, 0.3 / 128)
            apply_muon_update(weights, master, grad.clone(), momentum, 0.9, settings)
        return [weights, master, momentum]

    shape = 2, 20, 110  # more elements in a matrix than a program handles
    yield Case([draw_tensor(*shape), *(draw_tensor(*shape, scale=128) for _ in range(2))], run_op)


CASE_BUILDERS: dict[str, Callable[[TensorFactory], Iterator[Case]]] = {
    "add_norm": _build_add_norm_cases,
    "bias_activation": _build_bias_activation_cases,
    "attention": _build_attention_cases,
    "vocabulary_loss": _build_vocabulary_loss_cases,
    "embedding": _build_embedding_cases,
    "adam": _build_adam_cases,
    "muon": _build_muon_cases,
}
