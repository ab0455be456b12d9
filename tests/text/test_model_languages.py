import pytest

from trunsum.text.model_languages import split_marian_languages


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("eng", ["eng"]),
        ("de+nl", ["de", "nl"]),
        ("en_el_es", ["en", "el", "es"]),
        ("zh_Hans", ["zh_Hans"]),
        *((group, []) for group in ["mul", "gem", "ROMANCE", "NORTH_EU", None]),
    ],
)
def test_marian_language_groups_are_split_or_unknown(value, expected):
    assert split_marian_languages(value) == expected
