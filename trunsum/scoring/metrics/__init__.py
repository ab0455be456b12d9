"""The metrics, and `METRICS`, the one list of them.

To add a metric, implement `trunsum.scoring.metric.Metric` in a module of this package and add an
entry to `METRICS`. `Scorer`, `trunsum score` and `trunsum compare` then offer it.

`trunsum --help` imports this module, so it names the implementations without importing them.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from trunsum.scoring.metric import Metric, MetricOptions


class MetricEntry(NamedTuple):
    factory: str  # "module:name" in this package, of a callable from MetricOptions to a Metric
    score_labels: dict[str, str]  # the name of each score that it computes -> its label in tables
    has_encoder: bool = False  # it runs a pretrained model, so it is slow and is not a default


METRICS = {
    "rouge": MetricEntry(
        "rouge:Rouge",
        {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "ROUGE-Lsum"},
    ),
    "bleu": MetricEntry("bleu_chrf:create_bleu", {"bleu": "BLEU"}),
    "chrf": MetricEntry("bleu_chrf:create_chrf", {"chrf": "chrF"}),
    "bertscore": MetricEntry("bertscore:BertScore", {"bertscore": "BERTScore"}, has_encoder=True),
    "lase": MetricEntry("lase:Lase", {"lase": "LaSE"}, has_encoder=True),
}

METRIC_NAMES = tuple(METRICS)
DEFAULT_METRIC_NAMES = tuple(name for name, entry in METRICS.items() if not entry.has_encoder)
METRIC_NAME_BY_SCORE = {
    score: name for name, entry in METRICS.items() for score in entry.score_labels
}
SCORE_LABELS = {
    score: label for entry in METRICS.values() for score, label in entry.score_labels.items()
}
BLEU_TOKENIZERS = ("13a", "intl", "zh", "char", "syllable", "none")


def create_metric(name: str, options: "MetricOptions") -> "Metric":
    """Import and construct the metric `name`, a key of `METRICS`."""
    return resolve_name(f"{__name__}.{METRICS[name].factory}")(options)
