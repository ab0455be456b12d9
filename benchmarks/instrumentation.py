"""Helpers inside a measured process. This module imports nothing heavy."""

import fcntl
import os
import re
import sys
from pathlib import Path

LOCK_FILE_VARIABLE = "BENCHMARK_TURNS"  # the path of the lock file


def get_peak_memory() -> dict[str, float]:
    """Return this process's peak memory in MiB: on the GPU if there is one, else resident."""
    torch = sys.modules.get("torch")  # importing it would increase the measured memory
    if torch and torch.cuda.is_available():
        return {
            "peak_mib": torch.cuda.max_memory_allocated() / 2**20,
            "reserved_mib": torch.cuda.max_memory_reserved() / 2**20,
        }
    # getrusage would report the parent's peak where that is higher.
    status = Path("/proc/self/status").read_text()
    return {"peak_mib": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 2**10}


class TimingLock:
    """Under `--together`, lets processes warm up concurrently and then be timed one at a time."""

    def __init__(self) -> None:
        path = os.environ.get(LOCK_FILE_VARIABLE)
        self._lock = os.open(path, os.O_RDWR | os.O_CREAT) if path else None
        self._acquire(fcntl.LOCK_SH)

    def acquire_exclusive(self) -> None:
        """Block until every other process is waiting or has exited. Hold the lock until exit."""
        self._acquire(fcntl.LOCK_EX)

    def _acquire(self, operation: int) -> None:
        if self._lock is not None:
            fcntl.flock(self._lock, operation)
