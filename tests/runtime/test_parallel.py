import os
from contextlib import closing
from itertools import count, islice

import pytest

from trunsum.errors import UserError
from trunsum.runtime.parallel import parallel_map


def test_parallel_map_preserves_order_and_bounds_read_ahead():
    numbers = count()
    with closing(parallel_map(str, numbers, workers=2)) as results:
        assert list(islice(results, 50)) == [str(number) for number in range(50)]
    assert next(numbers) < 60


def test_parallel_map_reports_killed_worker():
    with pytest.raises(UserError, match=r"a worker was killed; .* use fewer --workers"):
        list(parallel_map(os._exit, [1], workers=1))
    with pytest.raises(UserError, match="if memory ran out, split the input"):
        list(parallel_map(os._exit, [1], workers=1, memory_hint="split the input"))
