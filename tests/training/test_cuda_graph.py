"""On a GPU these capture and replay real graphs; on a CPU they run over the same buffers."""

import random
from types import SimpleNamespace

import pytest
import torch

from tests.builders import build_model_config
from tests.commands import STOCK_FLAGS, run_train
from tests.kernels.helpers import DEVICE, TOLERANCE, assert_tensors_close, needs_gpu
from trunsum.data.batching import pad_sequences
from trunsum.errors import UserError
from trunsum.kernels import backend, dropout
from trunsum.kernels.gradients import accumulate_in_place
from trunsum.kernels.packing import BatchTensors, Packed, PackedBatch
from trunsum.plugin.criterion import TrunsumLoss
from trunsum.plugin.model import TrunsumModel
from trunsum.training import cuda_graph, shapes
from trunsum.training.flat import FlatParameters

CRITERION = TrunsumLoss(SimpleNamespace(), label_smoothing=0.1)
TWO_HEADS = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}


def build_batch(seed, bucketing):
    rng = random.Random(seed)
    pair_count = rng.randint(2, 9)
    sides = [
        [rng.choices(range(4, 50), k=rng.randint(1, 16)) for _ in range(pair_count)] for _ in "st"
    ]
    shape = bucketing.compute_shape(*(list(map(len, side)) for side in sides))
    return PackedBatch.build(*sides, rng.choices([0, 1], k=pair_count), shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("copy", "uses_side_stream"),
    [(False, False), (True, False), pytest.param(False, True, marks=needs_gpu)],
)
def test_replays_accumulate_the_gradients_of_eager_steps_without_filler(
    monkeypatch, dtype, copy, uses_side_stream
):
    monkeypatch.setattr(cuda_graph, "USES_SIDE_STREAM", uses_side_stream)
    model = TrunsumModel(
        build_model_config(max_source_positions=16, max_target_positions=16, copy=copy)
    )
    bucketing = shapes.build_graph_bucketing(
        1024, has_padded_ops=copy or not model.uses_flash(DEVICE, dtype)
    )
    flat = FlatParameters(model.to(DEVICE, dtype).parameters())
    graph_step = CRITERION.build_graph_step(model, corpus_count=2)
    for update, scale in enumerate([1.0, 128.0, 4.0]):
        seeds = range(4 * update, 4 * update + 4)
        flat.zero_grad()
        totals = [
            graph_step.accumulate_gradients(build_batch(seed, bucketing), scale) for seed in seeds
        ]
        replayed = flat.grads.float() / scale
        flat.zero_grad()
        for seed, actual in zip(seeds, totals, strict=True):
            unfilled = build_batch(seed, shapes.ShapeBucketing())
            tensors = BatchTensors.from_buffer(
                torch.from_numpy(unfilled.buffer).to(DEVICE), unfilled.shape
            )
            loss, expected = CRITERION.compute_packed_loss(model, tensors, 2, 1.0)
            loss.backward()
            del loss  # a live autograd graph would tie the next capture to this stream
            torch.testing.assert_close(actual, expected, rtol=TOLERANCE[dtype], atol=0)
        assert (replayed - flat.grads).norm() < TOLERANCE[dtype] * flat.grads.float().norm()
    assert 1 < len(graph_step.captured_steps) <= len(graph_step.input_buffers) <= 4


def test_flash_needs_only_the_token_counts_of_a_shape():
    backend.select_backend("triton")
    config = build_model_config(encoder_layers=1, decoder_layers=1, **TWO_HEADS)
    model = TrunsumModel(config).to(DEVICE, torch.half)
    FlatParameters(model.parameters())
    graph_step, token_bucketing = (
        CRITERION.build_graph_step(model, corpus_count=2),
        shapes.build_graph_bucketing(1024, has_padded_ops=False),
    )
    assert token_bucketing.compute_shape([1] * 60, [1] * 60) == token_bucketing.compute_shape(
        [64], [3]
    )
    totals = [
        graph_step.accumulate_gradients(build_batch(2, bucketing), 1.0)
        for bucketing in (shapes.ShapeBucketing(), token_bucketing)
    ]
    torch.testing.assert_close(*totals, rtol=TOLERANCE[torch.half], atol=0)


def test_fused_attention_projections_get_the_gradients_of_the_plain_ops():
    pytest.importorskip("triton")
    dtype = torch.half if DEVICE.type == "cuda" else torch.float  # a GPU has no flash in fp32
    model = TrunsumModel(build_model_config(encoder_layers=1, decoder_layers=3, **TWO_HEADS))
    model.to(DEVICE, dtype).decoder.layers[0].requires_grad_(False)
    parameters = [p for name, p in model.named_parameters() if p.requires_grad and "_attn." in name]
    model.requires_grad_(False)
    flat, results = FlatParameters(p.requires_grad_() for p in parameters), []
    source, target = (  # the source ends in a partial second tile
        Packed.from_padded(pad_sequences([list(range(4, 4 + n)) for n in lengths]).to(DEVICE))
        for lengths in ([30, 1, 38], [2, 9, 5])
    )
    grad_features = torch.randn(len(target.tokens), model.config.width).to(DEVICE, dtype)
    for backend_name in ("triton", "plain"):
        backend.select_backend(backend_name)
        flat.zero_grad()
        with accumulate_in_place():
            model.decode(source, model.encode(source), target).backward(grad_features)
        results.append([parameter.grad.clone() for parameter in parameters])
    assert_tensors_close(*results, dtype)


def test_seeds_drawn_in_bulk_are_distinct_and_aligned():
    with dropout.draw_seeds_in_bulk(DEVICE):
        seeds = [dropout.draw_seed(0.1, DEVICE) for _ in range(2 * dropout.SEEDS_PER_DRAW)]
    assert len({int(seed[0]) for seed in seeds}) == len(seeds)
    assert all(seed.data_ptr() % 16 == 0 for seed in seeds)


@needs_gpu  # a CPU calls the step again, which always draws new masks
@pytest.mark.parametrize("flag", ["dropout", "attention_dropout"])
def test_replays_draw_new_dropout_masks_from_the_seed(flag):
    model = TrunsumModel(build_model_config(**{flag: 0.3})).to(DEVICE, torch.bfloat16)
    FlatParameters(model.parameters())
    graph_step = CRITERION.build_graph_step(model, corpus_count=2)
    batch = build_batch(0, shapes.build_graph_bucketing(1024))

    def compute_losses(seed):
        torch.manual_seed(seed)
        return [graph_step.accumulate_gradients(batch, 1.0)[0].item() for _ in range(3)]

    first, second, repeated = compute_losses(1), compute_losses(2), compute_losses(2)
    assert len({*first, *second}) == 6 and repeated == second


def test_training_with_graphs_matches_eager_training(data, tmp_path):
    flags = "--max-update 12 --update-freq 3 --bf16 --no-save --cuda-graphs"
    runs = [run_train(data, tmp_path, f"{flags} {choice}") for choice in ("on", "off")]
    assert runs[0].has_logged("CUDA graphs: on") and runs[1].has_logged("CUDA graphs: off")
    for tag, name in [("train_inner", "gnorm"), ("train_inner", "loss"), ("valid", "loss_titles")]:
        on, off = ([float(stats[name]) for stats in run.get_stats(tag)] for run in runs)
        assert on == pytest.approx(off, rel=0.03)


def test_graphs_are_rejected_with_stock_components(data, tmp_path):
    with pytest.raises(UserError, match="--cuda-graphs on needs"):
        run_train(data, tmp_path, "--cuda-graphs on", STOCK_FLAGS)
