"""Passing the error of one record to a handler, so that a reader can continue after it."""

import re
from collections.abc import Callable

from trunsum.errors import UserError

# Receives the error of a record that the reader then omits. With None, the reader raises it.
ErrorHandler = Callable[[UserError], None] | None

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def handle_error(on_error: ErrorHandler, error: UserError) -> None:
    """Pass `error` to `on_error`, or raise it if that is None."""
    if on_error is None:
        raise error from None
    on_error(error)


def get_decoding_errors(on_error: ErrorHandler) -> str:
    """Return the `errors` argument of `open`. A decoder cannot continue after it has raised."""
    return "surrogateescape" if on_error else "strict"


def report_invalid_byte(on_error: ErrorHandler, location: str, text: str) -> bool:
    """Report the first byte of `text` that the decoder escaped. Return whether there is one."""
    if not (on_error and (match := _ESCAPED_BYTE.search(text))):
        return False
    on_error(
        UserError(f"{location}: byte 0x{ord(match[0]) & 0xFF:02X} is not valid in the encoding")
    )
    return True
