"""The learnt ranker, which scores each candidate summary by its expected ROUGE.

A logistic regression estimates the probability that each word of a text's candidates is in the
reference. Fitting words gives it tens of examples for each text, so a hundred texts suffice. A
candidate's expected F score is then twice the sum of its words' probabilities, over the sum of its
length and the references' mean length.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from trunsum.decode.request import GenerationResult
from trunsum.decode.word_counts import WordCounts, tokenize_source
from trunsum.decode.word_similarity import load_encoder
from trunsum.errors import ParameterError, UserError
from trunsum.io.stored import check_keys
from trunsum.serialization.model_directory import MODEL_DIRECTORY, RANKERS_KEY
from trunsum.text.words import tokenize_words

LOG_PROBABILITY_WEIGHT = 0.06  # of the mean over tokens; ROUGE alone would accept broken grammar
_STEM_LENGTH = 4  # words that share this many first characters count as cognates or inflections
_POSITION_SCALE = 20  # source words
_SIMILARITY_SCALE = 5  # gives cosines the spread of the other features, which share an L2 penalty
_TF_IDF_SCALE = 0.2  # likewise
_PRIOR_MATCHES, _PRIOR_MISSES = 0.2, 2.0  # pseudo-counts, which smooth `match_log_odds`


class WordFeatures(NamedTuple):
    """What is known of one word of a text's candidates. The names are stored in config.json."""

    bias: float
    candidate_share: float  # the fraction of distinct candidates that have the word
    log_candidate_share: float
    in_draft: float  # whether the search's best hypothesis has it
    in_source: float
    stem_in_source: float
    log_source_count: float
    log_stem_count: float  # in the source
    log_bigram_count: float  # of the source's most frequent pair of words that includes it
    log_source_length: float  # in words, or 0 if the source lacks it
    source_position: float  # 1 for the source's first word, decaying to 0
    is_short: float
    log_length: float
    log_reference_count: float  # this and the next three come from `Ranker.word_counts`
    log_document_count: float  # 0 if the source lacks it
    match_log_odds: float  # that a reference has it if its source does; 0 if this source lacks it
    tf_idf: float
    similarity: float  # to the source under the encoder, scaled; 0 without one
    long_word_similarity: float


@dataclass(frozen=True)
class Ranker:
    """A fitted ranker for one output language.

    Attributes:
        weights: The coefficient of each feature.
        reference_length: The references' mean number of words.
        word_counts: Those of the pairs that it was fitted on, and of any further corpus.
        search: The `SearchOptions` keywords that gave the candidates that it was fitted on.
        encoder: The hub name or directory of the model that gives word similarities, if any.
    """

    weights: WordFeatures
    reference_length: float
    word_counts: WordCounts
    search: dict[str, Any]
    encoder: str | None = None

    @classmethod
    def from_dict(cls, stored: object, location: str) -> Self:
        """Read the result of `to_dict`. Error messages start with `location`."""
        keys = "weights", "reference_length", "word_counts", "search"
        stored = check_keys(stored, location, keys, ["encoder"])
        weights = check_keys(stored["weights"], f"{location}.weights", WordFeatures._fields)
        try:
            return cls(
                WordFeatures(**{name: float(weight) for name, weight in weights.items()}),
                float(stored["reference_length"]),
                WordCounts.from_dict(stored["word_counts"], f"{location}.word_counts"),
                dict(stored["search"]),
                str(stored["encoder"]) if "encoder" in stored else None,
            )
        except (TypeError, ValueError) as error:
            raise UserError(f"{location} is damaged: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights._asdict(),
            "reference_length": self.reference_length,
            "word_counts": self.word_counts.to_dict(),
            "search": self.search,
            **({"encoder": self.encoder} if self.encoder else {}),
        }

    def check_encoder(self) -> None:
        """Raise ParameterError if the ranker has an encoder that cannot be loaded."""
        try:
            if self.encoder:
                load_encoder(self.encoder)
        except UserError as error:
            message = f"this model's ranker cannot run, so set `rerank` to facts or mbr: {error}"
            raise ParameterError(message, "rerank") from error

    def score_candidates(
        self, text: str, result: GenerationResult, lenpen: float, similarities: Mapping[str, float]
    ) -> list[float]:
        """Return a score for each hypothesis of `result`, which a search with `lenpen` gave."""
        features = compute_word_features(text, result.outputs, self.word_counts, similarities)
        logits = np.reshape(list(features.values()), (-1, len(self.weights))) @ self.weights
        probabilities = dict(zip(features, compute_sigmoid(logits).tolist(), strict=True))
        scores = []
        for output, hypothesis in zip(result.outputs, result.hypotheses, strict=True):
            words = tokenize_words(output)
            match_count = math.fsum(probabilities[word] for word in set(words))
            log_probability = hypothesis.score * (len(hypothesis.token_ids) + 1) ** (lenpen - 1)
            expected_rouge = 2 * match_count / (len(words) + self.reference_length)
            scores.append(expected_rouge + LOG_PROBABILITY_WEIGHT * log_probability)
        return scores


def read_rankers(path: Path) -> dict[str, Ranker]:
    """Return the rankers of the model directory `path`, by output language."""
    stored = MODEL_DIRECTORY.read_entry(path, RANKERS_KEY) or {}
    location = f"{path / MODEL_DIRECTORY.index_file}: {RANKERS_KEY}"
    if not isinstance(stored, dict):
        raise UserError(f"{location} is damaged: expected a mapping, got {type(stored).__name__}")
    return {code: Ranker.from_dict(value, f"{location}.{code}") for code, value in stored.items()}


def write_rankers(path: Path, rankers: Mapping[str, Ranker]) -> None:
    """Replace the rankers of the model directory `path`."""
    stored = {code: ranker.to_dict() for code, ranker in rankers.items()}
    MODEL_DIRECTORY.write_entry(path, RANKERS_KEY, stored)


def compute_word_features(
    text: str,
    outputs: Sequence[str],
    word_counts: WordCounts,
    similarities: Mapping[str, float],
    counted_reference: Sequence[str] | None = None,
) -> dict[str, WordFeatures]:
    """Return the features of each word of `outputs`, the candidates for `text`, draft first.

    If `word_counts` includes `text`, pass its reference's words as `counted_reference`. That pair
    is then left out, as a new text's is.
    """
    source = tokenize_source(text)
    source_counts = Counter(source)
    stem_counts = Counter(word[:_STEM_LENGTH] for word in source)
    bigram_counts = {
        word: count
        for bigram, count in reversed(Counter(pairwise(source)).most_common())
        for word in bigram
    }
    candidates = [dict.fromkeys(tokenize_words(output)) for output in dict.fromkeys(outputs)]

    def compute_features(word: str, candidate_count: int) -> WordFeatures:
        in_source, is_short = word in source_counts, len(word) < _STEM_LENGTH
        counts = (
            word_counts.get_count(word)
            if counted_reference is None
            else word_counts.get_count(word, in_source, word in counted_reference)
        )
        match_odds = (counts.match + _PRIOR_MATCHES) / (
            counts.source - counts.match + _PRIOR_MISSES
        )
        idf = math.log((word_counts.pair_count + 1) / (counts.source + 1))
        similarity = _SIMILARITY_SCALE * similarities.get(word, 0)
        return WordFeatures(
            bias=1,
            candidate_share=candidate_count / len(candidates),
            log_candidate_share=math.log(candidate_count / len(candidates)),
            in_draft=word in candidates[0],
            in_source=in_source,
            stem_in_source=not is_short and word[:_STEM_LENGTH] in stem_counts,
            log_source_count=math.log(source_counts[word] or 1),
            log_stem_count=math.log1p(stem_counts[word[:_STEM_LENGTH]]),
            log_bigram_count=math.log(bigram_counts.get(word, 1)),
            log_source_length=math.log(len(source)) if in_source else 0,
            source_position=math.exp(-source.index(word) / _POSITION_SCALE) if in_source else 0,
            is_short=is_short,
            log_length=math.log(len(word)),
            log_reference_count=math.log1p(counts.reference),
            log_document_count=in_source * math.log1p(counts.source),
            match_log_odds=in_source * math.log(match_odds),
            tf_idf=_TF_IDF_SCALE * math.log1p(source_counts[word]) * idf,
            similarity=similarity,
            long_word_similarity=0 if is_short else similarity,
        )

    candidate_counts = Counter(word for words in candidates for word in words)
    return {word: compute_features(word, count) for word, count in candidate_counts.items()}


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2  # unlike `exp`, it cannot overflow
