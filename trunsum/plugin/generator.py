"""The adapter from fairseq's generator interface to `trunsum.decode`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from trunsum.decode.engine import Hypothesis, SearchOptions
from trunsum.decode.generator import Generator
from trunsum.decode.incremental import CachedDecoder, IncrementalDecoder
from trunsum.decode.request import GenerationRequest, GenerationResult, log_warnings
from trunsum.decode.torch_engine import TorchEngine
from trunsum.models.transformer import Transformer
from trunsum.serialization.checkpoints import LoadedModel
from trunsum.serialization.metadata import LENGTH_CONTROLLED_TASKS, ModelMetadata
from trunsum.tokenization.special_tokens import EOS, PAD
from trunsum.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class FairseqGenerator:
    """Turns a fairseq batch into generation requests, and the results into fairseq's dicts."""

    vocabulary: Vocabulary
    metadata: ModelMetadata
    options: SearchOptions
    nbest: int = 1
    limit_coefficients: list[float] | None = None  # --max-len-a and --max-len-b, if given
    length: int | None = None  # --length
    refine: bool = False
    separate_refiner: LoadedModel | None = None
    eos = EOS

    @classmethod
    def from_args(cls, vocabulary: Vocabulary, metadata: ModelMetadata, args: Any) -> Self:
        """Read the search flags from fairseq's generation config."""
        flags: dict[str, Any] = {
            field.name: getattr(args, field.name, field.default) for field in fields(SearchOptions)
        }
        if getattr(args, "unnormalized", False):
            flags["lenpen"] = 0.0
        options = SearchOptions(**flags)
        a, b = getattr(args, "max_len_a", 0), getattr(args, "max_len_b", -1)
        nbest = getattr(args, "nbest", options.beam)
        return cls(vocabulary, metadata, options, nbest, [a, b] if b >= 0 else None)

    def generate(
        self, models: Sequence[Any], sample: dict[str, Any], **_: Any
    ) -> list[list[dict[str, Any]]]:
        results = self.generate_results(models, sample["net_input"]["src_tokens"])
        log_warnings(results, self.metadata.max_source_tokens)
        return [list(map(_to_fairseq_hypothesis, result.hypotheses)) for result in results]

    def generate_results(self, models: Sequence[Any], source: Tensor) -> list[GenerationResult]:
        """Return a result for each row of the padded `source`."""
        requests = [self._parse_request(row[row != PAD].tolist()) for row in source.cpu().numpy()]
        engine = TorchEngine(models, self.vocabulary, _create_decoder, rebatch=False)
        generator = Generator(engine, self.vocabulary, self.metadata, self.limit_coefficients)
        refiner = generator if self.refine else None
        if self.separate_refiner:
            network = self.separate_refiner.network.to(next(models[0].parameters()))
            refiner = replace(
                generator,
                engine=replace(engine, models=[network]),
                metadata=self.separate_refiner.metadata,
            )
        return generator.generate_results(requests, self.options, self.nbest, refiner)

    def _parse_request(self, source_ids: list[int]) -> GenerationRequest:
        direction, text_ids = self.vocabulary.parse_source_ids(source_ids)
        length = self.length if direction.task in LENGTH_CONTROLLED_TASKS else None
        return GenerationRequest(text_ids, direction, length)


class FairseqIncrementalDecoder:
    """An `IncrementalDecoder` for fairseq's own models, such as `transformer`."""

    def __init__(self, model: Any, source: Tensor) -> None:
        self.model, self.beam_count = model, 1
        self.state: dict[str, Any] = {}
        self.encoder_out = model.encoder(source, src_lengths=(source != PAD).sum(1))

    def compute_logits(self, tokens: Tensor) -> Tensor:
        logits, _ = self.model.decoder(
            tokens.flatten(0, 1), encoder_out=self.encoder_out, incremental_state=self.state
        )
        return logits[:, -1].unflatten(0, tokens.shape[:2])

    def reorder_beams(self, parents: Tensor) -> None:
        first_rows = self.beam_count * torch.arange(len(parents), device=parents.device)
        rows = (first_rows[:, None] + parents).flatten()
        self._reorder_state(rows)
        if parents.size(1) != self.beam_count:  # otherwise each row keeps its source
            self.encoder_out = self.model.encoder.reorder_encoder_out(self.encoder_out, rows)
            self.beam_count = parents.size(1)

    def select_sequences(self, indices: Tensor) -> None:
        beams = torch.arange(self.beam_count, device=indices.device)
        rows = (self.beam_count * indices[:, None] + beams).flatten()
        self._reorder_state(rows)
        self.encoder_out = self.model.encoder.reorder_encoder_out(self.encoder_out, rows)

    def _reorder_state(self, rows: Tensor) -> None:
        self.model.decoder.reorder_incremental_state_scripting(self.state, rows)


def _create_decoder(model: Any, source: Tensor) -> IncrementalDecoder:
    if isinstance(model, Transformer):
        return CachedDecoder(model, source)
    return FairseqIncrementalDecoder(model, source)


def _to_fairseq_hypothesis(hypothesis: Hypothesis) -> dict[str, Any]:
    return {
        "tokens": torch.tensor([*hypothesis.token_ids, EOS]),
        "score": hypothesis.score,
        "positional_scores": torch.tensor(hypothesis.token_scores),
        "alignment": None,
        "attention": None,
    }
