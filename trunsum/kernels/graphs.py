"""Capturing a function's kernels as a CUDA graph, which launches them all at once.

The function must read its inputs from tensors whose addresses are fixed, and must not synchronize
with the device. A CPU calls it again instead, so such code can be tested without a GPU.
"""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[], Tensor]


class EagerCapturer:
    """Captures nothing: a replay calls the step again."""

    def warm_up(self, step: Step) -> Tensor:
        return step()

    def capture(self, step: Step) -> Step:
        return step

    def release_graphs(self) -> None:
        """Free all graphs. No earlier replay may be called again."""


class GraphCapturer(EagerCapturer):
    """Its graphs share one memory pool, so they must run one at a time."""

    def __init__(self) -> None:
        # Even a failed graph is kept: destroying one frees the cuBLAS workspace of the others.
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()

    def warm_up(self, step: Step) -> Tensor:
        """Run `step` on the capture stream, so that cuBLAS initializes it outside any graph."""
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                result = step()
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)
        return result.clone()

    def capture(self, step: Step) -> Step:
        """Return a function that replays `step`. Capturing runs no kernel."""
        self.graphs.append(graph := torch.cuda.CUDAGraph())
        self.stream.wait_stream(torch.cuda.current_stream())  # a replay may be drawing its seeds
        was_collecting = gc.isenabled()
        # In the default error mode, a CUDA call from the loader's thread would abort the capture.
        # `torch.cuda.graph` would also synchronize the device and empty the allocator's cache.
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            gc.disable()  # collecting an earlier graph would abort the capture
            try:
                result = step()
            finally:
                if was_collecting:
                    gc.enable()
                graph.capture_end()

        def replay_graph() -> Tensor:
            graph.replay()
            return result.clone()  # another graph may reuse its memory

        return replay_graph

    def release_graphs(self) -> None:
        torch.cuda.synchronize()
        self.graphs.clear()
        self.pool = torch.cuda.graph_pool_handle()


def create_capturer(device: torch.device, is_enabled: bool = True) -> EagerCapturer:
    return GraphCapturer() if is_enabled and device.type == "cuda" else EagerCapturer()


class CapturedStep:
    """A step that runs eagerly once, to compile its kernels, and is then captured and replayed."""

    def __init__(self, capturer: EagerCapturer) -> None:
        self.capturer, self.is_warmed_up = capturer, False
        self.replay: Step | None = None

    def run(self, step: Step) -> Tensor:
        """`step` must launch the same kernels, on the same tensors, in every call."""
        if not self.is_warmed_up:
            result, self.is_warmed_up = self.capturer.warm_up(step), True
            return result
        self.replay = self.replay or self.capturer.capture(step)
        return self.replay()
