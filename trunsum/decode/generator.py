"""The one generation path, shared by fairseq's commands, the CLI, the API and teachers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from trunsum.decode.engine import Engine, Hypothesis, SearchInput, SearchOptions
from trunsum.decode.length_control import Search, search_with_length
from trunsum.decode.request import (
    GenerationRequest,
    GenerationResult,
    GenerationWarning,
    build_copied_result,
    build_empty_result,
    clamp_target_length,
    get_refine_direction,
)
from trunsum.decode.source_builder import SourceBuilder
from trunsum.serialization.metadata import ModelMetadata
from trunsum.text.untranslatable import is_untranslatable
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import Vocabulary, build_refiner_input


@dataclass(frozen=True)
class Generator:
    """One model on one engine."""

    engine: Engine
    vocabulary: Vocabulary
    metadata: ModelMetadata
    limit_coefficients: list[float] | None = None  # --max-len-a and --max-len-b, if given

    @property
    def source_builder(self) -> SourceBuilder:
        return SourceBuilder(self.vocabulary, self.metadata)

    def generate_results(
        self,
        requests: Sequence[GenerationRequest],
        options: SearchOptions,
        nbest: int = 1,
        refiner: "Generator | None" = None,
    ) -> list[GenerationResult]:
        """Return a result for each request, in order.

        An empty text gives an empty output, and a text with nothing to translate is copied.

        Args:
            requests: They may differ in direction and length.
            options: The settings of the search, in both passes.
            nbest: The maximum number of hypotheses in a result.
            refiner: If given, it rewrites each summary in a second pass. It may be `self`.

        Raises:
            UserError: The model was not trained for a requested length, or for refinement.
        """
        if refiner is None:
            return self._run_pass(requests, options, nbest)
        directions = {  # checked before any search
            index: get_refine_direction(refiner.metadata, request.direction.language)
            for index, request in enumerate(requests)
            if request.direction.task == "summarize"
        }
        results = self._run_pass(requests, replace(options, alternatives=0), nbest)
        # Drafts are re-encoded from text as in training: a search may segment them differently.
        drafts = self.vocabulary.encode([results[index].output for index in directions])
        refine_requests = []
        for (index, direction), text_ids in zip(directions.items(), drafts, strict=True):
            if text_ids and not refiner.metadata.refiner_omits_source:
                source_ids = self.source_builder.truncate_source(requests[index])
                text_ids = build_refiner_input(text_ids, source_ids)
            refine_requests.append(GenerationRequest(text_ids, direction, requests[index].length))
        refined = refiner._run_pass(refine_requests, options, nbest)
        for index, result in zip(directions, refined, strict=True):
            # A refiner's input is routinely truncated, so only the first pass reports that.
            warnings = results[index].warnings & GenerationWarning.SOURCE_TRUNCATED
            warnings |= result.warnings & ~GenerationWarning.SOURCE_TRUNCATED
            results[index] = replace(result, warnings=warnings)
        return results

    def _run_pass(
        self, requests: Sequence[GenerationRequest], options: SearchOptions, nbest: int
    ) -> list[GenerationResult]:
        requests = list(map(self._clamp_length, requests))
        results = list(map(self._copy_text, requests))
        searches: dict[bool, Search] = {
            False: self._search_results,
            True: partial(search_with_length, self._search_results, self.vocabulary),
        }
        for has_length, search in searches.items():
            indices = [
                index
                for index, request in enumerate(requests)
                if results[index] is None and bool(request.length) == has_length
            ]
            searched = search([requests[index] for index in indices], options, nbest)
            for index, result in zip(indices, searched, strict=True):
                results[index] = result
        return cast("list[GenerationResult]", results)

    def _clamp_length(self, request: GenerationRequest) -> GenerationRequest:
        length = clamp_target_length(self.metadata, request.direction.language, request.length)
        return request if length == request.length else replace(request, length=length)

    def _copy_text(self, request: GenerationRequest) -> GenerationResult | None:
        """Return the result of a request that needs no model, since one would invent an output."""
        if not request.text_ids:
            return build_empty_result()
        if request.direction.task == "translate" and UNK not in request.text_ids:
            text = self.vocabulary.decode(request.text_ids)
            if is_untranslatable(text):
                return build_copied_result(text, request.text_ids)
        return None

    def _search_results(
        self, requests: list[GenerationRequest], options: SearchOptions, nbest: int
    ) -> list[GenerationResult]:
        """Return each request's `nbest` hypotheses, followed by any alternatives."""
        if not requests:
            return []
        inputs = [self._build_input(request, options) for request in requests]
        hypotheses = self.engine.search_hypotheses(inputs, replace(options, alternatives=0), nbest)
        if count := options.alternatives:
            alternatives = self.engine.search_hypotheses(
                inputs, replace(options, beam=count), count
            )
            for item, beams, others in zip(inputs, hypotheses, alternatives, strict=True):
                # Greedy decoding that reaches the limit is usually repeating itself.
                beams += [
                    other for other in others if 0 < len(other.token_ids) < item.max_output_tokens
                ]
        return list(map(self._build_result, requests, inputs, hypotheses))

    def _build_input(self, request: GenerationRequest, options: SearchOptions) -> SearchInput:
        task, language, _ = request.direction
        source_ids = self.source_builder.build_source(request)
        # The limit follows this source's length, so an output does not depend on its batch.
        limit = self.metadata.get_output_limit(task, len(source_ids), self.limit_coefficients)
        limit = min(limit, options.max_len or limit)
        forced_prefix = tuple(self.vocabulary.get_forced_prefix_ids(language))
        return SearchInput(source_ids, limit, forced_prefix, request.min_output_tokens)

    def _build_result(
        self, request: GenerationRequest, search_input: SearchInput, hypotheses: list[Hypothesis]
    ) -> GenerationResult:
        warnings = GenerationWarning.NONE
        if self.source_builder.exceeds_limit(request):
            warnings |= GenerationWarning.SOURCE_TRUNCATED
        if hypotheses and len(hypotheses[0].token_ids) >= search_input.max_output_tokens:
            warnings |= GenerationWarning.OUTPUT_LIMIT_REACHED
        outputs = [self.vocabulary.decode(hypothesis.token_ids) for hypothesis in hypotheses]
        return GenerationResult(hypotheses, outputs, warnings)
