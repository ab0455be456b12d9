import contextlib
import weakref
from unittest.mock import Mock

import pytest
import torch

from tests.kernels.helpers import DEVICE, assert_tensors_close, draw_tensor, parametrize_dtype
from trunsum.kernels import gradients
from trunsum.kernels.add_norm import add_norm
from trunsum.kernels.bias_activation import apply_bias_activation
from trunsum.kernels.embedding import apply_embedding
from trunsum.kernels.linear import apply_linear
from trunsum.kernels.vocabulary_loss import compute_vocabulary_loss
from trunsum.tokenization.special_tokens import PAD

SHAPES = [(9, 20), (40, 20), (40,), (40,), (20,), (20,), (20,)]


def compute_loss(tokens, embedding, weight, bias, activation_bias, residual_bias, *norm):
    x = apply_embedding(tokens, embedding)
    update = apply_bias_activation(apply_linear(x, weight, bias), activation_bias, "gelu", 0, True)
    _, features = add_norm(update, residual_bias, x, *norm, 1e-5, 0.0)
    return compute_vocabulary_loss(features, embedding, tokens.flip(0), 0.1, 2.0)[0]


@parametrize_dtype
def test_accumulating_in_place_adds_the_gradients_of_autograd(backend_name, monkeypatch, dtype):
    monkeypatch.setattr(gradients, "ROWS", 1)  # so that the partial sums take several iterations
    tokens = torch.tensor([3, PAD, 8, 0, *[5] * 35, PAD, 3], device=DEVICE)
    parameters = [draw_tensor(*shape, dtype=dtype, scale=0.5) for shape in SHAPES]
    grads = torch.autograd.grad(6 * compute_loss(tokens, *parameters), parameters)
    expected = []
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = torch.randn_like(parameter)
        expected.append(parameter.grad + grad)
    with gradients.accumulate_in_place(torch.cuda.Stream() if DEVICE.type == "cuda" else None):
        loss = 6 * compute_loss(tokens, *parameters)
        remaining = torch.autograd.grad(loss, parameters, allow_unused=True)
    assert sum(grad is not None for grad in remaining) == (5 if backend_name == "plain" else 0)
    actual = [
        parameter.grad if grad is None else parameter.grad + grad
        for parameter, grad in zip(parameters, remaining, strict=True)
    ]
    assert_tensors_close(actual, expected, dtype)


def test_an_error_ends_accumulation_in_place():
    weight = draw_tensor(3, 3)
    weight.grad = torch.zeros_like(weight)
    with pytest.raises(MemoryError), gradients.accumulate_in_place():
        raise MemoryError
    assert gradients.get_gradient_buffer(weight) is None


def test_side_stream_keeps_operands_until_the_main_stream_has_waited(monkeypatch):
    main_stream, side_stream = Mock(), Mock()
    side_stream.record_event.side_effect = range(3)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: main_stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(gradients, "MAX_PENDING", 2)
    references = []
    with gradients.accumulate_in_place(side_stream):
        for _ in range(3):
            references.append(weakref.ref(operand := torch.ones(1)))
            with gradients.use_side_stream(operand):
                assert side_stream.wait_stream.call_count == len(references)
        del operand
        assert [reference() is None for reference in references] == [True, False, False]
    assert [call.args[0] for call in main_stream.wait_event.call_args_list] == [0, 2]
    assert all(reference() is None for reference in references)
