"""`matmul_rate PRECISION`: print the peak matmul FLOP/s over sizes and PyTorch backends."""

import sys
import time
from collections.abc import Callable, Iterator

import torch

from benchmarks.instrumentation import TimingLock

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def build_matmul_variants(
    left: torch.Tensor, right: torch.Tensor
) -> Iterator[Callable[[], object]]:
    out = torch.empty_like(left)
    yield lambda: torch.mm(left, right, out=out)
    yield lambda: torch.mm(left, right.T, out=out)
    if left.is_cpu and torch.backends.mkldnn.is_available():
        # On AMD processors oneDNN can be twice as fast as the BLAS behind torch.mm.
        yield lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


def measure_min_seconds(multiply: Callable[[], object]) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(4):
            multiply()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 4)
    return min(times)


def main(precision: str) -> None:
    device, sizes = ("cuda", [4096, 8192]) if torch.cuda.is_available() else ("cpu", [1024, 1536])
    rates = []
    TimingLock().acquire_exclusive()
    for size in sizes:
        left, right = torch.randn(
            2, size, size, device=device, dtype=DTYPES[precision]
        )  # zeros run faster
        rates += [
            2 * size**3 / measure_min_seconds(multiply)
            for multiply in build_matmul_variants(left, right)
        ]
    print(max(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
