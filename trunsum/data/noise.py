"""The `<Denoise>` task: restore a passage with masked spans, as in BART's pre-training."""

import bisect
import random
from collections.abc import Iterator

from trunsum.text.sentences import split_sentences

MAX_PASSAGE_CHARACTERS = 300
_MASKED_FRACTION = 0.3
_MEAN_SPAN_LENGTH = 3  # in tokens
_TIBETAN_SYLLABLE_DELIMITER = "་"


def split_passages(text: str) -> Iterator[str]:
    """Yield consecutive passages of at most MAX_PASSAGE_CHARACTERS.

    Training on full articles would cost far more. A passage ends at a sentence boundary if
    possible, otherwise at a space, and otherwise after a Tibetan syllable.
    """
    sentence_ends, start = [0], 0
    for sentence in split_sentences(text):
        sentence_ends.append(text.index(sentence, sentence_ends[-1]) + len(sentence))
    while len(text) - start > MAX_PASSAGE_CHARACTERS:
        max_end = start + MAX_PASSAGE_CHARACTERS
        end = sentence_ends[bisect.bisect(sentence_ends, max_end) - 1]
        if end <= start:
            end = (
                text.rfind(" ", start + 1, max_end) + 1
                or text.rfind(_TIBETAN_SYLLABLE_DELIMITER, start, max_end) + 1
                or max_end
            )
        yield text[start:end].strip(" ")
        start = end
    yield text[start:].strip(" ")


def mask_spans(ids: list[int], mask_id: int, seed: int) -> list[int]:
    """Replace random spans of `ids` with one `mask_id` each, so the result is never longer."""
    sample_uniform = random.Random(seed).random
    start_probability = _MASKED_FRACTION / (1 - _MASKED_FRACTION) / _MEAN_SPAN_LENGTH
    continue_probability = 1 - 1 / _MEAN_SPAN_LENGTH
    noisy_ids, is_masked = [], False
    for token in ids:
        was_masked = is_masked
        is_masked = sample_uniform() < (continue_probability if was_masked else start_probability)
        if not (is_masked and was_masked):
            noisy_ids.append(mask_id if is_masked else token)
    return noisy_ids
