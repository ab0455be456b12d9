"""Pages with no headings, class names or metadata, whose masthead shows the current date."""

import pytest

from tests.preprocess.extract.pages import PARAGRAPHS, TITLE, build_html
from trunsum_preprocess.extract.extractor import Extractor
from trunsum_preprocess.extract.html import parse_html

EXTRACTOR = Extractor.load()
NEPALI = "नगरपालिकाले नदीमाथि नयाँ पुल बनाउने"
TIBETAN = "གྲོང་ཁྱེར་གྱིས་གཙང་པོའི་སྟེང་ཟམ་པ་གསར་པ་རྒྱག་རྒྱུ"
STORIES = {  # the site name, title, paragraph, publication date and current date
    "en": ("The Riverside Courier", TITLE, PARAGRAPHS[0], "13 April 2024", "Friday, 7 March 2025"),
    "ne": ("गाउँघरको दैनिक खबर", NEPALI, f"{NEPALI} भएको छ । " * 5, "१ वैशाख २०८१", "२३ फागुन २०८१"),
    "bo": ("ཉིན་རེའི་ཚགས་པར་ཁང་།", TIBETAN, f"{TIBETAN}་རེད། " * 9, "2024-04-13", "2025-03-07"),
}
MENU = " | ".join(f'<a href="/{name}">{name}</a>' for name in ("Home", "News", "Sport", "About"))
LAYOUTS = [
    "<table><tr><td colspan=2>{site} {today}<tr><td>{menu}"
    "<td><font size=5><b>{title}</b></font><br>{dateline}<p>{text}</table>",
    "<table><tr><td><font size=6>{site}</font><td>{today}"
    "<tr><td><b>{title}</b><p>{text}<p>{dateline}<td>{menu}</table>",
    "<table><tr><td>{site}<tr><td>{menu}<td>{today}</table><table><tr><td>{dateline}"
    "<tr><td style='font-size: 150%'>{title}<tr><td>{text}</table>",
    "<h1>{site}</h1>{today}<br>{menu}<hr><font size=6>{title}</font><br>{dateline}"
    "<p><font size=+2>{text}</font>",
    "<table><tr><td>{site}<td>{today}<tr><td>{menu}<td>{title}<br>{dateline}<p>{text}</table>",
]


def extract_from_html(markup):
    return EXTRACTOR.extract(parse_html(markup.encode()))


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
@pytest.mark.parametrize("language", STORIES)
def test_masthead_date_is_not_publication_date(language, layout):
    site, title, text, publication_date, today = STORIES[language]
    parts = {"site": site, "title": title, "text": text, "today": today, "menu": MENU}
    for dateline, expected in ((publication_date, "2024-04-13"), (today, "2025-03-07"), ("", None)):
        markup = f"<title>{site}</title>" + layout.format(dateline=dateline, **parts)
        assert extract_from_html(markup)[:2] == (title, expected)


def test_short_heading_above_links_is_not_site_name():
    story = f"<h1>Bridge ahead</h1>3 May 2021<p>{MENU}<p>{PARAGRAPHS[0]}<p>{PARAGRAPHS[1]}"
    assert extract_from_html(story)[:2] == ("Bridge ahead", "2021-05-03")


def test_unclosed_tag_in_noscript_does_not_hide_article():
    markup = build_html().replace("<body>", "<body><noscript><div></noscript>")
    assert extract_from_html(markup)[:2] == (TITLE, "2021-05-03")


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("<div>{today}</div>{heading}{text}<p>Published {day}", "2024-04-13"),
        ("<div>{today}</div>{heading}{text}<p>{day}", "2024-04-13"),
        ("<p>{today}</p>{heading}<p>By A. Writer, {day}</p>{text}", "2024-04-13"),
        ("<time datetime=2025-03-07>{today}</time>{heading}{text}<p>Posted {day}", "2024-04-13"),
        ("<p>{today}</p>{heading}{text}<footer>Published on {day}</footer>", "2024-04-13"),
        ("<p>{today}</p><article><p>{day}</p>{heading}{text}</article>", "2024-04-13"),
        ("<p>{today}</p><p>Published {day}</p>{heading}{text}", "2024-04-13"),
        ("<table><tr><td>Published {day}<br>A. Writer<td>{heading}{text}</table>", "2024-04-13"),
        ("<header>The Courier, {today}</header>{heading}{text}", None),
        ("<div id=masthead>{today}</div>{heading}{text}", None),
        ("<p>{today}</p>{heading}{text}<p><a href=/a>{day}: Storm closes port</a>", "2025-03-07"),
    ],
)
def test_date_above_heading_yields_to_article_date(layout, expected):
    markup = layout.format(
        today="Friday, 7 March 2025",
        day="13 April 2024",
        heading=f"<h1>{TITLE}</h1>",
        text=f"<p>{PARAGRAPHS[0]}</p><p>{PARAGRAPHS[1]}</p>",
    )
    assert extract_from_html(markup)[:2] == (TITLE, expected)
