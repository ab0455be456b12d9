"""The process pool: an ordered map over a stream, on several cores and in bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from trunsum.errors import UserError
from trunsum.runtime.cpu import START_METHOD, get_core_count

_worker_function: Callable[[Any], Any]  # set in each worker process


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None,
    *,
    memory_hint: str = "use fewer --workers",
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each of `items`, in order, computed in worker processes.

    Unlike `Executor.map`, it reads only two items per worker ahead. Closing the generator waits
    for the submitted items, so each item should take at most a few seconds.

    Args:
        function: Sent to each worker once, so it may be large and may cache state.
        items: The picklable arguments.
        workers: The number of processes; None for one per available core.
        memory_hint: The remedy that the error suggests if a worker is killed.

    Raises:
        UserError: A worker was killed, as by the kernel's out-of-memory killer.
    """
    workers = workers or get_core_count()
    context = multiprocessing.get_context(START_METHOD)
    with ProcessPoolExecutor(workers, context, _initialize_worker, (function,)) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(_call_worker_function, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool as error:
            raise UserError(f"a worker was killed; if memory ran out, {memory_hint}") from error


def batch_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], min_batch_size: int
) -> Iterator[list[Item]]:
    """Yield lists of consecutive `items`, ending each when its sizes sum to `min_batch_size`."""
    batch, batch_size = [], 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if batch_size >= min_batch_size:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent process does. If it is killed, a worker would block indefinitely."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
