import json
import shutil

import pytest

transformers = pytest.importorskip("transformers")

from tests.prompting.tiny_model import (  # noqa: E402
    CHAT_TEMPLATE,
    CONTEXT_LENGTH,
    save_causal_model,
)
from trunsum.prompting.client import CachedLanguageModelClient, load_language_model  # noqa: E402
from trunsum.prompting.local import CHUNKED_PREFILL_MODEL_TYPES, LocalModel  # noqa: E402
from trunsum.prompting.postprocess import extract_answer_line  # noqa: E402
from trunsum.prompting.types import ClientConfig, CompletionRequest  # noqa: E402

PROMPTS = ["a", "the river rose in the night " * 12, "བོད་ཀྱི་གསར་འགྱུར།", "market day"]


def extract_valid_line(text):
    return extract_answer_line(text.replace("\ufffd", ""))


def get_completions(model, prompts, max_new_tokens):
    return CachedLanguageModelClient(model, ClientConfig()).get_completions(
        [CompletionRequest(prompt, max_new_tokens) for prompt in prompts]
    )


@pytest.mark.parametrize("model_type", [*CHUNKED_PREFILL_MODEL_TYPES, "gpt2"])
def test_batched_generation_matches_unbatched(tmp_path, model_type):
    template = None if model_type == "gpt2" else CHAT_TEMPLATE
    directory = save_causal_model(tmp_path / "model", model_type, template)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    network = transformers.AutoModelForCausalLM.from_pretrained(directory)
    expected = []
    for prompt in PROMPTS:
        ids = tokenizer(
            f"<|user|>{prompt}<|end|><|bot|>" if template else prompt, return_tensors="pt"
        )
        output_ids = network.generate(**ids, max_new_tokens=12)[0, ids.input_ids.shape[1] :]
        expected.append(extract_valid_line(tokenizer.decode(output_ids, skip_special_tokens=True)))
    transformers.GenerationConfig(do_sample=True, repetition_penalty=9.0).save_pretrained(directory)
    completions = get_completions(
        load_language_model(directory, ClientConfig(), "cpu", "fp32"), PROMPTS, 12
    )
    assert len(set(expected)) > 2
    assert [extract_valid_line(completion.text) for completion in completions] == expected


def test_generation_stops_at_end_of_line(causal_model):
    model = load_language_model(causal_model, ClientConfig(), "cpu", "fp32")
    forced_ids = iter(model._tokenizer("Title:\nRain\nand more").input_ids)

    def force_next_token(_module, _input, logits):
        logits[..., next(forced_ids)] = 1e4

    model._network.lm_head.register_forward_hook(force_next_token)
    assert get_completions(model, ["a", "bc"], 50) == [("Title:\nRain\n", False)] * 2
    assert len(list(forced_ids)) == len("and more")


def test_special_token_in_article_is_encoded_as_text(causal_model):
    model = load_language_model(causal_model, ClientConfig(), "cpu")
    assert model.encode_prompt("a <|end|> b").count(model._tokenizer.eos_token_id) == 1


def test_articles_are_truncated_to_context_length(
    causal_model, run_few_shot, write_records, monkeypatch
):
    sent_prompts, generate_completions = [], LocalModel.generate_completions

    def record_requests(model, requests, on_result):
        sent_prompts.extend(
            (request.prompt, len(model.encode_prompt(request.prompt))) for request in requests
        )
        generate_completions(model, requests, on_result)

    monkeypatch.setattr(LocalModel, "generate_completions", record_requests)
    file = write_records(
        [("བོད་" * 900, "One"), ("short", "Two"), ("long " * 900, "Three"), ("", "")]
    )
    first, second = (run_few_shot(causal_model, file, "--max-new-tokens 8") for _ in range(2))
    assert len(first.lines) == 4 and any(first.lines) and second.lines == first.lines
    assert "truncated the articles in 3 of 3 prompts" in first.log and len(sent_prompts) == 3
    for prompt, token_count in sent_prompts:
        assert CONTEXT_LENGTH - 20 < token_count <= CONTEXT_LENGTH - 8
        assert prompt.startswith("Write a") and prompt.endswith("\nTitle:")
        assert "Content: short\n" in prompt and prompt.count("\nTitle: ") == 2
    assert "line 1: even with its" in run_few_shot(causal_model, file, "--max-new-tokens 500").err


def test_new_weights_change_cache_identity(tmp_path):
    identities = []
    for _ in range(2):
        identities.append(
            load_language_model(save_causal_model(tmp_path), ClientConfig(), "cpu").cache_identity
        )
    assert (
        identities[0]
        != identities[1]
        == load_language_model(str(tmp_path), ClientConfig(), "cpu").cache_identity
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}},
            "cannot load the model",
        ),
        ({"model_type": "bart"}, "not a causal language model"),
        ({"model_type": "xlm-roberta"}, "not a causal language model"),
    ],
)
def test_custom_code_and_non_causal_models_are_rejected(
    causal_model, run_few_shot, write_records, tmp_path, config, cause
):
    directory = shutil.copytree(causal_model, tmp_path / "other")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (directory / "config.json").write_text(json.dumps(config))
    result = run_few_shot(directory, write_records())
    assert cause in result.err and result.err.count("\n") == 1 and not (tmp_path / "ran").exists()
