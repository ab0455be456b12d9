"""The check that `trunsum doctor` runs must detect a bug in any kernel."""

import importlib
import importlib.util
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch

from tests.kernels.helpers import DEVICE
from trunsum.cli.main import main
from trunsum.doctor import kernels as kernel_checks

pytest.importorskip("triton")


@pytest.fixture
def mutate_kernel(tmp_path, monkeypatch):
    """Replace one kernel with that of a copy of its module with one substring changed."""

    def install_mutant(kernel, original, mutation):
        module_name, name = kernel.split(".")
        module = importlib.import_module(f"trunsum.kernels.{module_name}")
        source = Path(module.__file__).read_text()
        assert source.count(original) == 1
        (tmp_path / "mutant.py").write_text(source.replace(original, mutation))
        spec = importlib.util.spec_from_file_location("mutant", tmp_path / "mutant.py")
        mutant = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "mutant", mutant)
        spec.loader.exec_module(mutant)
        monkeypatch.setattr(module, name, getattr(mutant, name))

    return install_mutant


@pytest.mark.parametrize(
    ("op", "case", "kernel", "original", "mutation"),
    [
        ("adam", 0, "adam._update_kernel", "decay * weight + ", ""),
        ("muon", 0, "muon._direction_kernel", "momentum += one", "momentum -= one"),
        ("muon", 0, "muon._update_kernel", "scale * update", "update"),
        (
            "add_norm",
            0,
            "add_norm._forward_kernel",
            "tl.where(column_mask, total - mean, 0.0)",
            "total - mean",
        ),
        (
            "add_norm",
            0,
            "add_norm._backward_kernel",
            "apply_tile_dropout(grad, seed, row,",
            "apply_tile_dropout(grad, seed, row + 1,",
        ),
        (
            "bias_activation",
            5,
            "bias_activation._compute_tile_kernel",
            "1 - value * value",
            "1 - value",
        ),
        ("attention", 0, "flash._forward_kernel", "sum_exp * rescale + ", "sum_exp + "),
        ("attention", 0, "flash._backward_query_kernel", "grad_q * SCALE", "grad_q"),
        (
            "attention",
            1,
            "flash._backward_key_kernel",
            "maximum(span_start, key)",
            "maximum(span_start, key + 1)",
        ),
        ("attention", 3, "flash._backward_query_kernel", "-MAX_DISTANCE, left_sum", "1, left_sum"),
        ("attention", 4, "flash._backward_key_kernel", "kept_weights * grad_w", "weights * grad_w"),
        ("embedding", 0, "embedding._add_rows_kernel", "start += ROWS", "start += 2 * ROWS"),
        (
            "vocabulary_loss",
            1,
            "vocabulary_loss._compute_row_kernel",
            "sigmoid(-nll - copy_score)",
            "sigmoid(nll + copy_score)",
        ),
    ],
)
def test_comparison_detects_a_mutated_kernel(
    mutate_kernel, monkeypatch, op, case, kernel, original, mutation
):
    mutate_kernel(kernel, original, mutation)
    build_cases = kernel_checks.CASE_BUILDERS[op]
    monkeypatch.setitem(  # the other cases would only take time
        kernel_checks.CASE_BUILDERS, op, lambda draw: islice(build_cases(draw), case, case + 1)
    )
    difference = kernel_checks.measure_max_difference(op, DEVICE, torch.float16)
    if difference is None:
        pytest.skip("flash attention cannot run here")
    assert difference > 2 * kernel_checks.get_allowed_difference(torch.float16)


@pytest.mark.parametrize(
    ("mutation", "expected_output"),
    [
        ("tl.sqrt(-1 - second_moment)", "FAULT: fp32 differs by nan"),
        ("tl.no_such_function(second_moment)", "FAULT: fp32 "),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_doctor_fails_on_a_nan_or_a_crash(
    mutate_kernel, monkeypatch, capsys, mutation, expected_output
):
    monkeypatch.setattr(
        kernel_checks, "CASE_BUILDERS", {"adam": kernel_checks.CASE_BUILDERS["adam"]}
    )
    mutate_kernel("adam._update_kernel", "tl.sqrt(second_moment)", mutation)
    assert main(["doctor"]) == 1
    out, err = capsys.readouterr()
    assert expected_output in out
    assert err.endswith("trunsum: error: faults in: adam\n")


def test_comparison_detects_a_wrong_dropout_rate(monkeypatch):
    monkeypatch.setattr(
        "trunsum.kernels.add_norm.compute_drop_threshold", lambda rate: round(rate * 2**15)
    )
    with pytest.raises(ArithmeticError, match=r"rate of 0\.25 dropped 0\.1\d"):
        kernel_checks.measure_max_difference("add_norm", DEVICE, torch.float32)
