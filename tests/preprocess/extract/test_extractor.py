"""Extraction from HTML and plain text with the default weights."""

import textwrap

import pytest

from tests.preprocess.extract.pages import PARAGRAPHS, SIDEBAR, TITLE, build_html
from trunsum_preprocess.extract.date_features import DateCandidates
from trunsum_preprocess.extract.extractor import DEFAULT_WEIGHTS_PATH, Extractor
from trunsum_preprocess.extract.html import parse_html
from trunsum_preprocess.extract.plain_text import parse_text
from trunsum_preprocess.extract.title_features import TitleFeatures

extract_article = Extractor.load().extract
TEXT = "\n".join(PARAGRAPHS)
COMMENTS = (
    f'<div id="comments"><time datetime="2021-06-09">9 June</time><p>{"I agree. " * 90}</p></div>'
)


def extract_from_html(markup):
    return extract_article(parse_html(markup.encode()))


def test_saved_weights_match_loaded_file_byte_for_byte(tmp_path):
    Extractor.load().save(tmp_path / "weights.json")
    assert (tmp_path / "weights.json").read_bytes() == DEFAULT_WEIGHTS_PATH.read_bytes()


def test_extractor_excludes_boilerplate():
    head = f"<title>{TITLE} | The Courier</title>"
    article = extract_from_html(build_html(head=head, after_article=SIDEBAR + COMMENTS))
    assert article == (TITLE, "2021-05-03", TEXT)


def test_extractor_reads_title_and_date_from_json_ld():
    head = f"""<script type="application/ld+json">{{"@type": "NewsArticle", "headline": "{TITLE}",
        "dateModified": "2021-07-01", "datePublished": "2021-05-03T08:00:00Z"}}</script>"""
    assert extract_from_html(build_html("", "", head=head)) == (TITLE, "2021-05-03", TEXT)


def test_extractor_strips_site_name_from_title():
    head = f'<title>{TITLE} | The Courier</title><meta property=og:site_name content="The Courier">'
    assert extract_from_html(build_html("", head=head)).title == TITLE


def test_extractor_returns_none_for_missing_title_and_date():
    story = [PARAGRAPHS[0], f"The first plans for the crossing were drawn on 4 July 1999. {TEXT}"]
    assert extract_from_html(build_html("", "", story))[:2] == (None, None)
    assert extract_from_html(build_html("", "", after_article=SIDEBAR))[:2] == (None, None)
    assert extract_from_html(build_html(dateline="", after_article=COMMENTS)).date is None
    assert extract_from_html("<frameset></frameset>") == (None, None, "")


@pytest.mark.parametrize(
    "title",
    ["सरकारले नयाँ पुल निर्माण गर्\u200dयो", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ ᠮᠣᠷᠢ", "བོད་ཀྱི་གསར་འགྱུར།"],
)
def test_extractor_preserves_non_latin_scripts(title):
    paragraph = f"{title}, " * 12 + title
    article = extract_from_html(build_html(title, "१ वैशाख २०८१", [paragraph]))
    assert article == (title, "2024-04-13", paragraph)


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("Городской совет одобрил новый мост", "cp1251"),
        ("市议会批准在河上修建新桥", "gbk"),
        ("市議会が新しい橋の建設を承認した", "shift_jis"),
        ("市議会が新しい橋の建設を承認した", "iso-2022-jp"),
        ("Brücke über die Mosel wird größer", "cp1252"),
    ],
)
@pytest.mark.parametrize("declaration", ["meta", "server", "none", "stale", "false", "unknown"])
def test_parse_html_resolves_character_encoding(title, encoding, declaration):
    declared_charset = {"meta": encoding, "stale": encoding, "false": "utf-8"}.get(declaration)
    markup = build_html(
        title, paragraphs=[f"{title}, " * 9], head=f"<meta charset={declared_charset}>"
    )
    content = markup.replace("©", "").encode("utf-8" if declaration == "stale" else encoding)
    charset = {"server": encoding, "unknown": "no-such"}.get(declaration)
    assert extract_article(parse_html(content, charset)).title == title


def test_title_features_include_distance_to_dateline():
    page = parse_html(build_html().encode())
    dates, titles = DateCandidates(page), TitleFeatures(page)
    (candidate,) = dates.features
    assert page.blocks[dates.find_block_index(candidate)].text == "3 May 2021"
    words = tuple(TITLE.lower().split())
    dateline_features = (
        titles.get_features(dates.find_block_index(candidate))[words]
        - titles.get_features(None)[words]
    )
    assert dateline_features == {"from dateline<=-1", "heading near dateline"}


def test_section_page_has_no_title_or_date():
    teasers = f"<h2><a href=/a>Storm closes port</a></h2>2 June 2021<p>{PARAGRAPHS[0]}</p>" * 4
    assert extract_from_html(build_html("World", paragraphs=[teasers]))[:2] == (None, None)
    assert extract_from_html(build_html(paragraphs=[PARAGRAPHS[1], teasers])).title == TITLE


def test_body_excludes_cross_references():
    cross_reference = "<b>Read this story as well:</b> <a href=/a>Storm closes port</a>"
    sentence_with_link = "The <a href=/a>mayor</a> wrote:"
    story = [PARAGRAPHS[0], cross_reference, PARAGRAPHS[1], sentence_with_link]
    assert extract_from_html(build_html(paragraphs=story)).text == f"{TEXT}\nThe mayor wrote:"


def test_parse_html_handles_deeply_nested_unclosed_tags():
    assert extract_from_html(build_html(after_article="<div><b>x" * 3000))[:2] == (
        TITLE,
        "2021-05-03",
    )


WRAPPED_TEXT = "\n".join(textwrap.fill(text, 66, initial_indent="    ") for text in PARAGRAPHS)


@pytest.mark.parametrize(
    ("story", "title", "iso_date"),
    [
        (
            f"\x01 3-MAY-2021 15:02:20\n{TITLE.upper()}\n{WRAPPED_TEXT}\x03",
            TITLE.upper(),
            "2021-05-03",
        ),
        (f"{TITLE}\r\nMay 3, 2021\r\n\r\n{TEXT}", TITLE, "2021-05-03"),
        (f"Date: 3 May 2021\nHeadline: {TITLE}\n\n{TEXT}", TITLE, "2021-05-03"),
        (f"{TITLE}\n\n{TEXT}", TITLE, None),
        (f"\x1b[1;32m{TITLE}\x1b[0m\x1b[K\n\n\x1b[32m{TEXT}\x1b[m", TITLE, None),
        (f"3 May 2021\n\n{TEXT}", None, "2021-05-03"),
        (TEXT, None, None),
    ],
)
def test_extractor_handles_plain_text_layouts(story, title, iso_date):
    assert extract_article(parse_text(story)) == (title, iso_date, TEXT)


def test_date_at_start_of_first_paragraph_requires_year():
    assert extract_article(parse_text(f"{TITLE}\nLYON, May 3, 2021 - {TEXT}")).date == "2021-05-03"
    assert extract_article(parse_text(f"{TITLE}\nLYON, May 3 - {TEXT}")).date is None


def test_chinese_first_line_without_full_stop_is_title():
    title = "ACME 工厂大火：消防部门称 Riverside 区的三座仓库被烧毁 (无人受伤)"
    body = "周一凌晨，河边的一家工厂发生火灾。\n消防部门表示，起火原因仍在调查之中。"
    article = extract_article(parse_text(f"{title}\n{body}"))
    assert (article.title, article.text) == (title, body)
    assert extract_article(parse_text(body)).title is None


def test_h2_takes_precedence_over_breadcrumb_h1():
    breadcrumb = "<nav><a href=/>Home</a><h1>Bridge: what the council decided</h1></nav>"
    assert (
        extract_from_html(
            build_html().replace("h1", "h2").replace("<article>", f"{breadcrumb}<article>")
        ).title
        == TITLE
    )


def test_extractor_strips_kicker_from_title():
    heading = (
        f"<span class=overline>Transport</span><span class=sr-only>: </span><span>{TITLE}</span>"
    )
    assert extract_from_html(build_html(heading)).title == TITLE


def test_elementor_widgets_are_not_boilerplate():
    widgets = "".join(f'<div class="elementor-widget"><p>{text}</p></div>' for text in PARAGRAPHS)
    assert extract_from_html(f"<h1>{TITLE}</h1><div>{widgets}</div>").text == TEXT
