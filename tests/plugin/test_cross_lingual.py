"""One model learns translation, summarization and cross-lingual summarization of unseen text.

An article is a few filler words, with a subject and later an event among them. Its summary is the
subject and the event. Three corpora have German sources from one distribution, so only the
task token and the language token determine which output is correct.
"""

import random

import pytest

from tests.builders import build_corpus_entry, prepare_corpora
from tests.commands import QUICK_LEARNING_FLAGS, run_generate, run_train
from trunsum.extractive.lead import lead
from trunsum.scoring.scorer import Scorer

SUBJECTS = {
    "Rat": "council",
    "Schule": "school",
    "Hafen": "harbour",
    "Markt": "market",
    "Brücke": "bridge",
    "Bahnhof": "station",
}
EVENTS = {
    "öffnet": "opens",
    "schließt": "closes",
    "wächst": "grows",
    "brennt": "burns",
    "streikt": "strikes",
    "feiert": "celebrates",
}
FILLERS = {
    "heute": "today",
    "wieder": "again",
    "dort": "there",
    "bald": "soon",
    "vielleicht": "perhaps",
    "plötzlich": "suddenly",
    "endlich": "finally",
    "ebenfalls": "likewise",
}
ENGLISH_WORDS = SUBJECTS | EVENTS | FILLERS
# Corpus name -> (task, source language, target language).
DIRECTIONS = {
    "translation": ("translate", "de", "en"),
    "german": ("summarize", "de", "de"),
    "english": ("summarize", "en", "en"),
    "cross_lingual": ("summarize", "de", "en"),
}
TRAINING_PAIR_COUNT, TEST_PAIR_COUNT = 600, 50  # for each corpus
TRAINING_FLAGS = "--seed 1 --encoder-embed-dim 64 --max-tokens 600"
# With seeds 1 to 4, all summaries score 100 and translations 87 or more. No baseline reaches 50.
MIN_SUMMARY_ROUGE_L, MIN_TRANSLATION_ROUGE_L = 85, 70


def generate_articles(count):
    """Return `count` distinct German articles, as tuples of words."""
    rng, articles = random.Random(0), {}
    while len(articles) < count:
        words = rng.sample(list(FILLERS), k=rng.randint(4, 5))
        # The first two words are always fillers, so that the lead is not the summary.
        event_index = rng.randint(2, len(words))
        words.insert(event_index, rng.choice(list(EVENTS)))
        words.insert(rng.randint(2, event_index), rng.choice(list(SUBJECTS)))
        articles[tuple(words)] = None
    return list(articles)


def format_words(words, language):
    return " ".join(words if language == "de" else (ENGLISH_WORDS[word] for word in words))


def build_pairs(articles, task, source_lang, target_lang):
    pairs = []
    for article in articles:
        target = [word for word in article if task == "translate" or word not in FILLERS]
        pairs.append((format_words(article, source_lang), format_words(target, target_lang)))
    return pairs


ARTICLES = generate_articles(TEST_PAIR_COUNT + len(DIRECTIONS) * TRAINING_PAIR_COUNT)
TEST_ARTICLES, TRAINING_ARTICLES = ARTICLES[:TEST_PAIR_COUNT], ARTICLES[TEST_PAIR_COUNT:]
TEST_PAIRS = {name: build_pairs(TEST_ARTICLES, *DIRECTIONS[name]) for name in DIRECTIONS}


def compute_rouge_l(outputs, corpus_name):
    scorer = Scorer(DIRECTIONS[corpus_name][2])
    references = [target for _, target in TEST_PAIRS[corpus_name]]
    return scorer.headline(scorer.statistics(outputs, [references]).sum(axis=0))["rougeL"]


def decode_test_split(data_directory, checkpoint, corpus_name):
    flags = f"--gen-subset test.{corpus_name} --beam 1 --max-len-b 20"
    return run_generate(data_directory, checkpoint, flags).best_hypotheses


@pytest.fixture(scope="module")
def multitask_data(tmp_path_factory):
    corpora = {
        name: build_corpus_entry(
            *direction,
            train=build_pairs(TRAINING_ARTICLES[index :: len(DIRECTIONS)], *direction),
            test=TEST_PAIRS[name],
        )
        for index, (name, direction) in enumerate(DIRECTIONS.items())
    }
    return prepare_corpora(tmp_path_factory.mktemp("multitask"), vocab_size=600, **corpora)


def test_joint_model_exceeds_the_rouge_floor_in_every_direction(multitask_data, tmp_path):
    """A model that ignored either token would give two corpora the same output, and fail one."""
    run_train(multitask_data, tmp_path, f"{QUICK_LEARNING_FLAGS} {TRAINING_FLAGS} --max-update 350")
    scores = {}
    for name in DIRECTIONS:
        outputs = decode_test_split(multitask_data, tmp_path / "checkpoint_last.pt", name)
        scores[name] = compute_rouge_l(outputs, name)
    assert scores.pop("translation") > MIN_TRANSLATION_ROUGE_L
    assert min(scores.values()) > MIN_SUMMARY_ROUGE_L, scores


def test_baselines_miss_the_cross_lingual_rouge_floor(multitask_data, tmp_path):
    run_train(
        multitask_data, tmp_path, f"{TRAINING_FLAGS} --lr 1e-12 --max-update 1 --disable-validation"
    )
    checkpoint = tmp_path / "checkpoint_last.pt"
    translations = [target for _, target in TEST_PAIRS["translation"]]
    baselines = {
        "untrained model": decode_test_split(multitask_data, checkpoint, "cross_lingual"),
        "lead": [lead(source, 2) for source, _ in TEST_PAIRS["cross_lingual"]],
        "lead of the translation": [lead(translation, 4) for translation in translations],
        "ignores the task token": translations,
        "ignores the language token": [target for _, target in TEST_PAIRS["german"]],
    }
    scores = {
        name: compute_rouge_l(outputs, "cross_lingual") for name, outputs in baselines.items()
    }
    assert max(scores.values()) < MIN_SUMMARY_ROUGE_L - 30, scores
