"""Detecting the source language for a multilingual model, if the caller does not name it."""

import functools
from collections.abc import Collection
from typing import Any

from trunsum.decode.request import warn_once
from trunsum.text.languages import find_matching_code, may_include_language
from trunsum.text.normalize import normalize_text

_MIN_PROBABILITY = 0.9
_MAX_SAMPLE_CHARACTERS = 1000


def detect_source_language(text: str, codes: Collection[str], default: str) -> str:
    """Return the member of a model's `codes` that `text` is clearly in, or else `default`."""
    sample = normalize_text(text[:_MAX_SAMPLE_CHARACTERS])
    label, probability = _load_identifier().classify(sample)
    if probability < _MIN_PROBABILITY or may_include_language([default], label):
        return default
    if code := find_matching_code(label, codes):
        warn_once(f"reading the texts that are detected as {code} in that language")
    return code or default


@functools.cache
def _load_identifier() -> Any:
    from py3langid import langid  # takes 0.5 seconds with its model

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
