import json

import pytest

from trunsum_preprocess.cli import main
from trunsum_preprocess.pair_selection import TextPair, compute_support, extract_lead

LEAD = "The council of Alder Bay approved a new harbour bridge on Monday after a long debate."
ARTICLE = f"{LEAD} Work starts in May."


@pytest.fixture
def run_select(tmp_path):
    def select_from_files(files, *flags, task="summarize", source_lang="en"):
        for index, pairs in enumerate(files):
            records = (json.dumps({"a": source, "b": target}) + "\n" for source, target in pairs)
            (tmp_path / f"{index}.jsonl").write_text("".join(records))
        corpus = {"task": task, "source_lang": source_lang, "target_lang": "en"}
        corpus |= {"source_field": "a", "target_field": "b"}
        corpus["train"] = [f"{index}.jsonl" for index in range(len(files))]
        manifest, output = tmp_path / "corpora.yaml", tmp_path / "selected.jsonl"
        manifest.write_text(json.dumps({"corpora": {"news": corpus}}))
        output.unlink(missing_ok=True)
        if main(["select", str(manifest), "news", "-o", str(output), *flags]):
            return None
        return [TextPair(**json.loads(line)) for line in output.read_text().splitlines()]

    return select_from_files


@pytest.mark.parametrize(
    ("text", "min_words", "expected"),
    [
        ("One two three. Four five six. Seven.", 3, "One two three."),
        ("One two three. Four five six. Seven.", 4, "One two three. Four five six."),
        ("One two three four five six.", 2, "One two three four"),
        ("桥开了。市长到场。明天通车。", 4, "桥开了。市长到场。"),
        ("", 3, ""),
    ],
)
def test_lead_is_whole_sentences_up_to_twice_min_words(text, min_words, expected):
    assert extract_lead(text, min_words) == expected


def test_support_is_smoothed_case_sensitive_ngram_precision():
    assert compute_support(TextPair("a new bridge", "new bridge")) == 7 / 27
    assert compute_support(TextPair("a new bridge", "New Bridge")) == 2 / 27


def test_selects_supported_headlines_and_reduces_articles_to_leads(run_select):
    supported = ["Alder Bay approved a new harbour bridge", "Council approves bridge"]
    rejected = ["What happened next", "Alder Bay approved a new harbour bridge for 40m", LEAD, ""]
    pairs = [(ARTICLE, title) for title in rejected + supported]
    selected = run_select([pairs], "--count", "2", "--lead-words", "10")
    assert sorted(selected) == [(LEAD, title) for title in supported]


def test_sample_draws_evenly_from_files_and_depends_on_seed(run_select):
    files = [
        [(f"{name} {index}: Guten Tag", f"Hello from {name} {index}") for index in range(size)]
        for name, size in [("x", 300), ("y", 4), ("z", 50)]
    ]
    arguments = files, "--count", "30", "--keep", "1"
    options = {"task": "translate", "source_lang": "de"}
    selected = run_select(*arguments, **options)
    assert [sum(source[0] == name for source, _ in selected) for name in "xyz"] == [13, 4, 13]
    assert run_select(*arguments, **options) == selected
    assert run_select(*arguments, "--seed", "2", **options) != selected


def test_untranslated_pairs_are_dropped(run_select):
    translated = ("Angela Merkel kam an.", "Angela Merkel arrived.")
    files = [[(LEAD, LEAD), translated]]
    assert run_select(files, "--count", "2", task="translate", source_lang="de") == [translated]


def test_unusable_corpus_is_an_error(run_select, capsys):
    assert run_select([[(ARTICLE, "Bridge")]], "--count", "1", source_lang="de") is None
    assert "summaries within one language" in capsys.readouterr().err
    assert run_select([[(ARTICLE, "")]], "--count", "1") is None
    assert "has no pair whose source supports its target" in capsys.readouterr().err
