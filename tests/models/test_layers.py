"""Submodules are called as modules, so hooks and replacements take effect."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.builders import build_model_config
from trunsum.kernels.packing import BatchTensors
from trunsum.models import layers
from trunsum.plugin.model import TrunsumModel

TOKENS = torch.tensor([[5, 6, 7, 2], [8, 2, 1, 1]])
BATCH = BatchTensors.from_padded(TOKENS, TOKENS, TOKENS)


class LowRankAdapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Parameter(0.2 * torch.randn(2, base.in_features))
        self.up = nn.Parameter(0.2 * torch.randn(base.out_features, 2))

    def forward(self, x):
        return self.base(x) + x @ self.down.T @ self.up.T


@pytest.fixture(params=[True, False], ids=["pre-norm", "post-norm"])
def model(request):
    config = build_model_config(
        copy=True, encoder_normalize_before=request.param, decoder_normalize_before=request.param
    )
    return TrunsumModel(replace(config, decoder=replace(config.decoder, doubled_layers=(0,))))


def compute_features(model):
    return model(packed=BATCH)[0]


def test_forward_hooks_fire_on_every_module(model):
    modules = {module for module in model.modules() if not isinstance(module, nn.ModuleList)}
    called = set()
    for module in modules:
        module.register_forward_hook(lambda module, *_: called.add(module))
    compute_features(model)
    assert called == modules
    assert sum(isinstance(module, nn.Linear) for module in called) == 26


@pytest.mark.parametrize("name", ["fc1", "fc2", "self_attn.qkv_proj", "encoder_attn.out_proj"])
def test_replacing_a_projection_with_an_adapter_equals_merging_its_weights(model, name):
    original_features, merged = compute_features(model), copy.deepcopy(model)
    path = f"decoder.layers.1.{name}"
    adapter = LowRankAdapter(model.get_submodule(path))
    model.set_submodule(path, adapter)
    with torch.no_grad():
        merged.get_submodule(path).weight += adapter.up @ adapter.down
    features = compute_features(model)
    torch.testing.assert_close(features, compute_features(merged))
    assert not features.allclose(original_features, atol=1e-3)
    features[:, 0].sum().backward()
    assert adapter.up.grad.any() and adapter.base.bias.grad.any()


def test_every_sublayer_ends_in_one_fused_add_norm(model, monkeypatch):
    biases, add_norm = [], layers.add_norm

    def record_bias(x, bias, *arguments):
        biases.append(bias)
        return add_norm(x, bias, *arguments)

    monkeypatch.setattr(layers, "add_norm", record_bias)
    compute_features(model)
    expected = [
        parameter
        for name, parameter in model.named_parameters()
        if name.endswith(("out_proj.bias", "fc2.bias"))
    ]
    assert list(map(id, biases)) == list(map(id, expected))
