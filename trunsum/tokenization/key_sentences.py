"""Key-sentence selection, the alternative to truncating a text that exceeds the token limit."""

import math
from collections import Counter

from trunsum.text.sentences import split_sentences
from trunsum.tokenization.vocabulary import Vocabulary

# Tuned on Nepali training data, for the fraction of a headline's words in the selection.
POSITION_EXPONENT = 0.5  # news articles put the important facts first
REDUNDANCY_DECAY = 0.5  # multiplies a token's weight for each selected sentence that has it
LENGTH_SMOOTHING = 10  # tokens added to every sentence's length, so that fragments do not win
MAX_INPUT_TOKENS = 4096  # the remainder of a text is ignored


def select_key_sentences(
    vocabulary: Vocabulary, text_ids: list[int], token_budget: int
) -> list[int]:
    """Return at most `token_budget` ids: the first sentence, and those densest in repeated tokens.

    The sentences keep their order, and the last one selected is truncated to fit.
    """
    if len(text_ids) <= token_budget:
        return text_ids
    text = vocabulary.decode(text_ids[: max(MAX_INPUT_TOKENS, token_budget)])
    sentences = vocabulary.encode_normalized(split_sentences(text))
    token_sets = list(map(set, sentences))
    sentence_counts = Counter(token for tokens in token_sets for token in tokens)
    # In any language, long tokens tend to be topical and short ones grammatical.
    weights = {
        token: math.log(count) * vocabulary.token_character_counts[token] ** 2
        for token, count in sentence_counts.items()
    }

    def score_sentence(index: int) -> float:
        weight = sum(map(weights.__getitem__, token_sets[index]))
        density = weight / (len(sentences[index]) + LENGTH_SMOOTHING)
        return density / (index + 1) ** POSITION_EXPONENT

    selected: dict[int, list[int]] = {}
    remaining = list(range(len(sentences)))
    while remaining and token_budget > 0:
        remaining.remove(best := max(remaining, key=score_sentence) if selected else 0)
        selected[best] = sentences[best][:token_budget]
        token_budget -= len(sentences[best])
        for token in token_sets[best]:
            weights[token] *= REDUNDANCY_DECAY
    return [token for index in sorted(selected) for token in selected[index]]
