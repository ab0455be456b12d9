"""On a GPU these capture and replay real graphs; on a CPU they run over the same buffers."""

from dataclasses import replace

import pytest
import torch

import trunsum
from tests.builders import build_model_config, generate_word_pairs
from tests.kernels.helpers import DEVICE, assert_tensors_close, needs_gpu
from trunsum.data.batching import pad_sequences
from trunsum.decode import static_cache, torch_engine
from trunsum.decode.incremental import CachedDecoder
from trunsum.decode.torch_engine import supports_gpu_bf16
from trunsum.models.transformer import Transformer


def build_model(variant):
    config = build_model_config(copy=variant == "pointer")
    if variant == "position bias":
        decoder = replace(config.decoder, positions="relative", position_buckets=8, max_distance=6)
        config = replace(config, decoder=decoder)
    model = Transformer(config).eval()
    for parameter in model.parameters():  # some start at zero
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_gpu)])
@pytest.mark.parametrize("variant", ["plain", "pointer", "position bias"])
@torch.inference_mode()
def test_logits_match_the_dynamic_cache_across_resizes_and_batches(monkeypatch, variant, dtype):
    for name, value in {"INITIAL_STEPS": 4, "MIN_SHRINK_BEAMS": 8, "MIN_STORAGE_SIZE": 0}.items():
        monkeypatch.setattr(static_cache, name, value)
    model = build_model(variant).to(DEVICE, dtype)
    steps, shapes_by_batch = static_cache.StepCache(model), []
    for batch_index in range(3):
        steps.storage.fill_(torch.nan)
        lengths = [1, 20 + batch_index, *range(2, 9)]
        source = pad_sequences([torch.randint(4, 50, (n,)).tolist() for n in lengths]).to(DEVICE)
        decoders = static_cache.StaticDecoder(steps, source, 3), CachedDecoder(model, source)
        tokens = torch.full((len(lengths), 1, 1), 2, device=DEVICE)
        shapes_by_batch.append(set())
        for step, beam_count in enumerate([1, 2, 3, 3, 3, 3, 2, 3, 3, 3]):
            actual, expected = (decoder.compute_logits(tokens) for decoder in decoders)
            assert_tensors_close([actual], [expected], dtype)
            shapes_by_batch[-1].add(decoders[0].step.shape)
            for count in (3, beam_count)[step % 2 :]:  # the search may reorder twice
                parents = torch.randint(tokens.size(1), (len(tokens), count), device=DEVICE)
                tokens = tokens.take_along_dim(parents[:, :, None], 1)
                for decoder in decoders:
                    decoder.reorder_beams(parents)
            tokens = torch.cat([tokens, torch.randint_like(tokens[:, :, :1], 4, 50)], 2)
            if kept_rows := {2: [0, 1, 3, 4, 6, 8], 5: [1, 2, 5], 7: [0, 2]}.get(step):
                tokens = tokens[indices := torch.tensor(kept_rows, device=DEVICE)]
                for decoder in decoders:
                    decoder.select_sequences(indices)
    assert shapes_by_batch[0] == shapes_by_batch[2] == steps.steps.keys()
    sizes = {(shape.sequence_count, shape.step_count) for shape in steps.steps}
    assert sizes == {(10, 4), (6, 8), (3, 8), (2, 16)}


@pytest.mark.parametrize("options", [{"nbest": 3}, {"sampling": True, "seed": 1}, {"length": 12}])
def test_api_outputs_match_the_dynamic_cache(model_directory, monkeypatch, options):
    texts, outputs = [text for _, text in generate_word_pairs(9, 7, 6, 14)], []
    for uses_graph in (False, True):
        monkeypatch.setattr(torch_engine, "USES_GRAPH", uses_graph)
        model = trunsum.load(model_directory, engine="torch", precision="fp32")
        outputs.append([model.summarize(batch, **options) for batch in (texts, texts[:1])])
    assert outputs[0] == outputs[1]


@needs_gpu
def test_default_precision_on_a_gpu_is_bf16(model_directory, monkeypatch):
    monkeypatch.setattr(torch_engine, "supports_gpu_bf16", supports_gpu_bf16)  # see conftest.py
    expected = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    model = trunsum.load(model_directory, engine="torch")
    assert model.precision == expected and all(model.translate(["Rat Zug", "Zug"]))
