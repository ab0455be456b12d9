"""Character classes as lookup tables, which NumPy applies many times faster than a regex.

A `character_class` is a set in the V1 syntax of the `regex` module, such as "[[a-z]--[aeiou]]".
"""

from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

CodePoints = NDArray[np.uint32]

_CODE_POINT_COUNT = 0x110000
# All other code points are unassigned or in the supplementary private use areas.
_ASSIGNED_RANGES = [range(0x40000), range(0xE0000, 0xE1000)]


def to_code_points(text: str) -> CodePoints:
    """Return the code points of `text`, including any lone surrogates."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def match_characters(character_class: str, code_points: CodePoints) -> NDArray[np.bool_]:
    """Return a mask of the `code_points` that are in `character_class`."""
    return _build_lookup_table(character_class).take(code_points)


def count_characters(character_class: str, code_points: CodePoints) -> int:
    """Return how many of the `code_points` are in `character_class`."""
    return int(np.count_nonzero(match_characters(character_class, code_points)))


@cache
def _build_lookup_table(character_class: str) -> NDArray[np.bool_]:
    is_member = np.zeros(_CODE_POINT_COUNT, np.bool_)
    for assigned in _ASSIGNED_RANGES:
        code_points = np.arange(assigned.start, assigned.stop, dtype=np.uint32)
        characters = code_points.tobytes().decode("utf-32-le", "surrogatepass")
        for match in regex.finditer(f"{character_class}+", characters, regex.V1):
            is_member[assigned.start + match.start() : assigned.start + match.end()] = True
    return is_member
