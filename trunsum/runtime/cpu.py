"""The CPU's core count and instruction sets, and process settings for computing on it."""

import os
import sys

# Python's default is "forkserver", whose workers would each import their libraries again.
START_METHOD = "fork" if sys.platform == "linux" else None

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_PRIMITIVE_CACHE_CAPACITY = 192  # the matrix multiplications of about three training steps


def get_core_count() -> int:
    """Return the number of cores that this process may use, which a scheduler can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def enable_avx512() -> None:
    """Make CTranslate2 use AVX-512 if the CPU has it. Its default, AVX2, is up to 20% slower."""
    if sys.platform == "linux" and _has_any_simd_feature("X86_V4", "AVX512_SKX"):
        os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")


def can_int8_overflow() -> bool:
    """Return whether this is x86 without VNNI, which sums int8 products in saturating 16 bits."""
    import platform

    return platform.machine() in ("x86_64", "AMD64") and not _has_any_simd_feature("AVX512_ICL")


def tune_cpu_memory() -> None:
    """Bound oneDNN's caches, and make glibc keep freed memory.

    Call it before the first matrix multiplication, which is when oneDNN reads its settings.
    """
    import ctypes
    import platform

    # Each multiplication shape caches megabytes of compiled code, and the default is 1,024 shapes.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(_PRIMITIVE_CACHE_CAPACITY))
    # glibc returns large blocks to the kernel, so every step would page-fault on them again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _has_any_simd_feature(*features: str) -> bool:
    import numpy as np

    supported = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return any(feature in supported for feature in features)
