"""Converting vectors of any width and scale to an embedding matrix for a Transformer."""

from collections.abc import Mapping

import numpy as np

from trunsum.tokenization.special_tokens import PAD


def build_embedding_matrix(
    vectors: Mapping[int, np.ndarray], vocab_size: int, width: int
) -> np.ndarray:
    """Return a [vocab_size, width] matrix with the scale of the model's random initialization.

    An id that is not in `vectors` gets a random row.
    """
    rng = np.random.default_rng(0)
    matrix = rng.normal(0, width**-0.5, (vocab_size, width))
    components = _project_onto_principal_axes(np.array(list(vectors.values()), np.float64), width)
    # A random orthonormal basis preserves angles, and spreads the variance evenly over the columns.
    basis, _ = np.linalg.qr(rng.normal(size=(width, components.shape[1])))
    rows = normalize_rows(components @ basis.T)
    rows -= rows.mean(axis=0)
    matrix[list(vectors)] = rows * width**-0.5 / rows.std()
    matrix[PAD] = 0
    return matrix.astype(np.float32)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit norm. A fastText vector's norm mainly reflects word frequency."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)


def _project_onto_principal_axes(rows: np.ndarray, max_axes: int) -> np.ndarray:
    """Return each row's coordinates on up to `max_axes` principal axes, excluding the first.

    The matrix is also the output projection, where a direction common to most rows would raise or
    lower their logits together.
    """
    rows = normalize_rows(rows)
    rows -= rows.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(rows.T @ rows)  # columns, by ascending eigenvalue
    return rows @ eigenvectors[:, -max_axes - 1 : -1]
