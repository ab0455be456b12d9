import shutil

import pytest
import torch

import trunsum
from tests import commands
from tests.builders import build_model_config
from tests.pretrained.test_fine_tuning import TIBETAN, prepare_data, run_fine_tuning
from trunsum.errors import UserError
from trunsum.kernels.int8 import supports_int8
from trunsum.kernels.packing import BatchTensors
from trunsum.models.lora import LoraLinear, add_adapters, merge_adapters
from trunsum.models.state_dict import EMBEDDING_COPIES
from trunsum.plugin.criterion import TrunsumLoss
from trunsum.plugin.model import TrunsumModel
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import ModelDirectory

TRAINED_IDS = [5, 7, 40]
GERMAN = ["Rat Stadt", "Zug", "Markt Wahl"]
LORA_FLAGS = "--lora-rank 4 --lr 1e-2"


@pytest.fixture(scope="module")
def extended_data(model_directory, tmp_path_factory):
    """Data for `model_directory` in a new output language, with added subwords."""
    pairs = list(zip(GERMAN, TIBETAN, strict=True)) * 9
    return prepare_data(tmp_path_factory.mktemp("lora"), model_directory, {("de", "bo"): pairs})


@pytest.fixture
def data_copy(extended_data, tmp_path):
    return shutil.copytree(extended_data, tmp_path / "data")


def compute_loss(model, is_packed):
    source, target = torch.tensor([[5, 9, 40, 2], [7, 8, 2, 1]]), torch.tensor([[7, 9, 2]] * 2)
    if is_packed:
        batch = BatchTensors.from_padded(source, target.roll(1, 1), target)
        return TrunsumLoss(None, 0.1).compute_packed_loss(model, batch, 1, 1.0)[0]
    return model(source, None, target.roll(1, 1))[0].logsumexp(2).sum()


@pytest.mark.parametrize(("is_packed", "copy"), [(True, False), (True, True), (False, False)])
def test_loss_and_gradients_match_merged_weights_in_float64(is_packed, copy):
    config = build_model_config(copy=copy)
    model, reference = TrunsumModel(config), TrunsumModel(config).double()
    model.embed_tokens.weight.data *= 12
    add_adapters(model, rank=2, alpha=6, token_ids=TRAINED_IDS)
    projections = {name: m for name, m in model.named_modules() if isinstance(m, LoraLinear)}
    (rows,) = model.trained_rows
    assert rows.scale == 2 and len(projections) == 2 * 4 + 2 * 7
    for parameter in (rows.weight, *(projection.lora_b for projection in projections.values())):
        parameter.data += 0.05 * torch.randn_like(parameter)
    losses = [compute_loss(model, is_packed)]
    reference.load_state_dict(model.state_dict())
    losses.append(compute_loss(reference, is_packed))
    sum(losses).backward()

    def assert_close(actual, expected):
        assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()

    assert_close(*losses)
    assert_close(rows.weight.grad, 2 * reference.embed_tokens.weight.grad.to_dense()[TRAINED_IDS])
    for name, projection in projections.items():
        a, b = projection.lora_a.double(), projection.lora_b.double()
        merged = reference.get_submodule(name).weight
        assert_close(merged, projection.weight + 3 * b @ a)
        assert_close(projection.lora_a.grad, 3 * b.T @ merged.grad)
        assert_close(projection.lora_b.grad, 3 * merged.grad @ a.T)
    for name, parameter in model.named_parameters():
        is_trained = any(part in name for part in ("lora_", "trained_rows", "pointer"))
        assert (parameter.grad is not None) == is_trained, name


def test_no_backward_pass_runs_below_lowest_trained_layer():
    model = TrunsumModel(build_model_config())
    model.embed_tokens.requires_grad_(False)
    model.encoder.layers[0].requires_grad_(False)
    add_adapters(model, rank=2, alpha=2, token_ids=TRAINED_IDS)
    needs_grad = []
    for layer in model.encoder.layers:
        layer.register_forward_hook(lambda _, __, out: needs_grad.append(out.update.requires_grad))
    compute_loss(model, is_packed=True)
    assert needs_grad == [False, True]


def test_new_language_is_learned_and_decoded_with_merged_weights(model_directory, data_copy):
    flags = "--lr-scheduler polynomial_decay --max-update 60 --optimizer trunsum_muon --lr 2e-2"
    log = run_fine_tuning(data_copy, model_directory, f"{LORA_FLAGS} {flags}")
    assert float(log.get_stats("train_inner")[29]["lr"]) == pytest.approx(1e-2)
    checkpoint, exported = data_copy.parent / "checkpoint_last.pt", data_copy.parent / "model"
    export_checkpoints([checkpoint, checkpoint], data_copy, exported)
    before, after = (ModelDirectory.read(p).read_weights() for p in (model_directory, exported))
    assert before.keys() == after.keys()
    for name, weight in before.items():
        is_unchanged = (after[name][:300] == weight[:300]).all()
        assert is_unchanged != (".layers." in name and weight.ndim == 2), name
    assert trunsum.load(exported).translate(GERMAN, to="bo", beam=1) == TIBETAN
    output = commands.run_generate(data_copy, checkpoint, "--gen-subset train --beam 1")
    assert output.best_hypotheses[:3] == TIBETAN


@pytest.mark.skipif(not supports_int8(), reason="PyTorch has no int8 here")
def test_int8_approximates_training_and_leaves_evaluation_and_stored_weights_exact():
    config = build_model_config().copy_without_dropout()
    exact, quantized = TrunsumModel(config), TrunsumModel(config)
    add_adapters(exact, rank=2, alpha=6, token_ids=TRAINED_IDS)
    add_adapters(quantized, rank=2, alpha=6, token_ids=TRAINED_IDS, int8=True)
    compute_loss(quantized, True).backward()  # loading must discard these int8 copies
    quantized.load_state_dict(exact.state_dict())
    quantized.zero_grad()
    losses = [compute_loss(model, True) for model in (exact, quantized)]
    sum(losses).backward()
    expected, actual = (
        torch.cat([p.grad.flatten() for name, p in model.named_parameters() if "lora_" in name])
        for model in (exact, quantized)
    )
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.01
    assert torch.cosine_similarity(actual, expected, 0) > 0.98
    assert compute_loss(quantized.eval(), True) == compute_loss(exact.eval(), True)
    torch.testing.assert_close(quantized.state_dict(), exact.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "flags", ["--copy --bf16 --cuda-graphs on --optimizer trunsum_muon", "--lora-int8"]
)
def test_resumed_run_equals_uninterrupted_run(model_directory, data_copy, tmp_path, flags):
    for name, update_count in (("whole", 3), ("resumed", 2), ("resumed", 3)):
        limits = f"--max-update {update_count} --save-dir {tmp_path / name}"
        run_fine_tuning(data_copy, model_directory, f"{LORA_FLAGS} {flags} {limits}")
    commands.assert_same_weights(tmp_path / "whole", tmp_path / "resumed", tolerance=0)
    with pytest.raises(UserError, match="differs in --lora-rank"):
        run_fine_tuning(data_copy, model_directory, f"{flags} {limits} --lora-rank 2")


def test_other_rank_starts_from_merged_checkpoint(model_directory, data_copy, tmp_path):
    run_fine_tuning(data_copy, model_directory, f"{LORA_FLAGS} --max-update 2")
    paths = tmp_path / "checkpoint_last.pt", tmp_path / "next" / "checkpoint_last.pt"
    flags = f"--finetune-from-model {paths[0]} --lora-rank 2 --lr 0 --max-update 1"
    commands.run_train(data_copy, tmp_path / "next", f"{flags} --disable-validation")
    first, second = (merge_adapters(commands.load_checkpoint(path)["model"]) for path in paths)
    assert EMBEDDING_COPIES[0] in first
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--lora-rank 4", "add --init-from"), ("--lora-alpha 4", "needs --lora-rank")],
)
def test_incomplete_flags_are_rejected(data, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        commands.run_train(data, tmp_path, flags)
