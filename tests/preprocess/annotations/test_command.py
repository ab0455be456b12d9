"""`trunsum-preprocess annotations`, end to end."""

import csv
import json
import random

import openpyxl
import pytest

from trunsum.data.prepared import PreparedData
from trunsum.io.records import read_full_records
from trunsum_preprocess.annotations.sample import split_into_cells
from trunsum_preprocess.cli import main
from trunsum_preprocess.prepare.run import prepare

TEXTS = [
    "गर्\u200dयो।\nदोस्रो",
    "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ",
    "བོད་ཀྱི་གསར་འགྱུར།" * 2500,
    "ئۇيغۇر",
    "=1+1",
    "007",
]
RECORDS = [{"id": index, "title": f"=A{index}", "text": text} for index, text in enumerate(TEXTS)]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def run_step(tmp_path, monkeypatch, capsys):
    """Run a step in `tmp_path`, and return its output, or its one-line error if `should_fail`."""
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "news.jsonl", RECORDS)

    def run_and_capture(arguments, should_fail=False):
        assert main(["annotations", *arguments.split()]) == should_fail, capsys.readouterr().err
        output = capsys.readouterr()
        assert not should_fail or output.err.count("\n") == 1
        return output.err if should_fail else output.out

    return run_and_capture


@pytest.fixture
def fill_sheet(run_step, tmp_path):
    """Write a CSV sheet for `annotator` that has only `scores`, which are by record id."""
    run_step("sample news.jsonl -o sample --sheets csv")
    item_ids = {item["id"]: item["item"] for item in read_jsonl(tmp_path / "sample/items.jsonl")}

    def write_sheet(file_name, annotator, scores, flagged_ids=()):
        with (tmp_path / file_name).open("w", newline="") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerow(
                ["Score", "item", "annotator", "incomplete", "text_quality", "other_issue"]
            )
            for record_id, score in scores.items():
                flags = ["", "yes" if record_id in flagged_ids else "", "no"]
                writer.writerow([score, item_ids.get(record_id, record_id), annotator, *flags])

    return write_sheet


def test_sample_depends_on_seed_but_not_on_order_or_duplicates(run_step, tmp_path):
    records = [{"title": f"t{index}", "text": f"a{index}"} for index in range(1000)]
    write_jsonl(tmp_path / "news.jsonl", records)
    write_jsonl(
        tmp_path / "more.jsonl", [*records[::-1], *records[:3], {"title": " ", "text": "a"}]
    )

    def sample_indices(name, arguments):
        report = run_step(f"sample -o {name} --sheets csv {arguments}")
        items = read_jsonl(tmp_path / name / "items.jsonl")
        return [int(item["text"][1:]) for item in items], report

    first, _ = sample_indices("first", "news.jsonl --size 100")
    larger, report = sample_indices("larger", "more.jsonl --size 150")
    assert len(first) == 100 and larger[:100] == first
    assert "3 repeated" in report and "1 with no title" in report
    assert 400 < sum(first) / 100 < 600
    assert len({*first} & {*sample_indices("other", "news.jsonl --size 100 --seed 2")[0]}) < 25


def test_workbook_shows_complete_articles_as_wrapped_text(run_step, tmp_path):
    run_step("sample news.jsonl -o sample")
    texts_by_title = {
        title: "".join(cell for name, cell in extra_fields.items() if name.split()[0] == "text")
        for _, (title,), extra_fields in read_full_records(tmp_path / "sample/a.xlsx", ["title"])
    }
    assert texts_by_title == {record["title"]: record["text"] for record in RECORDS}
    workbook = openpyxl.load_workbook(tmp_path / "sample/a.xlsx")
    assert workbook.sheetnames == ["Table", "Guidelines"]
    cells = [cell for row in workbook["Table"] for cell in row if cell.value]
    assert all(cell.data_type == "s" and cell.quotePrefix for cell in cells)
    assert all(cell.alignment.wrap_text and len(cell.value) < 1200 for cell in cells)
    heights = {
        row[6].value: workbook["Table"].row_dimensions[row[6].row].height
        for row in workbook["Table"]
    }
    assert [heights[title] for title in ("=A0", "=A2", "=A3")] == [60, 390, 30]


def test_split_into_cells_is_lossless_and_keeps_graphemes_intact():
    rng = random.Random(0)
    for fragments in (["कि", "ཀྱི", "字"], ["word ", "\n", "\r\n", "ཀྱི་", "कि"]):
        text = "".join(rng.choices(fragments, k=5000))
        cells = split_into_cells(text)
        assert "".join(cells) == text and len(cells) > 1
        assert all(cell.startswith(tuple(fragments)) and cell.count("\n") <= 13 for cell in cells)


def test_collect_turns_edited_workbooks_into_a_test_set_for_prepare(run_step, tmp_path):
    run_step("sample news.jsonl -o sample --annotators tashi,སྒྲོལ་མ")
    scores = {"tashi": [7, 5.0, "༧", 7, 2, None], "སྒྲོལ་མ": ["६", 7, 7, 4, 3, 7]}
    for name, annotator_scores in scores.items():
        workbook = openpyxl.load_workbook(path := tmp_path / "sample" / f"{name}.xlsx")
        for row in workbook["Table"].iter_rows(min_row=2):
            row[5].value, row[7].value = (
                annotator_scores[int(row[6].value[2:])],
                "edited by mistake",
            )
        workbook.save(path)
    assert "Retained 3 of 6" in run_step("collect sample -o out --best 2")
    assert "may contain answers" in run_step("sample news.jsonl -o sample", should_fail=True)
    assert "did not write" in run_step("collect sample -o sample", should_fail=True)

    test = read_jsonl(tmp_path / "out/test.jsonl")
    by_id = sorted(test, key=lambda record: record["id"])
    assert [{key: record[key] for key in RECORDS[0]} for record in by_id] == RECORDS[:3]
    columns = ["title_match_1", "title_match_2", "tendency", "average_score", "score_difference"]
    assert [by_id[0][column] for column in columns] == [7, 6, "aligned", 6.5, 1]
    assert [record["id"] for record in read_jsonl(tmp_path / "out/best.jsonl")] == [2, 0]
    reasons = {
        record["id"]: record["reason"] for record in read_jsonl(tmp_path / "out/dropped.jsonl")
    }
    assert reasons == {3: "scores more than 2 apart", 4: "mean below 4", 5: "fewer than two scores"}
    statistics = json.loads((tmp_path / "out/annotations.json").read_text())
    assert [list(row.values())[1:] for row in statistics["annotators"]] == [
        [5, 0, 1, 2.5],
        [6, 0, 1, 2.5],
    ]
    assert [(row["on"], row["items"]) for row in statistics["agreement"]] == [
        ("all", 5),
        ("retained", 3),
    ]

    write_jsonl(
        tmp_path / "train.jsonl",
        [{"title": f"title {index}", "text": f"text {index}"} for index in range(9)],
    )
    (tmp_path / "corpora.yaml").write_text(
        "vocab_size: 400\ncorpora:\n  news: {task: summarize, source_lang: bo, target_lang: bo, "
        "source_field: text, target_field: title, train: train.jsonl, test: out/test.jsonl}"
    )
    prepare(tmp_path / "corpora.yaml", tmp_path / "data", None, workers=1)
    references = PreparedData(tmp_path / "data").split("news", "test").references()
    assert list(references) == [record["title"] for record in test]


def test_collect_merges_partial_sheets_of_three_annotators(run_step, fill_sheet, tmp_path):
    fill_sheet("a1.csv", "a", {2: 7, 1: "", 0: 6})
    fill_sheet("a2.csv", "A ", {0: "6.0", 1: 7, 3: 7}, flagged_ids=[3])
    fill_sheet("b.csv", "b", {0: 6, 1: 7, 2: 7, 3: 7})
    fill_sheet("copy.csv", "b", {0: 1})
    assert "a, b, c" in run_step("collect sample a1.csv -o out a2.csv b.csv c=copy.csv")
    means = {
        record["id"]: record["average_score"] for record in read_jsonl(tmp_path / "out/test.jsonl")
    }
    assert means == {0: 6, 1: 7, 2: 7}
    flags = {record["id"]: record["flags"] for record in read_jsonl(tmp_path / "out/dropped.jsonl")}
    assert flags == {3: ["text_quality"], 4: [], 5: []}


@pytest.mark.parametrize(
    "annotator, scores, message",
    [
        ("b", {0: 7, 1: 8}, "b.csv, line 3, row 2 below the header (item-"),
        ("b", {"item-0": 7}, "'item-0' is not an item of this sample"),
        ("b.", {0: 7}, "the annotator 'b.' is not one of a, b"),
        ("a", {0: 6}, "differently in a.csv, line 2"),
        ("b", {0: ""}, "found only those of a"),
    ],
)
def test_collect_reports_an_invalid_sheet_and_writes_nothing(
    run_step, fill_sheet, tmp_path, annotator, scores, message
):
    fill_sheet("a.csv", "a", {0: 7})
    fill_sheet("b.csv", annotator, scores)
    assert message in run_step("collect sample a.csv b.csv -o out", should_fail=True)
    assert not (tmp_path / "out").exists()


def test_collect_rejects_a_repeated_sheet_and_warns_of_a_blank_one(run_step, fill_sheet, caplog):
    fill_sheet("a.csv", "a", {0: 7})
    fill_sheet("b.csv", "b", {0: 7})
    assert "given twice" in run_step(
        "collect sample a.csv b=sample/../a.csv -o out", should_fail=True
    )
    run_step("collect sample a.csv b.csv c=sample/b.csv -o out")
    assert "no answers in sample/b.csv" in caplog.text


def test_collect_reports_the_workbook_row_of_an_invalid_score(run_step, tmp_path):
    run_step("sample news.jsonl -o sample")
    workbook = openpyxl.load_workbook(tmp_path / "sample/b.xlsx")
    workbook["Table"]["F4"] = 8
    workbook.save(tmp_path / "b.xlsx")
    error = run_step("collect sample b.xlsx -o out", should_fail=True)
    assert "b.xlsx, row 4" in error and "'8'" in error
