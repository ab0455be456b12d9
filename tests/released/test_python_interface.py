"""The Python names, arguments and attributes that the manual documented at commit 55fffbb."""

import inspect
import pkgutil
from datetime import date

import pytest

import trunsum
from tests.released.harness import RELEASED_DIRECTORY

# Qualified name -> (number of positional arguments, keyword arguments).
SIGNATURES = {
    "trunsum:load": (1, "device engine precision"),
    "trunsum:register": (0, ""),
    "trunsum.data.prepared:PreparedData": (1, ""),
    "trunsum.extractive.articles:Company": (1, ""),
    "trunsum.extractive.articles:read_articles": (1, ""),
    "trunsum.extractive.explanation:explain": (3, ""),
    "trunsum.extractive.lead:lead": (0, "text words"),
    "trunsum.extractive.prices:read_prices": (1, ""),
    "trunsum.extractive.theme:theme_paragraph": (2, ""),
    "trunsum.scoring.scorer:Scorer": (1, "stem"),
    "trunsum.text.writing:write_table": (0, "path columns rows"),
    "trunsum_preprocess.prepare:prepare": (2, "vocab workers shard new_pieces trim"),
    "trunsum_preprocess.pseudo.run:make_pseudo_corpus": (5, "round_trip device shard"),
}
SEARCH_OPTIONS = {
    "beam": 2,
    "lenpen": 1.5,
    "min_len": 1,
    "no_repeat_ngram_size": 3,
    "temperature": 0.5,
    "sampling": True,
    "sampling_topk": 1,
    "sampling_topp": -1.0,
}


@pytest.fixture(scope="module")
def model():
    return trunsum.load(str(RELEASED_DIRECTORY / "models/joint"), device="cpu")


@pytest.mark.parametrize("qualified_name", SIGNATURES)
def test_function_accepts_documented_arguments(qualified_name):
    positional_count, keywords = SIGNATURES[qualified_name]
    signature = inspect.signature(pkgutil.resolve_name(qualified_name))
    signature.bind(*range(positional_count), **dict.fromkeys(keywords.split()))


@pytest.mark.parametrize(
    ("method", "options"),
    [("summarize", {"length": 12, "refine": True}), ("translate", {"split": False})],
)
def test_model_method_accepts_documented_keywords(model, method, options):
    generate = getattr(model, method)
    outputs = generate(["Zug Markt", ""], to="en", source=None, **options, **SEARCH_OPTIONS)
    assert type(outputs) is list
    assert [(type(output), bool(output)) for output in outputs] == [(str, True), (str, False)]


def test_invalid_input_raises_user_error(model):
    assert issubclass(trunsum.UserError, ValueError)
    with pytest.raises(trunsum.UserError):
        model.translate(["Zug"], to="fr")


def test_prepare_output_opens_as_prepared_data(tmp_path):
    from trunsum.data.prepared import PreparedData
    from trunsum_preprocess.prepare import prepare

    prepare(RELEASED_DIRECTORY / "inputs/corpora.yaml", tmp_path / "data", workers=1)
    data = PreparedData(str(tmp_path / "data"))
    split = data.split("titles", "test")
    first_row = (RELEASED_DIRECTORY / "inputs/titles.test.tsv").read_text().splitlines()[1]
    assert [data.vocabulary.decode(split.source[0]), split.references()[0]] == first_row.split("\t")


def test_scorer_has_documented_methods():
    from trunsum.scoring.scorer import Scorer

    scorer = Scorer("en", stem=True)
    statistics = scorer.statistics(["Bank cuts rates"], [["Central bank cuts rate"]])
    assert scorer.headline(statistics.sum(axis=0))["rougeL"] == pytest.approx(600 / 7)
    assert "85.7" in str(scorer.report(statistics))


def test_lead_returns_first_words():
    from trunsum.extractive.lead import lead

    assert lead("Central bank cuts rate", 2) == "Central bank"


def test_write_table_writes_header_and_rows(tmp_path):
    from trunsum.text.writing import write_table

    write_table(tmp_path / "table.tsv", ["name", "count"], [["a", 1]])
    assert (tmp_path / "table.tsv").read_text("utf-8-sig").split() == ["name", "count", "a", "1"]


def test_explanation_has_documented_attributes():
    from trunsum.extractive.articles import Company, read_articles
    from trunsum.extractive.explanation import explain
    from trunsum.extractive.prices import read_prices
    from trunsum.extractive.theme import theme_paragraph

    sentence = "Acme shares fell after it lost a suit over patents."
    articles = read_articles(RELEASED_DIRECTORY / "inputs/news.jsonl")
    assert theme_paragraph(articles[0].title, articles[0].text) == sentence
    prices = read_prices(RELEASED_DIRECTORY / "inputs/ACME.csv")
    (explanation,) = explain(articles, prices, Company("Acme"))
    assert explanation.sentence == sentence
    assert explanation.change.day == date(2024, 3, 14)
    assert explanation.change.percent == pytest.approx(-10, abs=0.5)
