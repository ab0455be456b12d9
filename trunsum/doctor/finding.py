"""One line of the report."""

from typing import NamedTuple, Self


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False

    @classmethod
    def from_error(cls, subject: str, error: Exception) -> Self:
        text = f"{type(error).__name__}: {' '.join(str(error).split())}"
        return cls(subject, text, is_fault=True)

    def __str__(self) -> str:
        return f"  {self.subject:<16} {'FAULT: ' * self.is_fault}{self.text}"
