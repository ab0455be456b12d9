"""A self-contained HTML page with the table, and then each item's texts side by side."""

from collections.abc import Iterator, Sequence
from html import escape

from trunsum.comparison.direction import find_opposite_direction_prefix, is_right_to_left
from trunsum.comparison.systems import Comparison
from trunsum.comparison.table import Table
from trunsum.text.language_identification import to_bcp47_tag

_STYLE_SHEET = """
:root {
  color-scheme: light dark;
  --line: #8885;
  --faint: color-mix(in srgb, CanvasText 65%, Canvas);
}
body { margin: 0 auto; padding: 1rem; max-width: 110rem; font: 1rem/1.5 system-ui, sans-serif; }
h1 { margin: 0 0 .5rem; font-size: 1.3rem; overflow-wrap: anywhere; }

.scores { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td {
  padding: .3rem .7rem;
  border-bottom: 1px solid var(--line);
  text-align: right;
  white-space: nowrap;
}
th:first-child { position: sticky; left: 0; padding-left: 0; background: Canvas; text-align: left; }
th:first-child bdi {
  display: block;
  width: max-content;
  max-width: 35vw;
  white-space: normal;
  overflow-wrap: anywhere;
}
tbody tr:last-child th { font-style: italic; font-weight: normal; }
.notes, pre {
  color: var(--faint);
  font-size: .8rem;
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}

/* Skipping the layout of items out of view keeps a page of thousands quick to open. */
article {
  content-visibility: auto;
  contain-intrinsic-size: auto 14rem;
  display: grid;
  grid-template-columns: minmax(0, 1fr) minmax(0, 2.4fr);
  gap: .3rem .5rem;
  padding: .5rem 0 1rem;
  border-top: 1px solid var(--line);
  align-items: start;
}
h2 { grid-column: 1 / -1; margin: 0; font-size: .9rem; }
h2 a { color: inherit; text-decoration: none; }
h3 { margin: 0; color: var(--faint); font-size: .8rem; overflow-wrap: anywhere; }
.outputs {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(min(13rem, 100%), 1fr));
  gap: .5rem;
}
section { padding: .4rem .6rem; border-radius: .3rem; background: #8881; }
.source { background: none; padding-left: 0; }
.reference { background: #2a72; }
/* Tall lines leave room for stacked Tibetan and Devanagari letters. */
section p { margin: 0; line-height: 1.7; overflow-wrap: anywhere; }
section p:lang(bo), section p:lang(dz) { font-size: 1.15rem; line-height: 2; }
section p:empty::before { content: "(empty)"; color: var(--faint); font-style: italic; }

p:has(+ details:not([open])) {
  display: -webkit-box;
  -webkit-box-orient: vertical;
  -webkit-line-clamp: 5;
  overflow: hidden;
}
.unsupported { color: var(--faint); font-size: .8rem; overflow-wrap: anywhere; }
summary { color: LinkText; font-size: .8rem; cursor: pointer; }

@media (max-width: 50rem) { article { grid-template-columns: minmax(0, 1fr); } }
"""


_MIN_COLLAPSED_LENGTH = 300  # characters; the style sheet shows the first lines of such a text

_PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1><bdi>{title}</bdi></h1>
{table}
{items}
</body>
</html>
"""
_TABLE_TEMPLATE = """<div class="scores" tabindex="0"><table>
<thead><tr>{headings}</tr></thead>
<tbody>
{rows}
</tbody>
</table></div>
<p class="notes">{notes}</p>
<pre>{signatures}</pre>"""
_ITEM_TEMPLATE = """<article id="{number}">
<h2><a href="#{number}">{number}</a></h2>
{source}
<div class="outputs">
{outputs}
</div>
</article>"""
_CELL_TEMPLATE = """<section class="{css_class}"><h3><bdi>{label}</bdi></h3>
<p lang="{lang}" dir="auto">{text}</p>{expander}{unsupported}</section>"""
_EXPANDER = "<details><summary>Full text</summary></details>"  # the style sheet expands the text


def render_page(
    title: str,
    table: Table,
    comparison: Comparison,
    sources: Sequence[str],
    *,
    lang: str,
    source_lang: str,
) -> str:
    """Return the HTML page. `sources` are in `source_lang`, and align with the references."""
    return _PAGE_TEMPLATE.format(
        title=escape(title),
        style=_STYLE_SHEET,
        table=_render_table(table),
        items="\n".join(_render_items(comparison, sources, lang, source_lang)),
    )


def _render_table(table: Table) -> str:
    rows = [
        f'<tr><th scope="row"><bdi>{escape(name)}</bdi></th>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in table.rows
    ]
    return _TABLE_TEMPLATE.format(
        headings="".join(f'<th scope="col">{escape(text)}</th>' for text in table.headings),
        rows="\n".join(rows),
        notes=escape("\n".join(table.notes)),
        signatures=escape("\n".join(table.signatures)),
    )


def _render_items(
    comparison: Comparison, sources: Sequence[str], lang: str, source_lang: str
) -> Iterator[str]:
    references = comparison.references.texts
    target_renderer = _CellRenderer(lang, references)
    source_renderer = _CellRenderer(source_lang, sources)
    for index, (source, reference) in enumerate(zip(sources, references, strict=True)):
        cells = []
        for system in comparison.systems:
            is_untranslated = system.languages and system.languages[index] == source_lang
            renderer = source_renderer if is_untranslated else target_renderer
            unsupported = system.unsupported[index] if system.unsupported else []
            text = system.texts[index]
            cells.append(renderer.render_cell("output", system.name, text, unsupported))
        cells.append(target_renderer.render_cell("reference", "Reference", reference))
        yield _ITEM_TEMPLATE.format(
            number=index + 1,
            source=source_renderer.render_cell("source", "Source", source),
            outputs="\n".join(cells),
        )


class _CellRenderer:
    """Renders texts in `lang`, whose direction it detects from `sample_texts`."""

    def __init__(self, lang: str, sample_texts: Sequence[str]) -> None:
        self._language_tag = to_bcp47_tag(lang)
        self._is_right_to_left = is_right_to_left(sample_texts)

    def render_cell(
        self, css_class: str, label: str, text: str, unsupported: Sequence[str] = ()
    ) -> str:
        prefix = find_opposite_direction_prefix(text, self._is_right_to_left)
        prefix_html = f"<bdi>{escape(prefix)}</bdi>" if prefix else ""  # dir="auto" skips a <bdi>
        marks = " ".join(
            f"<mark><bdi>{escape(substring)}</bdi></mark>" for substring in unsupported
        )
        return _CELL_TEMPLATE.format(
            css_class=css_class,
            label=escape(label),
            lang=escape(self._language_tag),
            text=prefix_html + escape(text.removeprefix(prefix)),
            expander=_EXPANDER if len(text) >= _MIN_COLLAPSED_LENGTH else "",
            unsupported=marks and f'<div class="unsupported">Unsupported: {marks}</div>',
        )
