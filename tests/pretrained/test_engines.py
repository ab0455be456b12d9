import pytest
import torch
import transformers

from tests.preprocess.pseudo.tiny_models import save_model
from trunsum.decode import ctranslate2_engine
from trunsum.decode.engine import SearchInput, SearchOptions
from trunsum.pretrained import engines
from trunsum.pretrained.engines import TransformersEngine, load_hub_engine
from trunsum.pretrained.hub import HubModel

TEXTS = ["train market river vote school bridge", "city", "council city storm", "vote vote"]
CPU = torch.device("cpu")
LIMIT = 8


def build_single_batch(inputs, _beam):
    return [list(range(len(inputs)))]


def build_inputs(hub_model, forced_prefix=()):
    return [SearchInput(ids, LIMIT, forced_prefix) for ids in hub_model.tokenizer(TEXTS).input_ids]


@pytest.fixture
def t5_model(tmp_path):
    return HubModel.from_name(save_model(tmp_path / "t5", "t5"))


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("forced_prefix", [(), (0,)])
def test_transformers_engine_scores_match_generate(tmp_path, beam, forced_prefix):
    hub_model = HubModel.from_name(save_model(tmp_path / "bart", "bart"))
    engine = TransformersEngine(hub_model, CPU, "fp32", build_single_batch)
    network, eos_id = engine._network, hub_model.tokenizer.eos_token_id
    batch = hub_model.tokenizer(TEXTS, padding=True, return_tensors="pt")
    keywords = {"max_new_tokens": LIMIT + len(forced_prefix)}
    keywords |= {"forced_bos_token_id": forced_prefix[0]} if forced_prefix else {}
    if beam > 1:
        keywords |= {"num_beams": beam, "num_return_sequences": beam}
        keywords |= {"length_penalty": 0.7, "early_stopping": True}
    inputs, lengths = build_inputs(hub_model, forced_prefix), set()
    for eos_bias in range(0, 14, 2):  # so that outputs end early, late and at the limit
        network.final_logits_bias[0, eos_id] = eos_bias
        expected = network.generate(
            **batch, **keywords, output_scores=True, return_dict_in_generate=True
        )
        results = engine.search_hypotheses(inputs, SearchOptions(beam, 0.7, min_len=0), beam)
        hypotheses = [hypothesis for result in results for hypothesis in result]
        assert len(hypotheses) == len(TEXTS) * beam
        for index, hypothesis in enumerate(hypotheses):
            token_ids = [*forced_prefix, *hypothesis.token_ids]
            token_ids += [eos_id] if len(hypothesis.token_ids) < LIMIT else []
            assert expected.sequences[index, 1 : 1 + len(token_ids)].tolist() == token_ids
            if beam > 1:
                expected_score = expected.sequences_scores[index]
            else:
                steps = zip(expected.scores, token_ids, strict=False)
                total = sum(logits[index].log_softmax(0)[token_id] for logits, token_id in steps)
                expected_score = total / len(token_ids) ** 0.7
            assert hypothesis.score == pytest.approx(float(expected_score), abs=1e-4)
            lengths.add(len(hypothesis.token_ids))
    assert {0, LIMIT} < lengths


@pytest.mark.parametrize("may_overflow", [False, True])
def test_int8_weights_use_seven_bits_only_if_cpu_may_overflow(t5_model, monkeypatch, may_overflow):
    quantize_spec, max_magnitudes = engines._quantize_spec, set()

    def record_max_magnitudes(spec, weight_bits):
        quantize_spec(spec, weight_bits)
        variables = spec.variables().items()
        max_magnitudes.update(abs(w).max() for name, w in variables if name.endswith("/weight"))

    monkeypatch.setattr(engines, "_quantize_spec", record_max_magnitudes)
    monkeypatch.setattr(ctranslate2_engine, "can_int8_overflow", lambda: may_overflow)
    engine = load_hub_engine(t5_model, CPU, "auto", build_single_batch)
    assert (engine.name, engine.precision) == ("ctranslate2", "int8")
    assert max_magnitudes == ({63} if may_overflow else set())
    assert len(engine.search_hypotheses(build_inputs(t5_model), SearchOptions())) == len(TEXTS)


@pytest.mark.parametrize("beam", [1, 3])
def test_ctranslate2_returns_empty_hypothesis_for_immediate_eos(tmp_path, beam):
    directory = save_model(tmp_path / "marian", "marian")
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    network.final_logits_bias[0, network.config.eos_token_id] = 20
    network.save_pretrained(directory)
    hub_model = HubModel.from_name(directory)
    engine = load_hub_engine(hub_model, CPU, "fp32", build_single_batch)
    results = engine.search_hypotheses(build_inputs(hub_model), SearchOptions(beam, min_len=0))
    assert engine.name == "ctranslate2"
    assert [result[0].token_ids for result in results] == [[]] * len(TEXTS)
