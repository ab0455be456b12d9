"""Plot each system's primary score with its confidence interval."""

import io
import textwrap

from trunsum.comparison.systems import Comparison
from trunsum.io.plotting import use_plot_style
from trunsum.scoring.metrics import SCORE_LABELS

_MAX_NAME_WIDTH = 30  # characters per line


def render_plot(comparison: Comparison) -> bytes:
    """Return the plot as a PNG image."""
    from matplotlib.figure import Figure

    score_name = comparison.primary_score_name
    names = [textwrap.fill(name, _MAX_NAME_WIDTH) for name in comparison.reports]
    results = [report.results[score_name] for report in comparison.reports.values()]
    lower_bounds, upper_bounds = zip(*(r.confidence_interval for r in results), strict=True)
    row_height = 0.16 + 0.18 * max(len(name.splitlines()) for name in names)
    with use_plot_style("".join(comparison.reports)):
        figure = Figure(figsize=(6, 0.7 + row_height * len(names)), layout="constrained")
        axes = figure.subplots()
        rows = range(len(names))
        axes.hlines(rows, lower_bounds, upper_bounds, linewidth=2)
        axes.plot([result.score for result in results], rows, "o")
        axes.set_yticks(rows, names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_xlabel(f"{SCORE_LABELS[score_name]}, with its 95% interval")
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
        score_axis = axes.secondary_yaxis("right")
        score_axis.set_yticks(rows, [result.format_cells()["score"] for result in results])
        for axis in axes, score_axis:
            axis.tick_params(axis="y", length=0)
            axis.spines[["top", "left", "right"]].set_visible(False)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
