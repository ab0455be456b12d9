"""Generation on each engine, in each precision that a CPU defaults to."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import trunsum
from tests.builders import WORDS, build_model_config, generate_word_pairs
from trunsum.decode.ctranslate2_engine import CTranslate2Engine
from trunsum.decode.engine import SearchOptions
from trunsum.decode.request import GenerationRequest, GenerationWarning
from trunsum.kernels.packing import Packed
from trunsum.models.transformer import Transformer
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import EOS
from trunsum.tokenization.vocabulary import Direction

pytest.importorskip("ctranslate2")

TEXTS = [source for source, _ in generate_word_pairs(40, 7, 1, 20)]


@pytest.fixture(params=["torch fp32", "ctranslate2 fp32", "ctranslate2 int8"])
def load_model(request):
    engine, precision = request.param.split()
    return lambda directory: trunsum.load(directory, "cpu", engine=engine, precision=precision)


@pytest.fixture
def write_random_model(model_directory, tmp_path):
    """Return a function that writes a model with random weights and these model flags."""

    def write_model(**flags):
        directory = ModelDirectory.read(model_directory)
        config = build_model_config(len(directory.vocabulary), **flags)
        directory = replace(directory, path=tmp_path / "model", config=config)
        state = Transformer(config).state_dict()
        # Noise, or norms and biases would all be alike and could be swapped unnoticed.
        noisy = {name: w + 0.1 * torch.randn(w.shape) for name, w in state.items()}
        del noisy["decoder.embed_tokens.weight"], noisy["decoder.output_projection.weight"]
        directory.write({name: weight.numpy() for name, weight in noisy.items()})
        return directory

    return write_model


@pytest.fixture
def write_constant_model(write_random_model):
    """Return a function that writes a model with the same symbol logits at every step."""

    def write_model(logits):
        directory = write_random_model()
        weights = directory.read_weights()
        weights["decoder.layer_norm.weight"][:] = 0
        weights["decoder.layer_norm.bias"] = np.eye(32, dtype=np.float32)[0]
        column = weights["encoder.embed_tokens.weight"][:, 0]
        column[:], column[EOS] = -20, -40
        for symbol, logit in logits.items():
            column[directory.vocabulary.symbols.index(symbol)] = logit
        directory.write(weights)
        return directory.path

    return write_model


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"encoder_normalize_before": False, "activation_fn": "gelu", "decoder_layers": 1},
        {"decoder_normalize_before": False, "activation_fn": "swish", "encoder_learned_pos": True},
        {"decoder_learned_pos": True, "layernorm_embedding": True, "activation_fn": "tanh"},
        {"no_token_positional_embeddings": True, "no_scale_embedding": True},
        {"decoder_attention_heads": 2, "decoder_ffn_embed_dim": 24},
        {"encoder_embed_dim": 33, "encoder_attention_heads": 3, "decoder_attention_heads": 1},
        {"activation_fn": "gelu_accurate", "max_source_positions": 9, "max_target_positions": 6},
    ],
)
def test_ctranslate2_log_probs_match_torch(write_random_model, flags):
    directory = write_random_model(**flags)
    source, target = [40, 9, 77, 12, 90, 31, 8, 60, EOS], [50, 7, 63, 21, 33]
    translator = CTranslate2Engine.from_directory(directory, "cpu", "fp32")._translator
    (scored,) = translator.score_batch([list(map(str, source))], [list(map(str, target))])

    network = load_network(directory)
    text, previous = (Packed.from_padded(torch.tensor([ids])) for ids in (source, [EOS, *target]))
    log_probs = network.compute_logits(
        network.decode(text, network.encode(text), previous)
    ).log_softmax(1)
    assert scored.log_probs == pytest.approx(log_probs[range(6), [*target, EOS]].tolist(), abs=2e-5)


@pytest.mark.parametrize("options", [{}, {"beam": 1}, {"beam": 3, "lenpen": 0.5}, {"lenpen": 0}])
def test_engine_outputs_match_in_fp32(model_directory, options):
    torch_outputs = trunsum.load(model_directory, engine="torch").translate(TEXTS, **options)
    model = trunsum.load(model_directory, "cpu", engine="ctranslate2", precision="fp32")
    ct2_outputs = model.translate(TEXTS, **options)
    # They score an output that runs into its limit differently; such a one is at least 32 tokens.
    complete = [i for i, ids in enumerate(model.vocabulary.encode(ct2_outputs)) if len(ids) < 32]
    assert [ct2_outputs[i] for i in complete] == [torch_outputs[i] for i in complete]
    assert len({torch_outputs[i] for i in complete}) > 25


def test_batch_preserves_order_and_empty_lines(load_model, model_directory):
    model, texts = (
        load_model(model_directory),
        ["", *TEXTS[:16], " ", "Markt " * 5000, *TEXTS[16:20]],
    )
    for generate in (model.translate, model.summarize):
        outputs = generate(texts)
        assert outputs == [generate([text])[0] for text in texts]
        assert list(map(bool, outputs)) == [bool(text.strip()) for text in texts]


def test_output_limit_depends_on_source_length(load_model, write_constant_model):
    model = load_model(write_constant_model({"▁city": 0}))
    lengths = [len(ids) + 3 for ids in model.vocabulary.encode(TEXTS)]
    limits = [model.metadata.get_output_limit("translate", length) for length in lengths]
    assert len(set(limits)) > 1
    assert [len(line.split()) for line in model.translate(TEXTS)] == limits


@pytest.mark.parametrize("beam", [1, 5])
def test_output_limit_overrides_min_len(load_model, write_constant_model, beam):
    model = load_model(write_constant_model({"</s>": 5, "▁city": 0}))
    limit = model.metadata.get_output_limit("summarize", 4)
    for min_len, words in [(0, 0), (1, 1), (4, 4), (999, limit)]:
        (line,) = model.summarize(["city"], min_len=min_len, beam=beam, lenpen=0.5)
        assert line.split() == ["city"] * words


def test_min_output_tokens_keeps_the_scores_of_unlikely_tokens(load_model, write_constant_model):
    model = load_model(write_constant_model({"</s>": 5, "▁city": 0}))
    direction = Direction("summarize", "en")
    requests = [GenerationRequest([9], direction, min_output_tokens=count) for count in (7, 4)]
    results = model.generator.generate_results(requests, SearchOptions(lenpen=0, min_len=0))
    assert [result.output.split() for result in results] == [["city"] * 7, ["city"] * 4]
    scores = [result.hypotheses[0].score for result in results]
    assert scores == pytest.approx([-5 * 7, -5 * 4], rel=0.05)


@pytest.mark.parametrize("beam", [1, 5])
def test_search_never_emits_line_breaks_or_control_tokens(load_model, write_constant_model, beam):
    preferred_symbols = "<0x0A> <0x0D> <0x09> <Trans> <Summary> <2en> <pad> <s> <unk>"
    model = load_model(
        write_constant_model(dict.fromkeys(preferred_symbols.split(), 9) | {"▁city": 0})
    )
    limit = model.metadata.get_output_limit("summarize", 4)
    assert model.summarize(["vote"], beam=beam) == [" ".join(["city"] * limit)]


@pytest.mark.parametrize("beam", [1, 5])
def test_no_repeat_ngram_size_blocks_repeated_trigrams(load_model, write_constant_model, beam):
    model = load_model(
        write_constant_model({f"▁{word}": -rank for rank, word in enumerate(WORDS.values())})
    )
    words = model.summarize(["vote"], no_repeat_ngram_size=3, beam=beam)[0].split()
    trigrams = [tuple(words[i : i + 3]) for i in range(len(words) - 2)]
    assert len(set(trigrams)) == len(trigrams) > 15 and ("council",) * 3 in trigrams


def test_non_finite_scores_raise_error(load_model, write_random_model):
    directory = write_random_model()
    directory.write(
        directory.read_weights() | {"decoder.layers.0.fc2.bias": np.full(32, np.nan, "float32")}
    )
    with pytest.raises(trunsum.UserError, match="not finite"):
        load_model(directory.path).summarize(["vote"])


def test_auto_engine_falls_back_to_torch(model_directory, write_random_model):
    def sample_outputs(**settings):
        model = trunsum.load(model_directory, "cpu", **settings)
        model.translate(TEXTS[:1], temperature=2)
        torch.manual_seed(1)
        return model.translate(TEXTS, sampling=True)

    assert sample_outputs() == sample_outputs(engine="torch")
    assert sample_outputs(precision="int8") == sample_outputs(engine="torch", precision="int8")
    with pytest.raises(trunsum.UserError, match="need the torch engine"):
        sample_outputs(engine="ctranslate2")

    half = trunsum.load(model_directory, "cpu", precision="bf16")
    assert (half.engine, half.precision) == ("torch", "bf16") and half.translate(TEXTS[:1])[0]
    directory = write_random_model(activation_fn="relu_squared").path
    assert trunsum.load(directory).engine == "torch"
    with pytest.raises(trunsum.UserError, match="has no --activation-fn relu_squared"):
        trunsum.load(directory, engine="ctranslate2")


def test_torch_engine_defaults_to_int8_only_as_fallback(write_random_model):
    path = write_random_model(activation_fn="relu_squared", decoder_ffn_embed_dim=4096).path
    assert trunsum.load(path, "cpu").precision == "int8"
    assert trunsum.load(path, "cpu", engine="torch").precision == "fp32"


def test_torch_workers_match_one_thread(model_directory):
    model, thread_count = trunsum.load(model_directory, engine="torch"), torch.get_num_threads()
    options, outputs = {"beam": 8, "sampling": True, "seed": 1}, []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            outputs.append(model.translate(TEXTS, **options))
            assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == count
    finally:
        torch.set_num_threads(thread_count)
    assert outputs[0] == outputs[1]


def test_model_loads_without_ctranslate2(model_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    model = trunsum.load(model_directory)
    assert (model.engine, model.precision) == ("torch", "fp32") and model.translate(["Rat"])[0]
    with pytest.raises(trunsum.UserError, match="CTranslate2 cannot be imported"):
        trunsum.load(model_directory, engine="ctranslate2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"engine": "onnx"}, "'onnx' is not one of: auto, ctranslate2, torch"),
        ({"precision": "int4"}, "'int4' is not one of"),
        ({"device": "meta", "precision": "int8"}, "device 'meta', and the torch .* no int8"),
        ({"engine": "ctranslate2", "device": "cuda:99"}, "cannot run fp32 on cuda:99"),
        ({"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
    ],
)
def test_invalid_engine_settings_raise_error(model_directory, settings, message):
    with pytest.raises(trunsum.UserError, match=message):
        trunsum.load(model_directory, **settings)


def test_cpu_defaults_to_int8_without_importing_torch(model_directory):
    script = (
        "import sys, trunsum; from trunsum.cli.main import main; path = sys.argv[1];"
        "main(['translate', path, '--device', 'cpu']); model = trunsum.load(path, 'cpu');"
        "print(model.engine, model.precision, 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, model_directory]
    output = subprocess.check_output(command, input="Rat Stadt\n", text=True).splitlines()
    assert output[0] and output[1:] == ["ctranslate2 int8 False"]


def test_results_have_ranked_hypotheses_and_warnings(load_model, model_directory):
    model = load_model(model_directory)
    texts = model.vocabulary.encode(["city storm vote river", "", "market " * 5000])
    requests = [GenerationRequest(ids, Direction("summarize", "en")) for ids in texts]
    short, empty, long = model.generator.generate_results(requests, SearchOptions(), nbest=3)
    scores = [hypothesis.score for hypothesis in short.hypotheses]
    assert scores == sorted(scores, reverse=True) and len(set(short.outputs)) == 3 and scores[0] < 0
    assert short.output == model.summarize(["city storm vote river"])[0]
    assert empty.outputs == [""]
    truncated = [GenerationWarning.SOURCE_TRUNCATED in r.warnings for r in (short, empty, long)]
    assert truncated == [False, False, True]


def test_threads_share_one_model(load_model, model_directory):
    model, chunks = load_model(model_directory), [TEXTS[start::8] for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(model.translate, chunks))
    assert outputs == list(map(model.translate, chunks))
