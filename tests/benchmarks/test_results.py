from pathlib import Path

from benchmarks.results import compute_speedup, replace_paths


def test_speedup_uses_best_baseline_variant_of_same_workload():
    rows = [
        {"workload": "a", "system": "trunsum", "seconds": 2, "tokens_per_second": 90},
        {"workload": "a", "system": "baseline", "seconds": 6, "tokens_per_second": 30},
        {"workload": "a", "system": "baseline", "seconds": 4, "tokens_per_second": 45},
        {"workload": "a", "system": "baseline", "failed": "over the limit"},
        {"workload": "b", "system": "baseline", "seconds": 1, "tokens_per_second": 180},
    ]
    assert compute_speedup(rows[0], rows, "seconds", "baseline") == 2
    assert compute_speedup(rows[0], rows, "tokens_per_second", "baseline") == 2
    assert compute_speedup(rows[3], rows, "seconds", "baseline") is None


def test_replace_paths_prefers_longest_path():
    placeholders = {Path("/repo"): ".", Path("/repo/runs/work"): "WORK", None: "DATA"}
    assert replace_paths("/repo/runs/work/mix /repo/x", placeholders) == "WORK/mix ./x"
