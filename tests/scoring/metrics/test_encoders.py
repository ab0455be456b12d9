"""BERTScore and LaSE, with a tiny random BERT."""

import json
import math
import shutil

import pytest
import torch

import trunsum
from trunsum.cli.main import main
from trunsum.decode.word_similarity import compute_word_similarities
from trunsum.errors import UserError
from trunsum.scoring.metrics.encoders import load_token_encoder
from trunsum.scoring.scorer import Scorer

transformers = pytest.importorskip("transformers")

HYPOTHESES = ["storms close the old harbour", "the bank cuts rates again", "teachers strike"]
REFERENCES = [
    ["storm closes the harbour", "central bank cuts rates", "the teachers are on strike today"],
    ["old harbour shut", "the bank cuts its rates again", "schools close"],
]


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    words = sorted(set(" ".join([*HYPOTHESES, *REFERENCES[0], *REFERENCES[1]]).split()))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary, model_max_length=32).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)
    return str(directory)


def compute_components(name, hypotheses, references, **options):
    scorer = Scorer("en", metrics=[name], **options)
    report = scorer.report(scorer.statistics(hypotheses, references), resamples=2)
    return report.results[name].components


def test_bertscore_equals_bert_score_package(encoder_directory, monkeypatch):
    bert_score = pytest.importorskip("bert_score")
    monkeypatch.chdir(encoder_directory)  # the package takes any path with "t5" in it for T5
    references = list(zip(*REFERENCES, strict=True))
    expected = bert_score.score(HYPOTHESES, references, model_type=".", num_layers=2)
    options = {"bertscore_model": encoder_directory, "bertscore_layer": 2}
    components = compute_components("bertscore", HYPOTHESES, REFERENCES, **options)
    assert list(components.values()) == pytest.approx(
        [100 * values.mean().item() for values in expected], abs=1e-3
    )
    assert compute_components("bertscore", [""], [["old harbour"]], **options)["f"] == 0


def test_lase_is_product_of_its_factors(encoder_directory):
    pytest.importorskip("sentence_transformers")
    hypothesis, reference = "the teachers are on strike today and the schools close", "bank rates"
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder_directory)
    model = transformers.AutoModel.from_pretrained(encoder_directory)
    vectors = [
        model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(dim=1)
        for text in (hypothesis, reference)
    ]
    expected = 100 * torch.cosine_similarity(*vectors).item() * math.exp(1 - 10 / (2 + 6))
    options = {"lase_model": encoder_directory}
    components = compute_components("lase", [hypothesis], [[reference]], **options)
    assert components["score"] == pytest.approx(expected, abs=1e-3)
    german = "Die Lehrer streiken heute für höhere Löhne"
    components = compute_components("lase", [german], [[german]], **options)
    assert components["similarity"] == pytest.approx(100) and components["score"] < 1


def test_commands_offer_bertscore(encoder_directory, tmp_path, capsys):
    path = tmp_path / "outputs.txt"
    path.write_text("\n".join(HYPOTHESES))
    arguments = [str(path), str(path), "--lang=en", "--metrics=bertscore", "--resamples=2"]
    arguments += ["--bertscore-model", encoder_directory]
    assert main(["score", *arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bertscore"]["f"] == pytest.approx(100)
    assert main(["compare", *arguments]) == 0
    assert "100.00 (100.00 - 100.00)" in capsys.readouterr().out


def test_invalid_model_or_layer_is_rejected(encoder_directory, tmp_path):
    with pytest.raises(UserError, match="cannot load `bertscore_model`"):
        Scorer("en", metrics=["bertscore"], bertscore_model=str(tmp_path))
    with pytest.raises(UserError, match="from 1 to 3, got 4"):
        Scorer("en", metrics=["bertscore"], bertscore_model=encoder_directory, bertscore_layer=4)


def test_word_similarity_is_highest_cosine_to_a_source_token(encoder_directory):
    source, outputs = HYPOTHESES[0], ["Old harbour shut", "", "teachers strike"]
    pipeline = transformers.pipeline("feature-extraction", encoder_directory, device="cpu")
    source_vectors, *all_vectors = (
        torch.tensor(pipeline(text))[0, 1:-1] for text in [source, *outputs]
    )
    expected = {
        word: torch.cosine_similarity(vector, source_vectors).max().item()
        for output, vectors in zip(outputs, all_vectors, strict=True)
        for word, vector in zip(output.lower().split(), vectors, strict=True)
    }
    similarities = compute_word_similarities(encoder_directory, source, outputs)
    assert similarities == pytest.approx(expected, abs=1e-5)
    assert compute_word_similarities(encoder_directory, "", outputs) == {}


def test_ranker_stores_its_encoder_and_needs_it(encoder_directory, model_directory, tmp_path):
    model = shutil.copytree(model_directory, tmp_path / "model")
    encoder = shutil.copytree(encoder_directory, tmp_path / "encoder")
    (tmp_path / "a.tsv").write_text("text\ttitle\n" + "old city harbour storm\tcity storm\n" * 20)
    arguments = model, tmp_path / "a.tsv", "--force", "--beam=2", "--encoder", encoder
    assert main(["fit-ranker", *map(str, arguments)]) == 0
    assert trunsum.load(model).rankers["en"].weights.similarity != 0
    assert trunsum.load(model).summarize(["city storm vote"]) != [""]
    shutil.rmtree(encoder)
    load_token_encoder.cache_clear()
    with pytest.raises(UserError, match=f"cannot load `encoder` {encoder}"):
        trunsum.load(model).summarize([])
    assert trunsum.load(model).summarize(["city storm vote"], rerank="facts") != [""]
