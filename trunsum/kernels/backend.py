"""The choice between the Triton kernels and the plain PyTorch ops."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from trunsum.errors import UserError

# Triton 3.9 warns if this is unset, and 3.10 would then stop fusing multiplications and additions.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
try:
    import triton
    import triton.language as tl
except ImportError:  # as with PyTorch's CPU and macOS builds; the plain ops do not need it
    triton = tl = None

__all__ = [
    "CHOICES",
    "can_interpret_loops",
    "ceil_div",
    "describe_backend",
    "get_triton_unavailable_reason",
    "jit_kernel",
    "select_backend",
    "tl",
    "uses_triton",
]

CHOICES = ("auto", "triton", "plain")

logger = logging.getLogger(__name__)
_choice = "auto"


def jit_kernel(*unspecialized: str) -> Callable[[Callable[..., Any]], Any]:
    """`triton.jit`. New values of the `unspecialized` arguments cause no recompilation."""
    return triton.jit(do_not_specialize=unspecialized) if triton else lambda function: function


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def select_backend(choice: str) -> None:
    """Set the backend of every op in this process to one of `CHOICES`."""
    global _choice
    _choice = choice


def uses_triton(device: torch.device) -> bool:
    if _choice == "auto":
        return device.type == "cuda" and _can_launch_triton(device)
    return _choice == "triton"


def can_interpret_loops() -> bool:
    """Under NumPy 2.4, Triton 3.6's interpreter fails on a loop whose bounds are loaded."""
    return tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 8)


def describe_backend(device: torch.device) -> str:
    """Describe the backend for `device`. Raise UserError if Triton is forced and cannot run."""
    if _choice == "triton" and (reason := get_triton_unavailable_reason(device)):
        raise UserError(f"--kernels triton cannot run: {reason}")
    if not uses_triton(device):
        return f"plain PyTorch ops on {device.type}"
    return f"Triton kernels on {device.type}" + (" (interpreted)" if _is_interpreted() else "")


@functools.cache
def _can_launch_triton(device: torch.device) -> bool:
    if reason := get_triton_unavailable_reason(device):
        logger.warning("using the plain PyTorch ops, which are slower: %s", reason)
    return reason is None


def get_triton_unavailable_reason(device: torch.device) -> str | None:
    """Return why the Triton kernels cannot run on `device`, or None if they can."""
    if triton is None:
        return "Triton is not installed"
    if device.type != "cuda" and not _is_interpreted():
        return "it needs a GPU, or TRITON_INTERPRET=1"
    try:
        _probe_kernel[(1,)](torch.empty(1, device=device))
    except Exception as error:  # no C compiler, no Python headers, too old a GPU, and so on
        return f"Triton cannot launch a kernel ({' '.join(str(error).split())})"
    return None


def _is_interpreted() -> bool:
    return triton.knobs.runtime.interpret


@jit_kernel()
def _probe_kernel(out: tl.tensor) -> None:
    tl.store(out, 0.0)
