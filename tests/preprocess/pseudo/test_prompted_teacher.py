import pytest

from tests.preprocess.pseudo.scripted import PAIRS
from tests.prompting.fixtures import causal_model, isolated_environment, server  # noqa: F401
from tests.prompting.server import build_completion_response
from trunsum.decode.request import GenerationWarning
from trunsum.prompting.types import ClientConfig
from trunsum_preprocess.pseudo.direction import TeacherJob
from trunsum_preprocess.pseudo.settings import Settings
from trunsum_preprocess.pseudo.teachers import load_teacher

# ruff: noqa: F811
API_KEY = "sk-made-up-0123456789"


def respond_with_two_words(call):
    return build_completion_response("**Title:** " + " ".join(call.text.split()[:2]))


@pytest.fixture
def translate_texts(server):
    def run_teacher(texts, **client_config):
        job, config = TeacherJob("translate", "en", "de"), ClientConfig(server.url, **client_config)
        teacher = load_teacher("big", job, Settings(), None, config)
        return [result.output for result in teacher.generate_results(texts)]

    server.reply = lambda call: build_completion_response(f"Translation: {call.text.swapcase()}")
    return run_teacher


def test_endpoint_run_resumes_within_chunk(run_pseudo, server, monkeypatch):
    monkeypatch.setenv("TRUNSUM_API_KEY", API_KEY)
    flags = f"news --endpoint {server.url}?token=swordfish1 --chunk-size 10 --concurrency 1"
    server.reply = lambda call: (
        (401, API_KEY) if len(server.calls) == 15 else respond_with_two_words(call)
    )
    failed = run_pseudo(flags, "big")
    assert failed.status == 1 and "401" in failed.err
    result = run_pseudo(flags, "big")
    assert len(server.calls) == len(PAIRS) + 1 and "in English" in server.calls[0].prompt
    assert result.pairs == [{"source": s, "target": " ".join(t.split()[:2])} for s, t in PAIRS]
    assert result.record["teacher"] == {"name": "big", "endpoint": server.url, "body": None}
    assert "{text}" in result.record["runtime"]["teacher"]["prompt"]
    stored_text = failed.err + "".join(path.read_text() for path in result.directory.iterdir())
    assert API_KEY not in stored_text and "swordfish" not in stored_text
    assert "the teacher has changed" in run_pseudo(f"{flags} --endpoint {server.url}/b", "big").err


def test_custom_prompt_and_max_characters_are_applied(run_pseudo, server):
    flags = f"titles --drafts --endpoint {server.url} --max-characters 4"
    assert run_pseudo(f"{flags} --prompt 'In {{language}}:'", "big").status == 0
    assert {call.prompt for call in server.calls} == {"In English:\n\nitem", "In English:\n\nloop"}
    assert "greedily" in run_pseudo(f"{flags} --beam 3", "big", "other").err


def test_translation_splits_sentences_without_loss(translate_texts, server):
    texts = ['"Go home." Then he left. Go ' + "market river " * 400 + "vote", "", "Then he left."]
    assert translate_texts(texts) == [text.swapcase() for text in texts]
    assert [call.text for call in server.calls].count("Then he left.") == 1
    assert "from English into German" in server.calls[0].prompt


def test_untranslatable_segments_and_paragraph_breaks_are_stored(run_pseudo, manifest, server):
    copied = "https://example.org/a/very/long/path/to/the/council/minutes\n\n12 345 678 901"
    manifest(titles={"train": [(f"The council voted.\r\n\r\n{copied}", "Vote"), (copied, "URL")]})
    server.reply = lambda _: build_completion_response("市议会进行了表决。")
    result = run_pseudo(f"titles --to zh --endpoint {server.url}", "big")
    assert [call.text for call in server.calls] == ["The council voted."]
    assert result.pairs == [{"source": f"市议会进行了表决。\n\n{copied}", "target": "Vote"}]
    assert [record["reason"] for record in result.dropped] == ["untranslated"]


@pytest.mark.parametrize(
    "reply", [build_completion_response("so so so", "length"), (400, "refused")]
)
def test_translation_with_missing_sentence_is_empty(translate_texts, server, caplog, reply):
    server.reply = lambda call: reply if "Bad" in call.text else build_completion_response("Gut.")
    assert translate_texts(["Good one. Bad one.", "Good one."], allow_empty=True) == ["", "Gut."]
    assert "1 of 2 translations count as empty" in caplog.text


def test_results_report_output_limit(server):
    server.reply = lambda call: build_completion_response("Rain", call.text)
    job = TeacherJob("summarize", "en", "en")
    teacher = load_teacher("big", job, Settings(), None, ClientConfig(server.url))
    results = teacher.generate_results(["stop", "length", " "])
    assert [(result.output, result.warnings) for result in results] == [
        ("Rain", GenerationWarning.NONE),
        ("Rain", GenerationWarning.OUTPUT_LIMIT_REACHED),
        ("", GenerationWarning.NONE),
    ]


def test_summary_cut_at_default_limit_is_dropped(run_pseudo, server):
    server.reply = lambda _: build_completion_response("Vote on", "length")
    flags = f"news --sample 2 --endpoint {server.url}"
    assert [record["reason"] for record in run_pseudo(flags, "big").dropped] == ["length"] * 2
    assert len(run_pseudo(f"{flags} --max-summary-tokens 2", "big", "explicit").pairs) == 2


def test_local_model_writes_drafts(run_pseudo, causal_model):
    result = run_pseudo("titles --sample 3 --drafts --max-summary-tokens 5", causal_model)
    assert len(result.pairs + result.dropped) == 3 and result.pairs
    assert "model.safetensors" in result.record["teacher"]["sha256"]
    assert result.record["runtime"]["teacher"]["search"] == "greedy"


def test_local_model_translation_becomes_source(run_pseudo, causal_model, monkeypatch):
    """A random model never ends a German line, so its logits are overridden to force one."""
    import transformers

    translation, prompts = "Die Meldung des Tages", []
    tokenizer = transformers.AutoTokenizer.from_pretrained(causal_model)
    forced_ids = tokenizer(f"Translation: {translation}\nand more").input_ids
    generate = transformers.GenerationMixin.generate

    def generate_forced_tokens(network, input_ids, **options):
        def force_next_token(sequences, logits):
            logits[:, forced_ids[sequences.size(1) - input_ids.size(1)]] = 1e4
            return logits

        prompts.extend(tokenizer.decode(input_ids))
        return generate(network, input_ids, logits_processor=[force_next_token], **options)

    monkeypatch.setattr(transformers.GenerationMixin, "generate", generate_forced_tokens)
    result = run_pseudo("titles --sample 3 --to de", causal_model)
    assert result.pairs == [{"source": translation, "target": "Title"}] * 3 and not result.dropped
    assert len(set(prompts)) == 3
    assert all("into German" in prompt and "of the news today" in prompt for prompt in prompts)
    assert "model.safetensors" in result.record["teacher"]["sha256"]
    assert result.record["runtime"]["teacher"]["search"] == "greedy"
