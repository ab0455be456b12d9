import json
import re
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

import trunsum
from tests.builders import generate_word_pairs
from tests.commands import QUICK_LEARNING_FLAGS
from tests.pretrained.hf_models import LANGUAGE_CODES, T5_VARIANTS, VARIANTS
from tests.pretrained.test_fine_tuning import (
    EDGE_CASE_TEXTS,
    PAIRS,
    TIBETAN,
    prepare_data,
    run_fine_tuning,
)
from tests.pretrained.test_import import (
    ENGLISH,
    GERMAN,
    add_prefix,
    build_sources,
    load_hf_model,
)
from trunsum.cli.main import main
from trunsum.data.batching import pad_sequences
from trunsum.data.prepared import PreparedData
from trunsum.decode.request import resolve_direction
from trunsum.errors import UserError
from trunsum.kernels.packing import Packed
from trunsum.models.transformer import Transformer
from trunsum.pretrained.export_model import export_hf
from trunsum.pretrained.export_tokenizer import _build_subword_model, _ExtensionPieces
from trunsum.pretrained.import_model import import_model
from trunsum.serialization.checkpoints import (
    LoadedModel,
    export_checkpoints,
    load_network,
    write_model,
)
from trunsum.serialization.metadata import ModelMetadata
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.special_tokens import EOS
from trunsum.training.initialization import transfer_weights

ONE_DIRECTION = {("de", "en"): [*generate_word_pairs(20, 0), ("Rat，Stadt", "council，city")]}
TWO_DIRECTIONS = ONE_DIRECTION | {("bo", "bo"): [(text, text) for text in TIBETAN * 9]}
UNSEEN_TEXTS = [
    "ལྷ་ཀྱི་རྒྱུས་གསར། ས་ལོ",
    "Zug(བོད), ས",
    " Rat\r\n\tStadt\ufeff ",
    "Bru\u0308cke",
    "Rat " * 99,
]
TEXTS = [
    *GERMAN,
    *TIBETAN,
    *UNSEEN_TEXTS,
    *(text for text in EDGE_CASE_TEXTS if not re.search("[<▁]", text)),
]


def build_fine_tuned_model(directory, start, corpora, pointer=False, **options):
    """Return the result of fine-tuning for zero updates, without fairseq's start-up time."""
    data, start = (
        PreparedData(prepare_data(directory, start, corpora, **options)),
        ModelDirectory.read(start),
    )
    torch.manual_seed(0)
    network = Transformer(replace(start.config, vocab_size=len(data.vocabulary), pointer=pointer))
    transfer_weights(start, network, data.vocabulary)
    metadata = ModelMetadata.from_prepared_data(data, "train", (60, 48), False)
    metadata = replace(metadata, output_limits={"translate": [0, 8]})
    write_model(LoadedModel(network, metadata), data.vocabulary, directory / "model")
    return directory / "model"


def remove_invalid_characters(texts):
    """A random model emits partial characters, which only transformers decodes as U+FFFD."""
    return [normalize_text(text.replace("\ufffd", "")) for text in texts]


def read_example(directory, text):
    """Return the Python code of the card in `directory`, with `text` as its input."""
    code = (directory / "README.md").read_text().split("```python")[1].split("```")[0]
    return re.sub(r"(?m)^text = .*", lambda _: f"text = {text!r}", code)


def export_and_load(model, directory):
    export_hf(model, directory)
    network, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        directory, output_loading_info=True
    )
    assert not any(report.values())
    return transformers.AutoTokenizer.from_pretrained(directory), network


@pytest.fixture
def get_initial_directory(get_hf_directory, get_imported_directory, tmp_path):
    def import_variant(variant):
        if variant != "cino-cum":
            return get_imported_directory(variant)
        encoder = shutil.copytree(get_hf_directory("xlm-roberta"), tmp_path / "encoder")
        config = json.loads((encoder / "config.json").read_text()) | {"layer_norm_eps": 1e-5}
        (encoder / "config.json").write_text(json.dumps(config))
        import_model(str(encoder), tmp_path / "start", decoder=variant)
        return tmp_path / "start"

    return import_variant


@pytest.mark.parametrize("variant", VARIANTS + T5_VARIANTS)
def test_import_and_export_round_trip_is_lossless(
    get_hf_directory, get_imported_directory, tmp_path, variant
):
    _, network = export_and_load(get_imported_directory(variant), tmp_path / "hf")
    tokenizer, (original_tokenizer, original_network) = (
        load_hf_model(tmp_path / "hf", variant)[0],
        load_hf_model(get_hf_directory(variant), variant),
    )
    torch.testing.assert_close(network.state_dict(), original_network.state_dict(), rtol=0, atol=0)
    texts = {"text": add_prefix(GERMAN, variant), "text_target": ENGLISH, "padding": True}
    batch = tokenizer(**texts, return_tensors="pt")
    assert tokenizer(**texts) == original_tokenizer(**texts)
    assert network(**batch).logits.equal(original_network(**batch).logits)

    labels = batch.pop("labels")
    forced_token_options = (
        {"forced_bos_token_id": int(labels[0, 0])} if variant in LANGUAGE_CODES else {}
    )
    output_ids = tokenizer.decode(
        network.generate(**batch, **forced_token_options), skip_special_tokens=True
    )
    model = trunsum.load(get_imported_directory(variant), "cpu", engine="torch")
    assert remove_invalid_characters(output_ids) == model.translate(GERMAN, "en", source="de")


@pytest.mark.parametrize(
    ("variant", "corpora"),
    [
        *((variant, TWO_DIRECTIONS) for variant in [*VARIANTS, "t5", "flan-t5", "cino-cum"]),
        ("bart", ONE_DIRECTION),
        ("mbart50", ONE_DIRECTION),
        ("flan-t5", ONE_DIRECTION),
    ],
)
@torch.no_grad()
def test_exported_ids_logits_and_outputs_match_trunsum(
    get_initial_directory, tmp_path, variant, corpora
):
    path = build_fine_tuned_model(tmp_path, get_initial_directory(variant), corpora)
    tokenizer, network = export_and_load(path, tmp_path / "hf")
    directory, model = ModelDirectory.read(path), trunsum.load(path, "cpu", engine="torch")
    vocabulary, trunsum_network = directory.vocabulary, load_network(directory)
    ids = torch.tensor([*dict.fromkeys([*vocabulary.model_ids, *range(len(vocabulary))])])
    assert len(tokenizer) == len(ids) == network.config.vocab_size
    for source, target in corpora:
        name = (
            f"translation_{source}_to_{target}"
            if variant in LANGUAGE_CODES
            else f"translation_to_{target}"
        )
        request = network.config.task_specific_params[name]
        assert bool(request["prefix"]) == (corpora is TWO_DIRECTIONS)
        texts = [request["prefix"] + text for text in TEXTS]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        direction = resolve_direction(directory.metadata, "translate", target, source)
        sources = build_sources(directory, TEXTS, direction)
        assert ids[batch.input_ids].tolist() == pad_sequences(sources).tolist()
        decoded = tokenizer.decode(tokenizer(texts).input_ids, skip_special_tokens=True)
        prompt = vocabulary.prompts.get("translate", {}).get(target, "")
        assert decoded == [normalize_text(f"{prompt} {text}") for text in TEXTS]

    previous = torch.randint(5, 50, (len(TEXTS), 4), generator=torch.manual_seed(0))
    previous[:, 0] = network.config.decoder_start_token_id
    logits = network(**batch, decoder_input_ids=previous).logits.flatten(0, 1)
    packed_sources = Packed.from_padded(pad_sequences(sources))
    previous = Packed.from_padded(ids[previous].index_fill(1, torch.tensor([0]), EOS))
    expected = trunsum_network.compute_logits(
        trunsum_network.decode(packed_sources, trunsum_network.encode(packed_sources), previous)
    )
    torch.testing.assert_close(logits, expected[:, ids], rtol=0, atol=1e-4)

    forced_token_options = (
        {"forced_bos_token_id": request["forced_bos_token_id"]} if corpora is TWO_DIRECTIONS else {}
    )
    german_batch = {name: rows[: len(GERMAN)] for name, rows in batch.items()}
    output_ids = ids[network.generate(**german_batch, **forced_token_options, num_beams=1)].tolist()
    expected = model.translate(GERMAN, target, source=source, beam=1)
    assert list(map(vocabulary.decode, output_ids)) == expected and any(expected)


def test_marian_target_pieces_do_not_segment_sources():
    original = {"vocab": [("▁", -2.0), ("a", -2.0), ("o", -2.0), ("▁a", -1.0)]}
    tokens = ["<unk>", "▁", "a", "o", "▁a", "ç", "▁aço", "ço"]
    model = _build_subword_model(original, tokens, _ExtensionPieces("", []), is_byte_level=False)
    assert [token.value for token in model.tokenize("▁aço")] == ["▁a", "ç", "o"]


def test_readme_example_reproduces_training_targets(get_imported_directory, tmp_path, capsys):
    german, english = map(list, zip(*PAIRS, strict=True))
    corpora = {("de", "en"): PAIRS, ("de", "bo"): list(zip(german, TIBETAN, strict=True))}
    data = prepare_data(tmp_path, get_imported_directory("mbart50"), corpora)
    run_fine_tuning(
        data,
        get_imported_directory("mbart50"),
        f"{QUICK_LEARNING_FLAGS} --max-update 100 --dropout 0",
    )
    export_checkpoints([tmp_path / "checkpoint_last.pt"], data, tmp_path / "model")
    capsys.readouterr()
    assert main(["export-hf", str(tmp_path / "model"), "-o", str(tmp_path / "hf")]) == 0
    readme = (tmp_path / "hf" / "README.md").read_text()
    code = read_example(tmp_path / "hf", german[0])
    assert "translation_de_to_en `<2en>`" in readme
    assert "translation_de_to_en `<2en>`" in capsys.readouterr().out
    for language, expected in (("bo", TIBETAN[0]), ("en", english[0])):
        namespace = {}
        exec(code.replace("to_bo", f"to_{language}"), namespace)
        assert capsys.readouterr().out == f"{expected}\n"
    assert namespace["model"].generation_config.num_beams == 5  # the original's is 3
    assert namespace["model"].generation_config.min_length == 3


def test_special_token_in_text_is_encoded_as_text(get_imported_directory, tmp_path):
    tokenizer, _ = export_and_load(
        build_fine_tuned_model(tmp_path, get_imported_directory("bart"), ONE_DIRECTION),
        tmp_path / "hf",
    )
    ids = tokenizer(text := "Rat </s> <Summary> Zug").input_ids
    assert tokenizer.convert_ids_to_tokens(ids[:3]) == ["<s>", "<Trans>", "<2en>"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == text


def test_unsupported_model_is_rejected_with_reason(get_imported_directory, tmp_path):
    cino = get_imported_directory("xlm-roberta", decoder="cino-cum")
    model_with_refiner = shutil.copytree(get_imported_directory("bart"), tmp_path / "refining")
    shutil.copytree(get_imported_directory("bart"), model_with_refiner / "refiner")
    causes = {
        "swcm": get_imported_directory("xlm-roberta"),
        "untrained": cino,
        "epsilon of 0.01": build_fine_tuned_model(tmp_path / "epsilon", cino, ONE_DIRECTION),
        "separate refiner": model_with_refiner,
        "no pointer": build_fine_tuned_model(
            tmp_path / "pointer", get_imported_directory("bart"), ONE_DIRECTION, pointer=True
        ),
        "without --trim": build_fine_tuned_model(
            tmp_path / "trim", get_imported_directory("bart"), ONE_DIRECTION, trim=True
        ),
    }
    for cause, model in causes.items():
        with pytest.raises(UserError, match=cause):
            export_hf(model, tmp_path / "hf")
    assert not list(tmp_path.glob("hf*"))


@pytest.mark.parametrize("command", [["export-hf"], ["export", "--format", "ctranslate2"]])
def test_card_example_of_own_architecture_matches_trunsum(
    model_directory, tmp_path, capsys, command
):
    assert main([*command, str(model_directory), "-o", str(tmp_path / "out")]) == 0
    model = trunsum.load(model_directory, "cpu", engine="torch")
    task, (language, *_) = next(iter(model.metadata.languages_by_task.items()))
    capsys.readouterr()
    exec(read_example(tmp_path / "out", "Rat Stadt Zug"), {})
    (expected,) = getattr(model, task)(["Rat Stadt Zug"], to=language)
    assert expected and capsys.readouterr().out == f"{expected}\n"


def test_trimmed_unigram_vocabulary_is_exported(get_imported_directory, tmp_path):
    start = get_imported_directory("flan-t5")
    path = build_fine_tuned_model(tmp_path, start, {("de", "en"): PAIRS[:2]}, trim=True)
    tokenizer, _ = export_and_load(path, tmp_path / "hf")
    directory, (text, _) = ModelDirectory.read(path), PAIRS[0]
    assert directory.vocabulary.is_trimmed
    direction = resolve_direction(directory.metadata, "translate", "en")
    assert [tokenizer(text).input_ids] == build_sources(directory, [text], direction)
    for text in TEXTS:
        decoded = tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True)
        assert decoded == normalize_text(f"Translate to English: {text}")


def test_architecture_without_equivalent_is_rejected(model_directory, tmp_path):
    directory = ModelDirectory.read(model_directory)
    network = Transformer(replace(directory.config, layernorm_embedding=True))
    write_model(LoadedModel(network, directory.metadata), directory.vocabulary, tmp_path / "model")
    with pytest.raises(UserError, match="no model with its combination"):
        export_hf(tmp_path / "model", tmp_path / "hf")


def test_language_suffix_requires_one_source_language(get_hf_directory, tmp_path):
    legacy = shutil.copytree(get_hf_directory("nllb"), tmp_path / "legacy")
    config = json.loads((legacy / "tokenizer_config.json").read_text())
    (legacy / "tokenizer_config.json").write_text(json.dumps(config | {"legacy_behaviour": True}))
    import_model(str(legacy), tmp_path / "start")
    export_hf(
        build_fine_tuned_model(tmp_path / "one", tmp_path / "start", ONE_DIRECTION), tmp_path / "hf"
    )
    with pytest.raises(UserError, match="one source language"):
        export_hf(
            build_fine_tuned_model(tmp_path / "two", tmp_path / "start", TWO_DIRECTIONS),
            tmp_path / "hf",
        )


def test_mismatched_tokenizer_is_rejected(get_hf_directory, tmp_path):
    changed = shutil.copytree(get_hf_directory("bart"), tmp_path / "changed")
    tokenizer = transformers.AutoTokenizer.from_pretrained(changed).backend_tokenizer
    description = json.loads(tokenizer.to_str())
    description["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [description["pre_tokenizer"] | {"add_prefix_space": True}],
    }
    (changed / "tokenizer.json").write_text(json.dumps(description))
    config = json.loads((changed / "tokenizer_config.json").read_text())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (changed / "tokenizer_config.json").write_text(json.dumps(config))
    import_model(str(changed), tmp_path / "start")
    with pytest.raises(UserError, match="words differently from trunsum"):
        export_hf(
            build_fine_tuned_model(tmp_path, tmp_path / "start", ONE_DIRECTION), tmp_path / "hf"
        )
    assert not list(tmp_path.glob("hf*"))


def test_export_overwrites_only_earlier_export(get_hf_directory, get_imported_directory, tmp_path):
    export_hf(get_imported_directory("marian"), tmp_path / "hf")
    export_hf(get_imported_directory("bart"), tmp_path / "hf")
    assert not (tmp_path / "hf" / "source.spm").exists()
    (tmp_path / "hf" / "notes.txt").write_text("mine")
    for directory in (tmp_path / "hf", get_hf_directory("bart"), get_imported_directory("bart")):
        with pytest.raises(UserError, match="did not write"):
            export_hf(get_imported_directory("bart"), directory)
