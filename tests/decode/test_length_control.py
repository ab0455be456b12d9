import pytest

from tests.tokenization.tokenizers import LOSSLESS, train_tokenizer
from trunsum.decode.engine import Hypothesis, SearchOptions
from trunsum.decode.length_control import find_unattested_words, search_with_length
from trunsum.decode.request import GenerationRequest, GenerationResult, GenerationWarning
from trunsum.tokenization.vocabulary import Direction, Vocabulary

SOURCE = "A storm hits Oslo 12 times."


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.build(train_tokenizer(**LOSSLESS), ["en"])


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("storm hits OSLO 12 times", []),
        ("the storm", []),  # a word of one token
        ("Hurricane batters Oslo", []),  # listed words
        ("storm hits Osl", ["osl"]),
        ("storm hits timesstorm", ["timesstorm"]),
        ("The storm hits Berlin 7 times", ["the", "berlin", "7"]),
        ("風暴", []),
    ],
)
def test_unattested_words_are_new_names_numbers_and_fragments(vocabulary, output, expected):
    assert find_unattested_words(vocabulary, output, SOURCE, "en") == expected


SHORT, FITTING, RENAMED = "storm hits", "storm hits Oslo 12", "storm hits Berlin"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ({"first": {FITTING: -1}}, FITTING),
        ({"first": {SHORT: -1, FITTING: -1.5}}, FITTING),
        ({"first": {SHORT: -0.1, FITTING: -2, "storm": -3}}, SHORT),  # mostly implausible
        ({"first": {RENAMED: -1, FITTING: -1.1}, "plain": {SHORT: -1}}, FITTING),
        ({"first": {RENAMED: -1, FITTING: -1.1}, "plain": {"Berlin": -1}}, RENAMED),
        ({"first": {SHORT: -1}, "longer": {FITTING: -1.5}}, FITTING),
        ({"first": {SHORT: -1}, "longer": {FITTING: -5}}, SHORT),
        ({"first": {SOURCE: -1}, "wider": {SOURCE: -1, FITTING: -1.2}}, FITTING),
    ],
)
def test_length_search_runs_only_the_searches_that_it_needs(vocabulary, script, expected):
    """`script` has the score of each output of each search that is to run."""
    pending = dict(script)

    def search(requests, options, nbest):
        results = []
        for request in requests:
            name = (
                "wider" if options.beam > 5 else "longer" if request.min_output_tokens else "first"
            )
            scores = pending.pop(name if request.length else "plain")
            hypotheses = [Hypothesis([9] * len(text.split()), scores[text]) for text in scores]
            results.append(GenerationResult(hypotheses, list(scores)))
        return results

    request = GenerationRequest(*vocabulary.encode([SOURCE]), Direction("summarize", "en"), 18)
    [result] = search_with_length(search, vocabulary, [request], SearchOptions(), 1)
    assert result.outputs == [expected] and not pending
    assert (GenerationWarning.LENGTH_MISSED in result.warnings) == (expected == SHORT)
