"""Maps tags, class names and metadata keys to hints: a small, fixed set of semantic labels.

Features use only these labels, so no feature is specific to a site. The labels are substrings of
feature names in weight files, and must not change.
"""

import re
from functools import lru_cache

Hints = frozenset[str]
NO_HINTS: Hints = frozenset()

_HINT_REGEXES = {
    "title": "title|titel|titre|titul|heading",
    "headline": "headline|schlagzeile",
    "kicker": "kicker|overline|topline|dachzeile|roofline|eyebrow|label|prefix|supti|superti",
    "subtitle": "sub-?(?:title|head|line)|standfirst|excerpt|descr|summary|intro|lead",
    "entry": "entry|post|article|artikel|story|news(?!l)|single|beitrag",
    "site": "site|logo|brand|masthead|blog-?(?:title|name)",
    "header": "header",
    "date": "date|datum|time(?!l)|fecha",
    "published": "publi|pubd|pubt|posted|issued|release|first",
    "created": "creat",
    "modified": "modif|updat|edited|chang|revis|lastmod",
    "expires": "expir|valid|until|end_?(?:date|time)|event|start|upload",
    "byline": "byline|author|autor|meta|info",
    "comment": "comment(?!ary)|kommentare|respond|reply|disqus",
    "related": "related|recommend|teaser|popular|latest|recent|trending|read-?more|more-|outbrain",
    "aside": "sidebar|aside|(?<!elementor-)widget(?!-container)",
    "menu": r"\bnav|menu|breadcrumb|pagination|pager|\btags\b|toolbar",
    "footer": "footer|copyright",
    "promotion": r"share|sharing|social|newsletter|subscri|advert|\bads?\b|promo|cookie|consent"
    "|modal|popup|banner",
    "caption": "caption|credit",
    "hidden": "hidden|sr-only|screen-?reader",
}
_HINT_PATTERNS = {hint: re.compile(pattern) for hint, pattern in _HINT_REGEXES.items()}
_TAG_HINTS = {
    "a": "link",
    "article": "article",
    "aside": "aside",
    "b": "bold",
    "button": "control",
    "dialog": "promotion",
    "figcaption": "caption",
    "footer": "footer",
    "header": "header",
    "label": "control",
    "li": "list",
    "main": "main",
    "nav": "menu",
    "strong": "bold",
    "time": "time",
}
BOILERPLATE_HINTS = frozenset(
    {"comment", "related", "aside", "menu", "footer", "promotion", "caption", "control"}
)
# The hints that apply to all descendants of an element.
REGION_HINTS = BOILERPLATE_HINTS | {"article", "main", "header", "link", "list"}
# Blogs add a post's tags and categories to its classes; these say nothing about the layout.
_TOPIC_CLASS = re.compile(r"(?:tag|category|has|no|with)-|comments?-(?:open|closed|enabled)$")


@lru_cache(maxsize=50_000)
def get_name_hints(name: str) -> Hints:
    """Return the hints whose patterns match `name`, a class name or a metadata key."""
    name = name.lower()[:100]
    if _TOPIC_CLASS.match(name):
        return frozenset()
    return frozenset(hint for hint, pattern in _HINT_PATTERNS.items() if pattern.search(name))


@lru_cache(maxsize=20_000)
def get_element_hints(tag: str, names: str) -> Hints:
    """Return the hints of `tag` and of `names`, the space-separated class, id and itemprop."""
    tag_hints = [_TAG_HINTS[tag]] if tag in _TAG_HINTS else []
    return frozenset(tag_hints).union(*map(get_name_hints, names.split()))
