import pytest

from trunsum.comparison.direction import find_opposite_direction_prefix, is_right_to_left


@pytest.mark.parametrize(
    ("text", "right_to_left", "expected"),
    [
        ("BBC News: «خبر عاجل»", True, "BBC News"),
        ("iPhone 15 (Pro) يېڭى", True, "iPhone 15 (Pro)"),
        ("2024: خبر من BBC", True, ""),
        ("All in English", True, ""),
        ("الجزيرة opens an office", False, "الجزيرة"),
    ],
)
def test_prefix_is_returned_only_if_it_would_reverse_layout(text, right_to_left, expected):
    assert find_opposite_direction_prefix(text, right_to_left) == expected


def test_direction_follows_majority_of_letters():
    assert is_right_to_left(["BBC: خبر عاجل"])
    assert not is_right_to_left(["خبر means news"])
