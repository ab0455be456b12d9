"""Language codes, and the scripts and scoring units that follow from them.

A code is an ISO 639 language in any variant (`de`, `deu`, `ger`), with optional script and region
subtags. Aliases and default scripts come from Babel's CLDR data, and macrolanguages from
langcodes; the tables here hold only what those do not say. The libraries are imported inside
functions, as `--help` imports this module.
"""

import argparse
import logging
import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import regex

logger = logging.getLogger(__name__)

LANGUAGE_CODE_PATTERN = r"[A-Za-z][A-Za-z0-9_-]*"
LANGUAGE_CODE_DESCRIPTION = "a language code like en or zh-Hant"


class ScoringUnits(NamedTuple):
    """How a language's text is tokenized for scoring."""

    rouge: str  # "word", "character" or "syllable"
    bleu_tokenizer: str


# 13a, sacrebleu's default, splits only ASCII punctuation; intl splits all Unicode punctuation.
# MeCab is never selected, so that a score does not depend on which packages are installed.
_DEFAULT_UNITS = ScoringUnits("word", "13a")
_UNITS_BY_SCRIPT = {
    script: units
    for units, scripts in {
        _DEFAULT_UNITS: "latn cyrl grek",
        ScoringUnits("word", "intl"): (
            "arab thaa syrc hebr deva beng guru orya olck mtei mong ethi armn"
        ),
        ScoringUnits("word", "char"): "kore hang",
        ScoringUnits("character", "zh"): "hani hans hant",
        ScoringUnits("character", "char"): "jpan hira kana thai laoo khmr mymr yiii",
        ScoringUnits("syllable", "syllable"): "tibt",
    }.items()
    for script in scripts.split()
}

# Thai is first, so that it also stands for the other scripts that are scored by character.
_UNSPACED_PATTERNS_BY_LANGUAGE = {
    "th": "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]",
    "zh": "[\u3400-\u9fff]",
    "ja": "[\u3041-\u30ff]",
    "bo": "[\u0f00-\u0fff]",
}

# Where CLDR's likely script is not the right default. None means that the script is unknown.
_DEFAULT_SCRIPT_OVERRIDES = {
    "jp": "jpan",  # a common mistake for `ja`
    "mn": "mong",  # its scoring units suit Cyrillic too, but not the reverse
    "und": None,  # "undetermined"
    "src": None,  # placeholders in parallel corpora, which are also ISO 639-3 codes
    "tgt": None,
}
# OPUS's own codes, which Marian models use.
_OPUS_ALIASES = {"pob": "pt_BR"}
# CLDR's distance from `no` is 1 to `nb` and 20 to `nn`; from `ms` to `id` it is 34.
_MAX_SYNONYM_DISTANCE = 5
# The languages that are commonly written in any of several scripts. CLDR gives only one.
_ALTERNATIVE_SCRIPTS = {
    **dict.fromkeys(["az", "bs", "sr", "tk", "uz"], "cyrl latn"),
    "kk": "cyrl latn arab",
    "kok": "deva latn knda",
    "ks": "arab deva",
    "ku": "latn arab",
    "mn": "cyrl mong",
    "mni": "beng mtei",
}
# The ISO 15924 codes that are not values of Unicode's Script property for letters.
_UNICODE_SCRIPTS = {
    "hans": "hani",
    "hant": "hani",
    "hrkt": "hira kana",
    "jpan": "hani hira kana",
    "kore": "hang hani",
    "latf": "latn",
    "latg": "latn",
    **dict.fromkeys(["zinh", "zyyy", "zzzz"], ""),
}
_UNSPACED_CHARACTER = r"[\p{Hani}\p{Hira}\p{Kana}\p{Thai}\p{Laoo}\p{Khmr}\p{Mymr}\p{Tibt}]"


def parse_language_code(text: str) -> str:
    """Validate the syntax of a code, as the `type` argument of argparse."""
    if not re.fullmatch(LANGUAGE_CODE_PATTERN, text):
        raise argparse.ArgumentTypeError(f"expected {LANGUAGE_CODE_DESCRIPTION}, got {text!r}")
    return text


def split_subtags(code: str) -> list[str]:
    """Return the lower-case subtags of `code`: `zho_Hans` gives `zho` and `hans`."""
    return re.split(r"[-_]", code.lower())


def canonicalize_language(language: str) -> str:
    """Return CLDR's preferred code for a lower-case language subtag: `bod` gives `bo`."""
    return _resolve_alias(language)[0]


def find_matching_code(requested: str, codes: Collection[str]) -> str | None:
    """Return the element of `codes` with the language and script of `requested`.

    For example, `de` matches `de_DE` or `deu_Latn`, and the macrolanguage `ps` matches `pbt_Arab`.
    Return None if none matches, or if several match equally well.
    """
    if requested in codes:
        return requested
    language, script = _resolve_language_and_script(requested)
    resolved = {code: _resolve_language_and_script(code) for code in codes}
    same_language = [code for code in codes if resolved[code][0] == language]
    matches = [code for code in same_language if resolved[code][1] == script]
    is_default_script = script == _resolve_language_and_script(language)[1]  # false for zh-TW
    if not matches and is_default_script and not _get_script_subtags(requested):
        matches = same_language  # `requested` does not constrain the script
    if not same_language:
        substitutes = _find_substitute_languages(language, {pair[0] for pair in resolved.values()})
        matches = [c for c in codes if resolved[c][0] in substitutes and resolved[c][1] == script]
    if len(matches) > 1:
        ranks = {code: _rank_match(requested, code) for code in matches}
        matches = [code for code in matches if ranks[code] == max(ranks.values())]
    return matches[0] if len(matches) == 1 else None


def is_known_language(code: str) -> bool:
    """Return whether `code` is one language, unlike the family `gem`, `mul` or a placeholder."""
    return _get_default_script(split_subtags(code)[0]) is not None


def may_include_language(codes: Collection[str], requested: str) -> bool:
    """Return False only if `requested` is certainly none of `codes`, in any region or script.

    It is uncertain if `codes` is empty, or if any code is not a known language.
    """
    if requested in codes or not codes or not all(map(is_known_language, [requested, *codes])):
        return True
    language, *others = (canonicalize_language(split_subtags(c)[0]) for c in [requested, *codes])
    return language in others or any(_is_macrolanguage_pair(language, other) for other in others)


def get_scripts(code: str) -> list[str]:
    """Return the Unicode scripts that text in the language may use, such as `["cyrl", "latn"]`.

    A script subtag, as in `kk-Arab`, overrides the language's scripts, and a region has no effect.
    The list is empty for an unknown language.
    """
    for subtag in _get_script_subtags(code):
        if scripts := _to_unicode_scripts(subtag):
            return scripts
    language = split_subtags(code)[0]
    if alternatives := _ALTERNATIVE_SCRIPTS.get(canonicalize_language(language)):
        return alternatives.split()
    script = _get_default_script(language)
    return _to_unicode_scripts(script) if script else []


def get_scoring_units(code: str) -> ScoringUnits:
    """Return the units for the script subtag of `code`, or else for its language's script."""
    scripts = [*_get_script_subtags(code), _get_default_script(split_subtags(code)[0])]
    known_units = (_UNITS_BY_SCRIPT[script] for script in scripts if script in _UNITS_BY_SCRIPT)
    return next(known_units, _DEFAULT_UNITS)


@cache
def has_syllabic_characters(code: str) -> bool:
    """Return whether one character is a syllable, as in Chinese, Japanese and Korean."""
    return not {"hani", "hang"}.isdisjoint(get_scripts(code))


def is_unspaced_text(texts: Sequence[str]) -> bool:
    """Return whether the first 100 `texts` are mostly in scripts with no spaces between words."""
    sample = "".join(texts[:100])
    return 2 * len(_compile_unspaced_pattern().findall(sample)) > len(sample)


def detect_unspaced_language(texts: Sequence[str]) -> str | None:
    """Return a language that is scored like `texts`, or None if they have spaces between words."""
    if not is_unspaced_text(texts):
        return None
    sample = "".join(texts[:100])
    counts = {
        language: len(re.findall(pattern, sample))
        for language, pattern in _UNSPACED_PATTERNS_BY_LANGUAGE.items()
    }
    if 10 * counts["ja"] > counts["zh"]:  # Japanese has Han characters too
        counts["ja"] += counts["zh"]
    return max(counts, key=counts.__getitem__)


def warn_unknown_script(code: str) -> None:
    """Log that a script check is skipped, because `get_scripts(code)` is empty."""
    logger.warning(
        f"the script of {code} is unknown, so it is not checked; a code like {code}-Latn names it"
    )


def _find_substitute_languages(language: str, languages: set[str]) -> set[str]:
    """Return those of `languages` that can stand for `language`, which is not among them.

    That is a synonym, as `nb` and `no` are, or else a member of the macrolanguage `language`. A
    member with a two-letter code, as Indonesian is of Malay, is a standard language of its own.
    """
    from langcodes import tag_distance

    candidates = {other for other in languages if _is_macrolanguage_pair(language, other)}
    synonyms = {
        other for other in candidates if tag_distance(language, other) <= _MAX_SYNONYM_DISTANCE
    }
    return synonyms or {
        other for other in candidates if _get_macrolanguage(other) == language and len(other) > 2
    }


def _is_macrolanguage_pair(first: str, second: str) -> bool:
    return _get_macrolanguage(first) == second or _get_macrolanguage(second) == first


def _get_macrolanguage(language: str) -> str | None:
    from langcodes.data_dicts import MACROLANGUAGES

    return MACROLANGUAGES.get(language)


def _rank_match(requested: str, code: str) -> tuple[bool, ...]:
    """Return a key that is larger for a better match, among codes of one language and script."""
    from langcodes.data_dicts import LANGUAGE_REPLACEMENTS

    subtags = (split_subtags(tag)[0] for tag in (requested, code))
    requested_language, language = (LANGUAGE_REPLACEMENTS.get(tag, tag) for tag in subtags)
    return (
        _get_region(code) == _get_region(requested),  # `pt-BR` is `pob`, and `fa-AF` is `prs`
        _get_region(code) is None,
        bool(_get_script_subtags(code)),  # Marian's `cmn` mixes both scripts, unlike `cmn_Hans`
        language == requested_language,  # CLDR merges `twi` into `aka`
        not code.islower(),  # opus-mt-en-ROMANCE has both `pt_BR` and `pt_br`
    )


def _get_script_subtags(code: str) -> list[str]:
    return [subtag for subtag in split_subtags(code)[1:] if len(subtag) == 4]


def _get_default_script(language: str) -> str | None:
    if language in _DEFAULT_SCRIPT_OVERRIDES:
        return _DEFAULT_SCRIPT_OVERRIDES[language]
    canonical_language, script = _resolve_language_and_script(language)
    return _DEFAULT_SCRIPT_OVERRIDES.get(canonical_language, script)


def _get_region(code: str) -> str | None:
    """Return the region subtag of `code`, or the one that its alias implies: `prs` gives `af`."""
    language, *subtags = split_subtags(code)
    subtags += _resolve_alias(language)[1:]
    return next((subtag for subtag in subtags if len(subtag) == 2), None)


def _resolve_alias(language: str) -> list[str]:
    """Return the subtags that `language` is an alias for: `prs` gives `fa` and `af`."""
    from babel.core import get_global

    alias = _OPUS_ALIASES.get(language) or get_global("language_aliases").get(language, language)
    return split_subtags(alias)


def _resolve_language_and_script(code: str) -> tuple[str, str | None]:
    """Return the canonical language, and the script that `code` states or that CLDR infers."""
    from babel.core import get_global

    language, *subtags = split_subtags(code)
    language = canonicalize_language(language)
    likely_codes = get_global("likely_subtags")  # such as "zh_TW": "zh_Hant_TW"
    regional_code = f"{language}_{''.join(subtags).upper()}"
    likely_code = likely_codes.get(regional_code) or likely_codes.get(language, "")
    scripts = _get_script_subtags(code) + _get_script_subtags(likely_code)
    return language, scripts[0] if scripts else None


def _to_unicode_scripts(script: str) -> list[str]:
    """Convert an ISO 15924 code to names that `regex` accepts; an invalid code gives none."""
    import regex

    if script in _UNICODE_SCRIPTS:
        return _UNICODE_SCRIPTS[script].split()
    try:
        regex.compile(rf"\p{{Script={script}}}")
    except regex.error:
        return []
    return [script]


@cache
def _compile_unspaced_pattern() -> "regex.Pattern[str]":
    import regex

    return regex.compile(_UNSPACED_CHARACTER)
