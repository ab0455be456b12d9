"""Explicit serialization: each stored key is a literal, and is independent of Python names."""

from collections.abc import Collection
from typing import Any

from trunsum.errors import UserError


def check_keys(
    stored: object, location: str, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    """Return `stored`, which must be a dict with all `required` keys and no unknown key.

    Args:
        stored: A value read from a file.
        location: The start of an error message, such as "model/config.json: model.encoder".
        required: The keys that must be present.
        optional: The other known keys.

    Raises:
        UserError: `stored` is not a dict, lacks a required key, or has an unknown key.
    """
    if not isinstance(stored, dict):
        raise UserError(f"{location} is damaged: expected a mapping, got {type(stored).__name__}")
    if unknown := [key for key in stored if key not in required and key not in optional]:
        raise UserError(f"{location}: unknown key {unknown[0]!r}; it may be from a newer trunsum")
    if missing := [key for key in required if key not in stored]:
        raise UserError(f"{location} is damaged: the key {missing[0]!r} is missing")
    return stored
