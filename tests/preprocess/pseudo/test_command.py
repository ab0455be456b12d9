import shutil
import sys

import pytest

import trunsum
from tests.builders import generate_word_pairs
from tests.preprocess.pseudo.scripted import PAIRS
from trunsum.data.manifest import read_manifest


def read_printed_corpus(result):
    """Parse the printed manifest entry, and return its direction and texts."""
    path = result.directory.parent / "pasted.yaml"
    path.write_text("corpora:" + result.out.partition("in a manifest:")[2])
    (corpus,) = read_manifest(path).corpora
    texts = [texts for _, texts in corpus.splits["train"][0]]
    return (corpus.task, corpus.source_lang, corpus.target_lang), texts


def test_translation_corpus_is_summarized(run_pseudo, teacher_calls):
    result = run_pseudo("news --chunk-size 4")
    kept = [(source, f"item {n}") for n, (source, _) in enumerate(PAIRS) if n % 5]
    assert read_printed_corpus(result) == (("summarize", "de", "en"), kept)
    assert result.dropped[1] == {
        "reason": "repetition",
        "file": "news.train.jsonl",
        "line": 6,
        "source": PAIRS[5][0],
        "target": "so so so so",
    }
    counts = result.record["counts"]
    assert (counts["kept"], counts["dropped"]["repetition"]) == (18, 5)
    assert "dropped: repetition 5 kept 18" in " ".join(result.out.split())


def test_summary_corpus_articles_are_translated(run_pseudo, teacher_calls):
    pairs = [(text.swapcase(), "Title") for _, text in PAIRS]
    assert read_printed_corpus(run_pseudo("titles --to no")) == (("summarize", "no", "en"), pairs)


def test_drafts_are_dropped_only_if_empty(run_pseudo, teacher_calls, manifest):
    manifest(titles={"train": [("loop a", "A"), ("mute b", "B"), ("c \ud83d", "C"), ("d", " ")]})
    result = run_pseudo("titles --drafts")
    triples = [("loop a", "A", "so so so so"), ("c \ud83d", "C", "c \ud83d")]
    assert read_printed_corpus(result) == (("refine", "en", "en"), triples)
    assert [(pair["reason"], pair["line"]) for pair in result.dropped] == [("empty", 2)]
    assert result.record["selection"]["skipped"]["empty side"] == 1


def test_round_trip_drops_mismatched_outputs(run_pseudo, teacher_calls):
    result = run_pseudo("titles --to de --round-trip forgetful")
    dropped_lines = [n + 1 for n in range(len(PAIRS)) if "1" in str(n)]
    assert [pair["line"] for pair in result.dropped] == dropped_lines
    assert {(p["reason"], p["round_trip"]) for p in result.dropped} == {("round trip", "etwas")}


def test_sample_is_seeded_and_uniform_over_usable_pairs(run_pseudo, teacher_calls, manifest):
    manifest(titles={"train": [(f"{n} x" + "x" * 20 * (n % 2), str(n)) for n in range(4000)]})
    flags = "titles --drafts --sample 400 --min-source-characters 20 --chunk-size 150"
    first, repeated, other = (
        [
            int(pair["target"])
            for pair in run_pseudo(f"{flags} --seed {seed}", output_name=name).pairs
        ]
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first == repeated == sorted(set(first)) != other
    assert len(first) == 400 and all(n % 2 for n in first)
    assert all(75 < sum(n // 1000 == quarter for n in first) < 125 for quarter in range(4))


def test_gpu_uses_larger_chunks(run_pseudo, teacher_calls, manifest):
    manifest(titles={"train": [("a b", "c")] * 2500})
    run_pseudo("titles --drafts", output_name="cpu")
    run_pseudo("titles --drafts --device cuda", output_name="gpu")
    assert list(map(len, teacher_calls)) == [1000, 1000, 500, 2500]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sport", "no corpus 'sport', only news, titles"),
        ("news --split test", "no test split"),
        ("news --drafts", "--drafts needs summary pairs"),
        ("titles", "--to LANG, or --drafts"),
        ("titles --to en", "in en already"),
        ("titles --drafts --to de", "omit --to"),
        ("titles --drafts --round-trip other", "cannot be combined with --drafts"),
        ("news --min-source-characters 999", "23 are under --min-source-characters"),
        ("news --min-length-ratio 1", "is above --max-length-ratio"),
    ],
)
def test_invalid_arguments_give_one_line_error_and_no_output(
    run_pseudo, teacher_calls, flags, message
):
    result = run_pseudo(flags)
    assert result.status == 1 and message in result.err and result.err.count("\n") == 1
    assert not result.directory.exists()


@pytest.mark.parametrize("flag", ["--shard 0/2", "--shard 3/2", "--min-agreement 40", "--to a.b"])
def test_invalid_flag_values_are_rejected(run_pseudo, flag):
    with pytest.raises(SystemExit, match="2"):
        run_pseudo(f"news {flag}")


def test_refine_corpus_is_rejected(run_pseudo, manifest):
    manifest(fixes={"task": "refine", "draft_field": "title", "train": PAIRS})
    assert "has the task refine" in run_pseudo("fixes --drafts").err


@pytest.mark.parametrize("engine", ["ctranslate2", "torch"])
def test_trunsum_teacher_matches_python_api(
    run_pseudo, manifest, model_directory, monkeypatch, engine
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    if engine == "torch":
        monkeypatch.setitem(sys.modules, "ctranslate2", None)
    german, english = zip(*generate_word_pairs(6, 7, 6), strict=True)
    articles = [f"{text}. Rat Stadt Zug." for text in german]
    manifest(
        en={"train": [(text, "Title") for text in english]},
        de={"source_lang": "de", "train": [(text, "Title") for text in articles]},
    )
    model = trunsum.load(model_directory, "cpu")
    flags = "--beam 2 --device cpu --skip-filter repetition --skip-filter length"
    drafted = run_pseudo(f"en --drafts {flags}", model_directory, "drafted")
    assert [pair["draft"] for pair in drafted.pairs] == model.summarize(english, beam=2)
    assert drafted.record["runtime"]["teacher"]["engine"] == engine
    translated = run_pseudo(f"de --to en {flags}", model_directory, "translated")
    assert [pair["source"] for pair in translated.pairs] == model.translate(articles, beam=2)


def test_teacher_is_identified_by_checksum(run_pseudo, model_directory, tmp_path):
    assert run_pseudo("news --sample 2", model_directory).status == 0
    moved = shutil.copytree(model_directory, tmp_path / "moved")
    assert run_pseudo("news --sample 2", moved).status == 0
    weights = moved / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "the teacher has changed" in run_pseudo("news --sample 2", moved).err


def test_unusable_teachers_are_rejected(run_pseudo, model_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "trunsum[hf]" in run_pseudo("news", "some/model").err
    assert "neither a directory nor" in run_pseudo("news", tmp_path / "absent").err
    assert "not a model directory" in run_pseudo("news", tmp_path).err
    assert "takes no prompt" in run_pseudo("news --prompt x", model_directory).err
    result = run_pseudo("titles --to fr", model_directory)
    assert "not trained for the output language 'fr'" in result.err
    assert not result.directory.exists()


def test_near_copy_of_held_out_article_is_skipped(run_pseudo, teacher_calls, manifest):
    article = (
        "The city council voted on Monday to build a new bridge over the river, after years of "
        "debate about its cost and about the traffic that it will bring to the old town."
    )
    edited = "BERLIN (dpa) - " + article + " Read more."
    manifest(titles={"train": [(edited, "A"), ("second text", "B")], "test": [(article, "Vote")]})
    assert [pair["target"] for pair in run_pseudo("titles --drafts").pairs] == ["B"]


def test_resuming_with_other_held_out_items_is_refused(run_pseudo, teacher_calls, manifest):
    train = [("first text", "A"), ("second text", "B"), ("third text", "C")]
    manifest(titles={"train": train})
    assert run_pseudo("titles --drafts --chunk-size 1 --shard 1/2").status == 0
    manifest(titles={"train": train, "test": train[:1]})
    assert "0 pairs were held out, now 1" in run_pseudo("titles --drafts --chunk-size 1").err


def test_held_out_pair_is_skipped(run_pseudo, teacher_calls, manifest):
    manifest(
        titles={"train": [("first text", "A"), ("second text", "B")], "test": [("First text", "A")]}
    )
    result = run_pseudo("titles --drafts")
    assert [pair["target"] for pair in result.pairs] == ["B"]
    assert result.record["selection"]["skipped"]["held out"] == 1


def test_empty_selection_error_counts_skip_reasons(run_pseudo, teacher_calls, manifest):
    held_out = [("The ferry sank", "Ferry"), ("The bridge fell", "Bridge")]
    manifest(titles={"train": [("", "Empty"), ("Brief", "Short"), *held_out], "test": held_out})
    assert run_pseudo("titles --drafts --min-source-characters 6").err.endswith(
        "(1 have an empty side, 1 are under --min-source-characters, "
        "and 2 are in a valid or test set)\n"
    )
