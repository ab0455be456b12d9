"""Model inputs: encoded text, reduced to the token limit, between its control tokens."""

import math
from dataclasses import dataclass

from trunsum.decode.request import GenerationRequest
from trunsum.serialization.metadata import ModelMetadata
from trunsum.tokenization.key_sentences import select_key_sentences
from trunsum.tokenization.vocabulary import Direction, Vocabulary

MIN_SEGMENT_TOKENS = 100  # a fixed output limit never splits a sentence shorter than this


@dataclass(frozen=True)
class SourceBuilder:
    """Builds a model's inputs, identically for training and for decoding."""

    vocabulary: Vocabulary
    metadata: ModelMetadata

    def build_source(self, request: GenerationRequest) -> list[int]:
        """Return the encoder's input, with control tokens and </s>."""
        limit = self.metadata.max_source_tokens
        text_ids = self.truncate_source(request)
        return self.vocabulary.build_source_ids(text_ids, request.direction, limit, request.length)

    def truncate_source(self, request: GenerationRequest) -> list[int]:
        """Return the part of the text that the model reads: its start, or its key sentences."""
        token_budget = self.get_source_token_budget(request.direction, request.length)
        if self.metadata.key_sentences and request.direction.task == "summarize":
            return select_key_sentences(self.vocabulary, request.text_ids, token_budget)
        return request.text_ids[:token_budget]

    def exceeds_limit(self, request: GenerationRequest) -> bool:
        """Return whether `build_source` leaves out part of the text."""
        token_budget = self.get_source_token_budget(request.direction, request.length)
        return len(request.text_ids) > token_budget

    def get_source_token_budget(self, direction: Direction, length: int | None = None) -> int:
        """Return the number of text tokens that fit beside the control tokens."""
        prefix, suffix = self.vocabulary.get_source_affixes(direction, length)
        return self.metadata.max_source_tokens - len(prefix) - len(suffix)

    def get_segment_token_budget(self, direction: Direction) -> int:
        """Return the maximum tokens of a segment whose translation fits the output limit."""
        ratio, constant = self.metadata.output_limits["translate"]
        if ratio:
            max_tokens = (self.metadata.max_target_tokens - 1) / ratio
        else:
            max_tokens = max(constant / 2, MIN_SEGMENT_TOKENS)
        return min(max(1, math.floor(max_tokens)), self.get_source_token_budget(direction))
