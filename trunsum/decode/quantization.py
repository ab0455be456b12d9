"""int8 matrix multiplication for the torch engine on a CPU, through oneDNN."""

from torch import Tensor, nn

from trunsum.kernels.int8 import Int8Matrix
from trunsum.models.layers import Linear
from trunsum.models.transformer import Transformer


class Int8Linear(nn.Module):
    """A linear layer that quantizes each row of its input, so no row depends on its batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.matrix, self.bias = Int8Matrix(weight), bias

    def forward(self, x: Tensor) -> Tensor:
        """[rows, in] -> [rows, out], both in fp32."""
        return self.matrix.multiply(x, self.bias)


def quantize_network(network: Transformer, min_weight_count: int) -> bool:
    """Make the fp32 `network`'s matrices of `min_weight_count` or more weights run in int8.

    Return whether there were any. The network can then only decode.
    """
    network.requires_grad_(False)
    is_quantized = False
    for parent in [*network.encoder.modules(), *network.decoder.modules()]:
        for name, child in parent.named_children():
            if isinstance(child, Linear) and child.weight.numel() >= min_weight_count:
                setattr(parent, name, Int8Linear(child.weight, child.bias))
                is_quantized = True
    if network.output_weight.numel() >= min_weight_count:
        projection = Int8Linear(network.output_weight, network.output_bias)
        network.compute_logits = projection.forward  # type: ignore[method-assign, assignment]
        is_quantized = True
    return is_quantized
