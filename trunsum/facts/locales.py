"""Resolve a text's language, and load its CLDR data."""

from functools import cache
from typing import TYPE_CHECKING

from trunsum.text.language_identification import detect_language
from trunsum.text.languages import canonicalize_language, is_known_language, split_subtags

if TYPE_CHECKING:
    from babel import Locale


def resolve_language(code: str | None, text: str, likely_languages: tuple[str, ...] = ()) -> str:
    """Return CLDR's language subtag for `code`, or detect it if `code` is None or a placeholder."""
    return _canonicalize_code(code) or detect_language(text, likely_languages)


@cache
def load_locales(language: str) -> list["Locale"]:
    """Return the language's locale for each of its scripts; none if CLDR lacks the language."""
    from babel import Locale, localedata

    scripts = [None, *{"zh": ["Hant"], "sr": ["Latn"], "uz": ["Cyrl"]}.get(language, [])]
    return [Locale(language, script=script) for script in scripts if localedata.exists(language)]


@cache
def _canonicalize_code(code: str | None) -> str | None:
    if code is None or not is_known_language(code):
        return None
    return canonicalize_language(split_subtags(code)[0])
