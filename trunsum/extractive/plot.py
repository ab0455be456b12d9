"""Plot prices with their moves marked, above the sentences that explain the largest moves."""

import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.extractive.explanation import Explanation
from trunsum.extractive.report import replace_control_characters
from trunsum.io.atomic import write_file_atomically
from trunsum.io.plotting import use_plot_style
from trunsum.runtime.requirements import import_optional
from trunsum.text.writing import check_path_absent

_MAX_CAPTION_COUNT = 12
_MAX_LINE_LENGTH = 115  # narrow characters
_LINE_HEIGHT_INCHES, _CHART_HEIGHT_INCHES = 0.18, 4
_MARKERS = {"up": "^", "down": "v", "flat": "o"}
_COLORS = {"up": "#0072b2", "down": "#d55e00", "flat": "0.4"}


def check_plot_path(path: Path) -> None:
    """Raise UserError if `write_plot` could not write `path`, so that a command can fail early."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"cannot write {path}: a plot's suffix must be .png, .svg or .pdf")
    check_path_absent(path)
    import_optional("matplotlib", "report")


def write_plot(
    path: Path, company_name: str, prices: Mapping[date, float], explanations: Sequence[Explanation]
) -> None:
    """Write the plot to the new file `path`, in the format that its suffix names."""
    check_plot_path(path)
    from matplotlib.figure import Figure

    explained = [item for item in explanations if item.sentence]
    largest = sorted(explained, key=lambda item: -abs(item.change.percent))[:_MAX_CAPTION_COUNT]
    largest.sort(key=lambda item: item.change.day)
    captions = [_wrap_sentence(replace_control_characters(item.sentence or "")) for item in largest]
    line_count = sum(len(caption) + 0.4 for caption in captions) + 0.5
    title = replace_control_characters(company_name)
    if len(largest) < len(explained):
        title += f": the {len(largest)} largest of {len(explained)} explained moves"
    with use_plot_style(title + "".join(map("".join, captions))):
        heights = [_CHART_HEIGHT_INCHES, line_count * _LINE_HEIGHT_INCHES]
        figure = Figure(figsize=(11, sum(heights) + 0.6), layout="constrained")
        price_axes, caption_axes = figure.subplots(2, height_ratios=heights)
        price_axes.set_title(title, loc="left")
        _draw_prices(price_axes, prices, explanations, largest)
        caption_axes.set(xlim=(0, 1), ylim=(line_count, 0))
        caption_axes.set_axis_off()
        y = 0.5
        for number, (item, caption) in enumerate(zip(largest, captions, strict=True), 1):
            label = f"{number}.  {item.change.day}  {item.change.percent:+.1f}%"
            style = {"va": "top", "size": 9, "in_layout": False}
            color = _COLORS[item.change.trend]
            caption_axes.text(0.155, y, label, ha="right", color=color, **style)
            caption_axes.text(0.17, y, "\n".join(caption), **style)
            y += len(caption) + 0.4
        with write_file_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=120)
            check_path_absent(path)


def _draw_prices(
    axes: Any,
    prices: Mapping[date, float],
    explanations: Sequence[Explanation],
    captioned: list[Explanation],
) -> None:
    """Draw `prices`, a marker for each of `explanations`, and a number for each of `captioned`."""
    axes.plot(*zip(*sorted(prices.items()), strict=True), color="0.35", linewidth=1)
    for item in explanations:
        marker, color = _MARKERS[item.change.trend], _COLORS[item.change.trend]
        fill_color = color if item.sentence else "white"
        axes.plot(item.change.day, item.change.close, marker, color=color, mfc=fill_color, ms=5)
    for number, item in enumerate(captioned, 1):
        color = _COLORS[item.change.trend]
        offset = 20 + 13 * (number % 3)  # staggered, since moves come in clusters
        axes.annotate(
            str(number),
            (item.change.day, item.change.close),
            (0, offset if item.change.trend == "up" else -offset),
            textcoords="offset points",
            ha="center",
            va="center",
            color=color,
            size=9,
            bbox={"boxstyle": "round,pad=0.1", "color": "white"},
            arrowprops={"arrowstyle": "-", "color": color, "linewidth": 0.5},
        )
    if not all(item.sentence for item in explanations):
        axes.set_title("Hollow marks are moves with no article", loc="right", size=9, color="0.4")
    axes.margins(y=0.25)
    axes.set_ylabel("Close")
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)


def _wrap_sentence(sentence: str) -> list[str]:
    """Wrap to at most four lines, allowing for the extra width of CJK and upper-case letters."""
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in sentence)
    upper_count = sum(map(str.isupper, sentence))
    width = _MAX_LINE_LENGTH * len(sentence) / (len(sentence) + wide_count + upper_count / 3)
    return textwrap.wrap(sentence, int(width), max_lines=4, placeholder=" …")
