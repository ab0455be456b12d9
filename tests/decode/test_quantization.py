import pytest
import torch

from trunsum.decode.quantization import Int8Linear
from trunsum.kernels.int8 import supports_int8

pytestmark = pytest.mark.skipif(not supports_int8(), reason="PyTorch has no int8 here")


@pytest.mark.parametrize("bias", [None, torch.linspace(-1, 1, 24)])
def test_int8_linear_matches_float64_for_rows_of_any_scale(bias):
    weight = torch.randn(24, 96)
    weight[0], weight[1] = 0, 1  # with the row of ones, the largest sum that could overflow
    scales = torch.tensor([[1e-3], [1], [1e4], [0], [1]])
    x = torch.cat([torch.randn(4, 96), torch.ones(1, 96)]) * scales
    expected = x.double() @ weight.double().T + (0 if bias is None else bias.double())
    layer = Int8Linear(weight, bias)
    assert ((layer(x) - expected).abs() <= scales + 1e-6).all()  # outputs are about 10 * scales
    assert layer(x[1:2]).equal(layer(x)[1:2])
