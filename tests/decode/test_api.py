import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trunsum
from trunsum.decode import segmentation
from trunsum.decode.engine import Hypothesis, SearchOptions
from trunsum.decode.request import GenerationRequest, build_copied_result, resolve_direction
from trunsum.errors import ParameterError
from trunsum.serialization.metadata import INFERENCE_TASKS
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.vocabulary import Direction


@pytest.fixture(scope="module")
def model(model_directory):
    return trunsum.load(model_directory)


def test_translate_splits_text_into_sentences(model):
    sentences = ["Rat Stadt Sturm.", "Hafen Zug Markt Fluss.", "Wahl Schule."]
    assert model.translate([" ".join(sentences * 200)]) == [
        " ".join(model.translate(sentences) * 200)
    ]


@pytest.mark.parametrize("split", [True, False])
def test_translate_never_truncates_long_text(model, monkeypatch, caplog, split):
    def copy_sources(inputs, *_):
        return [[Hypothesis(item.source_ids, 0.0)] for item in inputs]

    monkeypatch.setattr(model.generator.engine, "search_hypotheses", copy_sources)
    texts = ["Rat Stadt " * 2000 + "Zug", "", "Hafen, Markt. " * 400 + "Wahl"]
    assert model.translate(texts, split=split) == texts


def test_translation_segments_fit_output_limit(model, monkeypatch, caplog):
    metadata = replace(model.metadata, max_target_tokens=16)
    monkeypatch.setattr(model, "generator", replace(model.generator, metadata=metadata))
    assert len(model.translate(["Rat Stadt Zug Wahl " * 20])[0].split()) > 40
    model.translate(["Rat"], min_len=99)
    assert "1 of 1 outputs reached their length limit" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Rat tagt\r\n \r\nDer Rat hat\r\ngetagt. Es regnet.",
            "[Rat tagt]\n\n[Der Rat hat getagt.] [Es regnet.]",
        ),
        (
            "\n\nEs regnet.\nDer Zug kommt.\n\n\n\nEnde.\n",
            "[Es regnet.]\n[Der Zug kommt.]\n\n[Ende.]",
        ),
        ("Es regnet.\u2029Der Zug kommt.", "[Es regnet.]\n\n[Der Zug kommt.]"),
        (
            "Es regnet.\n\n* * *\n\nhttps://example.org/a?b=1",
            "[Es regnet.]\n\n* * *\n\nhttps://example.org/a?b=1",
        ),
        (
            "Es regnet.[4] Der Zug kommt. 😟 Das war alles.",
            "[Es regnet.][4] [Der Zug kommt.] 😟 [Das war alles.]",
        ),
        ("下雨了。火车来了。", "[下雨了。] [火车来了。]"),
        ("1999", "1999"),
        (" \n ", ""),
    ],
)
def test_translation_keeps_line_breaks_and_copies_untranslatable_segments(text, expected):
    def encode_bytes(texts):
        return [list(text.encode()) for text in texts]

    def bracket_segments(segments):
        return [build_copied_result(f"[{bytes(segment).decode()}]") for segment in segments]

    (result,) = segmentation.translate_by_segment([text], encode_bytes, 99, bracket_segments)
    assert result.output == expected


def test_generator_copies_untranslatable_text_only_in_translation(model):
    (text_ids,) = model.vocabulary.encode(["12:30 🎉"])
    requests = [GenerationRequest(text_ids, Direction(task, "en")) for task in INFERENCE_TASKS]
    translation, summary = model.generator.generate_results(requests, SearchOptions())
    assert translation.output == "12:30 🎉" != summary.output


@pytest.mark.parametrize("texts", [{"text": "city storm"}, {"city", "storm"}, b"city", None])
def test_api_rejects_containers_that_are_not_sequences_of_texts(model, texts):
    with pytest.raises(trunsum.UserError, match=r"expected a list of texts|not str"):
        model.summarize(texts)


@pytest.mark.parametrize("engine", ["torch", "auto"])
@pytest.mark.parametrize(
    "name", ["beam", "no_repeat_ngram_size", "temperature", "lenpen", "sampling_topp"]
)
def test_huge_option_error_names_option(model_directory, engine, name):
    model = trunsum.load(model_directory, engine=engine)
    with pytest.raises(ParameterError, match=name):
        model.summarize(["city"], **{name: 10**20})
    assert model.summarize(["city"], min_len=10**20) and model.summarize(["city"], length=10**20)


def test_forked_worker_gets_same_outputs(model_directory):
    script = """
import os, sys, trunsum
models = [trunsum.load(sys.argv[1], "cpu", engine=engine) for engine in ("auto", "torch")]
def print_outputs():
    print([model.translate(["Rat Stadt Zug"] * 200)[-1] for model in models], flush=True)
print_outputs()
if os.fork():
    sys.exit(os.wait()[1])
print_outputs()
"""
    command, env = [sys.executable, "-c", script, model_directory], {"OMP_NUM_THREADS": "2"}
    output = subprocess.check_output(command, text=True, env=os.environ | env, timeout=300)
    parent, child = output.splitlines()
    assert parent == child and "council" in child


def test_source_language_must_have_been_trained(model, caplog):
    assert model.metadata.input_languages["translate"]
    languages = {"translate": ["de"], "summarize": ["en"]}
    metadata = replace(model.metadata, input_languages=languages)
    assert resolve_direction(metadata, "translate", "en", "deu") == ("translate", "en", None)
    assert not caplog.text
    resolve_direction(metadata, "summarize", "en", "de")
    assert "never trained to summarize from de" in caplog.text
    with pytest.raises(trunsum.UserError, match="source language 'fr'; it has: de"):
        resolve_direction(metadata, "translate", "en", "fr")
    resolve_direction(replace(metadata, input_languages={}), "translate", "en", "fr")
    assert "fr is unchecked" in caplog.text


def test_zero_shot_direction_logs_warning(model, caplog):
    trained = {"translate": ["de"], "summarize": ["en"]}
    metadata = replace(model.metadata, languages_by_task=trained)
    assert (
        resolve_direction(metadata, "translate", None) == ("translate", "de", None)
        and not caplog.text
    )
    assert resolve_direction(metadata, "summarize", "de") == ("summarize", "de", None)
    assert "never trained to summarize into de" in caplog.text


@pytest.mark.parametrize("option", [{"max_length": 5}, {"beam": 2.0}, {"lenpen": float("nan")}])
def test_invalid_option_error_names_option(model, option):
    with pytest.raises(trunsum.UserError, match=next(iter(option))):
        model.summarize(["city"], **option)


@settings(derandomize=True, deadline=None)
@given(st.text("ab ,.་ཀ北。é\u0301\n", max_size=300), st.integers(1, 40))
def test_segments_fit_token_limit_and_preserve_text(model, text, token_budget):
    parts = list(segmentation.split_to_token_limit(text, model.vocabulary.encode, token_budget))
    assert all(0 < len(part) <= token_budget for part in parts)
    decoded = model.vocabulary.decode(token for part in parts for token in part)
    assert normalize_text(decoded.replace(" ", "")) == normalize_text(
        normalize_text(text).replace(" ", "")
    )


def test_join_segments_follows_script_spacing():
    assert segmentation.join_segments(["你好。", "再见。"]) == "你好。再见。"
    assert segmentation.join_segments(["Hello.", "", "Bye."]) == "Hello. Bye."


def test_summary_ignores_paragraph_breaks(model):
    one_line, paragraphs = "city storm. vote river", "\ufeffcity storm.\r\n\r\n  vote\u2028river\n"
    assert model.vocabulary.encode([paragraphs]) == model.vocabulary.encode([one_line])
    assert model.summarize([paragraphs]) == model.summarize([one_line])


def test_api_accepts_empty_input_and_rejects_wrong_types(model, model_directory):
    assert model.summarize([]) == model.translate(iter([])) == []
    with pytest.raises(trunsum.UserError, match="put a single text in a list"):
        model.summarize("city storm")
    with pytest.raises(trunsum.UserError, match="text 1 is float"):
        model.translate(["Rat", float("nan")])
    with pytest.raises(trunsum.UserError, match="cannot use the device 'gpu'"):
        trunsum.load(model_directory, "gpu")


def test_error_names_parameter_in_python_and_flag_in_commands(model):
    with pytest.raises(ParameterError) as raised:
        model.summarize(["city"], no_repeat_ngram_size=-1)
    assert str(raised.value) == "`no_repeat_ngram_size` must be from 0 to 1,000,000, got -1"
    assert (
        raised.value.format_for_cli()
        == "--no-repeat-ngram-size must be from 0 to 1,000,000, got -1"
    )


def test_translation_keeps_list_items_and_links(model):
    (output,) = model.translate(["Rat"])
    document = "- Rat\r\n- Rat\r\nhttps://example.org/a\r\n\u200b\r\n2031\r\n3.5 kg"
    expected = f"- {output}\n- {output}\nhttps://example.org/a\n\n2031\n3.5 kg"
    assert model.translate([document]) == [expected]
