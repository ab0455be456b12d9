import io

import pytest

from trunsum.io.json_lines import encode_merged_json_line, format_json, write_json_lines


@pytest.mark.parametrize(
    ("ascii_only", "expected"),
    [
        (False, '{"text": "grün\\n\\ud83d"}\n"ü"\n'),
        (True, '{"text": "gr\\u00fcn\\n\\ud83d"}\n"\\u00fc"\n'),
    ],
)
def test_write_json_lines_escapes_line_feeds_and_lone_surrogates(ascii_only, expected):
    file = io.BytesIO()
    write_json_lines(file, [{"text": "grün\n\ud83d"}, "ü"], ascii_only=ascii_only)
    assert file.getvalue() == expected.encode()


@pytest.mark.parametrize(
    ("leading_fields", "expected"),
    [({}, '{"title": "ü"}\n'), ({"id": [1]}, '{"id": [1], "title": "ü"}\n')],
)
def test_merged_json_line_puts_serialized_fields_first(leading_fields, expected):
    assert encode_merged_json_line(format_json(leading_fields), {"title": "ü"}) == expected.encode()
