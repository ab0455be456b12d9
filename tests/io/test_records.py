import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.builders import save_workbook
from trunsum.errors import UserError
from trunsum.io.lines import read_document, read_lines
from trunsum.io.records import (
    RECORD_FORMATS,
    detect_record_format,
    read_records,
)

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def read_values(path, fields=("text", "title")):
    return [texts for _, texts in read_records(path, fields)]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("\ufeffa\rb\nc\u2028d\ne\x85f\ng\r\n", ["a\rb", "c\u2028d", "e\x85f", "g"]),
        ("a\n\n \nb", ["a", "", " ", "b"]),
        ("\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("a\rb", ["a", "b"]),
        ("a\r\rb\r", ["a", "", "b"]),
        ("a\rb\rc\n", ["a", "b", "c"]),
        ("a\rb\rc\nd\n", ["a\rb\rc", "d"]),
        ("", []),
        ("\ufeff", []),
    ],
)
def test_read_lines_splits_at_cr_only_in_cr_terminated_file(write_file, content, lines):
    assert list(read_lines(write_file("a.txt", content))) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_byte_order_mark_selects_encoding_in_compressed_file(write_file, suffix, encoding):
    path = write_file(
        f"a b.{suffix}", COMPRESSORS[suffix]("\ufeffgrün\r\n上下\r\n".encode(encoding))
    )
    assert list(read_lines(path)) == ["grün", "上下"]


def test_code_page_is_used_only_when_specified(write_file):
    path = write_file("a.txt", ("plain\n" * 5000 + "grün\n").encode("cp1252"))
    assert list(read_lines(path, "cp1252"))[-1] == "grün"
    with pytest.raises(UserError, match=r"a\.txt, line 5001: byte 0xFC is not valid UTF-8"):
        list(read_lines(path))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_truncated_archive_is_rejected(write_file, suffix):
    compressed = COMPRESSORS[suffix]("".join(f"line {n}\n" for n in range(5000)).encode())
    with pytest.raises(UserError, match=rf"a\.{suffix}: damaged"):
        list(read_lines(write_file(f"a.{suffix}", compressed[: len(compressed) // 2])))


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"absent\.txt: No such file"):
        list(read_lines(tmp_path / "absent.txt"))


def test_standard_input_yields_lines_without_buffering():
    script = (
        "from pathlib import Path; from trunsum.io.lines import read_lines\n"
        "for line in read_lines(Path('-')): print(len(line), flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], bufsize=0, **pipes) as process:
        for line in ["", "grün"]:
            process.stdin.write(f"{line}\n".encode())
            assert int(process.stdout.readline()) == len(line)


def test_read_document_preserves_paragraphs(write_file):
    assert read_document(write_file("a.txt", "\ufeffOne.\r\n\r\nTwo.")) == "One.\n\nTwo."


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("a.jsonl.xz", "jsonl"),
        ("A.CSV", "csv"),
        ("a.b.tsv.zst", "tsv"),
        ("a.jl", "jsonl"),
        ("a.tab", "tsv"),
        ("a.en.sgm", "xml"),
        ("a.de.gz", None),
        ("-", None),
    ],
)
def test_record_format_is_detected_from_suffix(name, format):
    assert detect_record_format(Path(name)) == format


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", 'text,title\n"Rain, then sun",Wetter\n'),
        ("semicolons.csv", "\ufeffid;text;title\r\n1;Rain, then sun;Wetter"),
        ("typed.csv", 'id, text, title\n1, "Rain, then sun", Wetter\n'),
        ("hint.csv", "sep=;\ntext;title\nRain, then sun;Wetter\n"),
        ("titled.csv", 'Export of "May,\n,\n TITLE ,Text\n,\nWetter,"Rain, then sun"\n\n'),
        ("joined.csv", 'text,title\n\ufefftext,title\n"Rain, then sun",Wetter\n'),
        ("old-mac.tsv", "text\ttitle\rRain, then sun\tWetter\r"),
        ("array.json", '[{"text": "Rain, then sun", "title": "Wetter"}]'),
        ("indented.json", '[\n {\n  "text": "Rain, then sun",\n  "title": "Wetter"\n }\n]\n'),
        ("indented.jsonl", '{\n  "text": "Rain, then sun",\n  "title": "Wetter"\n}\n'),
        ("lists.jsonl", '{"text": [["Rain,", null], ["then ", "sun"]], "title": ["Wetter"]}'),
        ("old-mac.csv", 'text,title\r"Rain, then sun",Wetter\r'),
        ("tabs.csv", "text\ttitle\r\nRain, then sun\tWetter\r\n".encode("utf-16")),
        ("wrapped.csv", 'text,"Date of\nissue",title\n"Rain, then sun",1,Wetter\n'),
        ("wrapped.tsv", '"Date of\nissue"\ttext\ttitle\n1\tRain, then sun\tWetter\n'),
        ("spreadsheet.tsv", 'text\ttitle\r\n"Rain, then sun"\tWetter\r\n'),
        ("plain.jsonl", '\n{"Text": "Rain, then sun", "title": "Wetter", "id": 1}\n \n'),
    ],
)
def test_file_dialects_yield_same_record(write_file, name, content):
    assert read_values(write_file(name, content)) == [("Rain, then sun", "Wetter")]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Go," she said.', "A"), ('"Whole sentence."', "B")],
        [('"Opens here', "A"), ("Next row", "B"), ('closes here"', "C"), ("Last", "D")],
        [("A", '"Opens here'), ("B", 'closes here"')],
        [("A", '"Opens here'), ('closes here"', "B")],
        [('"Opens here', 'closes here"')],
        [('"Never closed', "A"), ("Next row", "B")],
        [('"Opens here', '"A'), ('closes here"', 'B"')],
        [('A 5" disk', "lone\rreturn")],
    ],
)
def test_tsv_preserves_unquoted_quote_characters(write_file, rows):
    content = "".join(f"{text}\t{title}\n" for text, title in [("text", "title"), *rows])
    assert read_values(write_file("a.tsv", content)) == rows


def test_tsv_reads_quoted_multiline_field(write_file):
    article = 'Said "yes".\n' * 1500
    quoted = article.replace('"', '""')
    assert read_values(write_file("a.tsv", f'text\ttitle\n"{quoted}"\tA\n')) == [(article, "A")]


def test_csv_line_numbers_include_quoted_breaks_and_long_fields(write_file):
    path = write_file("a.csv", f'Title row\ntext\n"a\nb"\n\n{"x" * 300_000}\n')
    assert [(line, len(text)) for line, (text,) in read_records(path, ["text"])] == [
        (3, 3),
        (5, 0),
        (6, 300_000),
    ]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\na\n""\nb\n', ["a", "", "b"]),
        ('text\n""\na\n""\n', ["", "a", ""]),
        ("text\r\na\r\n\r\n \r\nb\r\n\r\n\r\n", ["a", "", "", "b"]),
        ("text\r\r\na\r\r\nb\r\r\n", ["a", "b"]),
        ("Text\nid,text,author\n1,a,Ann\n2,b,Bob\n", ["a", "b"]),
        ("Text,,\nMay,,\n,,\nid,text,author\n1,a,Ann\n2,b,Bob\n", ["a", "b"]),
        ("Text\nMay\n\nid;Text\n1;a\n", ["a"]),
    ],
)
def test_table_yields_one_text_for_each_data_row(write_file, suffix, content, texts):
    path = write_file(f"a.{suffix}", content)
    assert read_values(path, ["text"]) == [(text,) for text in texts]


def test_workbook_skips_title_and_keeps_empty_cell(tmp_path):
    titled = save_workbook(tmp_path / "a.xlsx", {"A": [["Text"], ["id", "text"], [1, "a"]]})
    single = save_workbook(tmp_path / "b.xlsx", {"A": [["text"], ["a"], [None], ["b"], [""]]})
    assert read_values(titled, ["text"]) == [("a",)]
    assert read_values(single, ["text"]) == [("a",), ("",), ("b",)]


def test_text_that_contains_the_field_name_is_not_a_header(write_file):
    path = write_file("a.csv", "text\nFirst\nCall, text, or write\nLast\n")
    assert read_values(path, ["text"]) == [("First",), ("Call, text, or write",), ("Last",)]


def test_single_column_csv_preserves_unquoted_commas(write_file):
    path = write_file("a.csv", 'Text\r\nRegen, dann Sonne\r\n"Eins; zwei"\r\n')
    assert read_values(path, ["text"]) == [("Regen, dann Sonne",), ("Eins; zwei",)]


def test_field_matching_ignores_normal_form_and_spacing(write_file):
    path = write_file("a.csv", '"U\u0308berschrift\n(kurz)",id\nWetter,1\n')
    assert read_values(path, ["überschrift (kurz)"]) == [("Wetter",)]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Городской совет в понедельник проголосовал за новый мост через реку."),
        ("cp1252", "Die Brücke über den Fluss, sagte er, ist schön."),
        ("cp932", "市議会は月曜日、川に新しい橋を架けることを決めた。工事は来年の春に始まる。"),
        ("utf-16-le", "The council voted on Monday for a new bridge."),
    ],
)
def test_decoding_error_suggests_encoding_with_excerpt(write_file, encoding, text):
    path = write_file("a.txt", f"{text}\n".encode(encoding))
    with pytest.raises(UserError, match=f"may be {encoding}, which reads '{text[:20]}"):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == [text]


def test_decoding_error_mentions_cp1252_for_one_accented_word(write_file):
    path = write_file("a.txt", "1,Köln opens a school.\r\n".encode("cp1252"))
    with pytest.raises(UserError, match="cp1252"):
        list(read_lines(path))


def test_code_page_is_rejected_for_utf8_file(write_file):
    with pytest.raises(UserError, match="is UTF-8, which cp1252 would garble"):
        list(read_lines(write_file("a.txt", "grün\n"), "windows-1252"))


def test_tsv_columns_are_selected_by_number(write_file):
    assert read_values(write_file("a.tsv", "eins\tone\nzwei\ttwo\n"), ["2", "1"]) == [
        ("one", "eins"),
        ("two", "zwei"),
    ]


def test_json_values_are_converted_to_text(write_file):
    path = write_file(
        "a.jsonl", '{"pair": {"de": null}, "n": 19.50}\n{"pair": {"de": "x"}, "n": NaN}'
    )
    assert read_values(path, ["pair.de", "n"]) == [("", "19.50"), ("x", "")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,title\nRain, then sun,A\n", "line 2: expected 2 columns, found 3"),
        ("a.tsv", "text\ttitle\nok\tA\nbroken\n", "line 3: expected 2 columns, found 1"),
        ("a.csv", 'text,title\nok,A\n"open,B\nnext,C\n', "line 3: unexpected end of data"),
        ("a.csv", "body,title\nx,y\n", "no header names 'text' and 'title'.*body,title"),
        ("a.csv", "text,title,text\n", "line 1: two columns are named 'text'"),
        ("a.csv", "text,title\n".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        ("a.tsv", 'text\ttitle\n"a\tb\nc\nd"\te\n', "line 2: .* closes on line 4, .* either"),
        ("a.jsonl", '\n{"text": "a", "tit', "line 2: expected one JSON object on each line"),
        ("a.jsonl", '{"body": "a"}', r"line 1: no field 'text' among \['body'\]"),
        ("a.jsonl", '{"text": [{}], "title": ""}', "line 1: the field 'text' holds a dict"),
        ("a.json", '["a"]', "line 1: expected a JSON object"),
        pytest.param("a.jsonl", "[" * 100_000, "line 1: the JSON is nested", id="nested"),
        ("a.json", '[\n{"text": "a", "title": "b"},\n', "line 2: expected JSON Lines or one array"),
        ("a.csv", "", "the file is empty"),
        ("a.csv", "Title,Text,\nid,text,title\n1,a,b\n", "line 2: this looks like the header"),
        ("a.csv", b"PK\x03\x04\x14\0", "is a zip archive"),
        ("a.txt", "text", "unknown record format"),
    ],
)
def test_malformed_record_error_names_file_and_cause(write_file, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_values(write_file(name, content))


cells = st.text('ab é,;"\t\n\u2028').map(lambda text: f"{text}x{text[::-1]}".strip(" "))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(cells, cells), max_size=5),
    st.sampled_from([("csv", ","), ("csv", ";"), ("tsv", "\t")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, dialect, quoting):
    suffix, delimiter = dialect
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, quoting=quoting).writerows([("text", "title"), *rows])
    path = tmp_path_factory.getbasetemp() / f"written.{suffix}"
    path.write_bytes(content.getvalue().encode())
    assert read_values(path) == rows


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.text("aé上𠮷 \t\x0c\x85\u2028") | st.just("a\rb"), max_size=5),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([bytes, *COMPRESSORS.values()]),
)
def test_lines_round_trip_in_any_encoding_and_compression(
    tmp_path_factory, lines, ending, encoding, compress
):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes(compress("".join(line + ending for line in lines).encode(encoding)))
    assert list(read_lines(path)) == lines


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([b"", b"text,title\n", b"text\ttitle\n", b'{"text":', b"\xff\xfe", b"PK"]),
    st.binary(max_size=30) | st.text('a,;"\t\r\n{}[:\0', max_size=30).map(str.encode),
    st.sampled_from(RECORD_FORMATS),
)
def test_arbitrary_bytes_yield_texts_or_one_line_error(
    tmp_path_factory, prefix_bytes, suffix_bytes, format
):
    path = tmp_path_factory.getbasetemp() / f"noise.{format}"
    path.write_bytes(prefix_bytes + suffix_bytes)
    try:
        assert all(list(map(type, texts)) == [str, str] for texts in read_values(path))
    except UserError as error:
        assert path.name in str(error) and "\n" not in str(error)
