"""Hashes that are stable across processes, for reproducible sampling and for comparing texts."""

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def hash_text(text: str) -> int:
    """Return the 64-bit BLAKE2b hash of `text`."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def splitmix64(values: "NDArray[np.uint64]") -> "NDArray[np.uint64]":
    """Apply SplitMix64's finalizer, so that `values` with equal high bits do not sort together."""
    import numpy as np

    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
