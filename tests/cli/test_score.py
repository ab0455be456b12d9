import json
import subprocess
import sys
from pathlib import Path

import pytest

from trunsum.cli.main import main
from trunsum.scoring.scorer import Scorer

FILES = {
    "hyp": ["Storms close the old harbour", "Bank cuts rates again"],
    "ref": ["Storm closes the old harbour", "Central bank cuts rates again"],
    "other": ["Harbour shut", "Bank cuts rates again"],
    "short": ["One line"],
    "empty": [],
    "blank": ["", " "],
    "long": ["a", "a " * 50_001],
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in FILES.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture
def run_score(capsys):
    def run_main(arguments):
        assert main(["score", *arguments.split()]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_main


def test_score_prints_scorer_report(run_score):
    scorer = Scorer("en")
    report = scorer.report(scorer.statistics(FILES["hyp"], [FILES["ref"], FILES["other"]]))
    assert run_score("hyp ref other --lang en") == f"{report}\n"
    assert run_score("hyp ref other --lang en --json") == report.to_json()


def test_json_has_documented_keys(run_score):
    rouge_keys, other_keys = (
        {"precision", "recall", "f", "ci", "signature"},
        {"score", "ci", "signature"},
    )
    assert {
        name: set(result) for name, result in run_score("hyp ref --lang en --json").items()
    } == {
        **dict.fromkeys(["rouge1", "rouge2", "rougeL", "rougeLsum"], rouge_keys),
        **dict.fromkeys(["bleu", "chrf"], other_keys),
    }


def test_table_has_aligned_columns(run_score):
    assert run_score("hyp ref --lang en").splitlines()[:2] == [
        "             score          95% CI   precision   recall",
        "ROUGE-1      74.44   60.00 - 88.89       80.00    70.00",
    ]


def test_flags_appear_in_signatures(run_score):
    flags = "--stem --byte-limit 75 --tokenize char --resamples 9 --seed 0"
    report = run_score(f"hyp ref other --lang en --json {flags}")
    assert "nrefs:2|case:lc|unit:word|stem:porter|bytes:75" in report["rougeL"]["signature"]
    assert "tok:char" in report["bleu"]["signature"]
    assert report["chrf"]["signature"].endswith("|bs:9|seed:0")


def test_metrics_flag_does_not_change_rouge(run_score):
    expected = run_score("hyp ref --lang en --json")
    del expected["bleu"], expected["chrf"]
    assert run_score("hyp ref --lang en --json --metrics rouge") == expected


def test_baseline_adds_its_score_and_p_value(run_score):
    baseline_score = run_score("other ref --lang en --json")["chrf"]["score"]
    paired = run_score("hyp ref --lang en --json --baseline other")["chrf"]
    assert paired["baseline"] == {"score": baseline_score, "p_value": 1}  # only one line differs
    assert f"{baseline_score:.2f}" in run_score("hyp ref --lang en --baseline other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hyp ref short --lang en", "hyp has 2 and short has 1"),
        ("hyp ref --lang en --baseline short", "hyp has 2 and short has 1"),
        ("empty empty --lang en", "empty is empty"),
        ("hyp blank --lang en", "blank: every reference is blank"),
        ("hyp long --lang en", "long, text 2: over the limit of 50,000 tokens"),
        ("hyp missing --lang en", "missing"),
        ("- - --lang en", "standard input"),
        ("hyp ref --lang en --sources short", "line counts differ"),
        ("hyp ref --lang en --source-field text", "needs --sources"),
        ("hyp ref --lang en --lase-model labse", "--lase-model needs lase"),
        ("hyp ref --lang bo --stem", "no stemmer for 'bo'"),
        ("hyp ref --lang en --metrics rouge,meteor", "meteor"),
        ("hyp ref --lang en --byte-limit 0", "--byte-limit"),
        ("hyp ref --lang en --seed -1", "--seed"),
    ],
)
def test_invalid_input_prints_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as exit_info:
        sys.exit(main(["score", *arguments.split()]))
    output, error = capsys.readouterr()
    assert exit_info.value.code and not output
    assert message in error and error.count("\n") == 1


def test_sources_add_unsupported_rate(run_score, caplog):
    Path("sources").write_text("Drei Stürme treffen München\nDie Bank senkt die Zinsen auf 1,5%\n")
    Path("invented").write_text("Three storms hit Munich\nThe bank cuts its rates to 15%\n")
    result = run_score("invented ref --sources sources --baseline hyp --json")["unsupported"]
    assert (result["rate"], result["ci"], result["baseline"]["score"]) == (50, [0, 100], 0)
    assert "lang:en|source:de" in result["signature"] and "assuming --lang en" in caplog.text
    assert "\nUnsupported    0.00" in run_score("hyp ref --sources sources --lang en")


def test_trailing_blank_lines_count_only_if_aligned_with_text(run_score):
    Path("padded").write_text(Path("hyp").read_text() + "\n \n")
    Path("spaced").write_text(Path("ref").read_text() + "\n")
    assert run_score("padded spaced --lang en") == run_score("hyp ref --lang en")
    Path("half").write_text(FILES["ref"][0] + "\n\n\n")
    assert run_score("half ref --lang en --json")["rouge1"]["f"] == 50


def test_encoding_flag_applies_per_file(run_score, capsys):
    Path("unicode").write_text("Brücke über den Fluss\n", encoding="utf-8")
    Path("legacy").write_text("Brücke über den Fluss\n", encoding="cp1252")
    for flags, message in [
        ("", "give --encoding legacy="),
        ("--encoding cp1252", "unicode is UTF-8"),
        ("--encoding misspelled=cp1252", "misspelled is not one of"),
    ]:
        assert main(f"score unicode legacy --lang de {flags}".split()) == 1
        assert message in capsys.readouterr().err
    assert (
        run_score("unicode legacy --lang de --json --encoding legacy=cp1252")["chrf"]["score"]
        == 100
    )


def test_score_reads_stdin_and_imports_no_slow_library():
    program = (
        "import sys; from trunsum.cli.main import main;"
        "main('score - ref --lang en --stem --sources hyp --json'.split());"
        "assert not {'torch', 'fairseq', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=Path("ref").read_bytes()
    )
    assert json.loads(output)["rouge1"]["f"] == 100


@pytest.mark.parametrize(
    ("lang", "text"),
    [("zh", "北京今天下雨"), ("ja", "東京で雨が降った"), ("th", "ฝนตกหนัก"), ("bo", "ཀ་ཁ་ག་ང་ཅ།")],
)
def test_unspaced_references_override_default_bleu_tokenizer(run_score, caplog, lang, text):
    Path("unspaced").write_text(text, encoding="utf-8")
    expected = run_score(f"unspaced unspaced --json --lang {lang}")["bleu"]
    assert expected["score"] == 100 and not caplog.text
    assert run_score("unspaced unspaced --json --lang xx")["bleu"] == expected
    assert f"use a code such as {lang}" in caplog.text
    assert "tok:13a" in run_score("unspaced unspaced --lang xx --tokenize 13a")


def test_segments_without_reference_are_skipped_and_logged(run_score, caplog):
    Path("gap").write_text(f"\n{FILES['hyp'][1]}\n")
    report = run_score("hyp gap --lang en --json")
    assert report["rougeL"]["f"] == report["bleu"]["score"] == report["chrf"]["score"] == 100
    assert "gap: 1 of 2 segments have only blank references" in caplog.text


def write_sgml(name, tag, texts_by_system, order=(0, 1)):
    documents = "".join(
        f'<doc sysid="{system}" docid="d{index}"><p><seg id="1">{texts[index]}</seg></p></doc>\n'
        for system, texts in texts_by_system.items()
        for index in order
    )
    Path(name).write_text(f'<{tag} setid="test" trglang="en">\n{documents}</{tag}>\n')


def test_sgml_is_aligned_by_id_and_scored_against_every_translator(run_score):
    write_sgml("hyp.sgm", "tstset", {"system": FILES["hyp"]}, order=(1, 0))
    write_sgml("ref.sgm", "refset", {"A": FILES["ref"], "B": FILES["other"]})
    expected = run_score("hyp ref other --lang en --baseline ref")
    assert run_score("hyp.sgm ref.sgm --lang en --baseline ref") == expected


def test_sgml_with_different_ids_raises(capsys):
    write_sgml("hyp.sgm", "tstset", {"system": FILES["hyp"]}, order=(0,))
    write_sgml("ref.sgm", "refset", {"A": FILES["ref"]}, order=(1,))
    assert main(["score", "hyp.sgm", "ref.sgm", "--lang", "en"]) == 1
    assert "only one of hyp.sgm and ref.sgm has" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_own_output_scores_100_against_same_text(run_score, suffix):
    Path("signs").write_text("-5 degrees in the north\n=A1 is a formula\n@home opens a shop\n")
    assert main(["lead", "signs", "--words", "20", "-o", f"out.{suffix}"]) == 0
    report = run_score(f"out.{suffix} signs --lang en --json")
    assert report["bleu"]["score"] == report["chrf"]["score"] == 100


def test_list_of_references_is_not_joined_into_one(capsys):
    Path("lists.jsonl").write_text(json.dumps({"references": ["One line", "A single line"]}))
    assert main(["score", "short", "lists.jsonl", "--lang", "en", "--field", "references"]) == 1
    assert "line 1: the field 'references' holds 2 texts" in capsys.readouterr().err
