"""The ids that every vocabulary starts with, and the tokens that request an output length."""

import bisect
import itertools
import math

BOS, PAD, EOS, UNK = range(4)  # as fairseq numbers them
SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")

# In characters. Each is 12% above the last, so any length is within about 6% of a token's.
_TOKEN_LENGTHS = [round(8 * 1.12**power) for power in range(44)]
_BUCKET_BOUNDARIES = [(low * high) ** 0.5 for low, high in itertools.pairwise(_TOKEN_LENGTHS)]
LENGTH_TOKENS = [f"<len{length}>" for length in _TOKEN_LENGTHS]
LENGTH_TOLERANCE = 0.15


def get_length_token(length: int) -> str:
    """Return the token nearest to `length`, in characters."""
    return LENGTH_TOKENS[bisect.bisect(_BUCKET_BOUNDARIES, length)]


def get_length_bounds(length: int | None) -> tuple[float, float]:
    """Return the minimum and maximum characters of an output for the requested `length`."""
    if length is None:
        return -math.inf, math.inf
    return math.ceil(length * (1 - LENGTH_TOLERANCE)), math.floor(length * (1 + LENGTH_TOLERANCE))
