import json

import pytest

from tests.builders import generate_word_pairs
from trunsum.data.noise import MAX_PASSAGE_CHARACTERS, mask_spans, split_passages
from trunsum.data.prepared import PreparedData
from trunsum.plugin.dataset import PairDataset
from trunsum.serialization.metadata import ModelMetadata
from trunsum.tokenization.special_tokens import UNK as MASK
from trunsum_preprocess.prepare import prepare

SENTENCES = [f"{text.capitalize()}." for _, text in generate_word_pairs(60, 0, 5, 12)]


def test_passages_end_at_sentence_boundaries_and_cover_the_text():
    passages = list(split_passages(" ".join(SENTENCES)))
    assert " ".join(passages) == " ".join(SENTENCES) and len(passages) > 5
    assert all(
        len(passage) <= MAX_PASSAGE_CHARACTERS and passage[-1] == "." for passage in passages
    )


@pytest.mark.parametrize(
    "text", ["今天下雨。明天晴天。" * 99, "བོད་ཀྱི་གསར་འགྱུར་" * 99, "no stop " * 99 + "x"]
)
def test_passages_respect_the_length_limit_in_any_script(text):
    passages = list(split_passages(text))
    assert max(map(len, passages)) <= MAX_PASSAGE_CHARACTERS and text in (
        "".join(passages),
        " ".join(passages),
    )
    assert {passage[-1] for passage in passages} <= set("。་opx")


def test_masking_covers_30_percent_in_spans_of_mean_length_3():
    ids = list(range(10, 20_010))
    noisy = mask_spans(ids, MASK, seed=1)
    unmasked = [token for token in noisy if token != MASK]
    assert unmasked == sorted(unmasked) and len(unmasked) / len(ids) == pytest.approx(0.7, abs=0.02)
    assert (len(ids) - len(unmasked)) / noisy.count(MASK) == pytest.approx(3, abs=0.2)
    assert noisy == mask_spans(ids, MASK, seed=1) != mask_spans(ids, MASK, seed=2)


def test_denoising_dataset_resamples_noise_and_excludes_test_articles(tmp_path):
    article, test_article = " ".join(SENTENCES[:30]), " ".join(SENTENCES[30:])
    lead = "The lead of a longer article is a test item."
    (tmp_path / "text.txt").write_text(f"{article}\n\n{test_article}\n{lead} {'Word ' * 80}\n")
    (tmp_path / "test.jsonl").write_text(
        "\n".join(json.dumps({"text": text, "title": "x"}) for text in (test_article, lead))
    )
    (tmp_path / "corpora.yaml").write_text(
        "vocab_size: 400\ncorpora:\n  text: {task: denoise, source_lang: en, train: text.txt}\n"
        "  titles: {task: summarize, source_lang: en, target_lang: en, test: test.jsonl,\n"
        "    source_field: text, target_field: title}\n"
    )
    prepare(tmp_path / "corpora.yaml", tmp_path / "data", workers=1)
    data = PreparedData(tmp_path / "data")
    dataset = PairDataset(
        data, "train", ModelMetadata.from_prepared_data(data, "train", (512, 512), True)
    )
    assert (
        " ".join(data.vocabulary.decode(dataset[i].target) for i in range(len(dataset))) == article
    )
    first, resampled = dataset[0], dataset[len(dataset)]
    assert first.target == resampled.target and first.source != resampled.source
    direction, _ = data.vocabulary.parse_source_ids(first.source)
    assert direction.task == "denoise" and MASK in first.source
