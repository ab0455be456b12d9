"""Meeting a requested length, on any engine, by selecting among a search's hypotheses.

A search that is forced into a length range pads or clips its output with whatever tokens fit. So
the first search only has a length token, and a second one runs only after a miss. The output is
their best hypothesis that is:

- plausible: not far less probable than the first search's best;
- clean: its names, numbers and rare words all occur in the source, or in the summary that the model
  writes when no length is requested;
- within the bounds of the length, or else the nearest to them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import regex

from trunsum.decode.engine import Hypothesis, SearchOptions
from trunsum.decode.request import GenerationRequest, GenerationResult, GenerationWarning
from trunsum.facts.dictionary import is_common_word
from trunsum.facts.locales import resolve_language
from trunsum.text.words import tokenize_words
from trunsum.tokenization.special_tokens import get_length_bounds
from trunsum.tokenization.vocabulary import Vocabulary

# A plausible hypothesis has at most MAX_LOSS_RATIO times the best one's loss for each token, apart
# from one token of MIN_RELATIVE_PROBABILITY.
MAX_LOSS_RATIO, MIN_RELATIVE_PROBABILITY = 1.5, 0.05
# The minimum beams of the second search for a text whose output is too short, and too long.
LONGER_RETRY_BEAM, SHORTER_RETRY_BEAM = 5, 16
_MIN_LISTED_LENGTH = 4  # a fragment of fewer letters is often a listed word by chance
_NAME_OR_NUMBER = regex.compile(r"\w*[\p{Lu}\p{N}]\w*")

# Takes requests, options and the number of hypotheses to return for each request.
Search = Callable[[list[GenerationRequest], SearchOptions, int], list[GenerationResult]]


@dataclass
class CandidatePool:
    """The plausible hypotheses found so far for one request with a length."""

    request: GenerationRequest
    vocabulary: Vocabulary
    hypotheses: dict[str, Hypothesis] = field(default_factory=dict)  # by output
    plain: GenerationResult | None = None  # of the search without a length, once it has run
    is_exhaustive: bool = False  # whether another search would add only implausible hypotheses
    _max_token_loss: float = math.inf
    _cleanliness: dict[str, bool] = field(default_factory=dict)

    def add_result(self, result: GenerationResult, options: SearchOptions) -> None:
        losses = [_compute_loss(hypothesis, options.lenpen) for hypothesis in result.hypotheses]
        token_counts = [len(hypothesis.token_ids) + 1 for hypothesis in result.hypotheses]
        if not self.hypotheses:  # a later search may be forced
            self._max_token_loss = MAX_LOSS_RATIO * losses[0] / token_counts[0]
        plausible_indices = [
            index
            for index, (loss, token_count) in enumerate(zip(losses, token_counts, strict=True))
            if loss <= self._max_token_loss * token_count - math.log(MIN_RELATIVE_PROBABILITY)
        ]
        for index in plausible_indices:
            self.hypotheses.setdefault(result.outputs[index], result.hypotheses[index])
        self.is_exhaustive = 2 * len(plausible_indices) < len(losses)

    def add_plain_result(self, result: GenerationResult) -> None:
        self.plain, self._cleanliness = result, {result.output: True}
        self.hypotheses.setdefault(result.output, result.hypotheses[0])

    def build_retry_request(self) -> GenerationRequest | None:
        """Return the request of a search that may still meet the length, if one is needed."""
        [output] = self.select_outputs(1)
        if self.is_exhaustive or not (output and self.get_distance(output)):
            return None
        min_length, max_length = get_length_bounds(self.request.length)
        if len(output) > max_length:
            return self.request
        # Outputs run a few tokens past the minimum, so it aims at the lower quarter of the bounds.
        ratio = (3 * min_length + max_length) / 4 / len(output)
        token_count = round(ratio * len(self.hypotheses[output].token_ids))
        return replace(self.request, min_output_tokens=token_count)

    def rank_outputs(self) -> list[str]:
        """Sort all outputs by their distance from the length bounds, and then by score."""
        return sorted(
            self.hypotheses,
            key=lambda output: (self.get_distance(output), -self.hypotheses[output].score),
        )

    def get_distance(self, output: str) -> float:
        """Return by how many characters `output` is outside the length bounds."""
        min_length, max_length = get_length_bounds(self.request.length)
        return max(min_length - len(output), len(output) - max_length, 0)

    def is_clean(self, output: str) -> bool:
        if output not in self._cleanliness:
            evidence = self.vocabulary.decode(self.request.text_ids)
            evidence += f" {self.plain.output}" if self.plain else ""
            language = resolve_language(self.request.direction.language, output)
            words = find_unattested_words(self.vocabulary, output, evidence, language)
            self._cleanliness[output] = not words
        return self._cleanliness[output]

    def select_outputs(self, count: int) -> list[str]:
        """Return up to `count` clean outputs within the bounds, or else the nearest clean one."""
        selected: list[str] = []
        for output in self.rank_outputs():
            if len(selected) == count or (selected and self.get_distance(output)):
                break
            if self.is_clean(output):
                selected.append(output)
        return selected


def search_with_length(
    search: Search,
    vocabulary: Vocabulary,
    requests: Sequence[GenerationRequest],
    options: SearchOptions,
    nbest: int,
) -> list[GenerationResult]:
    """Return a result for each of `requests`, which all have a length.

    Most need one search. The best output does not depend on `nbest`.
    """

    def fill_pools(pools: list[CandidatePool], options: SearchOptions) -> list[GenerationResult]:
        results = search([pool.request for pool in pools], options, options.beam)
        for pool, result in zip(pools, results, strict=True):
            pool.add_result(result, options)
        unverified = [
            pool for pool in pools if not (pool.plain or pool.is_clean(pool.rank_outputs()[0]))
        ]
        plain_requests = [
            replace(pool.request, length=None, min_output_tokens=0) for pool in unverified
        ]
        for pool, result in zip(unverified, search(plain_requests, plain_options, 1), strict=True):
            pool.add_plain_result(result)
        return results

    plain_options = replace(options, alternatives=0)
    pools = [CandidatePool(request, vocabulary) for request in requests]
    first_results = fill_pools(pools, options)
    longer_pools: list[CandidatePool] = []
    shorter_pools: list[CandidatePool] = []
    for pool in pools:
        if retry_request := pool.build_retry_request():
            pool.request = retry_request
            (longer_pools if retry_request.min_output_tokens else shorter_pools).append(pool)
    fill_pools(longer_pools, replace(plain_options, beam=max(options.beam, LONGER_RETRY_BEAM)))
    if options.beam < SHORTER_RETRY_BEAM:
        fill_pools(shorter_pools, replace(plain_options, beam=SHORTER_RETRY_BEAM))
    results = []
    for pool, first_result in zip(pools, first_results, strict=True):
        outputs = pool.select_outputs(nbest + options.alternatives)
        warnings = first_result.warnings
        if outputs[0] != first_result.output:
            warnings &= ~GenerationWarning.OUTPUT_LIMIT_REACHED
        if pool.get_distance(outputs[0]):
            warnings |= GenerationWarning.LENGTH_MISSED
        results.append(GenerationResult([pool.hypotheses[o] for o in outputs], outputs, warnings))
    return results


def find_unattested_words(
    vocabulary: Vocabulary, output: str, evidence: str, language: str
) -> list[str]:
    """Return the words of `output` that could be wrong, and that do not occur in `evidence`.

    A word could be wrong if it has a capital or a digit, or if the vocabulary needs several tokens
    for it: a broken word is a sequence of fragments. A single letter, as in Chinese, is neither,
    and nor is a common word of the word list of `language`.
    """
    attested = set(tokenize_words(evidence))
    words = [
        word
        for word in tokenize_words(output)
        if word not in attested
        and not (len(word) >= _MIN_LISTED_LENGTH and is_common_word(word, language))
    ]
    if not words:
        return []
    names_and_numbers = set(tokenize_words(" ".join(_NAME_OR_NUMBER.findall(output))))
    return [
        word
        for word, token_ids in zip(words, vocabulary.encode_normalized(words), strict=True)
        if word in names_and_numbers or (len(word) > 1 and len(token_ids) > 1)
    ]


def _compute_loss(hypothesis: Hypothesis, lenpen: float) -> float:
    """Return the negative log-probability."""
    return -hypothesis.score * (len(hypothesis.token_ids) + 1) ** lenpen
