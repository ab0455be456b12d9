import math
from collections import Counter

import pytest
import torch

from tests.builders import build_corpus_entry, generate_word_pairs, prepare_corpora
from tests.commands import (
    FUSED_FLAGS,
    STOCK_FLAGS,
    assert_same_weights,
    load_checkpoint,
    run_generate,
    run_train,
)
from trunsum.errors import UserError
from trunsum.plugin.optimizers import TrunsumAdam


def get_item_ids(batches):
    return [index for batch in batches for index in batch["id"].tolist()]


@pytest.mark.parametrize("size", [1, 5, 13, 367])
def test_training_and_decoding_process_every_item_exactly_once(tmp_path, criterion_batches, size):
    splits = {
        split: [
            (f"{split} {i} {text}", f"{i}")
            for i, (text, _) in enumerate(generate_word_pairs(size, seed))
        ]
        for seed, split in enumerate(["train", "valid", "test"])  # or they would be near copies
    }
    data = prepare_corpora(tmp_path, numbers=build_corpus_entry(**splits))
    run_train(data, tmp_path, "--max-epoch 1 --max-tokens 1000")
    assert (
        sorted(get_item_ids(criterion_batches[True]))
        == sorted(get_item_ids(criterion_batches[False]))
        == list(range(size))
    )
    output = run_generate(data, tmp_path / "checkpoint_last.pt")
    assert output.get_lines("T") == [[str(i)] for i in range(size)]


def test_corpus_weights_resample_every_epoch_but_not_validation(tmp_path, criterion_batches):
    def build_pairs(name, count):
        return [(f"{name} {i}", "x") for i in range(count)]

    large = build_corpus_entry(train=build_pairs("a", 1000), valid=build_pairs("b", 7))
    small = build_corpus_entry(train=build_pairs("c", 10), valid=build_pairs("d", 3), weight=100)
    data = prepare_corpora(tmp_path, large=large, small=small)
    flags = "--max-tokens 4000 --valid-beam 0 --no-save"
    run_train(data, tmp_path, f"--max-epoch 1 {flags}")
    assert Counter(index < 1000 for index in get_item_ids(criterion_batches[True])) == {
        True: 1000,
        False: 1000,
    }
    assert sorted(get_item_ids(criterion_batches[False])) == list(range(10))

    criterion_batches[True].clear()
    run_train(data, tmp_path, f"--max-epoch 2 --mixing-temperature 2 {flags}")
    sampled_ids = get_item_ids(criterion_batches[True])
    first, second = (
        {i for i in epoch if i < 1000} for epoch in (sampled_ids[:2000], sampled_ids[2000:])
    )
    assert len(first) == len(second) == round(2000 / 11)  # 1000^0.5 to 100 * 10^0.5
    assert len(first & second) < len(first) / 2


def test_log_reports_per_corpus_metrics_and_the_kernel_backend(data, tmp_path, criterion_batches):
    output = run_train(data, tmp_path, "--max-epoch 2 --kernels plain")
    assert output.has_logged("kernels: plain PyTorch ops")
    stats = output.get_stats("valid")[-1]
    token_counts = sum(
        (Counter(batch["corpus_tokens"]) for batch in criterion_batches[False]), Counter()
    )
    mean = sum(float(stats[f"loss_{name}"]) * count for name, count in token_counts.items())
    assert mean / token_counts.total() == pytest.approx(float(stats["loss"]), abs=2e-3)
    assert stats["loss_words"] != stats["loss_titles"]
    assert (stats["bleu"], stats["rougeL"]) == (stats["bleu_words"], stats["rougeL_titles"])
    assert {"loss_words", "loss_titles"} <= output.get_stats("train")[-1].keys()


@pytest.mark.parametrize(
    ("metric", "model"), [("rougeL", FUSED_FLAGS), ("bleu_words", STOCK_FLAGS)]
)
def test_best_checkpoint_has_the_maximum_score(data, tmp_path, metric, model):
    output = run_train(
        data, tmp_path, f"--max-epoch 6 --lr 5e-3 --best-checkpoint-metric {metric}", model
    )
    scores = [float(stats[metric]) for stats in output.get_stats("valid")]
    assert (
        min(scores)
        < max(scores)
        == load_checkpoint(tmp_path / "checkpoint_best.pt")["extra_state"]["val_loss"]
    )


@pytest.mark.parametrize("precision", ["--bf16", "--fp16"])
def test_half_precision_matches_fp32_and_saves_fp32_weights(data, tmp_path, precision):
    flags = "--max-update 8 --update-freq 2 --clip-norm 1 --label-smoothing 0.1"
    outputs = (
        run_train(data, tmp_path / "half", f"{flags} {precision}"),
        run_train(data, tmp_path, flags),
    )
    for name in ("loss", "gnorm"):
        half, full = (
            [float(stats[name]) for stats in output.get_stats("train_inner")] for output in outputs
        )
        assert half == pytest.approx(full, rel=0.05)
    weight = load_checkpoint(tmp_path / "half/checkpoint_last.pt")["model"][
        "decoder.layers.0.fc1.weight"
    ]
    assert (weight != weight.half().float()).float().mean() > 0.9
    assert (
        len(run_generate(data, tmp_path / "half/checkpoint_last.pt", precision).best_hypotheses)
        == 23
    )


@pytest.mark.parametrize("precision", ["", "--bf16", "--fp16 --fp16-scale-window 7"])
def test_mid_epoch_restart_gives_identical_batches_and_weights(
    data, tmp_path, criterion_batches, precision
):
    flags = (
        f"--cpu --dropout 0.1 --mixing-temperature 3 --valid-beam 0 --max-tokens 200 {precision}"
    )
    run_train(data, tmp_path / "uninterrupted", f"{flags} --max-update 40")
    uninterrupted_ids = get_item_ids(criterion_batches[True])
    criterion_batches[True].clear()
    run_train(data, tmp_path / "resumed", f"{flags} --max-update 17")
    position = load_checkpoint(tmp_path / "resumed/checkpoint_last.pt")["extra_state"][
        "train_iterator"
    ]
    assert position["iterations_in_epoch"] > 0
    run_train(data, tmp_path / "resumed", f"{flags} --max-update 40")
    assert get_item_ids(criterion_batches[True]) == uninterrupted_ids
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)


@pytest.mark.parametrize("precision", ["", "--fp16", "--fp16 --cuda-graphs on"])
def test_infinite_gradients_skip_the_update_and_fail_if_repeated(
    data, tmp_path, monkeypatch, precision
):
    clip, gradient_offsets = TrunsumAdam.clip_grad_norm, iter([0, math.inf, 0])

    def corrupt_and_clip_gradients(self, *args, **kwargs):
        self.flat.grads[-1] += next(gradient_offsets, math.inf)
        return clip(self, *args, **kwargs)

    monkeypatch.setattr(TrunsumAdam, "clip_grad_norm", corrupt_and_clip_gradients)
    flags = f"--disable-validation --save-interval 1000 {precision}"
    assert run_train(data, tmp_path, f"{flags} --max-update 3").has_logged("skipping an update")
    with pytest.raises(UserError, match=r"not finite in \d+ updates in a row"):
        run_train(data, tmp_path, f"{flags} --max-update 100")
    state = load_checkpoint(tmp_path / "checkpoint_last.pt")
    assert state["last_optimizer_state"]["steps"] == 2
    assert all(torch.isfinite(weight).all() for weight in state["model"].values())


def test_validation_on_the_train_subset_covers_every_item_once(data, tmp_path, criterion_batches):
    flags = "--valid-subset train --mixing-temperature 9 --cuda-graphs on --valid-beam 0"
    run_train(data, tmp_path, f"--max-update 1 {flags}")
    assert sorted(get_item_ids(criterion_batches[False])) == list(
        range(len(get_item_ids(criterion_batches[False])))
    )


def test_training_runs_without_a_valid_split(tmp_path):
    data = prepare_corpora(tmp_path, words=build_corpus_entry(train=generate_word_pairs(9, 0)))
    assert run_train(data, tmp_path, "--max-update 2").has_logged("no corpus has a valid split")
    assert (tmp_path / "checkpoint_last.pt").exists()


def test_checkpoint_is_rejected_with_another_vocabulary(data, trained_checkpoint, tmp_path):
    size = len(load_checkpoint(trained_checkpoint)["model"]["encoder.embed_tokens.weight"])
    pairs = [(source[::-1], target[::-1]) for source, target in generate_word_pairs(300, 0)]
    other_data = prepare_corpora(
        tmp_path, size, words=build_corpus_entry(train=pairs[9:], valid=pairs[:9])
    )
    with pytest.raises(UserError, match="another vocabulary"):
        run_generate(other_data, trained_checkpoint, "--gen-subset valid")
    with pytest.raises(UserError, match="another vocabulary"):
        run_train(other_data, tmp_path, f"--restore-file {trained_checkpoint} --max-update 151")
