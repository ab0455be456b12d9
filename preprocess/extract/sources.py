"""Finds pages in files, directories and crawl manifests, and reads each one into a Page."""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from email.message import Message
from pathlib import Path
from typing import NamedTuple

from charset_normalizer.utils import identify_sig_or_bom
from xopen import xopen

from trunsum.errors import UserError
from trunsum.io.encoding import build_decoding_error, canonicalize_encoding, check_leading_bytes
from trunsum.io.hints import append_option_hint
from trunsum.io.limits import MAX_RECORD_CHARACTERS, build_limit_error
from trunsum.io.lines import strip_compression_suffix
from trunsum.io.records import detect_record_format, read_full_records

from ..crawl.store import MANIFEST_FILE
from .html import parse_html
from .page import Page
from .plain_text import parse_text

MAX_PAGE_BYTES = MAX_RECORD_CHARACTERS
_MAX_TAGS_OR_LINES = 300_000  # each takes about a kilobyte of memory
_HTML_MEDIA_TYPES = ("text/html", "application/xhtml+xml")
_MIME_TYPES = mimetypes.MimeTypes()  # only Python's built-in table, which is machine-independent
_MIME_TYPES.add_type("text/html", ".xhtml")
_ASSET_SUFFIXES = {".webp", ".woff", ".woff2", ".ttf", ".download"}  # missing from that table
# This does not match arbitrary tags, since wire stories write stock tickers as <P>.
_HTML_SIGNATURE = re.compile(rb"<!doctype html|<html[\s>]|</(?:p|div|h1|title|a|script)>", re.I)


class PageSource(NamedTuple):
    """The file of a page, with its URL and Content-Type header if a manifest records them."""

    path: Path
    url: str = ""
    content_type: str = ""

    @property
    def media_type(self) -> str | None:
        if self.content_type:
            return self._parse_content_type().get_content_type()
        return _MIME_TYPES.guess_type(f"page{_get_suffix(self.path)}")[0]

    @property
    def charset(self) -> str | None:
        return self._parse_content_type().get_content_charset()

    def _parse_content_type(self) -> Message:
        message = Message()
        message["content-type"] = self.content_type
        return message


def find_sources(paths: Iterable[Path], skipped_counts: Counter[str]) -> Iterator[PageSource]:
    """Yield the pages that `paths` name.

    Args:
        paths: Pages, directories to search recursively, crawl directories or manifests.
        skipped_counts: Incremented, by extension, for each directory entry that is not a page.

    Raises:
        UserError: A manifest names a file outside its directory.
    """
    for path in paths:
        if path.is_dir():
            yield from _scan_directory(path, skipped_counts)
        elif _is_record_file(path):
            yield from _read_manifest(path)
        else:
            yield PageSource(path)


def read_page(source: PageSource, encoding: str = "utf-8") -> Page:
    """Read and parse an HTML or plain-text file, which may be compressed.

    Args:
        source: The file.
        encoding: The default for plain text. The encoding of HTML is declared or detected.

    Raises:
        UserError: The file is unreadable, empty, binary, undecodable or too large.
    """
    content, path = _read_bytes(source.path), source.path
    bom_encoding = identify_sig_or_bom(content[:4])[0]
    is_declared_html = source.media_type in _HTML_MEDIA_TYPES
    if is_declared_html or _HTML_SIGNATURE.search(content[:50_000].replace(b"\0", b"")):
        check_leading_bytes(path, content[:256], canonicalize_encoding(bom_encoding or "utf-8"))
        if content.count(b"<") > _MAX_TAGS_OR_LINES:
            raise build_limit_error(str(path), _MAX_TAGS_OR_LINES, "tags")
        if bom_encoding == "utf_32":  # unsupported by browsers, and so by the parser
            content = content.decode(bom_encoding, "replace").encode("utf-8-sig")
        return parse_html(content, source.charset, source.url)
    if content.count(b"\n") > _MAX_TAGS_OR_LINES:
        raise build_limit_error(str(path), _MAX_TAGS_OR_LINES, "lines")
    encoding = canonicalize_encoding(bom_encoding or source.charset or encoding)
    with append_option_hint("add --OPTION VALUE"):
        check_leading_bytes(path, content[:4096], encoding)
        try:
            page = parse_text(content.decode(encoding))
        except UnicodeDecodeError as error:
            line_number = content.count(b"\n", 0, error.start) + 1
            raise build_decoding_error(f"{path}, line {line_number}", error, encoding) from error
    page.url = source.url
    return page


def _scan_directory(directory: Path, skipped_counts: Counter[str]) -> Iterator[PageSource]:
    manifest_path = directory / MANIFEST_FILE
    if manifest_path.is_file() and _is_manifest(manifest_path):
        yield from _read_manifest(manifest_path)
        return
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            # A symlink can form a cycle, and browsers save frames and images in NAME_files.
            if path.is_symlink() or path.name.endswith("_files"):
                skipped_counts["directory"] += 1
            else:
                yield from _scan_directory(path, skipped_counts)
        elif _may_be_page(path):
            yield PageSource(path)
        else:
            skipped_counts[_get_suffix(path) or "other"] += 1


def _is_manifest(path: Path) -> bool:
    """Return whether `path` lists pages. The output of `extract` may also be named pages.jsonl."""
    record = next(read_full_records(path, []), None)
    return record is not None and "file" in record[2] and "text" not in record[2]


def _read_manifest(path: Path) -> Iterator[PageSource]:
    for line_number, (file,), fields in read_full_records(path, ["file"]):
        if not file or Path(file).is_absolute() or ".." in Path(file).parts:
            raise UserError(
                f"{path}, line {line_number}: file must be a relative path inside the manifest's "
                f"directory, got {file!r}"
            )
        url, content_type = (str(fields.get(name) or "") for name in ("url", "content_type"))
        yield PageSource(path.parent / file, url, content_type)


def _is_record_file(path: Path) -> bool:
    return detect_record_format(path) not in (None, "xml")  # a page may be saved as story.xml


def _may_be_page(path: Path) -> bool:
    """Accept unknown extensions too, since a page may be named `story.php` or `view?id=3.1`."""
    if _is_record_file(path) or _get_suffix(path) in _ASSET_SUFFIXES or not path.is_file():
        return False
    return PageSource(path).media_type in (None, "text/plain", *_HTML_MEDIA_TYPES)


def _get_suffix(path: Path) -> str:
    return strip_compression_suffix(path).suffix.lower()


def _read_bytes(path: Path) -> bytes:
    try:
        with xopen(str(path), "rb", threads=0) as stream:
            content: bytes = stream.read(MAX_PAGE_BYTES + 1)
    except Exception as error:  # each decompressor raises different exception types
        cause = getattr(error, "strerror", None) or f"damaged ({error})"
        raise UserError(f"cannot read {path}: {cause}") from None
    if len(content) > MAX_PAGE_BYTES:
        raise build_limit_error(str(path), MAX_PAGE_BYTES, "bytes")
    if not content.strip():
        raise UserError(f"{path} is empty")
    return content
