import numpy as np
import pytest

from trunsum.scoring.metric import MetricOptions
from trunsum.scoring.metrics import DEFAULT_METRIC_NAMES, METRICS, create_metric


@pytest.mark.parametrize("name", DEFAULT_METRIC_NAMES)
def test_metric_computes_scores_listed_in_its_entry(name):
    metric = create_metric(name, MetricOptions("en", False, None, None))
    rows = np.array(metric.compute_statistics(["a b", "c"], [["a b", "d"]]))
    assert rows.shape == (2, metric.column_count)
    assert list(metric.compute_scores(rows.sum(axis=0), 2)) == list(METRICS[name].score_labels)
    assert "nrefs:1" in metric.format_signature(1)
