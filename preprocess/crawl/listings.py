"""Parsers for listings: sitemaps, sitemap indexes, and RSS and Atom feeds."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

import feedparser
from lxml import etree

from .report import DroppedUrlError, DropReason
from .sources import TargetType

Link = tuple[str, TargetType]

# For each root tag of a sitemap: the tag of its entries, and what they link to.
_SITEMAP_ENTRIES = {
    "urlset": ("url", TargetType.PAGE),
    "sitemapindex": ("sitemap", TargetType.LISTING),
}
_FEED_ROOT_TAGS = {"rss", "RDF", "feed"}
_CDATA_OR_AMPERSAND = re.compile(
    rb"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?![#\0])(?:(amp|apos|quot|lt|gt);)?", re.DOTALL
)
_ENTITY_CODE_POINTS = {None: 38, b"amp": 38, b"apos": 39, b"quot": 34, b"lt": 60, b"gt": 62}
_GZIP_MAGIC = b"\x1f\x8b"


def parse_listing(body: bytes, url: str, max_bytes: int) -> list[Link] | None:
    """Return the links in `body`, or None if it is neither a sitemap nor a feed.

    The format is detected from the content, since servers often send a wrong Content-Type.

    Args:
        body: A response body, which may be gzipped.
        url: The URL of the response, against which a feed's relative links are resolved.
        max_bytes: The size limit after decompression.

    Raises:
        DroppedUrlError: `body` exceeds `max_bytes`, or cannot be decompressed or parsed.
    """
    body = _decompress_body(body, max_bytes).lstrip()
    try:
        return _parse_links(body, url)
    except Exception as error:  # lenient parsers raise many types, and the crawl must continue
        raise DroppedUrlError(DropReason.FAILED, f"cannot be parsed: {error}") from None


def _decompress_body(body: bytes, max_bytes: int) -> bytes:
    if not body.startswith(_GZIP_MAGIC):
        return body
    try:
        body = gzip.GzipFile(fileobj=BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DroppedUrlError(DropReason.FAILED, f"damaged gzip: {error}") from None
    if len(body) > max_bytes:
        raise DroppedUrlError(DropReason.TOO_LARGE, f"over {max_bytes:,} bytes")
    return body


def _parse_links(body: bytes, url: str) -> list[Link] | None:
    root_tag = next((_get_local_name(element) for element in _iter_elements(body, "start")), "")
    if root_tag in _SITEMAP_ENTRIES:
        return list(_iter_sitemap_links(body, *_SITEMAP_ENTRIES[root_tag]))
    if root_tag in _FEED_ROOT_TAGS:
        # feedparser assumes Latin-1 without a content type, and treats a bytes argument as a path.
        headers = {"content-location": url, "content-type": "application/xml"}
        feed = feedparser.parse(BytesIO(body), response_headers=headers, sanitize_html=False)
        return [(entry.link, TargetType.PAGE) for entry in feed.entries if entry.get("link")]
    tokens = [] if root_tag else body.decode("utf-8-sig", "replace").split()
    if tokens and all(token.startswith(("http://", "https://")) for token in tokens):
        return [(token, TargetType.PAGE) for token in tokens]  # the plain-text sitemap format
    return None


def _iter_sitemap_links(body: bytes, entry_tag: str, target_type: TargetType) -> Iterator[Link]:
    # Many sites do not escape "&". libxml2 drops a bare "&", and after any syntax error "&amp;"
    # too, so both are rewritten as numeric character references.
    body = _CDATA_OR_AMPERSAND.sub(
        lambda match: match[1] or b"&#%d;" % _ENTITY_CODE_POINTS[match[2]], body
    )
    for element in _iter_elements(body, "end"):
        if _get_local_name(element) == entry_tag:
            # Only a direct child: the <loc> of an image is nested deeper.
            if location := element.findtext("{*}loc", "").strip():
                yield location, target_type
            element.clear()


def _iter_elements(body: bytes, event: str) -> Iterator[Any]:
    with suppress(etree.XMLSyntaxError):  # raised if the parser can recover nothing
        for _, element in etree.iterparse(
            BytesIO(body), [event], recover=True, resolve_entities=False, remove_comments=True
        ):
            yield element


def _get_local_name(element: Any) -> str:
    """Return the tag of `element` without its XML namespace."""
    return str(element.tag).rpartition("}")[2]
