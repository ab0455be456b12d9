import textwrap

import pytest

from trunsum.text.line_breaks import group_wrapped_lines


@pytest.mark.parametrize(
    "lines",
    [
        ["- fresh bread", "- two eggs"],
        ["Wir brauchen:", "1. Brot.", "2. Eier."],
        ["# A long heading about the ferry", "Ferries run."],
        ["Ferry cancelled", "Hundreds waited on the quay for most of the day."],
        ["Sturm beschädigt mehrere Schulen", "Der Rat tagt heute."],
        ["Anna Meier", "Hauptstraße 5", "Köln", "+49 221 123456", "anna@example.org"],
        ["2031", "It rains.", "***", "https://example.org/a", "it snows."],
    ],
)
def test_headings_list_items_and_addresses_are_separate(lines):
    assert group_wrapped_lines(lines) == lines


@pytest.mark.parametrize("width", [24, 32, 40, 72])
def test_wrapped_sentence_is_one_group(width):
    sentence = "Der Rat von Wien will am 3. Mai - so Anna Falk - neue Brücken planen, bis 2031."
    lines = textwrap.wrap(sentence, width)
    assert group_wrapped_lines(lines) == ["\n".join(lines)]
