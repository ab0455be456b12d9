"""What is particular to T5. The tests of import and export also run on it."""

import json
import shutil

import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

import trunsum
from tests.pretrained.test_fine_tuning import PAIRS, prepare_data, run_fine_tuning
from tests.pretrained.test_import import ENGLISH, GERMAN, load_hf_model
from trunsum.data.batching import pad_sequences
from trunsum.errors import UserError
from trunsum.kernels.packing import Packed
from trunsum.models.position_bias import compute_buckets
from trunsum.pretrained.import_model import import_model
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import EOS, LENGTH_TOKENS
from trunsum.tokenization.vocabulary import TASK_TOKENS, Direction, Vocabulary


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("bucket_count", "max_distance"), [(32, 128), (64, 256), (8, 9)])
def test_buckets_match_transformers(bucket_count, max_distance, is_causal):
    offsets = torch.arange(-600, 600)
    expected = T5Attention._relative_position_bucket(
        offsets, not is_causal, bucket_count, max_distance
    )
    buckets = compute_buckets(bucket_count, max_distance, is_causal)
    assert buckets[offsets.clamp(-max_distance, max_distance) + max_distance].equal(expected)


@pytest.mark.parametrize("variant", ["t5", "flan-t5"])
def test_gradients_match_transformers(get_hf_directory, get_imported_directory, variant):
    tokenizer, oracle = load_hf_model(get_hf_directory(variant), variant)
    batch = tokenizer(GERMAN, text_target=ENGLISH, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    oracle(**batch).loss.backward()

    directory = ModelDirectory.read(get_imported_directory(variant))
    network, encode = load_network(directory), directory.vocabulary.encode
    source = Packed.from_padded(pad_sequences([[*ids, EOS] for ids in encode(GERMAN)]))
    previous = Packed.from_padded(pad_sequences([[EOS, *ids] for ids in encode(ENGLISH)]))
    targets = torch.tensor([index for ids in encode(ENGLISH) for index in [*ids, EOS]])
    logits = network.compute_logits(network.decode(source, network.encode(source), previous))
    torch.nn.functional.cross_entropy(logits, targets).backward()
    for side in ("encoder", "decoder"):
        attention = getattr(oracle, side).block[0].layer[0].SelfAttention
        stack = getattr(network, side)
        expected = torch.cat([getattr(attention, name).weight.grad for name in "qkv"])
        torch.testing.assert_close(
            (stack.position_bias.weight.grad, stack.layers[0].self_attn.qkv_proj.weight.grad),
            (attention.relative_attention_bias.weight.grad, expected),
            rtol=1e-3,
            atol=1e-5,
        )


def test_instructions_identify_their_direction(get_imported_directory):
    imported = Vocabulary.load(get_imported_directory("flan-t5"))
    vocabulary = imported.with_languages(["en", "pt", "pt-BR", "tgt"])
    assert vocabulary.with_languages(["en"]) == vocabulary
    text_ids = vocabulary.encode([f"Translate to English: {LENGTH_TOKENS[0]} </s>"])[0]
    assert not {EOS, *vocabulary.control_ids} & {*text_ids}
    for direction in (Direction(t, code) for t in TASK_TOKENS for code in ["en", "pt", "pt-BR"]):
        for length in (None, 40):
            source_ids = vocabulary.build_source_ids(text_ids, direction, length=length)
            assert vocabulary.parse_source_ids(source_ids) == (direction, text_ids)
    assert vocabulary.prompts["translate"] == {
        "en": "Translate to English:",
        "pt": "Translate to Portuguese:",
        "pt-BR": "Translate to Portuguese (pt-BR):",
        "tgt": "Translate to tgt:",
    }


def test_trimming_keeps_instructions(get_imported_directory, tmp_path):
    start, direction = get_imported_directory("flan-t5"), Direction("summarize", "en")
    pieces = []
    for trim in (False, True):
        data = prepare_data(tmp_path / str(trim), start, {("de", "en"): PAIRS[:1]}, trim=trim)
        vocabulary = Vocabulary.load(data)
        pieces.append([vocabulary.token_bytes[i] for i in vocabulary.prompt_ids[direction]])
    assert pieces[0] == pieces[1] and b"".join(pieces[1]) == b" Write a headline in English:"


@pytest.fixture
def unmarked_t5(get_hf_directory, tmp_path_factory):
    """A gated T5 without `task_specific_params`, as FLAN-T5 large and T5 1.1 are."""
    directory = shutil.copytree(get_hf_directory("flan-t5"), tmp_path_factory.mktemp("t5") / "hf")
    config = json.loads((directory / "config.json").read_text()) | {"task_specific_params": None}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def test_t5_without_prefixes_is_reported(unmarked_t5, tmp_path, caplog):
    (unmarked_t5 / "README.md").write_text("# T5 1.1\n\nSee also FLAN-T5.\n")
    import_model(str(unmarked_t5), tmp_path / "model")
    assert not Vocabulary.load(tmp_path / "model").prompts
    assert "declares no task prefix" in caplog.text


@pytest.mark.parametrize(("name", "card"), [("flan-t5-large", ""), ("large", "# Card for FLAN-T5")])
def test_flan_t5_without_task_parameters_gets_prompts(unmarked_t5, tmp_path, name, card):
    original = unmarked_t5.rename(unmarked_t5.with_name(name))
    (original / "README.md").write_text(card)
    _, metadata = import_model(str(original), tmp_path / "model")
    assert metadata.languages_by_task == {
        "summarize": ["en"],
        "translate": ["de", "en", "fr", "ro"],
    }
    with pytest.raises(UserError, match="cannot summarize into de until it is fine-tuned"):
        trunsum.load(tmp_path / "model", "cpu").summarize(GERMAN, to="de")


def test_fp16_is_rejected(get_imported_directory, tmp_path):
    start = get_imported_directory("t5")
    with pytest.raises(UserError, match="overflows in fp16"):
        trunsum.load(start, "cpu", precision="fp16")
    with pytest.raises((UserError, SystemExit), match="overflows in fp16"):
        run_fine_tuning(tmp_path / "data", start, "--fp16")
