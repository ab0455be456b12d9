import json
import re
import shutil

import pytest
import torch
import transformers

import trunsum
from tests.builders import generate_word_pairs
from tests.pretrained.hf_models import LANGUAGE_CODES, T5_VARIANTS, VARIANTS
from trunsum.cli.main import main
from trunsum.data.batching import pad_sequences
from trunsum.decode.request import GenerationRequest, resolve_direction
from trunsum.decode.source_builder import SourceBuilder
from trunsum.errors import UserError
from trunsum.kernels.packing import Packed
from trunsum.pretrained.import_model import import_model
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.text.languages import find_matching_code
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.special_tokens import EOS

GERMAN, ENGLISH = map(list, zip(*generate_word_pairs(8, 7, 2, 6), strict=True))


def load_hf_model(directory, variant):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    if variant in LANGUAGE_CODES:
        tokenizer.src_lang, tokenizer.tgt_lang = LANGUAGE_CODES[variant]
    return tokenizer, transformers.AutoModelForSeq2SeqLM.from_pretrained(directory).eval()


def build_sources(directory, texts, direction):
    builder = SourceBuilder(directory.vocabulary, directory.metadata)
    encoded_texts = directory.vocabulary.encode(texts)
    return [builder.build_source(GenerationRequest(ids, direction)) for ids in encoded_texts]


def add_prefix(texts, variant):
    prefixes = {"marian-multi": ">>eng<< "} | dict.fromkeys(
        ["t5", "flan-t5"], "translate to English: "
    )
    return [prefixes.get(variant, "") + text for text in texts]


@pytest.mark.parametrize("variant", VARIANTS + T5_VARIANTS)
@torch.no_grad()
def test_imported_ids_and_logits_match_transformers(
    get_hf_directory, get_imported_directory, variant
):
    tokenizer, oracle = load_hf_model(get_hf_directory(variant), variant)
    batch = tokenizer(add_prefix(GERMAN, variant), text_target=ENGLISH, padding=True)
    is_token = torch.tensor(batch.labels) != tokenizer.pad_token_id
    batch = {name: torch.tensor(ids) for name, ids in batch.items()}
    expected = oracle(**batch | {"labels": batch["labels"].masked_fill(~is_token, -100)}).logits[
        is_token
    ]

    directory = ModelDirectory.read(get_imported_directory(variant))
    vocabulary, network = directory.vocabulary, load_network(directory)
    direction = resolve_direction(directory.metadata, "translate", "en", "de")
    sources = build_sources(directory, GERMAN, direction)
    forced_prefix = vocabulary.get_forced_prefix_ids(direction.language)
    targets = [
        [*forced_prefix, *ids] for ids in vocabulary.encode_normalized(ENGLISH, as_target=True)
    ]
    model_ids = torch.tensor(vocabulary.model_ids)
    assert model_ids[batch["input_ids"]].equal(pad_sequences(sources))
    assert model_ids[batch["labels"]].equal(pad_sequences([[*ids, EOS] for ids in targets]))

    source, previous = (
        Packed.from_padded(pad_sequences(x)) for x in (sources, [[EOS, *t] for t in targets])
    )
    logits = network.compute_logits(network.decode(source, network.encode(source), previous))
    rows = model_ids[: expected.size(1)]
    torch.testing.assert_close(logits[:, rows], expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(logits.logsumexp(1), expected.logsumexp(1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS + T5_VARIANTS)
@pytest.mark.parametrize(("engine", "options"), [("auto", {}), ("ctranslate2", {"beam": 1})])
def test_imported_outputs_match_transformers_generate(
    get_hf_directory, get_imported_directory, variant, engine, options
):
    tokenizer, oracle = load_hf_model(get_hf_directory(variant), variant)
    model = trunsum.load(
        get_imported_directory(variant),
        "cpu",
        engine=engine,
        precision="fp32" if options else "auto",
    )
    banned = set(model.vocabulary.banned_ids)
    rows = enumerate(model.vocabulary.model_ids[: oracle.config.vocab_size])
    settings = {"num_beams": 1} if options else {}
    forced_id = None
    if variant in LANGUAGE_CODES:
        forced_id = settings["forced_bos_token_id"] = tokenizer(text_target="a").input_ids[0]

    def suppress_banned_tokens(ids, scores):
        scores[:, suppressed if ids.size(1) > 1 or forced_id is None else []] = -torch.inf
        return scores

    suppressed = [row for row, index in rows if index in banned]
    batch = tokenizer(add_prefix(GERMAN, variant), padding=True, return_tensors="pt")
    output_ids = oracle.generate(**batch, **settings, logits_processor=[suppress_banned_tokens])
    model_ids = torch.tensor(model.vocabulary.model_ids)
    expected = [model.vocabulary.decode(ids) for ids in model_ids[output_ids].tolist()]
    assert len(set(expected)) > 2
    assert model.translate(GERMAN, "en", source="de", **options) == expected


@pytest.mark.parametrize("variant", VARIANTS + T5_VARIANTS)
def test_vocabulary_decodes_like_hf_tokenizer(get_hf_directory, get_imported_directory, variant):
    tokenizer, vocabulary = (
        load_hf_model(get_hf_directory(variant), variant)[0],
        ModelDirectory.read(get_imported_directory(variant)).vocabulary,
    )
    for ids in tokenizer(GERMAN).input_ids:
        expected = normalize_text(tokenizer.decode(ids, skip_special_tokens=True))
        assert vocabulary.decode(vocabulary.model_ids[row] for row in ids) == expected
    ids = vocabulary.encode(["Rat </s> <s> en_XX __en__ eng_Latn >>eng<< <mask>"])[0]
    assert EOS not in ids and not {0, *vocabulary.control_ids}.intersection(ids)


def test_iso_codes_resolve_to_model_language_codes(get_imported_directory, caplog):
    metadata = ModelDirectory.read(get_imported_directory("nllb")).metadata
    assert resolve_direction(metadata, "translate", "zh-TW", "de") == (
        "translate",
        "zho_Hant",
        "deu_Latn",
    )
    assert (
        resolve_direction(metadata, "translate", "zh").source == "eng_Latn"
        and "--from" in caplog.text
    )
    with pytest.raises(UserError, match="output language 'bo'; it has: deu_Latn"):
        resolve_direction(metadata, "translate", "bo")
    with pytest.raises(UserError, match="it has: en"):
        trunsum.load(get_imported_directory("marian")).translate(["Rat"], to="fr")


@pytest.mark.parametrize("is_earlier_import", [False, True])
@pytest.mark.parametrize(
    ("variant", "task", "accepted", "rejected"),
    [("bart", "summarize", "en-GB", "de"), ("marian", "translate", "deu", "fr")],
)
def test_unsupported_source_language_is_rejected(
    get_imported_directory, tmp_path, variant, task, accepted, rejected, is_earlier_import
):
    path = shutil.copytree(get_imported_directory(variant), tmp_path / "model")
    if is_earlier_import:
        config = json.loads((path / "config.json").read_text())
        del config["repertoire"]["input_languages"]
        (path / "config.json").write_text(json.dumps(config))
    metadata = ModelDirectory.read(path).metadata
    assert resolve_direction(metadata, task, "en", accepted) == (task, "en", None)
    with pytest.raises(UserError, match=f"source language '{rejected}'"):
        resolve_direction(metadata, task, "en", rejected)


def test_omitted_source_language_is_detected_for_each_text(get_imported_directory):
    model = trunsum.load(get_imported_directory("nllb"), "cpu")
    german = "Der Rat der Stadt hat am Montag für die neue Brücke gestimmt."
    english = "The city council voted for the new bridge on Monday."
    (as_german,), as_english = (
        model.translate([german], "zh", source="de"),
        model.translate([english, "Rat", "", german], "zh", source="en"),
    )
    assert as_german != as_english[-1]
    assert model.translate([german, english, "Rat", ""], "zh") == [as_german, *as_english[:-1]]


def test_model_card_limits_languages(get_hf_directory, tmp_path):
    original = shutil.copytree(get_hf_directory("bart"), tmp_path / "original")
    (original / "README.md").write_text("---\nlanguage:\n- no\n---\n")
    metadata = import_model(str(original), tmp_path / "model").metadata
    assert resolve_direction(metadata, "summarize", None, "nb") == ("summarize", "no", None)
    with pytest.raises(UserError, match="source language 'de'; it has: no"):
        resolve_direction(metadata, "translate", "no", "de")
    for path in (original, get_hf_directory("marian")):
        with pytest.raises(UserError, match="`to` fr is not one of its languages"):
            import_model(str(path), tmp_path / "other", to="fr")


def test_region_subtag_selects_language_variant():
    codes = ["pes_Arab", "prs_Arab"]
    assert [find_matching_code(code, codes) for code in ("fa", "fa-AF", "prs")] == [
        *codes,
        "prs_Arab",
    ]


@torch.no_grad()
def test_encoder_hidden_states_match_transformers(get_hf_directory, get_imported_directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(get_hf_directory("xlm-roberta"))
    batch = tokenizer(GERMAN, padding=True, return_tensors="pt")
    oracle = transformers.AutoModel.from_pretrained(get_hf_directory("xlm-roberta")).eval()
    expected = oracle(**batch, output_hidden_states=True).hidden_states
    for options, layers in (({"decoder": "cino-cum"}, 4), ({"layers": 3}, 3)):
        directory = ModelDirectory.read(get_imported_directory("xlm-roberta", **options))
        ids = pad_sequences([[0, *ids, EOS] for ids in directory.vocabulary.encode(GERMAN)])
        memory = load_network(directory).encode(Packed.from_padded(ids))
        is_token = batch.attention_mask.bool()
        torch.testing.assert_close(memory, expected[layers][is_token], rtol=0, atol=1e-4)
    with pytest.raises(UserError, match="decoder is untrained"):
        trunsum.load(directory.path).summarize(["Rat"])


def test_swcm_decoder_copies_attention_and_feed_forward_weights(get_imported_directory):
    network = load_network(ModelDirectory.read(get_imported_directory("xlm-roberta")))
    encoder, decoder = network.encoder.layers, network.decoder.layers
    assert [layer.has_middle_ffn for layer in decoder] == [True, True, True, False, True]
    for source, copy in zip(
        encoder, [layer for layer in decoder if layer.has_middle_ffn], strict=True
    ):
        cross = torch.cat([copy.encoder_attn.q_proj.weight, copy.encoder_attn.kv_proj.weight])
        for weight in (copy.self_attn.qkv_proj.weight, cross):
            assert weight.equal(source.self_attn.qkv_proj.weight)
        for block in (copy.self_attn, copy.encoder_attn):
            assert block.out_proj.weight.equal(source.self_attn.out_proj.weight)
        assert copy.middle_fc1.bias.equal(source.fc1.bias) and copy.fc1.bias.equal(source.fc1.bias)
        assert copy.middle_fc2.weight.equal(source.fc2.weight)
        assert copy.fc2.weight.equal(source.fc2.weight)
        assert copy.fc2.weight.data_ptr() != source.fc2.weight.data_ptr()
        for norm in (copy.self_attn_layer_norm, copy.encoder_attn_layer_norm):
            assert norm.weight.equal(source.self_attn_layer_norm.weight)
        for norm in (copy.middle_layer_norm, copy.final_layer_norm):
            assert norm.weight.equal(source.final_layer_norm.weight)
    random_decoder = load_network(
        ModelDirectory.read(get_imported_directory("xlm-roberta", decoder="cino-cum"))
    ).decoder
    for layer in (decoder[3], *random_decoder.layers):
        assert not any(layer.fc1.weight.equal(source.fc1.weight) for source in encoder)


@pytest.mark.parametrize(("variant", "expected"), [("bart", True), ("xlm-roberta", False)])
def test_is_imported_flag_survives_serialization(get_hf_directory, tmp_path, variant, expected):
    metadata = import_model(str(get_hf_directory(variant)), tmp_path / "model").metadata
    assert metadata.is_imported is expected
    assert ModelDirectory.read(tmp_path / "model").metadata == metadata


def test_import_does_not_overwrite_trained_model(get_hf_directory, model_directory, tmp_path):
    trained = shutil.copytree(model_directory, tmp_path / "model")
    with pytest.raises(UserError, match="holds a trained model"):
        import_model(str(get_hf_directory("bart")), trained)


def test_mbart_start_token_defaults_to_eos(get_hf_directory, tmp_path):
    directory = shutil.copytree(get_hf_directory("mbart50"), tmp_path / "changed")
    for path in (directory / "config.json", directory / "generation_config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"decoder_start_token_id": None}))
    assert import_model(str(directory), tmp_path / "model").network.config.start_token == EOS


def test_missing_language_is_reported(get_hf_directory, tmp_path):
    with pytest.raises(UserError, match="`to` bo is not one of its languages: deu_Latn"):
        import_model(str(get_hf_directory("nllb")), tmp_path / "model", to="bo")
    directory = shutil.copytree(get_hf_directory("nllb"), tmp_path / "changed")
    for path in directory.glob("tokenizer*.json"):
        path.write_text(re.sub(r"([a-z]{3})_(Latn|Han[st])", r"\1\2", path.read_text()))
    with pytest.raises(UserError, match="has no token for eng"):
        import_model(str(directory), tmp_path / "model")


def test_import_command_writes_usable_model(get_hf_directory, tmp_path, capsys):
    assert main(["import", str(get_hf_directory("marian")), "-o", str(tmp_path / "model")]) == 0
    assert "translate into en" in capsys.readouterr().out
    (tmp_path / "in.txt").write_text("Rat Stadt\n\n")
    assert main(["translate", str(tmp_path / "model"), str(tmp_path / "in.txt"), "--to", "en"]) == 0
    assert [bool(line) for line in capsys.readouterr().out.splitlines()] == [True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "pegasus"}, "a pegasus model, and not one of: BART"),
        ({"activation_function": "mish"}, "activation, mish"),
        ({"encoder_layers": 3}, "weights lack model.encoder.layers.2"),
        ("tokenizer.json", "no tokenizer files"),
        ("model.safetensors", "cannot load"),
    ],
)
def test_unsupported_model_is_rejected_with_reason(get_hf_directory, tmp_path, change, message):
    directory = shutil.copytree(get_hf_directory("bart"), tmp_path / "changed")
    if isinstance(change, str):
        (directory / change).unlink()
    else:
        config = json.loads((directory / "config.json").read_text())
        (directory / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UserError, match=message):
        import_model(str(directory), tmp_path / "model")
    assert not (tmp_path / "model").exists()
