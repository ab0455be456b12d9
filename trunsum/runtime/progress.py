"""Progress bars on standard error. Other modules use tqdm only through this one."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

_TERMINAL_INTERVAL_SECONDS = 0.2
_LOG_FILE_INTERVAL_SECONDS = 10


def create_progress_bar(
    iterable: Iterable[Any] | None = None, *, terminal_only: bool = False, **tqdm_options: Any
) -> "tqdm":
    """Return a progress bar, to iterate over or to use as a context manager with `update`.

    Args:
        iterable: The items to count, if the caller does not call `update`.
        terminal_only: Print nothing if standard error is not a terminal. By default, a log file
            gets an update every 10 seconds, so a shorter run prints nothing to it.
        tqdm_options: Arguments of `tqdm`, such as `desc`, `unit`, `total` and `disable`.
    """
    from tqdm import tqdm  # slow to import, and `--help` does not need it

    defaults: dict[str, Any]
    if sys.stderr.isatty():
        defaults = {"mininterval": _TERMINAL_INTERVAL_SECONDS}
    else:
        defaults = dict.fromkeys(["delay", "mininterval"], _LOG_FILE_INTERVAL_SECONDS)
        if terminal_only:
            tqdm_options["disable"] = True
    return tqdm(iterable, **(defaults | tqdm_options))


def redirect_logging() -> AbstractContextManager[None]:
    """Return a context in which log messages print above the progress bars, not through them."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    return logging_redirect_tqdm()
