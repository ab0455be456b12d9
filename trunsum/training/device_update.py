"""Clipping, the overflow check and the optimizer's step, all decided on the device.

If the host read the gradient norm first, the device would idle while the optimizer's kernels are
launched. Here they are queued behind the backward pass, and skip the update themselves if the norm
is not finite. The host waits only for the norm, and prepares the next batch while they run.
"""

import math
import os
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from trunsum.kernels.adam import AdamSettings
from trunsum.kernels.graphs import CapturedStep, create_capturer
from trunsum.training.flat import FlatParameters

USES_GRAPH = os.environ.get("TRUNSUM_OPTIMIZER_GRAPH") == "1"
NORM_EPSILON = 1e-6  # fairseq's, in the denominator of the clipping factor


class DeviceUpdate:
    """Requires the Triton backend.

    It has its own graphs, because an update can follow several backward passes and an all-reduce.
    """

    def __init__(self, flat: FlatParameters) -> None:
        self.flat = flat
        self.scalars = flat.master.new_zeros(4)  # `AdamSettings.compute_scalars`, and the max norm
        capturer = create_capturer(flat.master.device, USES_GRAPH)
        self.clip_step, self.update_step = CapturedStep(capturer), CapturedStep(capturer)

    def run(
        self,
        update_weights: Callable[[AdamSettings], None],
        settings: AdamSettings,
        max_norm: float,
    ) -> float:
        """Return the norm of the scaled gradient, before clipping to `max_norm` if that is > 0."""
        is_cuda = self.scalars.is_cuda
        values = [*settings.compute_scalars(), max_norm if max_norm > 0 else math.inf]
        self.scalars.copy_(torch.tensor(values, pin_memory=is_cuda), non_blocking=True)
        norm = self.clip_step.run(self._clip_gradient).to("cpu", non_blocking=True)
        norm_event = torch.cuda.current_stream().record_event() if is_cuda else None

        def run_update() -> Tensor:
            update_weights(replace(settings, device_scalars=self.scalars))
            return self.scalars

        self.update_step.run(run_update)
        if norm_event is not None:
            norm_event.synchronize()
        return float(norm)

    def _clip_gradient(self) -> Tensor:
        grad_factor, *_, max_norm = self.scalars
        norm = self.flat.compute_grad_norm() * grad_factor
        # 0 * norm makes the factor NaN if the norm is not finite.
        grad_factor.mul_((max_norm / (norm + NORM_EPSILON)).clamp(max=1) + 0 * norm)
        return norm
