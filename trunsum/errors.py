"""The exceptions that report bad input, as opposed to bugs."""


class UserError(ValueError):
    """Bad input or arguments. Commands print the message as one line, without a traceback."""

    def format_for_cli(self) -> str:
        """Return the message that a command prints."""
        return str(self)


class ParameterError(UserError):
    """A bad argument, named as a parameter in Python and as a flag on the command line.

    Args:
        message: Names each parameter in backticks, as in "`min_len` must be an integer".
        parameters: The parameters whose flags have the same name, such as `min_len` for --min-len.
        flags: The flag of each other parameter, as in `source="--from"`.
    """

    def __init__(self, message: str, /, *parameters: str, **flags: str) -> None:
        super().__init__(message)
        self.flags = {name: "--" + name.replace("_", "-") for name in parameters} | flags

    def format_for_cli(self) -> str:
        message = str(self)
        for parameter, flag in self.flags.items():
            message = message.replace(f"`{parameter}`", flag)
        return message


class MissingFieldError(UserError):
    """A file has no column or key of the requested name."""


def format_cli_error(error: BaseException) -> str:
    """Return the one-line message that a command prints for `error`."""
    return error.format_for_cli() if isinstance(error, UserError) else str(error)
