"""fairseq-train with trunsum's components matches stock fairseq, update for update."""

import pytest

from tests.commands import (
    FUSED_FLAGS,
    SIZE_FLAGS,
    STOCK_FLAGS,
    STOCK_MODEL_FLAGS,
    assert_same_weights,
    run_train,
)

SETTINGS = (
    "--label-smoothing 0.1 --clip-norm 1 --weight-decay 0.01 --adam-betas (0.9,0.98) "
    "--adam-eps 1e-6 --lr-scheduler inverse_sqrt --warmup-updates 5 --disable-validation"
)


@pytest.fixture(scope="module")
def initial_checkpoint(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("initial")
    run_train(data, directory, "--max-update 1 --disable-validation", STOCK_FLAGS)
    return directory / "checkpoint_last.pt"


def assert_run_matches_stock(data, initial_checkpoint, directory, model, flags, tolerance=1e-4):
    flags = f"{SETTINGS} --finetune-from-model {initial_checkpoint} {flags}"
    trunsum_run, stock_run = (
        run_train(data, directory / "trunsum", flags, model),
        run_train(data, directory / "stock", flags, STOCK_FLAGS),
    )
    for name in ("loss", "nll_loss", "gnorm", "wpb"):
        curves = [
            [float(stats[name]) for stats in run.get_stats("train_inner")]
            for run in (trunsum_run, stock_run)
        ]
        assert curves[0] == pytest.approx(curves[1], abs=1.1e-3)  # the log has three decimals
    assert_same_weights(directory / "trunsum", directory / "stock", tolerance)
    return trunsum_run


@pytest.mark.parametrize("flags", ["", "--update-freq 3 --sentence-avg"])
def test_twenty_updates_match_stock(data, initial_checkpoint, tmp_path, flags):
    run = assert_run_matches_stock(
        data, initial_checkpoint, tmp_path, FUSED_FLAGS, f"--max-update 20 {flags}"
    )
    losses = [float(stats["loss"]) for stats in run.get_stats("train_inner")]
    assert len(losses) == 20 and losses[-1] < 0.8 * losses[0]


def test_triton_kernels_match_stock(data, initial_checkpoint, tmp_path):
    pytest.importorskip("triton")
    run = assert_run_matches_stock(
        data,
        initial_checkpoint,
        tmp_path,
        FUSED_FLAGS,
        "--max-update 3 --max-tokens 60 --kernels triton",
    )
    assert run.has_logged("kernels: Triton kernels")


@pytest.mark.parametrize(
    "model",
    [
        f"--arch trunsum_tiny {SIZE_FLAGS} --optimizer adam "
        "--criterion label_smoothed_cross_entropy",
        f"{STOCK_MODEL_FLAGS} --criterion trunsum_loss --optimizer trunsum_adam",
    ],
    ids=["trunsum model", "trunsum loss and optimizer"],
)
def test_components_combine_with_stock_components(data, initial_checkpoint, tmp_path, model):
    assert_run_matches_stock(data, initial_checkpoint, tmp_path, model, "--max-update 6")


def test_cuda_graph_steps_match_stock(data, initial_checkpoint, tmp_path):
    assert_run_matches_stock(
        data,
        initial_checkpoint,
        tmp_path,
        f"{FUSED_FLAGS} --cuda-graphs on",
        "--max-update 10 --update-freq 2",
    )
