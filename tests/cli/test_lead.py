import pytest

from trunsum.cli.main import main


def test_lead_prints_one_line_per_record(tmp_path, capsys):
    path = tmp_path / "news.jsonl"
    path.write_text('{"body": "One\\ntwo three"}\n{"body": null}\n{"body": "Four"}\n')
    assert main(["lead", str(path), "--words", "2", "--field", "body", "--lang", "en"]) == 0
    assert capsys.readouterr().out == "One two\n\nFour\n"


@pytest.mark.parametrize(
    ("text", "lang", "warning"),
    [
        ("北京今天下雨", "zh", None),
        (
            "北京今天下雨",
            "de",
            "counts characters in these texts, but --lang de is counted in words",
        ),
        ("Es regnet in Köln", "de", None),
        ("Es regnet in Köln", "bo", "counts words in these texts, but --lang bo is counted in syl"),
        ("བོད་ཀྱི་སྐད་ཡིག།", "bod", None),
        ("2024", "zh", None),
    ],
)
def test_lang_warns_of_unit_mismatch_and_keeps_output(
    tmp_path, capsys, caplog, text, lang, warning
):
    path = tmp_path / "news.txt"
    path.write_text(f"{text}\n" * 150, encoding="utf-8")
    assert main(["lead", str(path), "--words", "2"]) == 0
    expected = capsys.readouterr().out
    assert expected.count("\n") == 150 and not caplog.messages
    assert main(["lead", str(path), "--words", "2", "--lang", lang]) == 0
    assert capsys.readouterr().out == expected
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])
