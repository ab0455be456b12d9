"""Stock fairseq's `transformer` is the reference implementation."""

import copy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel

from tests.builders import build_model_config, build_model_flags
from trunsum.errors import UserError
from trunsum.models.config import ARCHITECTURES, ModelConfig, set_default_flags
from trunsum.models.transformer import Transformer
from trunsum.plugin.model import TrunsumModel

DICTIONARY = Dictionary(extra_special_symbols=[f"w{i}" for i in range(46)])
TASK = SimpleNamespace(source_dictionary=DICTIONARY, target_dictionary=DICTIONARY)
BATCH = {
    "src_tokens": torch.tensor([[5, 6, 7, 8, 2], [1, 1, 9, 10, 2], [11, 2, 1, 1, 1]]),
    "src_lengths": torch.tensor([5, 3, 2]),
    "prev_output_tokens": torch.tensor([[2, 12, 1, 1], [2, 13, 14, 15], [2, 1, 1, 1]]),
}


def build_model(model_type, **flags):
    model = model_type.build_model(build_model_flags(**flags), TASK).eval()
    for parameter in model.parameters():  # so that no bias is 0 and no norm weight is 1
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def compute_logits(model):
    return model(**BATCH)[0][BATCH["prev_output_tokens"] != DICTIONARY.pad()]


@pytest.mark.parametrize(
    "model_types", [(TrunsumModel, TransformerModel), (TransformerModel, TrunsumModel)]
)
@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"encoder_normalize_before": False, "decoder_normalize_before": False},
        {"encoder_learned_pos": True, "layernorm_embedding": True, "activation_fn": "gelu"},
        {
            "decoder_learned_pos": True,
            "no_scale_embedding": True,
            "encoder_normalize_before": False,
        },
        {"no_token_positional_embeddings": True, "decoder_layers": 3, "decoder_ffn_embed_dim": 24},
        {"encoder_embed_dim": 15, "encoder_attention_heads": 3, "decoder_attention_heads": 5},
    ],
)
def test_weights_load_strictly_in_both_directions_and_give_equal_logits(model_types, flags):
    saved, loaded = (build_model(model_type, **flags) for model_type in model_types)
    shapes = [{k: v.shape for k, v in model.state_dict().items()} for model in (saved, loaded)]
    assert shapes[0] == shapes[1]
    loaded.load_state_dict(saved.state_dict(), strict=True)
    torch.testing.assert_close(compute_logits(loaded), compute_logits(saved), rtol=0, atol=1e-4)


def test_initial_weights_have_the_stock_distribution():
    model_types = TrunsumModel, TransformerModel
    weights, stock_weights = (
        k.build_model(build_model_flags(encoder_embed_dim=256), TASK).state_dict()
        for k in model_types
    )
    for name, weight in stock_weights.items():
        rms = [w.square().mean().sqrt().item() for w in (weights[name], weight)]
        assert rms[0] == pytest.approx(rms[1], rel=0.05 if weight.dim() == 2 else 0.3), name


def test_weights_without_shared_embeddings_are_rejected():
    state = build_model(TrunsumModel).state_dict()
    state["decoder.output_projection.weight"] = state["decoder.output_projection.weight"] + 1
    with pytest.raises(UserError, match="--share-all-embeddings"):
        build_model(TrunsumModel).load_state_dict(state)


def test_models_in_one_process_share_no_state():
    small = build_model(TrunsumModel)
    before, clone = compute_logits(small), copy.deepcopy(small)
    wide = build_model(TrunsumModel, encoder_embed_dim=64, encoder_layers=1)
    for parameter in clone.encoder.parameters():
        parameter.data.zero_()
    assert (small.config.width, wide.config.width) == (32, 64)
    assert torch.equal(compute_logits(small), before)
    assert not torch.equal(compute_logits(clone), before)


@pytest.mark.parametrize("flag", ["dropout", "attention_dropout", "activation_dropout"])
def test_dropout_applies_only_in_training(flag):
    model = build_model(TrunsumModel, **{flag: 0.3})
    assert torch.equal(compute_logits(model), compute_logits(model))
    assert not torch.equal(compute_logits(model.train()), compute_logits(model))


def test_architectures_have_the_documented_sizes():
    def get_sizes(name):
        set_default_flags(name, args := SimpleNamespace())
        config = ModelConfig.from_flags(args, 8)
        assert config.encoder == config.decoder and config.encoder.pre_norm
        assert (config.dropout, config.attention_dropout) == (0.1, 0)
        return config.encoder.layers, config.width, config.encoder.ffn_width, config.encoder.heads

    assert {name.removeprefix("trunsum_"): get_sizes(name) for name in ARCHITECTURES} == {
        "tiny": (2, 128, 512, 4),
        "small": (3, 256, 1024, 4),
        "base": (6, 512, 2048, 8),
        "big": (6, 1024, 4096, 16),
    }


@pytest.mark.parametrize("flags", [{}, {"copy": True, "encoder_learned_pos": True}])
def test_from_weights_restores_the_model_without_drawing_random_numbers(flags):
    saved = build_model(TrunsumModel, **flags)
    if saved.pointer:
        saved.pointer.set_lexicon(torch.randint(50, (50, 3)), torch.rand(50, 3).softmax(1))
    rng_state = torch.get_rng_state()
    loaded = Transformer.from_weights(saved.config, saved.state_dict())
    assert torch.get_rng_state().equal(rng_state) and not loaded.training
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(saved.named_buffers()))
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_allocate_sets_norms_and_sinusoids_without_drawing_random_numbers():
    config = replace(build_model_config(layernorm_embedding=True), output_bias=True)
    expected = Transformer(config)
    rng_state = torch.get_rng_state()
    model = Transformer.allocate(config)
    assert torch.get_rng_state().equal(rng_state)
    assert model.encoder.sinusoids.equal(expected.encoder.sinusoids)
    for name, weight in model.state_dict().items():
        assert weight.is_cpu and ("norm" not in name or weight.equal(expected.state_dict()[name]))


def test_meta_initialization_imports_neither_dynamo_nor_sympy():
    config = replace(build_model_config(copy=True, encoder_learned_pos=True), output_bias=True)
    script = f"""
import sys
from trunsum.models.config import ModelConfig
from trunsum.models.transformer import Transformer
config = ModelConfig.from_dict({config.to_dict()}, "model")
Transformer.from_weights(config, Transformer(config).state_dict())
Transformer.allocate(config)
print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
