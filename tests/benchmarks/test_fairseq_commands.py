import pytest

from benchmarks.fairseq_commands import (
    parse_hypotheses,
    parse_search_seconds,
    parse_training_log,
    parse_validation_curve,
)

TRAINING_LOG = """\
2026-01-01 23:59:00 | INFO | fairseq_cli.train | begin dry-run validation on "valid" subset
2026-01-01 23:59:40 | INFO | fairseq_cli.train | Start iterating over samples
2026-01-02 00:00:10 | INFO | fairseq_cli.train | begin validation on "valid" subset
2026-01-02 00:00:18 | INFO | valid | {"valid_nll_loss": "9.5", "valid_num_updates": "25"}
2026-01-02 00:00:20 | INFO | fairseq_cli.train | Start iterating over samples
2026-01-02 00:00:38 | INFO | fairseq_cli.train | begin validation on "valid" subset
2026-01-02 00:00:46 | INFO | valid | {"valid_nll_loss": "8.25", "valid_num_updates": "50"}
"""


def test_validation_curve_excludes_validation_time_but_not_epoch_starts():
    assert parse_validation_curve(TRAINING_LOG) == [
        {"seconds": 30, "updates": 25, "nll_loss": 9.5},
        {"seconds": 50, "updates": 50, "nll_loss": 8.25},
    ]


def test_training_log_excludes_validation_lines():
    update = '2026-01-02 00:00:50 | INFO | train_inner | {"loss": "7.5"}\n'
    assert parse_training_log(TRAINING_LOG + update) == [{"loss": "7.5"}]


def test_hypotheses_are_in_input_order_and_include_empty_outputs():
    stdout = "D-10\t-0.5\tlast\nS-2\tsource\nD-2\t-1.0\t\nD-0\t-0.1\tfirst\n"
    assert parse_hypotheses(stdout) == ["first", "", "last"]


def test_search_seconds_are_derived_from_token_rate():
    log = "Translated 9 sentences (1,200 tokens) in 0.2s (37.50 sentences/s, 5000.00 tokens/s)"
    assert parse_search_seconds(log) == pytest.approx(0.24)
