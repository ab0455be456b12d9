"""The forward and backward pass over static buffers, which a GPU replays as CUDA graphs.

A step launches hundreds of kernels, and at typical batch sizes launching them takes longer than
running them. A graph launches them all at once. Gradients accumulate in the optimizer's flat
buffer, and dropout seeds are drawn inside the graph, so each replay has new masks.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from trunsum.kernels.dropout import draw_seeds_in_bulk
from trunsum.kernels.gradients import accumulate_in_place
from trunsum.kernels.graphs import Step, create_capturer
from trunsum.kernels.packing import BatchShape, BatchTensors, PackedBatch

# (batch, loss scale) -> (unscaled loss, statistics for the log)
LossFunction = Callable[[BatchTensors, Tensor], tuple[Tensor, Tensor]]

USES_SIDE_STREAM = os.environ.get("TRUNSUM_SIDE_STREAM") == "1"  # see `accumulate_in_place`


class CudaGraphTrainStep:
    """Captures one graph for each batch shape. On a CPU it runs eagerly over the same buffers.

    Args:
        parameters: The model's. Each trainable one must have a `.grad` whose address is fixed.
        compute_loss: Runs the model. It must not synchronize with the device.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], compute_loss: LossFunction) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.compute_loss = compute_loss
        self.device = self.parameters[0].device
        self.loss_scale = torch.ones((), device=self.device)
        self.input_buffers: dict[BatchShape, Tensor] = {}
        self.captured_steps: dict[BatchShape, Step] = {}
        self.capturer = create_capturer(self.device)
        self.side_stream = (
            torch.cuda.Stream() if self.device.type == "cuda" and USES_SIDE_STREAM else None
        )
        self.is_warmed_up = False

    def accumulate_gradients(self, batch: PackedBatch, loss_scale: float) -> Tensor:
        """Add the gradient of `loss_scale * loss` to each `.grad`; return the loss's statistics."""
        shape, host_buffer = batch.shape, torch.from_numpy(batch.buffer)
        self.loss_scale.fill_(loss_scale)
        if shape not in self.input_buffers:
            self.input_buffers[shape] = torch.empty_like(host_buffer, device=self.device)
        if self.device.type == "cuda":  # a copy from pageable memory may wait for the optimizer
            host_buffer = host_buffer.pin_memory()
        self.input_buffers[shape].copy_(host_buffer, non_blocking=True)
        step = functools.partial(self._run_step, shape)
        if not self.is_warmed_up:
            # The first batch runs eagerly to compile the kernels, which a capture cannot do.
            # No later batch does: it would need memory in addition to the graphs' pool.
            statistics, self.is_warmed_up = self.capturer.warm_up(step), True
            torch.cuda.empty_cache()  # the graphs allocate from a separate pool
            return statistics
        if shape not in self.captured_steps:
            self.captured_steps[shape] = self.capturer.capture(step)
        return self.captured_steps[shape]()

    def _run_step(self, shape: BatchShape) -> Tensor:
        batch = BatchTensors.from_buffer(self.input_buffers[shape], shape)
        with accumulate_in_place(self.side_stream), draw_seeds_in_bulk(self.device):
            loss, statistics = self.compute_loss(batch, self.loss_scale)
            # `backward` would launch one kernel for each remaining gradient to accumulate it.
            grads = torch.autograd.grad(loss, self.parameters, self.loss_scale, allow_unused=True)
        remaining: list[Any] = [
            (parameter.grad, grad)
            for parameter, grad in zip(self.parameters, grads, strict=True)
            if grad is not None
        ]
        if remaining:
            torch._foreach_add_(*zip(*remaining, strict=True))
        return statistics
