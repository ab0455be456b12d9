"""Validating text encodings. An error message suggests a detected encoding; none is applied."""

import codecs
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.hints import AmbiguousFileError

# The encodings that Windows and Excel write. Unrestricted, the detector selects obsolete ones.
_CODE_PAGES = [
    *(f"cp{number}" for number in (1252, 1250, 1251, *range(1253, 1259), 874, 932, 949, 950)),
    *("gb18030", "euc_jp", "koi8_r", "utf_16_le", "utf_16_be"),
]
_CONFUSED_WITH_CP1252 = {"cp1250", "cp1254", "cp1257", "cp1258"}  # in a short sample
_WIDE_ENCODINGS = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_BINARY_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as .xlsx or .docx",
    b"\xd0\xcf\x11\xe0": "an old Office file, such as .xls or .doc",
    b"PAR1\x15": "Parquet",
    b"%PDF-": "a PDF",
}


def canonicalize_encoding(name: str) -> str:
    """Return Python's name for the text encoding `name`, or raise UserError if there is none."""
    try:
        "a".encode(name)  # `codecs.lookup` alone would accept non-text codecs such as hex
    except (LookupError, ValueError) as error:
        raise UserError(f"unknown encoding {name!r}; try one like cp1252") from error
    return codecs.lookup(name).name


def find_declared_code_page(leading_bytes: bytes) -> str | None:
    """Return the encoding that an XML declaration names, unless the bytes contradict it."""
    from charset_normalizer.utils import any_specified_encoding  # slow to import

    if not leading_bytes.startswith(b"<?xml") or _is_non_ascii_utf8(leading_bytes):
        return None
    name = any_specified_encoding(leading_bytes.partition(b">")[0])
    return None if name is None or name.startswith(("utf", "ascii")) else name


def check_leading_bytes(path: Path, leading_bytes: bytes, encoding: str) -> None:
    """Raise UserError if `encoding` would decode the file incorrectly without failing.

    Args:
        path: The file, for the error message.
        leading_bytes: The start of its content.
        encoding: A name from `canonicalize_encoding`.
    """
    for signature, file_type in _BINARY_SIGNATURES.items():
        if leading_bytes.startswith(signature):
            raise UserError(
                f"{path} is {file_type}, not text; correct its extension, or save its text"
            )
    if not encoding.startswith(("utf-16", "utf-32")) and leading_bytes[:256].count(0) > 1:
        message = f"{path} is not text, or is UTF-16 with no byte-order mark"
        sample = leading_bytes[: len(leading_bytes) // 4 * 4]
        raise _build_encoding_error(message, sample, _WIDE_ENCODINGS)
    if not encoding.startswith("utf-") and _is_non_ascii_utf8(leading_bytes):
        raise UserError(
            f"{path} is UTF-8, which {encoding} would garble; "
            "name the encoding only for the files that have it"
        )


def build_decoding_error(location: str, error: UnicodeDecodeError, encoding: str) -> UserError:
    """Return the error to raise for `error`, which `encoding` gave at `location`."""
    invalid_byte = error.object[error.start]
    message = f"{location}: byte 0x{invalid_byte:02X} is not valid {encoding.upper()}"
    # Sample complete lines, because a truncated character would exclude its own encoding.
    start = error.object.rfind(b"\n", 0, error.start) + 1
    end = error.object.rfind(b"\n", error.start) + 1 or None
    return _build_encoding_error(message, error.object[start:end], _CODE_PAGES)


def _build_encoding_error(message: str, sample: bytes, candidates: list[str]) -> UserError:
    """Add the likeliest of `candidates` to `message`, with an excerpt for the user to verify."""
    import charset_normalizer  # slow to import

    name = "NAME"
    if detected := charset_normalizer.from_bytes(sample, cp_isolation=candidates).best():
        # These all decode `sample` to the same text, and `candidates` is in order of frequency.
        name = canonicalize_encoding(min(detected.could_be_from_charset, key=candidates.index))
        text = str(detected)
        offset = next((index for index, character in enumerate(text) if not character.isascii()), 0)
        message += f"; it may be {name}, which reads {text[max(offset - 15, 0) : offset + 35]!r}"
        # One or two bytes, as in a single accented word, are too few to identify a code page.
        is_uncertain = 0 < sum(byte > 0x7F for byte in sample) <= 2
        if name in _CONFUSED_WITH_CP1252 or (is_uncertain and name != "cp1252"):
            message += " (if that is wrong, try cp1252)"
    return AmbiguousFileError(f"{message}; save the file as UTF-8", "encoding", name)


def _is_non_ascii_utf8(leading_bytes: bytes) -> bool:
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(leading_bytes).isascii()
    except UnicodeDecodeError:
        return False
