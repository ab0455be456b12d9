import math

import pytest
import torch
from fairseq.optim.adam import Adam
from fairseq.optim.dynamic_loss_scaler import DynamicLossScaler

from tests.commands import FUSED_FLAGS, assert_same_weights, run_train
from tests.kernels.helpers import DEVICE, assert_tensors_close, needs_gpu
from trunsum.kernels import backend
from trunsum.kernels.muon import orthogonalize_matrices
from trunsum.plugin.optimizers import TrunsumAdam, TrunsumMuon, TrunsumMuonConfig
from trunsum.training import device_update

MUON = f"{FUSED_FLAGS} --optimizer trunsum_muon"


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("shape", [(3, 20, 70), (2, 70, 20)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values(
    shape, dtype, tolerance
):
    matrices = 1e-6 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalize_matrices(matrices, dtype).float() @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed(), rtol=0, atol=tolerance)
    assert diagonal.min() > 0.65 and diagonal.max() < 1.25
    assert not orthogonalize_matrices(0 * matrices, dtype).any()


def test_muon_matches_torch_muon_on_matrices_and_fairseq_adam_elsewhere():
    shapes = [(20, 70), (9,), (70, 20), (20, 70), (50, 20)]
    initial_weights = [torch.randn(shape, device=DEVICE) for shape in shapes]
    parameters, reference_parameters = (
        [torch.nn.Parameter(weight.clone()) for weight in initial_weights] for _ in range(2)
    )
    config = TrunsumMuonConfig(lr=[0.01], weight_decay=0.1)
    optimizer = TrunsumMuon(config, parameters, embeddings=[parameters[4]])
    settings = {"lr": 0.01, "weight_decay": 0.1}
    reference_optimizers = [
        torch.optim.Muon(
            [reference_parameters[i] for i in (0, 2, 3)], adjust_lr_fn="match_rms_adamw", **settings
        ),
        Adam([reference_parameters[1], reference_parameters[4]], **settings),
    ]
    for step in range(1, 5):
        optimizer.zero_grad()
        for parameter, reference in zip(parameters, reference_parameters, strict=True):
            reference.grad = torch.randn_like(reference)
            parameter.grad += reference.grad * 10**step
        optimizer.multiply_grads(10**-step)
        for stepped_optimizer in (optimizer, *reference_optimizers):
            stepped_optimizer.step()
    for parameter, reference, initial in zip(
        parameters, reference_parameters, initial_weights, strict=True
    ):
        assert (parameter - reference).norm() < 0.03 * (
            reference - initial
        ).norm()  # PyTorch's works in bf16


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("uses_graph", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize("optimizer_type", [TrunsumAdam, TrunsumMuon])
def test_device_update_clips_and_skips_as_the_host_does(monkeypatch, optimizer_type, uses_graph):
    pytest.importorskip("triton")
    monkeypatch.setattr(device_update, "USES_GRAPH", uses_graph)

    def run_updates(backend_name):
        backend.select_backend(backend_name)
        torch.manual_seed(0)
        shapes = [(20, 70), (9,), (70, 20), (20, 70)]
        parameters = [torch.nn.Parameter(torch.randn(shape, device=DEVICE)) for shape in shapes]
        config = TrunsumMuonConfig(lr=[0.1], weight_decay=0.1, adam_betas="(0.9, 0.98)")
        optimizer, norms = optimizer_type(config, parameters), []
        optimizer.scaler = DynamicLossScaler(init_scale=8.0, scale_window=2)
        if backend_name == "triton":
            optimizer.device_update = device_update.DeviceUpdate(optimizer.flat)
        updates = [(1, 0.0), (9, 1.0), (math.inf, 1.0), (3, 1e6), (math.nan, 0.0), (5, 2.0)]
        for index, (first_gradient, max_norm) in enumerate(updates):
            optimizer.set_lr(0.1 / (1 + index))
            optimizer.zero_grad()
            for parameter in parameters:
                parameter.grad.normal_()
            parameters[1].grad[0] = first_gradient
            optimizer.multiply_grads(1 + index)
            norms.append(optimizer.clip_grad_norm(max_norm))
            optimizer.step()
        assert optimizer.step_count == 4
        return [torch.stack(norms), optimizer.flat.master, *optimizer.moments]

    assert_tensors_close(run_updates("triton"), run_updates("plain"), torch.float32)


@pytest.mark.parametrize("precision", ["", "--bf16"])
def test_muon_reduces_the_loss_and_resumes_exactly(data, tmp_path, precision):
    flags = f"--cpu --disable-validation {precision} --max-update"
    run = run_train(data, tmp_path / "uninterrupted", f"{flags} 30", MUON)
    losses = [float(stats["loss"]) for stats in run.get_stats("train_inner")]
    assert losses[-1] < 0.8 * losses[0]
    for update_count in (13, 30):
        run_train(data, tmp_path / "resumed", f"{flags} {update_count}", MUON)
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)
