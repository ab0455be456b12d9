"""Run training steps whose kernel launches only compile, for each of `TARGETS`.

Triton gets a mock GPU and real arguments, so it specializes exactly as it would on a device.
Every specialization is compiled for the first target, and one of each kernel for the others.
Prints, as JSON, the specializations that each stage adds on each target.
"""

import contextlib
import json
import random
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.builders import build_model_config
from trunsum.data.batching import pad_sequences
from trunsum.kernels import attention, backend
from trunsum.kernels.adam import AdamSettings, apply_adam_update
from trunsum.kernels.add_norm import add_norm
from trunsum.kernels.bias_activation import ACTIVATIONS, apply_bias_activation
from trunsum.kernels.dropout import draw_seeds_in_bulk
from trunsum.kernels.gradients import accumulate_in_place
from trunsum.kernels.muon import apply_muon_update
from trunsum.kernels.packing import Packed
from trunsum.kernels.vocabulary_loss import PointerOutput, compute_vocabulary_loss
from trunsum.models import layers
from trunsum.models.transformer import Transformer
from trunsum.training.flat import FlatParameters

TARGETS = [(90, "bfloat16"), (80, "float16"), (90, "float32")]


class MockGpu:
    def __init__(self, index, capability):
        self.index, self.capability = index, capability
        self.names_by_key, self.compiled_names = {}, set()
        driver = SimpleNamespace(
            get_current_device=lambda: index,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        triton.runtime.driver.set_active(driver)
        triton.knobs.runtime.jit_cache_hook = self.record_specialization
        JITFunction.__getitem__ = lambda kernel, grid: self.build_launcher(kernel, grid)

    def record_specialization(self, key, fn, **_):
        """Return True to skip the compilation."""
        name = get_kernel_name(fn.jit_function)
        self.names_by_key[name, str(key)] = name
        return self.index > 0 and name in self.compiled_names

    def build_launcher(self, kernel, grid):
        def compile_kernel(*args, **kwargs):
            if binary := kernel.run(*args, grid=grid, warmup=True, **kwargs):
                assert binary.asm["cubin"] and f"sm_{self.capability}" in binary.asm["ptx"]
                self.compiled_names.add(get_kernel_name(kernel))

        return compile_kernel

    @contextlib.contextmanager
    def record_stage(self, stages, name):
        count = len(self.names_by_key)
        yield
        stages[name] = sorted(list(self.names_by_key.values())[count:])


def get_kernel_name(kernel):
    return f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"


def run_t5_ops(dtype):
    """With attention dropout, and with gradients that autograd accumulates."""
    layout = Packed.from_padded(pad_sequences([[7] * 5]))
    qkv, position_bias, norm_weight = (
        torch.zeros(shape, dtype=dtype).requires_grad_() for shape in [(5, 3, 2, 64), (2, 257), 64]
    )
    x = attention.compute_attention([qkv], layout, layout, False, 0.1, 1.0, position_bias)
    x = apply_bias_activation(x.flatten(1), None, "gelu_accurate", 0.1, is_gated=True)
    add_norm(x, None, x, norm_weight, None, 1e-6, 0.0)[1].sum().backward()


def run_training_step(model, flat, step):
    rng = random.Random(step)
    sequence_count = rng.randint(1, 4)
    source, target = (
        Packed.from_padded(pad_sequences([[7] * rng.randint(1, 12) for _ in range(sequence_count)]))
        for _ in range(2)
    )
    with torch.no_grad():
        model.eval().decode(source, model.encode(source), target)
    weight = model.embed_tokens.weight
    with accumulate_in_place(), draw_seeds_in_bulk(weight.device):
        features = model.train().decode(source, model.encode(source), target)
        unaligned = target.tokens.repeat(2)[step % 2 :][: len(features)]
        compute_vocabulary_loss(features, weight, unaligned, 0.1, 2.0 ** (step % 9))[0].backward()
    pointer_output = PointerOutput(*torch.zeros(2, len(features)))
    compute_vocabulary_loss(features, weight, target.tokens, 0.1, pointer_output=pointer_output)
    compute_vocabulary_loss(features.detach(), weight.detach(), target.tokens, 0.1)
    settings = AdamSettings(step, 1 / step, (0.9, 0.98), 1e-8, 0, step % 3)
    buffers = flat.weights, flat.master, flat.grads
    apply_adam_update(*buffers, flat.master.expand(2, -1), settings)
    matrices = (buffer[:256].view(2, 8, 16) for buffer in (*buffers, flat.master))
    apply_muon_update(*matrices, 0.95, settings)


def run_stages(gpu, dtype):
    attention.uses_flash = layers.uses_flash = lambda *_: dtype != torch.float32  # as on a GPU
    dropout = {"dropout": 0.1, "activation_dropout": 0.1}
    model = Transformer(build_model_config(vocab_size=4099, encoder_layers=1, **dropout)).to(dtype)
    flat, stages = FlatParameters(model.parameters()), {}
    with gpu.record_stage(stages, "t5"):
        backend._probe_kernel[(1,)](torch.empty(1))  # if this fails, a GPU uses the plain ops
        run_t5_ops(dtype)
    with gpu.record_stage(stages, "first"):
        run_training_step(model, flat, 1)
    with gpu.record_stage(stages, "later"):
        for step in range(2, 26):
            run_training_step(model, flat, step)
    with gpu.record_stage(stages, "activations"):
        for activation in ACTIVATIONS:
            x = torch.zeros(3, 64, dtype=dtype, requires_grad=True)
            apply_bias_activation(x, x[0], activation, 0.0).sum().backward()
    assert gpu.compiled_names == set(gpu.names_by_key.values())
    return stages


backend.select_backend("triton")
results = {
    dtype: run_stages(MockGpu(index, capability), getattr(torch, dtype))
    for index, (capability, dtype) in enumerate(TARGETS)
}
print(json.dumps(results))
