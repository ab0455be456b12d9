"""The standard streams of a command, which may be closed or on a full disk."""

import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def configure_standard_streams() -> None:
    """Make standard output UTF-8, and make any failure of a standard stream an OSError."""
    # A closed descriptor is reused by the next file opened, which would then receive the output.
    # The mode is the opposite of the stream's, so that using it still fails with EBADF.
    for descriptor, mode in enumerate([os.O_WRONLY, os.O_RDONLY, os.O_WRONLY]):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)  # takes the lowest free descriptor
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    if sys.stderr is None:  # `print(file=None)` would write to standard output
        sys.stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), errors="backslashreplace")
    if sys.stdout is None or sys.stdout is sys.__stdout__:
        is_unbuffered = os.isatty(1) or getattr(sys.stdout, "write_through", False)
        if sys.stdout is not None:
            sys.stdout.flush()
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(_StandardOutput(1, "w", closefd=False)),
            encoding="utf-8",
            errors="backslashreplace",  # JSON input may contain a lone surrogate
            line_buffering=is_unbuffered,
        )
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


class _StandardOutput(io.FileIO):
    """Names the stream in its first error. Later writes, such as the flush at exit, are ignored."""

    _has_failed = False

    def write(self, data: "ReadableBuffer", /) -> int:
        if self._has_failed:
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except OSError as error:
            self._has_failed, error.filename = True, "standard output"
            raise
