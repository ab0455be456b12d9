import pytest

from trunsum.errors import UserError
from trunsum_preprocess.annotations.answers import parse_flag, parse_score


@pytest.mark.parametrize(
    "cell", ["5", " 5\u00a0", "5.0", "5,00", "05", "'5", "५", "༥", "\u200f٥", "۵٫۰", "᠕", "５"]
)
def test_parse_score_accepts_any_script_and_number_format(cell):
    assert parse_score(cell) == 5


@pytest.mark.parametrize("cell", ["0", "8", "༨", "-5", "5.5", "5,000", "5 6", "5%", "x", "༮", "½"])
def test_parse_score_rejects_values_outside_the_scale(cell):
    with pytest.raises(UserError, match="from 1 to 7"):
        parse_score(cell)


def test_parse_flag_accepts_only_unambiguous_values():
    assert all(parse_flag(cell, "c") for cell in ["x", "Ｘ", " Yes", "TRUE", "1.0", "१", "✔️"])
    assert not any(parse_flag(cell, "c") for cell in ["", " ", "No", "FALSE", "0", "༠", "-"])
    for ambiguous_cell in ["maybe", "6", "×"]:  # To many people, a cross means "no".
        with pytest.raises(UserError, match="incomplete contains"):
            parse_flag(ambiguous_cell, "incomplete")
