"""Errors that suggest a reading option, formatted as a flag or as a manifest key by the caller."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from trunsum.errors import UserError


class AmbiguousFileError(UserError):
    """A file can be read only if an option, such as its encoding or sheet, is specified.

    Args:
        message: Ends in a remedy that needs no option, for callers that have none.
        option: The option's name.
        value: A suggested value for it.
    """

    def __init__(self, message: str, option: str = "", value: str = "") -> None:
        super().__init__(message)
        self.option, self.value = option, value


@contextmanager
def append_option_hint(template: str) -> Iterator[None]:
    """Append `template` to an `AmbiguousFileError`, substituting the words OPTION and VALUE."""
    try:
        yield
    except AmbiguousFileError as error:
        before, _, after = template.replace("OPTION", error.option, 1).rpartition("VALUE")
        raise UserError(f"{error}, or {before}{error.value}{after}") from None


def append_flag_hint(path: Path | None = None) -> AbstractContextManager[None]:
    """Append the option as a command-line flag. Pass `path` if the command reads several files."""
    path_prefix = f"{shlex.quote(str(path))}=" if path else ""
    return append_option_hint(f"give --OPTION {path_prefix}VALUE")
