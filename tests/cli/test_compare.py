import gzip
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from trunsum.cli.main import main
from trunsum.text.writing import write_table

SOURCES = [
    "Der Sturm hat den alten Hafen der Stadt geschlossen",
    "Die Zentralbank senkt die Zinsen schon wieder",
    "Die Lehrer streiken für höhere Löhne",
    "Eine neue Brücke wird über den Fluss gebaut. " * 10,
]
TITLES = [
    "Storm closes the old harbour",
    "Central bank cuts rates again",
    "Teachers strike for higher wages",
    "New bridge to be built over the river",
]
FILES = {
    "ref.txt": TITLES,
    "draft.txt": ["Storms close the harbour", SOURCES[1], "", "The bridge over the river"],
    "refined.txt": [*TITLES[:2], "Teachers are on strike", "A new bridge will be built"],
    "short.txt": ["One line"],
    "test.jsonl": [
        json.dumps({"text": s, "title": t}) for s, t in zip(SOURCES, TITLES, strict=True)
    ],
}
BASE_ARGUMENTS = "ref.txt draft.txt refined.txt --lang en"


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in FILES.items():
        write_lines(name, lines)


@pytest.fixture
def run_trunsum(capsys):
    def run_main(arguments, *extra_arguments):
        assert main([*arguments.split(), *extra_arguments, "--resamples", "50"]) == 0
        return capsys.readouterr().out

    return run_main


def parse_table_rows(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    headings, _, *rows = ([c.strip() for c in re.split(r"(?<!\\)\|", s)[1:-1]] for s in lines)
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


class PageParser(HTMLParser):
    """Collects the tags that a page uses, and `[lang, text]` for each of its cells."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.cells, self._in_cell = [], [], False
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if ("dir", "auto") in attributes:
            self.cells.append([dict(attributes)["lang"], ""])
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag != "p"

    def handle_data(self, text):
        if self._in_cell:
            self.cells[-1][1] += text


def test_best_prints_first_system_with_top_score(run_trunsum):
    for name, lines in {
        "gold": ["a b c"],
        "poor": ["a x y"],
        "one": ["a b x"],
        "two": ["a b x"],
    }.items():
        write_lines(f"{name}.txt", lines)
    assert run_trunsum("compare gold.txt poor.txt two.txt one.txt --lang en --best") == "two\n"


def test_default_table_has_rouge_p_and_length_columns(run_trunsum):
    rows = parse_table_rows(run_trunsum(f"compare {BASE_ARGUMENTS}"))
    assert list(rows) == ["draft", "refined", "*references*"]
    assert list(rows["draft"]) == ["ROUGE-1", "ROUGE-2", "ROUGE-L", "p", "Length"]
    assert rows["refined"]["p"] == "-"
    assert rows["*references*"]["Length"] == "31.5"


@pytest.mark.parametrize(("other_score", "primary_score"), [("bleu", "rougeL"), ("rougeL", "bleu")])
def test_compare_matches_score_command(run_trunsum, other_score, primary_score):
    flags = "--stem --seed 3 --tokenize intl"
    score = f"score refined.txt ref.txt --lang en --baseline draft.txt --json {flags}"
    expected = json.loads(run_trunsum(score))
    flags += f" --against draft --precision-recall --metrics chrf,{other_score} {primary_score}"
    table = run_trunsum(f"compare {BASE_ARGUMENTS} {flags}")
    row, rouge = parse_table_rows(table)["refined"], expected["rougeL"]
    for heading, name in {"chrF": "chrf", "BLEU": "bleu", "ROUGE-L F": "rougeL"}.items():
        result = expected[name]
        value = result.get("f", result.get("score"))
        assert row[heading] == "{:.2f} ({:.2f} - {:.2f})".format(value, *result["ci"])
        assert result["signature"] in table
    assert row["ROUGE-L P"] == f"{rouge['precision']:.2f}"
    assert row["ROUGE-L R"] == f"{rouge['recall']:.2f}"
    assert row["p"] == f"{expected[primary_score]['baseline']['p_value']:.3g}"
    assert next(iter(row)) == "chrF"


def test_records_and_compressed_files_give_same_table(run_trunsum):
    Path("draft.txt.gz").write_bytes(gzip.compress(Path("draft.txt").read_bytes()))
    write_lines("test.csv", ["id,headline", *(f"1,{title}" for title in TITLES)])
    expected = run_trunsum(f"compare {BASE_ARGUMENTS}")
    assert run_trunsum("compare test.jsonl draft.txt.gz refined.txt --lang en") == expected
    assert (
        run_trunsum("compare test.csv draft.txt refined.txt --lang en --field headline") == expected
    )


def test_lengths_count_normalized_characters_with_inclusive_bounds(run_trunsum):
    write_lines("sized.txt", ["a" * 23, "a" * 24, " " + "e\u0301" * 36, "a" * 37])
    rows = parse_table_rows(
        run_trunsum("compare ref.txt sized.txt refined.txt --lang en --length 30 26")
    )
    assert (rows["sized"]["Length"], rows["sized"]["Within 20%"]) == ("30.0", "50.00%")
    assert (rows["refined"]["Requested"], rows["refined"]["Within 20%"]) == ("26", "100.00%")


def test_language_fraction_excludes_untranslated_and_empty_outputs(run_trunsum):
    rows = parse_table_rows(run_trunsum(f"compare {BASE_ARGUMENTS} --source-lang deu"))
    assert [row["In en"] for row in rows.values()] == ["50.00%", "100.00%", "100.00%"]
    # An empty line must not be assigned the language that the identifier lists first.
    rows = parse_table_rows(run_trunsum("compare ref.txt draft.txt --lang de --source-lang en"))
    assert rows["draft"]["In de"] == "25.00%"


@pytest.mark.parametrize(("source_lang", "has_note"), [("bo", True), ("eng", False)])
def test_language_column_is_omitted_for_unknown_or_same_language(
    run_trunsum, source_lang, has_note
):
    table = run_trunsum(f"compare {BASE_ARGUMENTS} --source-lang {source_lang}")
    assert "In en" not in table
    assert ("does not know" in table) == has_note


def test_output_flag_writes_table_plot_and_page(run_trunsum):
    table = run_trunsum(
        f"compare {BASE_ARGUMENTS} --sources test.jsonl --source-lang deu -o new/de.en"
    )
    assert Path("new/de.en.md").read_text() == table
    assert Path("new/de.en.png").read_bytes().startswith(b"\x89PNG")
    page = PageParser("new/de.en.html")
    assert len(page.cells) == 16
    assert page.cells[4:8] == [["de", SOURCES[1]]] * 2 + [["en", TITLES[1]]] * 2
    assert page.cells[12][1] == SOURCES[3].strip() and page.tags.count("details") == 1
    assert parse_table_rows(table)["draft"]["ROUGE-L"] in Path("new/de.en.html").read_text()


def test_page_is_not_written_without_sources(run_trunsum):
    run_trunsum(f"compare {BASE_ARGUMENTS} -o out")
    assert sorted(path.name for path in Path().glob("out*")) == ["out.md", "out.png"]


def test_markup_in_texts_and_names_is_escaped(run_trunsum):
    text, name = '<script>"&amp;{0}</script> خبر عاجل من القاهرة هذا الصباح', r"<img>|*$\x$_"
    write_lines("ar.txt", [text])
    command = "compare ar.txt ar.txt ar.txt --lang arb --sources ar.txt -o out --names lead_2"
    assert list(parse_table_rows(run_trunsum(command, name)))[:2] == [
        "lead_2",
        r"&lt;img&gt;\|\*\$\\x\$\_",
    ]
    page = PageParser("out.html")
    assert page.cells == [["ar", text]] * 4
    assert not {"script", "img", "link"} & set(page.tags)
    assert 'dir="auto"><bdi>&lt;script' in Path("out.html").read_text(encoding="utf-8")


@pytest.fixture
def run_failing_compare(capsys):
    def run_and_get_error(arguments):
        original_contents = {path: path.read_bytes() for path in Path().iterdir()}
        with pytest.raises(SystemExit) as exit_info:
            sys.exit(main(["compare", *arguments.split()]))
        output, error = capsys.readouterr()
        assert exit_info.value.code and not output and error.count("\n") == 1
        assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents
        return error

    return run_and_get_error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("short.txt -o out", "ref.txt has 4 and short.txt has 1"),
        ("--sources short.txt", "ref.txt has 4 and short.txt has 1"),
        ("missing.txt", "missing.txt"),
        ("old/draft.txt", "draft.txt and old/draft.txt are both named"),
        ("--names one", "--names"),
        ("--against best", "draft, refined"),
        ("--length 1 2 3", "--length"),
        ("--metrics meteor", "meteor"),
        ("--metrics bleu bleu", "twice"),
        ("--metrics bleu --precision-recall", "needs a ROUGE"),
        ("--field title", "--field needs records"),
        ("--source-field text", "needs --sources"),
        ("--sources test.jsonl --source-field body", "no field 'body'"),
        ("-o .", "-o needs"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_failing_compare, arguments, message):
    assert message in run_failing_compare(f"{BASE_ARGUMENTS} {arguments}")


def test_every_system_and_translator_of_wmt_file_is_used(run_trunsum):
    def format_side(tag, attribute, name):
        texts = FILES[f"{name}.txt"]
        segments = "".join(f'<seg id="{i}">{text}</seg>' for i, text in enumerate(texts))
        return f'<{tag} {attribute}="{name}"><p>{segments}</p></{tag}>'

    sides = [format_side("ref", "translator", name) for name in ("ref", "refined")]
    sides += [format_side("hyp", "system", name) for name in ("draft", "refined")]
    Path("test.xml").write_text(f'<dataset><doc id="a">{"".join(sides)}</doc></dataset>', "utf-8")
    rows = parse_table_rows(run_trunsum("compare test.xml test.xml --lang en --metrics chrf"))
    report = json.loads(run_trunsum("score draft.txt ref.txt refined.txt --lang en --json"))
    assert list(rows) == ["draft", "refined", "*references*"]
    assert rows["draft"]["chrF"].startswith(f"{report['chrf']['score']:.2f}")
    assert rows["refined"]["chrF"].startswith("100.00")


def test_item_without_reference_changes_no_cell(run_trunsum):
    expected = parse_table_rows(run_trunsum(f"compare {BASE_ARGUMENTS}"))
    for name, line in [("ref.txt", ""), ("draft.txt", "Extra"), ("refined.txt", "")]:
        write_lines(name, [line, *FILES[name]])
    table = run_trunsum(f"compare {BASE_ARGUMENTS}")
    assert parse_table_rows(table) == expected and "Items: 4." in table


def test_line_breaks_reach_rouge_lsum(run_trunsum):
    write_lines("a.jsonl", [json.dumps({"title": "a b\nc d", "output": "c d\na b"})])
    table = run_trunsum("compare a.jsonl a.jsonl --lang en --metrics rougeLsum")
    assert parse_table_rows(table)["a"]["ROUGE-Lsum"].startswith("100.00")


def test_input_is_not_overwritten_through_symlink(run_failing_compare):
    Path("out.md").symlink_to("draft.txt")
    assert "overwrite the input draft.txt" in run_failing_compare(f"{BASE_ARGUMENTS} -o out")


def test_missing_library_error_names_extra(run_failing_compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "trunsum[report]" in run_failing_compare(
        f"{BASE_ARGUMENTS} --sources test.jsonl --source-lang de -o out"
    )


def test_table_imports_no_slow_optional_library():
    program = (
        "import sys; from trunsum.cli.main import main;"
        f"assert main('compare {BASE_ARGUMENTS}'.split()) == 0;"
        "assert not {'torch', 'matplotlib', 'py3langid', 'langcodes', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_compare_reads_mixed_formats_and_encodings(run_trunsum):
    rows = "".join(f"{source};{title}\r\n" for source, title in zip(SOURCES, TITLES, strict=True))
    Path("test.csv").write_bytes(f"Text;Title\r\n{rows}".encode("cp1252"))
    write_table(Path("draft.xlsx"), ["number", "output"], enumerate(FILES["draft.txt"]))
    file_arguments = "test.csv draft.xlsx refined.txt --sources test.csv --encoding test.csv=cp1252"
    assert run_trunsum(f"compare {file_arguments} --lang en") == run_trunsum(
        f"compare {BASE_ARGUMENTS} --sources test.jsonl"
    )


def test_sources_add_unsupported_column_and_marks(run_trunsum):
    write_lines("invented.txt", ["Storm closes 12 harbours in Paris", *TITLES[1:]])
    rows = parse_table_rows(
        run_trunsum("compare ref.txt invented.txt --lang en --sources test.jsonl -o out")
    )
    assert [row["Unsupported"] for row in rows.values()] == ["25.00%", "0.00%"]
    assert re.findall("<mark><bdi>(.*?)<", Path("out.html").read_text()) == ["12", "Paris"]


def test_seeds_are_grouped_by_suffix_or_name(run_trunsum):
    write_lines("model-seed1.txt", TITLES)
    write_lines("model-seed2.txt", [*TITLES[:2], "", ""])
    command = "compare ref.txt model-seed1.txt model-seed2.txt draft.txt --lang en"
    rows = parse_table_rows(run_trunsum(command))
    assert list(rows) == ["model", "draft", "*references*"]
    assert rows["model"]["Seeds"] == "2" and rows["model"]["ROUGE-L"].startswith("75.00 ± 35.36 (")
    assert "±" not in rows["draft"]["ROUGE-L"]
    assert parse_table_rows(run_trunsum(f"{command} --names model model draft")) == rows
    assert run_trunsum(f"{command} --best") == "model-seed1\n"
    assert "model-seed2" in parse_table_rows(run_trunsum(f"{command} --against model-seed1"))
