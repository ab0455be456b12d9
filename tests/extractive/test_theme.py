import sys

import pytest

from trunsum.errors import UserError
from trunsum.extractive import theme as theme_module
from trunsum.extractive.theme import ContentWords, split_paragraphs, theme_paragraph

HEADLINE = "Acme recalls faulty batteries"
TEASER = "Few things spoil a long weekend like the smell of smoke in the garage."
THEME = "Acme is recalling a faulty battery that it sold with two million drills."
FILLER = [f"The shop in town number {n} will stay open for the whole summer." for n in range(30)]


@pytest.mark.parametrize(
    "preamble", [[], [TEASER], ["By Ann Lee", f"{HEADLINE}.", "What happened"]]
)
def test_theme_skips_teasers_bylines_and_headline(preamble):
    assert theme_paragraph(HEADLINE, "\n".join([*preamble, THEME, *FILLER])) == THEME


@pytest.mark.parametrize(
    "headline, other, theme",
    [
        (
            "बाढीले पुल बगायो",
            "आज बिहान बजारमा मानिसको भीड थियो।",
            "गए राति आएको बाढीले गाउँको पुल बगायो।",
        ),
        ("北京下大雪", "今天早上商店里人很多。", "昨天夜里北京下了一场大雪。"),
    ],
)
def test_theme_is_selected_in_other_scripts(headline, other, theme):
    assert theme_paragraph(headline, "\n".join([other, theme, *[other] * 20])) == theme


def test_first_paragraph_is_fallback_without_headline_or_prose():
    assert theme_paragraph("", f"{TEASER}\n{THEME}") == TEASER
    assert theme_paragraph("Rates", "Gold 12\nTin 3") == "Gold 12"
    assert theme_paragraph(HEADLINE, " \n") == ""


def test_hard_wrapped_lines_are_joined():
    assert split_paragraphs("One\r\ntwo.\r\n\r\nThree\r\nfour.\r\n") == ["One two.", "Three four."]
    assert split_paragraphs("One.\nTwo.") == ["One.", "Two."]


def test_default_stemmer_is_krovetz():
    text = "The policies of the organization, and cafés"
    assert ContentWords()(text) == ["policy", "organization", "cafés"]
    assert ContentWords("porter")(text) == ["polici", "organ", "cafés"]


def test_missing_krovetz_falls_back_with_warning_unless_requested(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "krovetzstemmer", None)
    for name in "_select_default_stemmer", "_load_stem_function":
        monkeypatch.setattr(theme_module, name, getattr(theme_module, name).__wrapped__)
    monkeypatch.setattr(
        "trunsum.runtime.requirements.format_install_hint", lambda extra: f"add {extra}"
    )
    assert ContentWords().stemmer == "porter"
    assert "results may differ" in caplog.text and "add explain" in caplog.text
    with pytest.raises(UserError, match="add explain"):
        ContentWords("krovetz")
