import numpy as np
import pytest
from safetensors import safe_open

from trunsum.data.embeddings import read_embeddings, write_embeddings
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError


@pytest.fixture
def vocabulary(data):
    return PreparedData(data).vocabulary


def test_matrix_round_trips_only_with_the_same_vocabulary_and_width(tmp_path, vocabulary):
    path, matrix = tmp_path / "embeddings", np.arange(4 * len(vocabulary)).reshape(4, -1).T
    write_embeddings(path, vocabulary, matrix)
    stored = read_embeddings(path, vocabulary, 4)
    np.testing.assert_array_equal(stored, matrix.astype(np.float32), strict=True)
    with pytest.raises(UserError, match=r"has width 4.*--width 8"):
        read_embeddings(path, vocabulary, 8)
    with pytest.raises(UserError, match="another vocabulary"):
        read_embeddings(path, vocabulary.with_languages(["ne"]), 4)


def test_file_has_the_released_header_and_tensor_key(tmp_path, vocabulary):
    write_embeddings(tmp_path / "embeddings", vocabulary, np.ones((len(vocabulary), 4)))
    with safe_open(tmp_path / "embeddings", "numpy") as file:
        assert file.keys() == ["embeddings"]
        assert file.metadata() == {
            "format": "trunsum embeddings",
            "version": "1",
            "vocabulary": vocabulary.fingerprint,
        }


@pytest.mark.parametrize(
    ("extra_rows", "value", "removed_bytes"), [(0, 1, 9), (0, np.nan, 0), (-1, 1, 0)]
)
def test_damaged_file_is_rejected(tmp_path, vocabulary, extra_rows, value, removed_bytes):
    path = tmp_path / "embeddings"
    write_embeddings(path, vocabulary, np.full((len(vocabulary) + extra_rows, 4), value))
    path.write_bytes(path.read_bytes()[: -removed_bytes or None])
    with pytest.raises(UserError, match="damaged"):
        read_embeddings(path, vocabulary, 4)
