import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

from tests.kernels.helpers import (
    DEVICE,
    assert_tensors_close,
    draw_tensor,
    needs_gpu,
    parametrize_dtype,
    to_float64,
)
from trunsum.kernels import backend
from trunsum.kernels import vocabulary_loss as op
from trunsum.tokenization.special_tokens import PAD


@parametrize_dtype
@pytest.mark.parametrize(
    ("token_count", "width", "class_count"), [(3, 5, 7), (70, 19, 1003), (9, 8, 8209)]
)
@pytest.mark.parametrize(("smoothing", "scale"), [(0.0, 1.0), (0.1, 128.0)])
def test_loss_matches_fairseq_in_float64(
    backend_name, monkeypatch, dtype, token_count, width, class_count, smoothing, scale
):
    for chunk in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(op, chunk, 40_000)  # so that 70 tokens take two chunks
    inputs = [
        draw_tensor(token_count, width, dtype=dtype),
        draw_tensor(class_count, width, dtype=dtype, scale=0.3),
    ]
    targets = torch.randint(2, class_count, (token_count,), device=DEVICE)
    targets[1::4], targets[0] = PAD, class_count - 1
    loss, token_losses = op.compute_vocabulary_loss(*inputs, targets, smoothing, scale)
    grads = torch.autograd.grad(loss * scale, inputs)

    hidden, weight = reference_inputs = to_float64(*inputs)
    log_probs = (hidden @ weight.T).log_softmax(1)
    losses, nll = label_smoothed_nll_loss(log_probs, targets, smoothing, PAD, reduce=False)
    assert_tensors_close([loss, *token_losses], [losses.sum(), losses[:, 0], nll[:, 0]], dtype)
    assert_tensors_close(grads, torch.autograd.grad(losses.sum() * scale, reference_inputs), dtype)
    with torch.no_grad():
        assert op.compute_vocabulary_loss(*inputs, targets, smoothing)[0] == loss


@parametrize_dtype
def test_pointer_loss_matches_the_mixture_distribution(backend_name, monkeypatch, dtype):
    for chunk in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(op, chunk, 4000)
    inputs = [draw_tensor(70, 19, dtype=dtype), draw_tensor(103, 19, dtype=dtype, scale=0.3)]
    inputs += [draw_tensor(70, scale=2), (-8 * torch.rand(70, device=DEVICE)).requires_grad_()]
    targets = torch.randint(2, 103, (70,), device=DEVICE)
    targets[1::4] = PAD
    loss, token_losses = op.compute_vocabulary_loss(
        *inputs[:2], targets, 0.1, 8.0, op.PointerOutput(*inputs[2:])
    )

    hidden, weight, log_odds, copy_log_probs = reference_inputs = to_float64(*inputs)
    log_probs, gate, uniform = (hidden @ weight.T).log_softmax(1), log_odds.sigmoid(), 0.1 / 102
    generated = log_probs.gather(1, targets[:, None])[:, 0].exp()
    nll = -(gate * copy_log_probs.exp() + (1 - gate) * generated).log() * (targets != PAD)
    losses = (0.9 - uniform) * nll - uniform * log_probs.sum(1) * (targets != PAD)
    assert_tensors_close([loss, *token_losses], [losses.sum(), losses, nll], dtype)
    expected = torch.autograd.grad(8 * losses.sum(), reference_inputs)
    assert_tensors_close(torch.autograd.grad(8 * loss, inputs), expected, dtype)


def test_gradient_is_correct_when_the_scale_differs_from_loss_scale(backend_name):
    inputs, targets = (
        [draw_tensor(4, 5), draw_tensor(11, 5)],
        torch.tensor([3, 4, 5, 6], device=DEVICE),
    )
    unscaled = torch.autograd.grad(op.compute_vocabulary_loss(*inputs, targets, 0.1)[0], inputs)
    tripled = torch.autograd.grad(
        3 * op.compute_vocabulary_loss(*inputs, targets, 0.1, 8.0)[0], inputs
    )
    torch.testing.assert_close(tripled, [3 * grad for grad in unscaled])


@parametrize_dtype
def test_all_padding_gives_zero_loss_and_gradient(backend_name, dtype):
    inputs = [draw_tensor(6, 8, dtype=dtype), draw_tensor(1003, 8, dtype=dtype)]
    loss, _ = op.compute_vocabulary_loss(*inputs, torch.full((6,), PAD, device=DEVICE), 0.1, 128.0)
    assert loss == 0
    assert not any(grad.any() for grad in torch.autograd.grad(loss * 128, inputs))


@needs_gpu
def test_kernel_addresses_logits_beyond_int32_range():
    logits = torch.empty(34_000, 64_000, dtype=torch.bfloat16, device=DEVICE).normal_()
    targets = torch.randint(2, 64_000, (34_000,), device=DEVICE)
    last_rows = logits[-8:].clone()
    backend.select_backend("triton")
    losses = op.replace_logits_with_gradient(
        logits, targets, None, 0.1, torch.ones((), device=DEVICE)
    )
    backend.select_backend("plain")
    expected = op.replace_logits_with_gradient(
        last_rows, targets[-8:], None, 0.1, torch.ones((), device=DEVICE)
    )
    torch.testing.assert_close(losses[:, -8:], expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(logits[-8:], last_rows, rtol=1e-2, atol=1e-9)
