import pytest
import torch

from trunsum.kernels.int8 import Int8Matrix, supports_int8

pytestmark = pytest.mark.skipif(not supports_int8(), reason="PyTorch has no int8 here")


def test_balancing_keeps_small_columns_that_meet_large_inputs():
    scales = torch.logspace(-3, 3, 96)
    weight, x = (torch.randn(96, 24) * scales[:, None]).T, torch.randn(10, 96) / scales
    weight[:, 5] = 0
    original, expected = x.clone(), x.double() @ weight.double().T
    errors = [
        (Int8Matrix(weight, balances_columns).multiply(x) - expected).norm() / expected.norm()
        for balances_columns in (True, False)
    ]
    assert errors[0] < 0.03 and errors[1] > 0.5
    assert x.equal(original)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_reaches_only_its_row(value):
    x = torch.randn(3, 32)
    x[1, 7] = value
    is_finite = Int8Matrix(torch.randn(8, 32), True).multiply(x).isfinite()
    assert is_finite.sum(1).tolist() == [8, 0, 8]
