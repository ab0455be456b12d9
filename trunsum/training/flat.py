"""All of a model's weights in one flat buffer, and all of its gradients in another."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from trunsum.kernels.backend import ceil_div
from trunsum.models.state_dict import Fp32Weights

ALIGNMENT = 128  # elements; matrix multiplications and vector loads need aligned addresses


class FlatParameters:
    """Makes each parameter and its gradient a view, so that autograd fills the buffer itself.

    Args:
        parameters: In the order of the buffers, which optimizer checkpoints depend on.
        fp32_weights: The model's. `master` starts from its loaded weights, and in half precision
            the views of `master` are stored in it.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], fp32_weights: Fp32Weights | None = None
    ) -> None:
        self.parameters = list(parameters)
        self.sizes = [ALIGNMENT * ceil_div(p.numel(), ALIGNMENT) for p in self.parameters]
        self.weights = self.parameters[0].new_zeros(sum(self.sizes))
        self.grads = torch.zeros_like(self.weights)
        self._grad_views = self.split_buffer(self.grads)
        for parameter, view in zip(self.parameters, self.split_buffer(self.weights), strict=True):
            parameter.data = view.copy_(parameter.data)
        self.master = self.weights.float()  # in fp32 training, the same tensor as `weights`
        if fp32_weights is not None:
            self._link_master_weights(fp32_weights)
        self.zero_grad()

    def split_buffer(self, buffer: Tensor) -> list[Tensor]:
        """Return a view of `buffer` for each parameter, in that parameter's shape."""
        parts = zip(self.parameters, buffer.split(self.sizes), strict=True)
        return [part[: parameter.numel()].view(parameter.shape) for parameter, part in parts]

    def zero_grad(self) -> None:
        self.grads.zero_()
        for parameter, view in zip(self.parameters, self._grad_views, strict=True):
            if parameter.grad is not view:  # fairseq drops gradients after an out-of-memory error
                parameter.grad = view

    def compute_grad_norm(self) -> Tensor:
        # In two stages, because a single fp32 sum loses the small terms among millions.
        rows = self.grads.view(-1, ALIGNMENT)
        row_norms = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float32)
        return torch.linalg.vector_norm(row_norms, dtype=torch.float64)

    def _link_master_weights(self, fp32_weights: Fp32Weights) -> None:
        for parameter, view in zip(self.parameters, self.split_buffer(self.master), strict=True):
            loaded_weight = fp32_weights.loaded.pop(parameter, view)
            if self.master is not self.weights:
                fp32_weights.master[parameter] = view.copy_(loaded_weight)
