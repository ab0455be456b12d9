"""matplotlib's settings for plots that show users' text, in any script."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_DEFAULT_FONT = "DejaVu Sans"  # comes with matplotlib


@contextmanager
def use_plot_style(text: str) -> Iterator[None]:
    """Return a context in which to draw and save a plot; `text` is all the user's text in it."""
    from matplotlib import style

    # Without parse_math, text between two dollar signs would be typeset as a formula.
    settings = {
        "text.parse_math": False,
        "font.family": _find_covering_fonts(text),
        "date.converter": "concise",
    }
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # already logged once
        yield


def _find_covering_fonts(text: str) -> list[str]:
    """Return installed fonts that together cover `text`. matplotlib does not search for them."""
    from matplotlib.font_manager import fontManager, get_font

    missing = set(map(ord, text))
    families: list[str] = []
    for font in sorted(
        fontManager.ttflist, key=lambda font: (font.name != _DEFAULT_FONT, font.name)
    ):
        if font.name.startswith("Last Resort") or (font.style, font.weight) != ("normal", 400):
            continue
        try:
            covered = missing.intersection(get_font(font.fname).get_charmap())
        except (OSError, RuntimeError):  # matplotlib's cache may list an uninstalled font
            continue
        if covered or not families:
            families.append(font.name)
        if not (missing := missing - covered):
            return families
    logger.warning("the plot has no font for %r; install one, such as Noto", chr(min(missing)))
    return families
