"""Find the numbers and names in an output that its source does not support."""

from trunsum.facts.check import find_unsupported

__all__ = ["find_unsupported"]
