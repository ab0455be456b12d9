import json
import subprocess
import sys

import matplotlib
import pytest

from trunsum.cli.main import main

SENTENCE = r"Acme will pay $775 million and $75 million in \frac{ software to settle claims."
COMMAND = ["explain", "news.jsonl", "prices.csv", "--company", "Acme"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = [
        {"date": "2024-03-13", "title": "Acme settles claims", "text": f"By Ann Lee\n{SENTENCE}"},
        {"date": None, "title": "Acme", "text": "An undated page."},
    ]
    (tmp_path / "news.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    rows = ["03/15/2024,$99", "03/14/2024,$90", "03/13/2024,$90", "03/12/2024,$100"]
    (tmp_path / "prices.csv").write_text("\n".join(["Date,Close/Last", *rows]))


def test_table_needs_neither_torch_nor_matplotlib():
    block_imports = "import sys; sys.modules.update(torch=None, matplotlib=None)"
    code = f"{block_imports}; from trunsum.cli.main import main; sys.exit(main({COMMAND}))"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    header, _, row = result.stdout.splitlines()
    assert header.split() == ["Company", "Date", "Change", "Sentence"]
    assert row.split(maxsplit=3) == ["Acme", "2024-03-13", "-10.0%", SENTENCE]
    assert (
        "skipped 1 article" in result.stderr and "1 of 2 move(s) have no article" in result.stderr
    )


def test_json_includes_unexplained_moves(capsys):
    assert main([*COMMAND, "--json"]) == 0
    moves = json.loads(capsys.readouterr().out)["moves"]
    actual = [(move["date"], move["percent"], move["sentence"]) for move in moves]
    assert actual == [("2024-03-13", -10, SENTENCE), ("2024-03-15", 10, None)]


def test_date_flag_explains_insignificant_change(capsys):
    assert main([*COMMAND, "--json", "--date", "March 14, 2024"]) == 0
    [move] = json.loads(capsys.readouterr().out)["moves"]
    assert (move["significant"], move["sentence"]) == (False, SENTENCE)


def test_plot_renders_dollar_signs_literally_and_never_overwrites(tmp_path, capsys):
    with matplotlib.rc_context({"text.usetex": True}):  # as in a user's matplotlibrc
        assert main([*COMMAND, "--plot", "plot.svg"]) == 0
    svg = (tmp_path / "plot.svg").read_text()
    assert svg.count('href="#DejaVuSans-7"') == SENTENCE.count("$")
    assert main([*COMMAND, "--plot", "plot.svg"]) == 1
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "plot.svg").read_text() == svg


def test_suggested_date_order_flag_resolves_ambiguity(tmp_path, capsys):
    (tmp_path / "prices.csv").write_text("Date,Close\n03/01/2024,10\n03/04/2024,20\n")
    assert main(COMMAND) == 1
    assert "give --date-order prices.csv=dmy or =mdy" in capsys.readouterr().err
    assert main([*COMMAND, "--json", "--date-order", "prices.csv=mdy"]) == 0
    assert json.loads(capsys.readouterr().out)["moves"][0]["date"] == "2024-03-04"


@pytest.mark.parametrize(
    "argv, message",
    [
        ([*COMMAND, "--date", "2024-03-12"], "no change on 2024-03-12; they run from 2024-03-13"),
        ([*COMMAND, "--date", "soon"], "--date: 'soon' is not a date"),
        ([*COMMAND, "--plot", "plot.txt"], "suffix must be .png"),
        ([*COMMAND[:-1], "Zenith"], "no article in news.jsonl names 'Zenith'"),
        ([*COMMAND[:-1], " "], "name is empty"),
        (["explain", "news.jsonl", "absent.csv", "--company", "Acme"], "cannot read absent.csv"),
    ],
)
def test_invalid_input_prints_one_error_line(capsys, argv, message):
    assert main(argv) == 1
    [line] = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert message in line


def test_change_over_missing_days_shows_day_count(tmp_path, capsys):
    (tmp_path / "prices.csv").write_text("Date,Close\n2024-03-01,10\n2024-03-14,20\n")
    assert main(COMMAND) == 0
    assert "+100.0% in 13 days" in capsys.readouterr().out


def test_other_companies_dates_determine_order_and_may_be_invalid(tmp_path, capsys):
    rows = [f"12/03/2024;Acme;{SENTENCE}", "25/03/2024;Zenith;Rain.", "1-MAR-24 9T C;Zenith;Snow."]
    (tmp_path / "news.csv").write_text("\n".join(["Date;Title;Text", *rows]))
    assert main(["explain", "news.csv", *COMMAND[2:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["moves"][0]["article_date"] == "2024-03-12"
