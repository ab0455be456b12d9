"""The reversible escape that stops a spreadsheet from evaluating a CSV or TSV cell."""

import re

# Spreadsheets skip spaces before a formula, and East Asian ones accept the full-width signs.
# A text that already looks escaped is escaped again, so that unescaping restores it.
_FORMULA_START = re.compile(r"'*+\s*+[=+\-@＝＋－＠]")


def escape_formula(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA_START.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text) else text
