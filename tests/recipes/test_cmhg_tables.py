import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

main = runpy.run_path(str(Path(__file__).parents[2] / "recipes/cmhg/tables.py"))["main"]

TITLES = {  # a reference, and an output that has half of its tokens
    "bo": ("བོད་ཀྱི་གསར་འགྱུར།", "བོད་ཀྱི་ལོ་རྒྱུས།"),
    "mn": ("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠤᠯᠤᠰ"),
    "ug": ("يېڭى خەۋەر", "يېڭى كىتاب"),
}


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("outputs").mkdir()


def add_language(lang, annotated=True):
    """Lead scores 50 on the best item, and 0 and 100 and 0 on the others."""
    title, half_match = TITLES[lang]
    Path(lang).mkdir()
    items = [{"title": title, "best": annotated and index == 1} for index in range(4)]
    Path(lang, "test.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    Path(f"outputs/{lang}-lead.txt").write_text(f"x\n{half_match}\n{title}\n\n", "utf-8")


def parse_table_rows(section):
    lines = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| ")]
    return {name.strip(): [cell.strip() for cell in cells] for name, *cells in lines}


def test_tables_have_scores_sizes_and_paper_rows_for_cmhg(capsys):
    for lang in TITLES:
        add_language(lang, annotated=lang != "ug")
    Path("outputs/mn-own.txt").write_text(f"{TITLES['mn'][0]}\n" * 4, "utf-8")
    Path("models/mn-own").mkdir(parents=True)
    weights = {"a": np.zeros((1000, 1200), np.float16), "b": np.zeros(50_000, np.float32)}
    save_file(weights, "models/mn-own/model.safetensors")
    arguments = ". --languages mn bo ug --systems lead own llm --sizes llm=135M -o results/t.md"
    assert main(arguments.split()) == 0
    printed = capsys.readouterr().out
    assert Path("results/t.md").read_text() == printed
    table_2, table_3 = map(parse_table_rows, printed.split("## Table 3"))
    assert [cell.split()[0] for cell in table_2["lead"]] == ["-", "37.50", "37.50", "37.50"]
    assert table_3["lead"] == ["-", *["50.00 (50.00 - 50.00)"] * 2, "-"]
    assert table_2["own"] == ["1.25M / - / -", "100.00 (100.00 - 100.00)", "-", "-"]
    assert table_2["llm"] == ["135M", "-", "-", "-"]
    assert table_2["swcm (paper)"] == ["457M", "18", "23", "-"]
    assert table_3["swcm (paper)"] == ["457M", "17", "23", "-"]
    assert "bo ROUGE nrefs:1|case:lc|unit:syllable" in printed
    assert "how it tokenised" in printed and "ug is not CMHG" in printed
    assert main(arguments.split()) == 0  # its own file is replaced


def test_unannotated_data_omits_table_3_and_paper_rows(capsys):
    add_language("bo", annotated=False)
    assert main([".", "--languages", "bo", "--systems", "lead"]) == 0
    table_2, table_3 = capsys.readouterr().out.split("## Table 3")
    assert list(parse_table_rows(table_2)) == ["System", "lead"] and "bo is not CMHG" in table_2
    assert "nothing to show" in table_3 and not parse_table_rows(table_3)


def test_edited_tables_and_truncated_outputs_are_errors(capsys):
    add_language("bo", annotated=False)
    arguments = [".", "--languages", "bo", "--systems", "lead", "-o", "t.md"]
    assert main(arguments) == main(arguments) == 0
    Path("t.md").write_text(edited_text := Path("t.md").read_text() + "My note\n")
    assert main(arguments) == 1 and Path("t.md").read_text() == edited_text
    Path("outputs/bo-lead.txt").write_text("a\nb\n")
    assert main(arguments) == 1
    overwrite_error, length_error = capsys.readouterr().err.splitlines()
    assert "t.md exists" in overwrite_error and "bo-lead.txt has 2" in length_error
