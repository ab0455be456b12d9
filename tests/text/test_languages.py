import pytest
import regex
from babel.core import get_global

from trunsum.text.languages import (
    find_matching_code,
    get_scoring_units,
    get_scripts,
    has_syllabic_characters,
    may_include_language,
)
from trunsum.text.stemming import create_stemmer

# Scores are comparable between releases only while these stay the same.
RELEASED_SCORING_UNITS = {
    ("word", "13a"): "en de ru el kk uz ta mn-Cyrl hi-Latn kk-CN xx",
    ("character", "zh"): "zh zho chi cmn yue wuu nan hak lzh zh-TW xx-Hant",
    ("character", "char"): "ja jp jpn th tha lo lao km khm my mya bur shn ii iii",
    ("word", "char"): "ko kor",
    ("syllable", "syllable"): "bo bod tib dz dzo",
    ("word", "intl"): """
        ar ara arb ary arz acm apc fa fas per pes prs ur urd ps pus pbt ug uig sd snd ckb ks kas
        azb pnb dv div syr he heb iw yi yid ydd hi hin ne nep npi mr mar sa san mai bho awa mag new
        kok gom doi brx bn ben as asm pa pan or ori ory sat mni mn mon mvf mnc am amh ti tir hy hye
        arm kk-Arab hi-Gujr
    """,
}


@pytest.mark.parametrize(("expected", "codes"), RELEASED_SCORING_UNITS.items())
def test_scoring_units_match_release(expected, codes):
    assert [code for code in codes.split() if get_scoring_units(code) != expected] == []


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("de deu ger de_DE hi-Latn de-Latf en-News", "latn"),
        ("km khm khm_Khmr", "khmr"),
        ("zh zho zh-TW zho_Hant", "hani"),
        ("ja jpn jp", "hani hira kana"),
        ("ko kor", "hang hani"),
        ("sr srp uz uzn sr-RS", "cyrl latn"),
        ("kk kaz", "cyrl latn arab"),
        ("mn mon", "cyrl mong"),
        ("mn-Mong mvf", "mong"),
        ("xx-Tfng", "tfng"),
        ("xx und src tgt xx-Zzzz", ""),
    ],
)
def test_get_scripts_resolves_aliases_and_script_subtags(codes, expected):
    for code in codes.split():
        assert get_scripts(code) == expected.split(), code


def test_cldr_languages_have_valid_unicode_scripts():
    languages = {code for code in get_global("likely_subtags") if "_" not in code}
    for script in {script for language in languages for script in get_scripts(language)}:
        regex.compile(rf"\p{{Script={script}}}")


def test_only_cjk_languages_have_syllabic_characters():
    codes = ["zh", "wuu", "jpn", "ko", "zh-Latn", "th", "en", "xx"]
    assert list(filter(has_syllabic_characters, codes)) == ["zh", "wuu", "jpn", "ko"]


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        ("de", "deu_Latn"),
        ("zh", "zho_Hans"),
        ("zh-TW", "zho_Hant"),
        ("fa", "pes_Arab"),
        ("fa-AF", "prs_Arab"),
        ("de-Cyrl", None),
        ("fr", None),
    ],
)
def test_find_matching_code_compares_language_script_and_region(requested, expected):
    codes = ["deu_Latn", "zho_Hans", "zho_Hant", "pes_Arab", "prs_Arab"]
    assert find_matching_code(requested, codes) == expected


NLLB_CODES = (
    "pbt_Arab nno_Latn nob_Latn quy_Latn fuv_Latn aka_Latn twi_Latn taq_Latn taq_Tfng ind_Latn "
    "yue_Hant pes_Arab prs_Arab"
)


@pytest.mark.parametrize(
    ("codes", "expected_by_request"),
    [
        (NLLB_CODES, {"ps": "pbt_Arab", "no": "nob_Latn", "qu": "quy_Latn", "ff": "fuv_Latn"}),
        (NLLB_CODES, {"ak": "aka_Latn", "tw": "twi_Latn", "tmh": "taq_Latn", "nn": "nno_Latn"}),
        (NLLB_CODES, {"pus": "pbt_Arab", "fa-IR": "pes_Arab", "ms": None, "zh": None}),
        ("no zh ar", {"nb": "no", "nn": None, "yue": None, "ary": None, "cmn": "zh"}),
        ("pob por", {"pt-BR": "pob", "pt_br": "pob", "pt": "por", "pt-PT": "por"}),
        ("pt pt_br pt_BR pt_PT", {"pt-BR": "pt_BR", "pt-AO": "pt", "por": "pt"}),
        ("cmn cmn_Hans cmn_Hant yue", {"zh": "cmn_Hans", "zh-CN": "cmn_Hans", "cmn": "cmn"}),
        ("cmn cmn_Hans cmn_Hant yue", {"zh-TW": "cmn_Hant", "zh-Hans": "cmn_Hans"}),
        ("ara arb ara_Latn arz", {"ar": "ara"}),
        ("quy qvc", {"qu": None}),
    ],
)
def test_find_matching_code_resolves_macrolanguages_and_variants(codes, expected_by_request):
    matches = {code: find_matching_code(code, codes.split()) for code in expected_by_request}
    assert matches == expected_by_request


def test_may_include_language_rejects_only_known_different_languages():
    accepted = [("de", "deu-CH"), ("zho", "yue"), ("gem", "fr"), ("src", "fr"), ("de", "und")]
    assert all(may_include_language([code], requested) for code, requested in accepted)
    assert may_include_language([], "de") and not may_include_language(["en", "nb"], "de")


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("en eng en-GB", "porter"),
        ("de deu ger", "snowball-german"),
        ("no nb nor nob", "snowball-norwegian"),
    ],
)
def test_create_stemmer_resolves_aliases(codes, expected):
    assert {create_stemmer(code).name for code in codes.split()} == {expected}
