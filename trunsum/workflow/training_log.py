"""The statistics in fairseq-train's log, and a plot of their curves."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trunsum.io.atomic import write_file_atomically
from trunsum.io.plotting import use_plot_style

TRAINING_TAG = "train_inner"  # fairseq's tag for the statistics of one --log-interval
EPOCH_TAG = "train"

_LOG_LINE = re.compile(r"[\d: -]+ \| (\w+) \| (\S+) \| (.*)")
# One statistic, as in `loss=1.5`, `loss 1.5` and `"loss": "1.5"`.
_STATISTIC = re.compile(r'([^\s"=|,{]+)(?:=| |": "?)(-?\d[\d.]*(?:e[-+]\d+)?|nan|inf)\b')
_EPOCH_POSITION = re.compile(r"epoch (\d+): +(\d+) / (\d+)")
_SCORE_LABELS = {"rougeL": "ROUGE-L", "bleu": "BLEU"}


@dataclass(frozen=True)
class LogRecord:
    """One line of the log.

    Attributes:
        level: Such as "INFO".
        tag: The logger's name. For validation's statistics, it is the subset.
        message: The rest of the line.
    """

    level: str
    tag: str
    message: str

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """Return None for a line that is not from `logging`, such as one of a traceback."""
        match = _LOG_LINE.match(line)
        return cls(*match.groups()) if match else None

    def parse_statistics(self) -> dict[str, float]:
        """Return the statistics in --log-format simple or json, or {} for another message."""
        if not self.message.startswith(("epoch ", '{"epoch"')):
            return {}
        statistics = {
            name.removeprefix(f"{self.tag}_"): float(value)
            for name, value in _STATISTIC.findall(self.message)
        }
        if match := _EPOCH_POSITION.match(self.message):
            epoch, batch_number, batch_count = map(int, match.groups())
            statistics["update"] = epoch - 1 + batch_number / batch_count  # as json names it
        return statistics if statistics.keys() >= {"loss", "num_updates"} else {}


def get_scores(statistics: dict[str, float]) -> dict[str, float]:
    """Return a validation's overall ROUGE-L and BLEU, by label, if it decoded."""
    return {label: statistics[name] for name, label in _SCORE_LABELS.items() if name in statistics}


def plot_curves(log_path: Path, plot_path: Path) -> None:
    """Plot the losses in the log by update, beside validation's scores if there are any."""
    from matplotlib.figure import Figure

    losses: dict[str, dict[float, float]] = defaultdict(dict)
    scores: dict[str, dict[float, float]] = defaultdict(dict)
    with log_path.open(encoding="utf-8", errors="replace") as lines:
        for record in filter(None, map(LogRecord.parse, lines)):
            if record.tag != EPOCH_TAG and (statistics := record.parse_statistics()):
                update = statistics["num_updates"]  # a resumed run replaces the updates it redoes
                subset = "train" if record.tag == TRAINING_TAG else record.tag
                losses[subset][update] = statistics["loss"]
                for label, score in get_scores(statistics).items():
                    scores[f"{label} on {subset}"][update] = score
    if not losses:
        return
    panels = {"loss, in bits per token": losses} | ({"score": scores} if scores else {})
    with use_plot_style("".join(losses)), write_file_atomically(plot_path) as path:
        figure = Figure(figsize=(5.5 * len(panels), 3.5), layout="constrained")
        for index, (axis_label, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), index, xlabel="update", ylabel=axis_label)
            for label, curve in curves.items():
                style = "-" if label == "train" and len(curve) > 1 else "o-"
                axes.plot(*zip(*sorted(curve.items()), strict=True), style, label=label)
            axes.grid(color="0.9")
            axes.legend()
        figure.savefig(path, dpi=120)
