import datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.builders import save_parquet
from trunsum.errors import UserError
from trunsum.io.records import read_records


def test_parquet_scalar_columns_are_read_as_text(tmp_path):
    columns = {
        "Text": pa.array(["a", None]).dictionary_encode(),
        "translation": [{"de": "Regen", "en": "rain"}, None],
        "bytes": ["grün".encode(), b""],
        "number": [2024, None],
        "day": [datetime.date(2024, 5, 1), None],
        "dotted.name": ["b", "c"],
        "unrequested": [[1], [2]],
    }
    fields = ["text", "translation.en", "translation.de", *list(columns)[2:-1]]
    assert list(read_records(save_parquet(tmp_path / "a.parquet", columns), fields)) == [
        (1, ("a", "rain", "Regen", "grün", "2024", "2024-05-01", "b")),
        (2, ("", "", "", "", "", "", "c")),
    ]


def test_parquet_sentence_lists_are_joined(tmp_path):
    columns = {
        "text": [["One.", None, "Two."], None],
        "article": [{"sections": [["a", "b"], ["c"]]}, {"sections": []}],
        "turns": [[{"text": "a"}], []],
    }
    path = save_parquet(tmp_path / "a.parquet", columns)
    assert list(read_records(path, ["text", "article.sections"])) == [
        (1, ("One. Two.", "a b c")),
        (2, ("", "")),
    ]
    with pytest.raises(UserError, match=r"a\.parquet: the field .* is in a list of structs"):
        list(read_records(path, ["turns.list.element.text"]))


def test_truncated_parquet_file_is_rejected(tmp_path):
    path = save_parquet(tmp_path / "a.parquet", {"text": ["a"]})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"a\.parquet: damaged, or not Parquet"):
        list(read_records(path, ["text"]))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text(), max_size=9), st.integers(1, 4))
def test_parquet_rows_are_numbered_across_row_groups(tmp_path_factory, texts, row_group_size):
    path = tmp_path_factory.getbasetemp() / "groups.parquet"
    save_parquet(path, {"text": pa.array(texts, pa.string())}, row_group_size=row_group_size)
    expected = [(number, (text, text)) for number, text in enumerate(texts, 1)]
    assert list(read_records(path, ["text", "text"])) == expected
