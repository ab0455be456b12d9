"""Parses the bytes of an HTML page into a Page: character decoding, metadata and blocks."""

import re
from collections.abc import Iterator
from functools import partial
from html import unescape
from itertools import islice

import turbohtml
from turbohtml import Document
from turbohtml.build import E
from turbohtml.detect import detect

from ..common.markup import remove_markup
from .blocks import Layout
from .body import find_body_indices
from .main_heading import find_masthead_end, mark_heading
from .page import MetadataEntry, Page, is_prose

_MAX_METADATA_ENTRIES = 400  # from each of <meta> and JSON-LD; a typical page has a few dozen
_MAX_SCRIPT_DATES = 30
_ISO_DATE_SUFFIX = re.compile(r"-\d\d-\d\d(?<=\d{4}-\d\d-\d\d)")  # a literal prefix searches fast
_TRAILING_KEY = re.compile(r"""(\w+)\\?["']?\s*[:=]\s*\\?["']$""")
_ARTICLE_TYPE = re.compile("Article|Posting|Report|Review|Recipe")

# With `scripting`, an unclosed tag in <noscript> cannot enclose the rest of the page.
# No script is executed.
_parse_document = partial(turbohtml.parse, positions=False, scripting=True)


def parse_html(content: bytes, charset: str | None = None, url: str = "") -> Page:
    """Parse an HTML page.

    Args:
        content: The page, in any character encoding that browsers support.
        charset: The charset of the HTTP response. As in a browser, it overrides <meta charset>.
        url: The page's URL. The default is the canonical URL that the page declares.
    """
    document = _decode_document(content, charset)
    page = _build_page(document, url)
    if not _count_paragraphs(page):
        # A page that scripts render may have a copy of its article for clients without scripts.
        fallback_page = _build_page(_build_scriptless_document(content, document.encoding), url)
        if _count_paragraphs(fallback_page) > 1:
            return fallback_page
    return page


def _count_paragraphs(page: Page) -> int:
    blocks = (page.blocks[index] for index in page.body_indices)
    return sum(is_prose(block) and "comment" not in block.regions for block in blocks)


def _build_scriptless_document(content: bytes, encoding: str | None) -> Document:
    """Parse `content` with <noscript> rendered, and insert the `articleBody` of its JSON-LD."""
    document = turbohtml.parse(content, encoding=encoding, positions=False)
    document.strip_tags("noscript")
    article_body = next(
        (
            value
            for _, key, value in _iter_json_ld_strings(document.json_ld())
            if key == "articleBody"
        ),
        "",
    )
    if article_body and (body := document.find("body")):
        article = E.article(*map(E.p, remove_markup(article_body).splitlines()))
        if heading := body.find("h1"):
            heading.insert_after(article)
        else:
            body.append(article)
    return document


def _build_page(document: Document, url: str) -> Page:
    metadata = _read_metadata(document)
    url = url or _find_canonical_url(document)
    root = document.find("body") or turbohtml.Element("body")  # a frameset has no <body>
    language = document.root and (document.root.attr("lang") or document.root.attr("xml:lang"))
    layout = Layout(root)
    body_indices = find_body_indices(root, layout)
    page = Page(layout.blocks, body_indices, metadata + layout.metadata, language or "", url)
    mark_heading(page)
    page.masthead_end = find_masthead_end(page, layout.block_ranges)
    return page


def _decode_document(content: bytes, charset: str | None) -> Document:
    # Tools that save pages often transcode them without updating the declared charset, so content
    # that is almost entirely valid UTF-8 overrides the declaration.
    utf8_text = content.decode(errors="replace")
    non_ascii_count = len(utf8_text) - len(utf8_text.encode("ascii", "ignore"))
    invalid_count = utf8_text.count("\ufffd") - content.count("\ufffd".encode())
    if invalid_count * 20 < non_ascii_count:
        charset = "utf-8"
    try:
        document = _parse_document(content, encoding=charset, detect_encoding=True)
    except LookupError:  # browsers ignore an unknown charset
        return _decode_document(content, None)
    is_iso_2022_jp = not non_ascii_count and b"\x1b$B" in content  # which is also valid UTF-8
    if document.encoding == "UTF-8" and (is_iso_2022_jp or invalid_count * 2 > non_ascii_count):
        # Remove the incorrect declaration, so that the detector uses only the content.
        detected_encoding = detect(content.replace(b"charset", b"")).encoding
        return _parse_document(content, encoding=detected_encoding)
    return document


def _find_canonical_url(document: Document) -> str:
    link = document.select_one("link[rel=canonical][href], meta[property='og:url']")
    return (link and (link.attr("href") or link.attr("content"))) or ""


def _read_metadata(document: Document) -> list[MetadataEntry]:
    """Return the entries in <title>, <meta>, JSON-LD and other scripts."""
    entries = [
        MetadataEntry("title", "", title.text) for title in document.select("title:not(svg *)")[:1]
    ]
    for meta in islice(document.iter_elements("meta"), _MAX_METADATA_ENTRIES):
        key = meta.attr("property") or meta.attr("name") or meta.attr("itemprop")
        if (key := key or meta.attr("http-equiv")) and (value := meta.attr("content")):
            entries.append(MetadataEntry("meta", key.lower(), value))
    entries += islice(_iter_json_ld_entries(document.json_ld()), _MAX_METADATA_ENTRIES)
    entries += islice(_iter_script_dates(document), _MAX_SCRIPT_DATES)
    return entries


def _iter_json_ld_entries(json_ld: object) -> Iterator[MetadataEntry]:
    for source, key, value in _iter_json_ld_strings(json_ld):
        if key in ("headline", "alternativeHeadline", "name") or key.startswith("date"):
            yield MetadataEntry(source, key.lower(), unescape(value))


def _iter_json_ld_strings(json_ld: object) -> Iterator[tuple[str, str, str]]:
    """Yield (source, key, value) for each string value."""
    queue = [(json_ld, 0)]
    for item, depth in queue:  # breadth-first, so that the page's values precede nested ones
        if isinstance(item, list):
            queue += [(member, depth) for member in item]
        elif isinstance(item, dict):
            source = _get_json_ld_source(str(item.get("@type")), depth)
            for key, value in item.items():
                if not isinstance(value, str):
                    queue.append((value, depth + (key not in ("@graph", "mainEntity"))))
                else:
                    yield source, key, value


def _get_json_ld_source(schema_type: str, depth: int) -> str:
    if "Organization" in schema_type or "WebSite" in schema_type:
        return "publisher"
    if depth == 0 and _ARTICLE_TYPE.search(schema_type):
        return "json-ld"
    return "json-ld-page" if depth == 0 and "Page" in schema_type else "json-ld-other"


def _iter_script_dates(document: Document) -> Iterator[MetadataEntry]:
    """Yield the ISO dates that follow a key in any script, including JSON-LD that is invalid."""
    for script in document.iter_elements("script"):
        code = script.text
        for match in islice(_ISO_DATE_SUFFIX.finditer(code), _MAX_SCRIPT_DATES):
            start = match.start() - len("YYYY")
            if key_match := _TRAILING_KEY.search(code[max(start - 40, 0) : start]):
                yield MetadataEntry("script", key_match[1].lower(), code[start : match.end()])
