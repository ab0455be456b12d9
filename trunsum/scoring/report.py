"""A test set's scores, formatted as a table or as JSON."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from trunsum.scoring.metrics import SCORE_LABELS

# The defaults of `Scorer.report`. They are here so that `trunsum --help` does not import NumPy.
DEFAULT_RESAMPLES = 1000
DEFAULT_SEED = 12345

# The score that is computed from the sources, and so is not a metric of `Scorer`.
UNSUPPORTED = "unsupported"
_LABELS = SCORE_LABELS | {UNSUPPORTED: "Unsupported"}


class BaselineResult(NamedTuple):
    """The baseline's score, and the p-value of the system's difference from it."""

    score: float
    p_value: float


@dataclass(frozen=True)
class ScoreResult:
    """One score, such as ROUGE-L. `score` is the last of `components`."""

    score: float
    components: dict[str, float]
    confidence_interval: tuple[float, float]
    signature: str
    baseline: BaselineResult | None

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            **self.components,
            "ci": list(self.confidence_interval),
            "signature": self.signature,
        }
        if self.baseline:
            result["baseline"] = {"score": self.baseline.score, "p_value": self.baseline.p_value}
        return result

    def format_cells(self) -> dict[str, str]:
        """Return the text of this score's table row, by column heading."""
        low, high = self.confidence_interval
        row = {"score": f"{self.score:.2f}", "95% CI": f"{low:.2f} - {high:.2f}"}
        if self.baseline:
            row |= {"baseline": f"{self.baseline.score:.2f}", "p": f"{self.baseline.p_value:.3g}"}
        names = [name for name in ("precision", "recall") if name in self.components]
        return row | {name: f"{self.components[name]:.2f}" for name in names}


@dataclass(frozen=True)
class Report:
    """The results by score name. `str` gives the table that `trunsum score` prints."""

    results: dict[str, ScoreResult]

    def __str__(self) -> str:
        return "\n".join([*self._format_table(), "", *self.format_signatures()])

    def to_json(self) -> dict[str, dict[str, Any]]:
        """Return the object that `trunsum score --json` prints."""
        return {name: result.to_json() for name, result in self.results.items()}

    def format_signatures(self) -> list[str]:
        """Return one line per metric, so one for all the ROUGE variants."""
        signatures = {
            _LABELS[name].split("-")[0]: result.signature for name, result in self.results.items()
        }
        return [f"{label:6} {signature}" for label, signature in signatures.items()]

    def _format_table(self) -> list[str]:
        rows = {_LABELS[name]: result.format_cells() for name, result in self.results.items()}
        rows = {"": {heading: heading for row in rows.values() for heading in row}, **rows}
        widths = {key: max(len(row.get(key, "")) for row in rows.values()) for key in rows[""]}
        label_width = max(10, *map(len, rows))
        return [
            label.ljust(label_width)
            + "".join(cell.rjust(widths[key] + 3) for key, cell in row.items())
            for label, row in rows.items()
        ]
