"""Removal of HTML and Markdown from text that may be plain.

An HTML parser is unsuitable: it would read `a<b and c>d` or `<Trans>` as tags, and `?x=1&copy=2`
as an entity.
"""

import html
import re
from html.entities import html5

ANSI_ESCAPE_PATTERN = r"\x1b\[[0-?]*[@-~]"  # An ANSI sequence, such as one that sets a colour.

_BLOCK_TAGS = frozenset(
    """
    address article aside blockquote body br caption center dd details div dl dt figcaption figure
    footer form h1 h2 h3 h4 h5 h6 head header hr html li main nav ol p pre section summary table
    tbody tfoot thead title tr ul
    """.split()  # noqa: SIM905
)
_RAW_TEXT_TAGS = frozenset({"script", "style", "textarea"})  # These do not nest.
_CELL_TAGS = frozenset({"td", "th"})
_NON_CONTENT_TAGS = frozenset(  # These are removed with their content.
    """
    annotation aside audio button figcaption figure footer head iframe nav noscript object script
    select style svg template textarea video
    """.split()  # noqa: SIM905
)
_INLINE_TAGS = frozenset(
    """
    a abbr b big cite code em font i img input link meta rb ruby small span strong sub sup time u
    wbr
    """.split()  # noqa: SIM905
)
_KNOWN_TAGS = _BLOCK_TAGS | _CELL_TAGS | _INLINE_TAGS | (_NON_CONTENT_TAGS - {"annotation"})

_TAG = re.compile(
    r"""
    < (?P<closing> /? ) (?P<name> [a-z][a-z0-9-]*+ (?: :[a-z]++ )? )
    (?P<attributes> (?: \s++ [\w:.-]++ (?: \s*+=\s*+ (?: "[^"]*+" | '[^']*+' | [^\s<>]++ ) )? )*+ )
    \s*+ /? >
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# A reading ends at its end tag or, since HTML makes that optional, at the next ruby tag.
_RUBY_ANNOTATION = re.compile(
    r"""
    < (?: rtc | rt | rp ) (?: \s [^<>]*+ )? >
    (?: [^<]++ | < (?! /? (?: ruby | rtc | rt | rp | rb ) [\s>] ) )*+
    (?: </ (?: rtc | rt | rp ) \s*+ > | (?= < ) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INTERLINEAR_ANNOTATION = re.compile("\ufff9([^\ufff9-\ufffb]*+)\ufffa[^\ufff9\ufffb]*+\ufffb")
_COMMENT = re.compile(r"(?is)<!--(?:(?!<!--).)*?-->|<(?:!doctype|\?xml)\b[^<>]*+>")
_CDATA = re.compile(r"(?s)<!\[CDATA\[((?:(?!<!\[).)*?)\]\]>")
_ESCAPED_CLOSING_TAG = re.compile(r"&lt;/[a-z][a-z0-9]*&gt;")
_ENTITY = re.compile(r"&(?:amp;)*+(#\d{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z][A-Za-z0-9]*+;)?")
_MARKDOWN_LINK = re.compile(r"(!?)\[([^\[\]\n]*+)\]\((?:https?:/)?/[^\s()]*+\)")


def remove_markup(text: str) -> str:
    """Remove tags, comments, ruby readings and Markdown links, and decode entities.

    Block tags become newlines.
    """
    if "&lt;/" in text and "<" not in text and _ESCAPED_CLOSING_TAG.search(text):
        text = _ENTITY.sub(_decode_entity, text)  # Feeds escape their HTML.
    if "<" in text:
        text = _COMMENT.sub("", _CDATA.sub(r"\1", text))
        text = _remove_tags(_RUBY_ANNOTATION.sub("", text))
    if "\ufff9" in text:  # Unicode's plain-text form of ruby
        text = _INTERLINEAR_ANNOTATION.sub(r"\1", text)
    if "](" in text:
        text = _MARKDOWN_LINK.sub(lambda link: "" if link[1] else link[2], text)
    return _ENTITY.sub(_decode_entity, text) if "&" in text else text


def _decode_entity(entity: re.Match[str]) -> str:
    name = entity[1] or ""  # It may have been escaped twice, as in &amp;nbsp;
    return html.unescape(f"&{name}") if name.startswith("#") else html5.get(name, f"&{name}")


def _remove_tags(text: str) -> str:
    tags = list(_TAG.finditer(text))
    last_closing_offsets = {tag["name"].lower(): tag.start() for tag in tags if tag["closing"]}
    fragments: list[str] = []
    start, skipped_element, depth = 0, None, 0
    for tag in tags:
        name = tag["name"].lower()
        is_closed = last_closing_offsets.get(name, -1) >= tag.start()
        is_known_bare_tag = name in _KNOWN_TAGS and not tag["attributes"]
        if skipped_element:
            if name == skipped_element and not tag[0].endswith("/>"):
                depth += -1 if tag["closing"] else name not in _RAW_TEXT_TAGS
                if not depth or tag.start() == last_closing_offsets[name]:
                    start, skipped_element = tag.end(), None
        elif is_closed or "=" in tag["attributes"] or is_known_bare_tag:
            separator = "\n" if name in _BLOCK_TAGS else " " if name in _CELL_TAGS else ""
            fragments += text[start : tag.start()], separator
            start = tag.end()
            if name in _NON_CONTENT_TAGS and is_closed and not tag["closing"]:
                skipped_element, depth = None if tag[0].endswith("/>") else name, 1
    return "".join([*fragments, text[start:]])
