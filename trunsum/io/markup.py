"""Parsing test sets and translation memories: WMT's SGML and XML, NIST's and IWSLT's XML, TMX.

No parser here loads a DTD, expands a declared entity or uses the network.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from itertools import chain
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.io.limits import MAX_LOADED_CHARACTERS, MAX_RECORD_CHARACTERS, build_limit_error
from trunsum.io.segments import HYPOTHESIS, REFERENCE, ROLES, SOURCE, Segment, Side, unwrap_lines

_ROLES_BY_SET_TAG = {"srcset": SOURCE, "refset": REFERENCE, "tstset": HYPOTHESIS}
_SGML_ROOTS = {*_ROLES_BY_SET_TAG, "mteval", "doc", "seg"}
_ROOT_SEARCH_CHARACTERS = 100_000
_COMMENT_OR_START_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<([A-Za-z][\w.:-]*)", re.DOTALL)
_CDATA_OR_REFERENCE = re.compile(r"\A<!\[CDATA\[(.*)\]\]>\Z|&#?\w{1,30};", re.DOTALL)
_NATIVE_CODE_TAGS = {"bpt", "ept", "it", "ph", "ut"}  # in TMX, these hold formatting and not text
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def parse_segments(path: Path, lines: Iterator[str]) -> Iterator[Segment]:
    """Yield the segments in `lines`, which have terminators. The root element selects the parser.

    Raises:
        UserError: The markup is malformed, or is of another format.
    """
    root, leading_text = _find_root_tag(lines)
    lines = chain([leading_text], lines)
    if root in _SGML_ROOTS:
        yield from _SgmlParser(path).parse(lines)
    elif root == "dataset":
        yield from _parse_wmt_xml(path, lines)
    elif root == "tmx":
        yield from _parse_tmx(path, lines)
    else:
        cause = f"has the root element <{root[:40]}>" if root else "has no XML element"
        raise UserError(
            f"{path} {cause}; expected TMX, or WMT's <dataset>, <srcset>, <refset> or <tstset>"
        )


def _find_root_tag(lines: Iterator[str]) -> tuple[str | None, str]:
    """Return the first element's name in lower case, and the text consumed from `lines`."""
    consumed_lines, character_count = [], 0
    for line in lines:
        consumed_lines.append(line)
        character_count += len(line)
        if character_count > _ROOT_SEARCH_CHARACTERS:
            break
    text = "".join(consumed_lines)
    tags = (match[1].lower() for match in _COMMENT_OR_START_TAG.finditer(text) if match[1])
    return next(tags, None), text


class _SgmlParser(HTMLParser):
    """These files are rarely well-formed: a segment may contain a bare `&`, or `<unk>`."""

    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]
    RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._set_side = self._side = Side(SOURCE)
        self._open_set_tag: str | None = None
        self._document_id = ""
        self._segments: dict[str, Segment] = {}  # each translator's documents repeat the ids
        self._id_counts: Counter[tuple[Side, str]] = Counter()
        self._open_segment: Segment | None = None
        self._text_parts: list[str] = []

    def parse(self, lines: Iterable[str]) -> Iterable[Segment]:
        character_count = 0
        for line in lines:
            character_count += len(line)
            if character_count > MAX_LOADED_CHARACTERS:
                raise build_limit_error(str(self._path), MAX_LOADED_CHARACTERS)
            self.feed(line)
        self.close()
        if self._open_segment:
            raise self._build_unclosed_error(self._open_segment)
        if self._open_set_tag:
            raise UserError(f"{self._path}: no </{self._open_set_tag}>; the file is truncated")
        return self._segments.values()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        name = attributes.get("refid") or attributes.get("sysid", "")
        if role := _ROLES_BY_SET_TAG.get(tag):
            language = attributes.get("srclang" if role == SOURCE else "trglang", "")
            self._set_side = self._side = Side(role, name, language)
            self._open_set_tag = tag
        elif tag == "doc":
            self._document_id = attributes.get("docid", "")
            self._side = self._set_side._replace(name=self._set_side.name or name)
        elif tag == "seg":
            segment_id = _format_id(self._document_id, attributes.get("id", ""))
            self._id_counts[self._side, segment_id] += 1
            if (count := self._id_counts[self._side, segment_id]) > 1:
                segment_id += f" (occurrence {count})"
            segment = Segment(self.getpos()[0], segment_id, {})
            self._open_segment = self._segments.setdefault(segment_id, segment)

    def handle_data(self, data: str) -> None:
        if self._open_segment:
            self._text_parts.append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._open_set_tag:
            self._open_set_tag = None
        elif tag == "seg":
            if not self._open_segment:
                raise UserError(f"{self._path}, line {self.getpos()[0]}: </seg> has no <seg>")
            text = unwrap_lines("".join(self._text_parts))
            if re.search(r"<seg[\s>]", text, re.IGNORECASE):
                raise self._build_unclosed_error(self._open_segment)
            # `html.unescape` alone would also convert the `&copy` of a URL's `&copy=1`.
            self._open_segment.texts[self._side] = _CDATA_OR_REFERENCE.sub(
                lambda match: html.unescape(match[0]) if match[1] is None else match[1], text
            )
            self._open_segment, self._text_parts = None, []

    def _build_unclosed_error(self, segment: Segment) -> UserError:
        return UserError(f"{self._path}, line {segment.line_number}: <seg> has no </seg>")


def _parse_wmt_xml(path: Path, lines: Iterable[str]) -> Iterator[Segment]:
    """As sacrebleu does, omit test suites that have no references from a file that has some."""
    segments_by_document, has_references = [], False
    for document in _iterate_elements(path, lines, ["doc"], MAX_LOADED_CHARACTERS):
        segments: dict[str, Segment] = {}
        for element in document.iterchildren(*(f"{{*}}{role}" for role in ROLES)):
            name = element.get("translator") or element.get("system") or ""
            language = element.get("lang") or element.get("language") or ""
            side = Side(_get_local_name(element), name, language)
            for index, seg in enumerate(element.iter("{*}seg"), 1):
                segment_id = _format_id(document.get("id", ""), seg.get("id", str(index)))
                segment = segments.setdefault(segment_id, Segment(seg.sourceline, segment_id, {}))
                if side in segment.texts:
                    raise UserError(f"{path}, line {seg.sourceline}: {segment_id} is repeated")
                segment.texts[side] = unwrap_lines(_get_element_text(path, seg))
        has_reference = document.find("{*}ref") is not None
        has_references |= has_reference
        is_unscored = "testsuite" in document.attrib and not has_reference
        segments_by_document.append((is_unscored, segments.values()))
    for is_unscored, document_segments in segments_by_document:
        if not (is_unscored and has_references):
            yield from document_segments


def _parse_tmx(path: Path, lines: Iterable[str]) -> Iterator[Segment]:
    source_language = ""
    for element in _iterate_elements(path, lines, ["header", "tu"], None):
        if _get_local_name(element) == "header":
            source_language = element.get("srclang", "").lower()
            continue
        texts: dict[str, str] = {}
        for variant in element.iterchildren("{*}tuv"):
            language = variant.get(_XML_LANGUAGE) or variant.get("lang", "")
            for seg in variant.iterchildren("{*}seg"):
                texts.setdefault(language, unwrap_lines(_get_element_text(path, seg)))
        if source_language in ("", "*all*") and texts:  # any side may be the source
            source_language = next(iter(texts)).lower()
        yield Segment(
            element.sourceline,
            None,
            {_build_tmx_side(code, source_language): text for code, text in texts.items()},
        )


def _build_tmx_side(language: str, source_language: str) -> Side:
    """A header may have `en` for the `en-US` of the units, or the reverse."""
    code = language.lower()
    is_source = code in (source_language, source_language.partition("-")[0])
    is_source |= code.partition("-")[0] == source_language
    return Side(SOURCE if is_source else REFERENCE, language, language)


def _iterate_elements(
    path: Path, lines: Iterable[str], tags: list[str], max_characters: int | None
) -> Iterator[Any]:
    """Yield each element that has one of `tags`, and then free it, so that memory is constant."""
    from lxml import etree  # slow to import

    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    total_count = element_count = 0  # characters: in all, and since the last element
    try:
        for line in lines:
            parser.feed((line if total_count else line.lstrip()).encode())
            total_count, element_count = total_count + len(line), element_count + len(line)
            for _, element in parser.read_events():
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
                element_count = 0
            if element_count > MAX_RECORD_CHARACTERS:
                raise build_limit_error(f"{path}, <{tags[-1]}>", MAX_RECORD_CHARACTERS)
            if max_characters and total_count > max_characters:
                raise build_limit_error(str(path), max_characters)
        parser.close()
    except etree.XMLSyntaxError as error:
        cause = parser.feed_error_log.last_error
        line_number, message = (cause.line, cause.message) if cause else (error.lineno, error.msg)
        raise UserError(
            f"{path}, line {line_number}: malformed XML ({unwrap_lines(message)[:200]})"
        ) from None


def _get_element_text(path: Path, element: Any) -> str:
    parts = [element.text or ""]
    for child in element:
        if not isinstance(child.tag, str):
            raise UserError(
                f"{path}, line {element.sourceline}: the entity {child.text[:40]} is not "
                "expanded; replace it with its text"
            )
        if _get_local_name(child) not in _NATIVE_CODE_TAGS:
            parts.append(_get_element_text(path, child))
        parts.append(child.tail or "")
    return "".join(parts)


def _get_local_name(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def _format_id(document_id: str, segment_id: str) -> str:
    return f"segment {segment_id.strip()!r} of document {document_id.strip()!r}"
