"""`trunsum-preprocess cmhg`, end to end on random articles in CMHG's file layout."""

import csv
import json
import lzma
import random
from pathlib import Path

import pytest
import yaml

from trunsum_preprocess.cli import main
from trunsum_preprocess.prepare.run import prepare

ALPHABETS = {  # (letters, word separators)
    "bo": ("ཀཁགངཅཆཇཉཏཐདནཔཕབམཙཞཟཡརལཤས", ["་", "་", "། "]),
    "mn": ("ᠠᠡᠢᠣᠤᠥᠦᠨᠪᠬᠭᠮᠯᠰᠲᠳᠴᠵᠶᠷ", [" ", "\u202f", "\u180eᠠ ", "\u180b "]),
    "ug": ("ئابپتجچخدرزسشغقكگڭلمنوۇۆۈېىي", [" ", " ", "، "]),
    "private": ([chr(code) for code in range(0xE264, 0xE2A0)], [" "]),
}
RAW_FILES = {"bo": "bo-all.csv", "mn": "mn-all.csv", "ug": "ug-3.csv"}
RETAINED_FILE, REJECTED_FILE = "average_score_4_or_higher.csv", "average_score_below_4.csv"
SCORE_COLUMNS = ["title_match_1", "title_match_2", "tendency", "average_score", "score_difference"]


def generate_rows(count, seed, alphabet="bo"):
    rng, (letters, separators) = random.Random(seed), ALPHABETS[alphabet]

    def generate_words(word_count):
        return "".join(
            "".join(rng.choices(letters, k=4)) + rng.choice(separators) for _ in range(word_count)
        )

    return [
        [str(index), generate_words(9), f'{generate_words(20)}\n"{generate_words(20)}",\u2028.']
        for index in range(count)
    ]


def add_scores(rows, first_score=7, second_score=7):
    mean, difference = (first_score + second_score) / 2, abs(first_score - second_score)
    return [[*row, first_score, second_score, 1, mean, difference] for row in rows]


def write_published_files(raw, retained, rejected=(), lang="bo"):
    directory = Path("data", lang)
    directory.mkdir(parents=True, exist_ok=True)
    for name, extra_columns, rows in (
        (RAW_FILES[lang], [], raw),
        (RETAINED_FILE, SCORE_COLUMNS, retained),
        (REJECTED_FILE, SCORE_COLUMNS, rejected),
    ):
        with (directory / name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([["id", "title", "content", *extra_columns], *rows])


def run_cmhg(*flags, lang="bo"):
    assert main(["cmhg", "data", "--lang", lang, "-o", "out", *flags]) == 0
    names = "train", "valid", "test", "removed"
    lines = {name: Path(f"out/{name}.jsonl").read_bytes().splitlines() for name in names}
    return {name: list(map(json.loads, lines[name])) for name in names}


def to_rows(records):
    return [[record["id"], record["title"], record["text"]] for record in records]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("lang", "code"), [("bo", "bo"), ("mn", "mn-Mong"), ("ug", "ug")])
def test_cmhg_removes_only_articles_that_leak_an_annotated_item(lang, code, capsys):
    retained, rejected, raw, unrelated = (
        generate_rows(count, seed, lang) for seed, count in enumerate([6, 2, 40, 4])
    )
    retained[5][1] = raw[0][1] = raw[0][1][:10]  # Equal short titles, or ids, are no match.
    raw[1][2] += unrelated[3][2] * 700  # Exceeds the csv module's default field size limit.
    planted = [  # Each id is the start of the expected removal reason.
        ["same text", unrelated[0][1], retained[0][2].replace("\n", "  \r\n")],
        ["same text", *rejected[0][1:]],
        [
            "similar text",
            unrelated[1][1],
            retained[1][2][:90] + unrelated[1][2][:9] + retained[1][2][99:],
        ],
        ["similar text", unrelated[2][1], rejected[1][2][:140]],
        ["same long title", retained[2][1], unrelated[0][2]],
        ["no title", " ", unrelated[2][2]],
    ]
    write_published_files(
        [*planted, [], ["", "", ""], *raw], add_scores(retained), add_scores(rejected, -1, -1), lang
    )
    outputs = run_cmhg("--valid", "5", lang=lang)
    assert sorted(to_rows(outputs["train"] + outputs["valid"])) == sorted(raw)
    assert len(outputs["valid"]) == 5 and to_rows(outputs["test"]) == retained
    assert len(outputs["removed"]) == len(planted)
    assert all(removal["reason"].startswith(removal["id"]) for removal in outputs["removed"])
    assert outputs["removed"][0]["repeats"] == f"{RETAINED_FILE}, line 2"
    assert outputs["removed"][1]["repeats"] == f"{REJECTED_FILE}, line 2"
    assert "35 kept; removed: 2 (same text" in capsys.readouterr().out
    (corpus,) = yaml.safe_load(Path("out/corpora.yaml").read_text())["corpora"].values()
    assert corpus["source_lang"] == corpus["target_lang"] == code


def test_prepare_accepts_the_manifest_and_finds_no_further_leaks():
    retained, raw = generate_rows(3, 0), generate_rows(30, 1)
    write_published_files(raw + raw + retained, add_scores(retained))
    outputs = run_cmhg("--valid", "4")
    assert len(outputs["train"]) == 2 * 26  # Copies of valid articles are removed too.
    counts = prepare(Path("out/corpora.yaml"), Path("prepared"), workers=1).counts
    assert (counts["titles", "train"].kept, counts["titles", "test"].kept) == (2 * 26, 3)


def test_best_items_rank_by_mean_then_agreement_in_any_input_order():
    rows, raw = generate_rows(530, 0), generate_rows(60, 1)
    retained = (
        add_scores(rows[:10], 4, 4) + add_scores(rows[10:20], 7, 5) + add_scores(rows[20:40], 6, 6)
    )
    retained += add_scores(rows[40:])
    write_published_files(
        raw,
        [*retained, *add_scores([["x", "", "no title"]]), *add_scores(generate_rows(1, 2), 3, 4)],
    )
    first = run_cmhg()
    best = {int(item["id"]) for item in first["test"] if item["best"]}
    assert len(best) == 500 and set(range(40, 530)) < best < set(range(20, 530))
    assert [item["score"] for item in first["test"]] == [row[6] for row in retained]
    assert [removal["reason"] for removal in first["removed"]] == [
        "no title or no text",
        "score below 4",
    ]
    write_published_files(raw[::-1], retained[::-1])
    second = run_cmhg()
    assert second["test"] == first["test"][::-1]
    assert second["valid"] == first["valid"] and len(first["valid"]) == 3


def test_legacy_font_texts_match_near_copies():
    retained, raw = generate_rows(2, 0, "private"), generate_rows(20, 1, "private")
    write_published_files(
        [*raw, ["copy", raw[0][1], retained[0][2][9:]]], add_scores(retained), lang="mn"
    )
    assert [removal["id"] for removal in run_cmhg(lang="mn")["removed"]] == ["copy"]


def test_existing_splits_are_kept_and_have_no_best_items(capsys):
    splits = {name: generate_rows(5, seed) for seed, name in enumerate(["train", "valid", "test"])}
    Path("data/bo").mkdir(parents=True)
    for name, rows in splits.items():
        rows = [*rows, splits["test"][0]] if name == "train" else rows
        lines = (json.dumps(dict(zip(["id", "title", "text"], row, strict=True))) for row in rows)
        Path(f"data/bo/{name}.jsonl.xz").write_bytes(lzma.compress("\n".join(lines).encode()))
    outputs = run_cmhg()
    assert {name: to_rows(outputs[name]) for name in splits} == splits
    assert {(item["score"], item["best"]) for item in outputs["test"]} == {(None, False)}
    assert "no annotators' scores" in capsys.readouterr().out
    assert main(["cmhg", "data", "--lang", "bo", "-o", "out", "--valid", "2"]) == 1


@pytest.mark.parametrize(
    ("name", "appended_text", "flags", "message"),
    [
        (
            RETAINED_FILE,
            "9,a,b,7,7,1,nan,0",
            "",
            f"{RETAINED_FILE}, line 6: average_score should be a number",
        ),
        (RAW_FILES["bo"], '9,a,"cut sho', "", "bo-all.csv, line 22: "),
        (REJECTED_FILE, None, "", f"{REJECTED_FILE}*, found none"),
        ("bo-2.csv", "", "", "found bo-2.csv, bo-all.csv"),
        (REJECTED_FILE, "", "--valid 10", "has 10 articles: too few"),
        (REJECTED_FILE, "", "--lang ug", "data/ug is not a directory"),
        (REJECTED_FILE, "", "--similarity 0.1", "must be 0.3 or more"),
        (REJECTED_FILE, "", "-o data/bo", "contains the input"),
    ],
)
def test_invalid_input_gives_one_error_line_and_preserves_the_output(
    name, appended_text, flags, message, capsys
):
    write_published_files(generate_rows(10, 1), add_scores(generate_rows(2, 0)))
    run_cmhg()
    if appended_text is None:
        Path("data/bo", name).unlink()
    else:
        with Path("data/bo", name).open("a") as file:
            file.write(appended_text)
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    capsys.readouterr()
    assert main(["cmhg", "data", "--lang", "bo", "-o", "out", *flags.split()]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before
