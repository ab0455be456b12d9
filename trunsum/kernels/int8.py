"""Multiplication by a constant matrix in int8 on a CPU, through oneDNN."""

import functools

import torch
from torch import Tensor

from trunsum.runtime.cpu import can_int8_overflow

_ZERO_POINT = 128  # oneDNN takes unsigned inputs
_MIN_MAGNITUDE = 1e-30  # keeps the scale of a row of zeros positive


class Int8Matrix:
    """A quantized copy of `weight`, [out, in]. Each row of it and of an input has its own scale.

    Args:
        weight: In fp32, with any strides.
        balances_columns: Whether to move the scale of each of its columns to the input, for one
            more pass over that. In a trained model, small columns often meet large inputs.
    """

    def __init__(self, weight: Tensor, balances_columns: bool = False) -> None:
        weight, self._column_scales = weight.detach(), None
        if balances_columns:
            self._column_scales = weight.square().sum(0).sqrt_().clamp_(min=_MIN_MAGNITUDE)
            weight = weight / self._column_scales
        scales = _compute_row_scales(weight, 63 if can_int8_overflow() else 127)
        quantized = (weight / scales).round_().to(torch.int16).to(torch.int8).contiguous()
        self._weight_arguments = (
            torch.ops.onednn.qlinear_prepack(quantized, None),
            scales.flatten(),
            torch.zeros(1, dtype=torch.int64),  # the zero point
        )

    def multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Approximate `F.linear(x, weight, bias)` for `x` of [rows, in], without a gradient."""
        scratch = None
        if self._column_scales is not None:
            x = scratch = x * self._column_scales
        scales = _compute_row_scales(x, _ZERO_POINT - 1)
        # The cast truncates, so 0.5 is added. Only the casts through int16 are vectorized.
        shifted = torch.div(x, scales, out=scratch).add_(_ZERO_POINT + 0.5)
        output = torch.ops.onednn.qlinear_pointwise.default(
            *(shifted.to(torch.int16).to(torch.uint8), 1.0, _ZERO_POINT, *self._weight_arguments),
            *(None, 1.0, 0, torch.float32, "none", [], ""),  # no bias, output scale or activation
        )
        if bias is None:
            return output.mul_(scales)
        return torch.addcmul(bias, output, scales, out=output)


@functools.cache
def supports_int8() -> bool:
    """Return whether this build of PyTorch has the int8 operators for this processor."""
    try:
        return bool(Int8Matrix(torch.ones(1, 1)).multiply(torch.ones(1, 1)).round() == 1)
    except (AttributeError, RuntimeError):
        return False


def _compute_row_scales(matrix: Tensor, max_value: int) -> Tensor:
    return matrix.abs().amax(1, keepdim=True).clamp_(min=_MIN_MAGNITUDE).div_(max_value)
