"""Encoding the corpora of a manifest as prepared data.

`run` drives the steps: `train_vocabulary` or `extend_vocabulary` provides the vocabulary from a
`text_sample`, `encode` filters and encodes each chunk, and `report` summarizes the result.
"""

from .run import prepare

__all__ = ["prepare"]
