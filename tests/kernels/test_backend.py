import os
import subprocess
import sys

import pytest
import torch

from tests.builders import build_model_config
from tests.kernels.helpers import needs_gpu
from trunsum.errors import UserError
from trunsum.kernels import backend

GPU = torch.device("cuda", 0)


class KernelWithoutCompiler:
    def __getitem__(self, grid):
        raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("name", "replacement", "reason"),
    [("triton", None, "not installed"), ("_probe_kernel", KernelWithoutCompiler(), "C compiler")],
)
def test_gpu_without_working_triton_logs_the_reason_once(
    monkeypatch, caplog, name, replacement, reason
):
    pytest.importorskip("triton")
    monkeypatch.setattr(backend, name, replacement)
    backend._can_launch_triton.cache_clear()
    assert backend.describe_backend(GPU) == "plain PyTorch ops on cuda"
    assert not backend.uses_triton(GPU)
    assert [reason in record.message for record in caplog.records] == [True]
    backend._can_launch_triton.cache_clear()

    backend.select_backend("triton")
    with pytest.raises(UserError, match=reason):
        backend.describe_backend(GPU)


@needs_gpu
def test_gpu_uses_the_triton_kernels():
    assert backend.describe_backend(GPU) == "Triton kernels on cuda"


def test_forcing_triton_on_a_cpu_needs_the_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(backend, "_is_interpreted", lambda: False)
    backend.select_backend("triton")
    with pytest.raises(UserError, match="TRITON_INTERPRET=1"):
        backend.describe_backend(torch.device("cpu"))


def test_model_runs_without_triton_installed():
    stored_config = build_model_config().to_dict()
    script = f"""
import sys; sys.modules["triton"] = None
import torch
from trunsum.kernels.packing import Packed
from trunsum.models.config import ModelConfig
from trunsum.models.transformer import Transformer
text = Packed.from_padded(torch.tensor([[5, 6, 2]]))
model = Transformer(ModelConfig.from_dict({stored_config}, "model"))
print(*model.decode(text, model.encode(text), text).shape)
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "3 32\n"
