"""The article's text is complete, from its lead to its last section."""

import json

import pytest

from tests.preprocess.extract.pages import PARAGRAPHS, TITLE
from trunsum_preprocess.extract.extractor import Extractor
from trunsum_preprocess.extract.html import parse_html

EXTRACTOR = Extractor.load()
LEAD = "Work on the crossing starts in May, the mayor said."
STORY = [f"Part {number}: {PARAGRAPHS[number % 2]}" for number in range(8)]
NOTICE = (
    "We store cookies on your device to measure our audience and to select advertisements. " * 2
)


def build_paragraphs(paragraphs, attributes=""):
    return "".join(f"<p {attributes}>{text}</p>" for text in paragraphs)


def extract_lines(markup):
    return EXTRACTOR.extract(parse_html(markup.encode())).text.split("\n")


BODY = build_paragraphs(STORY)


@pytest.mark.parametrize(
    "layout",
    [
        "<h1>{title}</h1><p>{lead}</p>",
        "<header><h1>{title}</h1><h2>{lead}</h2><p class=byline>By A. Writer</p></header>",
        "<h1>{title}</h1><div class=teaser-text>{lead}</div>",
        "<h1>{title}</h1><p class=mobile>{lead}</p><p class=desktop>{lead}</p>",
        "<h1>{title}</h1><figure><p>{notice}</p></figure><div><p><b>{lead}</b></p></div>",
        "<h1>{title}</h1><p>{lead}</p><div class=newsletter>{notice}</div>",
        "<meta name=description content='{lead}'><h1>{title}</h1><p class=share-text>{lead}</p>",
    ],
)
def test_lead_outside_body_element_is_kept(layout):
    header = layout.format(title=TITLE, lead=LEAD, notice=NOTICE)
    assert extract_lines(f"<article>{header}<div>{BODY}</div></article>") == [LEAD, *STORY]


@pytest.mark.parametrize(
    "markup",
    [
        f"<div class=sidebar-grid><div class=sidebar-grid__content>{BODY}</div></div>",
        f"<div class='article-text advertorial'>{build_paragraphs(STORY[:2])}</div>"
        f"<div>{build_paragraphs(STORY[2:])}</div>",
        f"<div>{build_paragraphs(STORY, 'class=subscriber-only')}</div>",
        f"<div><a name=top>{BODY}</div>",
        f"<div>{build_paragraphs(STORY[:7])}</div><div>{build_paragraphs(STORY[7:])}</div>",
        f"<div>{BODY}<div>{' '.join(STORY)}</div></div>",
        f"<p>{STORY[0]}</p><div class='entry comments-open'>{build_paragraphs(STORY[1:])}</div>",
        f"<noscript>{BODY}</noscript>",
        "<script type=application/ld+json>"
        + json.dumps({"@type": "NewsArticle", "articleBody": "\n".join(STORY)})
        + "</script>",
    ],
    ids=["wrapper", "section", "paywall", "anchor", "last", "copy", "flag", "noscript", "JSON-LD"],
)
def test_every_paragraph_is_extracted_once(markup):
    other_articles = f"<div id=comments>{build_paragraphs([NOTICE] * 20)}</div>"
    assert extract_lines(f"<article><h1>{TITLE}</h1>{markup}</article>{other_articles}") == STORY


def test_cookie_notice_does_not_replace_short_article():
    notice = f"<div class=cookie-banner>{build_paragraphs([NOTICE])}</div>"
    assert extract_lines(f"<h1>{TITLE}</h1><div><p>{STORY[0]}</p></div>{notice}") == STORY[:1]


def test_ruby_base_text_stays_in_its_paragraph():
    ruby = "<ruby><rb>橋<rp>(<rt>はし<rp>)<rtc>bridge</ruby>"
    assert extract_lines(f"<h1>{TITLE}</h1><p>{STORY[0]}{ruby}。") == [f"{STORY[0]}橋。"]
