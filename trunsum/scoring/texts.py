"""The normal form of a text that is scored."""

import re

from trunsum.text.normalize import normalize_text, to_nfc_line

_LINE_BREAK = re.compile("[\n\r\u2028\u2029]")


def normalize_scored_text(text: str) -> str:
    """Return the non-blank lines of `text` in NFC, joined by LF; "" if nothing is visible.

    Invisible characters within a line are kept, as sacrebleu keeps them.
    """
    if text.isprintable() and text.isascii():
        return to_nfc_line(text)
    return "\n".join(to_nfc_line(line) for line in _LINE_BREAK.split(text) if normalize_text(line))
