"""Detecting out-of-memory errors, and retrying with smaller batches."""

import re
import resource
from collections.abc import Callable, Sequence

from trunsum.errors import ParameterError

# Each library has a different message. The last is oneDNN's, when it cannot allocate compiled code.
_OUT_OF_MEMORY_MESSAGE = re.compile(
    "out of memory|allocate memory|bad_alloc|ALLOC_FAILED|could not create a primitive$"
)


def run_with_oom_bisection[Result](
    decode: Callable[[list[int]], list[Result]], rows: Sequence[int]
) -> list[Result]:
    """Return `decode(rows)`, halving `rows` recursively whenever memory runs out.

    Args:
        decode: Takes row indices, and returns one result for each.
        rows: The row indices of the batch.

    Raises:
        ParameterError: A single row does not fit in memory.
    """
    try:
        return decode(list(rows))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    # Retry outside the `except` block, where the traceback no longer references the tensors.
    if len(rows) == 1:
        raise ParameterError(
            "there is not enough memory to decode even one text; try a lower `beam`", "beam"
        )
    middle = len(rows) // 2
    first_results = run_with_oom_bisection(decode, rows[:middle])
    return first_results + run_with_oom_bisection(decode, rows[middle:])


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation, on the CPU or on a GPU."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_MESSAGE.search(str(error)))


def is_address_space_capped() -> bool:
    """Return whether `ulimit -v` is set. It counts each thread's reserved stack and heap."""
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
