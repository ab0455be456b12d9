"""The file formats that names and contents indicate, including those that are not supported."""

import json
import re
from pathlib import Path

from trunsum.io.lines import strip_compression_suffix

# Each format's name, as in --format and in a manifest, and its file suffixes.
_SUFFIXES_BY_FORMAT = {
    "jsonl": "jsonl ndjson jl jsonlines ldjson json",
    "csv": "csv psv",
    "tsv": "tsv tab",
    "parquet": "parquet parq pq",
    "xlsx": "xlsx xlsm xls",  # .xls is unsupported, but the xlsx reader's error gives the remedy
    "xml": "xml sgm sgml tmx",
}
RECORD_FORMATS = tuple(_SUFFIXES_BY_FORMAT)
_FORMATS_BY_SUFFIX = {
    suffix: format for format, names in _SUFFIXES_BY_FORMAT.items() for suffix in names.split()
}

# `mimetypes` would also match the suffixes of parallel corpora, such as .src, .pl, .ps and .tr.
MARKUP_SUFFIXES = frozenset(
    """html htm xhtml mht mhtml rss atom xlf xliff sdlxliff tbx po srt vtt rtf tex mbox
    yaml yml toml json5 ipynb sql conllu arff fods fodt svg""".split()  # noqa: SIM905
)
# Only output is refused by these. Binary input is detected by its content.
BINARY_SUFFIXES = frozenset(
    """doc docx docm dotx odt ods odp ott ots xlsb xltx ppt pptx pages numbers pdf epub zip tar tgz
    7z rar lz4 lzma zstd gzip bzip2 sqlite sqlite3 db duckdb arrow feather orc avro pkl pickle npy
    npz h5 hdf5 dta sav rds png jpg jpeg gif""".split()  # noqa: SIM905
)

_MARKUP_START = re.compile(
    r"<\?xml\s|<!doctype\s|<(?:html|tmx|mteval|dataset|(?:src|ref|tst)set)[\s>]"
    r"|<doc\s+\w+=|<seg\s+id=|\{\\rtf|WEBVTT\s*\Z",
    re.IGNORECASE,
)


def get_format_suffix(path: Path) -> str:
    """Return the suffix that names the format, in lower case: `a.CSV.gz` gives `csv`."""
    return strip_compression_suffix(path).suffix.lower().removeprefix(".")


def detect_record_format(path: Path) -> str | None:
    """Return the element of `RECORD_FORMATS` for the suffix of `path`, or None for plain text."""
    return _FORMATS_BY_SUFFIX.get(get_format_suffix(path))


def detect_structured_text(first_line: str) -> str | None:
    """Return "JSON" or "markup" if a file's `first_line` is one of those, or else None."""
    line = first_line.strip()
    if _MARKUP_START.match(line):
        return "markup"
    if line.startswith(("{", "[{")):
        try:
            json.loads(line, strict=False)
        except (ValueError, RecursionError):
            return None
        return "JSON"
    return None
