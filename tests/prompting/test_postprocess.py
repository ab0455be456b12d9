import pytest

from trunsum.prompting.postprocess import extract_answer_line, has_complete_line


@pytest.mark.parametrize(
    "answer",
    [
        " Rain falls\nbecause it is wet",
        'Title: "Rain falls"',
        '"Title: Rain falls"',
        'Content: "Rain falls',
        "**Title:** *Rain falls*",
        "**Headline**: “Rain falls”",
        "### Title:\n\n`Rain falls`",
        "# **Rain** falls",
        "- 「Rain\tfalls」\r\n- Sun shines",
        "```text\nRain falls\n```",
        "Sure! I suggest this:\n\n> Rain falls",
        "Sure, here's a short headline in Tibetan: Rain falls",
        'The title is: "Rain falls"',
        "<think>\nTitle: no\n</think>\n\nRain falls",
        "thoughts that the template opened\n</think>Rain falls",
    ],
)
def test_markup_and_preamble_are_removed(answer):
    assert extract_answer_line(answer) == "Rain falls"


@pytest.mark.parametrize(
    "line",
    [
        '"Yes" beats "No"',
        "Title IX: what changes",
        "Here's why the title matters: a guide",
        "#MeToo at five",
        "-3 degrees in May",
        "1. FC Köln steigt ab",
        "F**k that s**t",
        "Breaking:",
        "བོད་ཀྱི་གསར་འགྱུར།",
        "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ",
        "गर्\u200dयो می\u200cرود",
    ],
)
def test_headline_is_preserved(line):
    assert extract_answer_line(line) == extract_answer_line(f"Title: «{line}»\n") == line


@pytest.mark.parametrize("answer", ["", " \n", "Title:", '""', "<think>still\nthinking"])
def test_completion_without_answer_gives_empty_line(answer):
    assert extract_answer_line(answer) == ""


def test_complete_line_is_detected():
    incomplete = ["Rain", "\n", "Title:\n", "Here it is:\n\nRain", "<think>a\nb\n", "```\n"]
    assert not any(map(has_complete_line, incomplete))
    assert all(map(has_complete_line, ["Rain\n", "Title:\nRain\nmo", "<think>a</think>\nRain\n"]))
