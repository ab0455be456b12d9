"""`observed_train RECORD WARMUP_COUNT TIMED_COUNT [FLAG...]`: fairseq-train, with timing.

fairseq logs no source token counts and only whole seconds. This records each update's items and
times, in the same way for every system, without changing the update.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.instrumentation import TimingLock, get_peak_memory

EMBEDDING_FILE_VARIABLE = "BENCHMARK_EMBEDDING"  # the path at which to save the initial embedding


def select_batches(batches: Sequence[Any], warmup_count: int, timed_count: int) -> list[Any]:
    """Return `warmup_count + timed_count` batches, evenly spaced in a length-sorted epoch.

    A small random sample would give each system a different mix of sentences and articles. The
    warm-up includes the shortest and longest batches, so that peak memory and compilation occur
    there. If it is long enough it also includes the timed batches, because a CUDA graph is captured
    at the first occurrence of its shape.
    """
    pass_count, remainder = divmod(warmup_count, timed_count)
    extremes = np.linspace(0, len(batches) - 2, remainder)  # the last batch is a remainder
    quantiles = (np.arange(timed_count) + 0.5) * len(batches) / timed_count
    shuffled = map(
        np.random.default_rng(0).permutation, [extremes, *[quantiles] * (pass_count + 1)]
    )
    return [batches[int(index)] for indices in shuffled for index in indices]


def main() -> None:
    timing_lock = TimingLock()
    from fairseq_cli import train  # first, since it sets the log's format

    from fairseq.data.iterators import EpochBatchIterator, GroupedIterator  # isort: skip

    record_path, warmup_count, timed_count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    all_batches = EpochBatchIterator.frozen_batches.fget
    next_batch, train_step = GroupedIterator.__next__, train.Trainer.train_step
    updates: list[dict[str, Any]] = []

    def record_next_batch(iterator: Any) -> Any:
        start = time.perf_counter()
        samples = next_batch(iterator)
        updates.append({"start": start, "waited": time.perf_counter() - start})
        return samples

    def record_train_step(trainer: Any, samples: list[dict[str, Any]], **options: Any) -> Any:
        items = [item for sample in samples for item in sample["id"].tolist()]
        if len(updates) == 1 and (path := os.environ.get(EMBEDDING_FILE_VARIABLE)):
            torch.save(trainer.get_model().embed_tokens.weight.detach().cpu().clone(), path)
        log = train_step(trainer, samples, **options)
        if trainer.cuda and len(updates) in (warmup_count, warmup_count + timed_count):
            torch.cuda.synchronize()
        skipped = log is None or bool(getattr(trainer.optimizer, "consecutive_skips", 0))
        updates[-1] |= {"end": time.perf_counter(), "items": items, "skipped": skipped}
        updates[-1]["cpu_time"] = time.process_time()
        if len(updates) == warmup_count:
            timing_lock.acquire_exclusive()
            updates[-1]["resumed"] = time.perf_counter()
        return log

    EpochBatchIterator.frozen_batches = property(
        lambda iterator: select_batches(all_batches(iterator), warmup_count, timed_count)
    )
    GroupedIterator.__next__, train.Trainer.train_step = record_next_batch, record_train_step
    torch.cuda.reset_peak_memory_stats = lambda *_: None  # fairseq calls it in every update
    # The curriculum keeps the schedule from being shuffled.
    sys.argv = ["fairseq-train", *sys.argv[4:], "--max-epoch", "1", "--curriculum", "1"]
    train.cli_main()
    record_path.write_text(json.dumps({"updates": updates, "memory": get_peak_memory()}))


if __name__ == "__main__":
    main()
