"""Exclusive use of a directory by one run. The kernel releases a lock however its process exits."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from trunsum.errors import UserError

logger = logging.getLogger(__name__)

_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


@contextmanager
def lock_save_directory(directory: Path, checkpoint_suffix: str = "") -> Iterator[None]:
    """Hold the lock on the checkpoints in `directory`. Forked loader processes do not inherit it.

    Raises:
        UserError: Another process holds it.
    """
    path = directory / f".training{checkpoint_suffix}.lock"
    # A soft lock would become stale after a kill.
    lock = filelock.FileLock(path, blocking=False, fallback_to_soft=False)
    with ExitStack() as stack:
        with _tolerate_missing_lock_support(directory):
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise UserError(
                    f"{directory} is in use by another fairseq-train; wait for it to exit, "
                    "or name another --save-dir, or another WORK for a recipe"
                ) from None
        # Safe while the lock is held: filelock never accepts a lock on an unlinked file.
        stack.callback(path.unlink, missing_ok=True)
        yield


@contextmanager
def hold_work_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, unless the recipe that started this process has locked it.

    Raises:
        UserError: Another process holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".recipe.lock").open("a") as file:  # recipes/lock.sh has both names too
        if os.environ.get("TRUNSUM_LOCKED_WORK") != str(directory.resolve()):
            lock_work_directory(directory, file.fileno())
            os.set_inheritable(file.fileno(), True)
        yield


def lock_work_directory(directory: Path, descriptor: int) -> None:
    """Lock `descriptor`, the open lock file of a recipe's `directory`, until it is closed.

    The lock belongs to the open file, so a shell that shares it keeps it after this process exits.

    Raises:
        UserError: Another recipe holds it.
    """
    with _tolerate_missing_lock_support(directory):
        if not filelock.lock_descriptor(descriptor, blocking=False):
            raise UserError(
                f"{directory} is in use by another recipe or `trunsum train`, or by one's job; "
                "wait for it to exit, or name a new WORK"
            )


@contextmanager
def _tolerate_missing_lock_support(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        logger.warning("cannot lock %s (%s); start no second run there", directory, error.strerror)
