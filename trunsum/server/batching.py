"""Merging the texts of concurrent requests into batches, for one model on one thread."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

# These bound how long a large request delays the others.
MAX_BATCH_TEXTS, MAX_BATCH_CHARACTERS = 128, 200_000
# The longest wait between two batches: a fraction of the first one's duration, and in seconds.
_MAX_LINGER_FRACTION, _MAX_LINGER_SECONDS = 0.1, 0.05


class QueueFullError(Exception):
    """The limit on waiting and running requests is reached."""


@dataclass(eq=False)
class _Job[Result]:
    """One request. `results` covers a prefix of `texts`."""

    texts: list[str]
    keywords: dict[str, Any]
    future: asyncio.Future[list[Result]]
    results: list[Result] = field(default_factory=list)


type _Batch[Result] = dict[_Job[Result], list[str]]


class Batcher[Result]:
    """Calls `generate(texts, **keywords)` for requests, once for those with equal keywords.

    An idle batcher starts a request at once. Requests that arrive during a batch form the next
    one, in which they take turns, so a large request is spread over several batches.
    """

    def __init__(self, generate: Callable[..., list[Result]], max_queue: int) -> None:
        self._generate, self._max_queue = generate, max_queue
        self._jobs: list[_Job[Result]] = []  # least recently served first
        self._job_added = asyncio.Event()
        self._executor = ThreadPoolExecutor(1, "generate")

    def get_queue_length(self) -> int:
        """Return the number of requests that are waiting or running."""
        return len(self._jobs)

    def submit_request(
        self, texts: list[str], keywords: dict[str, Any]
    ) -> asyncio.Future[list[Result]]:
        """Queue `texts`. Cancelling the returned future drops those that have not started.

        Raises:
            QueueFullError: `max_queue` requests are already waiting or running.
        """
        if len(self._jobs) >= self._max_queue:
            raise QueueFullError
        job: _Job[Result] = _Job(texts, keywords, asyncio.get_running_loop().create_future())
        job.future.add_done_callback(lambda _: self._jobs.remove(job))
        self._jobs.append(job)
        self._job_added.set()
        return job.future

    async def run_forever(self) -> None:
        """Run batches until this coroutine is cancelled."""
        with self._executor:
            while True:
                await self._run_next_batch()

    async def _run_next_batch(self) -> None:
        await self._wait_for_jobs(1)
        batch, start = self._select_batch(), time.perf_counter()
        await self._run_batch(batch)
        seconds = time.perf_counter() - start
        self._jobs.sort(key=batch.__contains__)
        # Under concurrent load, the clients that were just answered are about to send more. Without
        # this wait they would miss the next batch, and split into two groups of half the size.
        client_count = len({*batch, *self._jobs})
        if 1 < client_count <= MAX_BATCH_TEXTS:
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    min(seconds * _MAX_LINGER_FRACTION, _MAX_LINGER_SECONDS)
                ):
                    await self._wait_for_jobs(client_count)

    def _get_pending_jobs(self) -> list[_Job[Result]]:
        return [job for job in self._jobs if not job.future.done()]

    async def _wait_for_jobs(self, job_count: int) -> None:
        while len(self._get_pending_jobs()) < job_count:
            self._job_added.clear()
            await self._job_added.wait()

    def _select_batch(self) -> _Batch[Result]:
        """Take texts in turn from the first job and from those with its keywords."""
        first, *others = self._get_pending_jobs()
        jobs = [first, *(job for job in others if job.keywords == first.keywords)]
        turns = (
            (job, job.texts[index])
            for offset in range(min(MAX_BATCH_TEXTS, max(len(job.texts) for job in jobs)))
            for job in jobs
            if (index := len(job.results) + offset) < len(job.texts)
        )
        batch: _Batch[Result] = {first: []}  # a job without texts still has its keywords checked
        character_count = 0
        for job, text in islice(turns, MAX_BATCH_TEXTS):
            batch.setdefault(job, []).append(text)
            if (character_count := character_count + len(text)) >= MAX_BATCH_CHARACTERS:
                break
        return batch

    async def _run_batch(self, batch: _Batch[Result]) -> None:
        """Store the results in the jobs. After an error, retry each job alone to isolate it."""
        first = next(iter(batch))
        call = partial(self._generate, list(chain(*batch.values())), **first.keywords)
        outcome = asyncio.get_running_loop().run_in_executor(self._executor, call)
        await asyncio.wait([outcome])  # it never raises; a Rust library's panic is no `Exception`
        error = outcome.exception()
        results = iter(() if error else outcome.result())
        for job, texts in batch.items():
            job_results = list(islice(results, len(texts)))
            if job.future.done():  # its client has disconnected
                continue
            if error and len(batch) > 1:
                await self._run_batch({job: texts})
            elif error:
                job.future.set_exception(error)
            else:
                job.results += job_results
                if len(job.results) == len(job.texts):
                    job.future.set_result(job.results)
