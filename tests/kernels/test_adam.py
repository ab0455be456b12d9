import pytest
import torch
from fairseq.optim.adam import Adam

from tests.kernels.helpers import DEVICE, assert_tensors_close, parametrize_dtype
from trunsum.kernels.adam import AdamSettings, apply_adam_update


@parametrize_dtype
@pytest.mark.parametrize("size", [1, 4099])
def test_adam_update_matches_fairseq_in_float64(backend_name, dtype, size, monkeypatch):
    monkeypatch.setattr("trunsum.kernels.adam.CPU_CHUNK", 1024)
    # A large eps shows on which side of the bias correction it is added.
    # PyTorch's CUDA kernel takes 1 - beta in fp32, which for 0.999 is off by 1.3e-5.
    betas = 0.9, 0.999 if backend_name == "triton" else 0.98
    flags = {"lr": 0.1, "betas": betas, "eps": 1e-2, "weight_decay": 0.05}
    weights = torch.randn(size).to(DEVICE, dtype)
    master, moments = weights.float(), torch.zeros(2, size, device=DEVICE)
    expected = torch.nn.Parameter(weights.double())
    reference = Adam([expected], **flags)
    for step in range(1, 5):
        grads = (128 * torch.randn(size)).to(DEVICE, dtype)
        expected.grad = grads.double() * 0.3 / 128
        reference.step()
        apply_adam_update(
            weights, master, grads, moments, AdamSettings(step, grad_factor=0.3 / 128, **flags)
        )
    state = reference.state[expected]
    assert_tensors_close(
        [master, *moments], [expected, state["exp_avg"], state["exp_avg_sq"]], torch.float32
    )
    assert_tensors_close([weights], [expected], dtype)
