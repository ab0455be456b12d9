"""A builder of small synthetic news pages."""

TITLE = "Council approves new bridge over the river"
PARAGRAPHS = [
    "The city council approved a new bridge on Monday, ending a debate that has divided the two "
    "banks of the river for years, and promising work for several hundred builders.",
    "Opponents said that the ferry, which has carried commuters for a century, would not survive "
    "the competition, and that the money would be better spent on schools and clinics.",
]
MENU = '<nav><a href="/">Home</a> <a href="/world">World</a></nav>'
SIDEBAR = '<aside><h3><a href="/a">Storm closes port</a></h3><time>2 June 2021</time></aside>'


def build_html(
    title=TITLE, dateline="3 May 2021", paragraphs=PARAGRAPHS, head="", lang="en", after_article=""
):
    heading = f"<h1>{title}</h1>" if title else ""
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return (
        f'<!doctype html>\n<html lang="{lang}"><head>{head}</head>\n<body>{MENU}<article>{heading}'
        f'\n<div class="date">{dateline}</div><div>{body}</div></article>{after_article}'
        "<footer>© 2021 The Courier</footer></body></html>\n"
    )
