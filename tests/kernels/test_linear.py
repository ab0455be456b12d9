import pytest
import torch.nn.functional as F

from tests.kernels.helpers import (
    assert_outputs_and_grads_close,
    draw_tensor,
    parametrize_dtype,
    to_float64,
)
from trunsum.kernels.linear import apply_linear


@parametrize_dtype
@pytest.mark.parametrize(
    ("row_count", "in_features", "out_features"), [(1, 3, 5), (131, 17, 40), (64, 40, 17)]
)
@pytest.mark.parametrize("operand_count", [2, 3], ids=["no bias", "bias"])
def test_linear_matches_float64(dtype, row_count, in_features, out_features, operand_count):
    shapes = [(row_count, in_features), (out_features, in_features), (out_features,)][
        :operand_count
    ]
    inputs = [draw_tensor(*shape, dtype=dtype) for shape in shapes]
    reference_inputs = to_float64(*inputs)
    assert_outputs_and_grads_close(
        [apply_linear(*inputs)], inputs, [F.linear(*reference_inputs)], reference_inputs, dtype
    )
