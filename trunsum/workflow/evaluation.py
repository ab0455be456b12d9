"""Scoring a trained model on its manifest's held-out sets, as `trunsum score` would."""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from trunsum.data.batching import sample_evenly
from trunsum.data.manifest import RawCorpus
from trunsum.data.noise import mask_spans
from trunsum.data.prepared import PreparedData
from trunsum.decode.api import Model
from trunsum.decode.engine import SearchOptions
from trunsum.decode.request import GenerationRequest
from trunsum.errors import UserError
from trunsum.runtime.progress import create_progress_bar, redirect_logging
from trunsum.scoring.metrics import SCORE_LABELS
from trunsum.scoring.report import Report
from trunsum.scoring.scorer import Scorer
from trunsum.serialization.metadata import INFERENCE_TASKS
from trunsum.text.normalize import normalize_text

logger = logging.getLogger(__name__)

EXAMPLE_COUNT = 2  # for each corpus
_EXAMPLE_WIDTH = 200  # characters
_MIN_CHUNK_SIZE, _MAX_CHUNK_COUNT = 64, 8  # a chunk is one step of the progress bar
# The default number of items, times the model's parameters: 160 items for 250M parameters.
_CPU_ITEM_PARAMETERS, _GPU_ITEM_PARAMETERS = 4e10, 2e12
_MIN_ITEMS = 100


@dataclass(frozen=True)
class Evaluation:
    """A model's outputs for one split of one corpus, or for a sample of that split."""

    corpus: RawCorpus
    split: str
    split_size: int
    sources: list[str]
    references: list[str]
    outputs: list[str]

    @cached_property
    def report(self) -> Report:
        scorer = Scorer(self.corpus.target_lang)
        return scorer.report(scorer.statistics(self.outputs, [self.references]))

    def get_scores(self) -> dict[str, float]:
        return {SCORE_LABELS[name]: result.score for name, result in self.report.results.items()}

    def format_heading(self) -> str:
        heading = f"{self.corpus.name}, {len(self.outputs):,} items"
        if len(self.outputs) < self.split_size:
            heading += f", evenly spaced among {self.split_size:,}"
        return heading if self.split == "test" else f"{heading} ({self.split})"

    def list_records(self) -> list[dict[str, str]]:
        return [
            {"corpus": self.corpus.name, "source": source, "reference": reference, "output": output}
            for source, reference, output in zip(
                self.sources, self.references, self.outputs, strict=True
            )
        ]

    def format_examples(self) -> str:
        lines = []
        for record in self.list_records()[:EXAMPLE_COUNT]:
            lines.append(record.pop("corpus"))
            for label, text in record.items():
                text = normalize_text(text)  # one line, without control characters
                ellipsis = "..." * (len(text) > _EXAMPLE_WIDTH)
                lines.append(f"  {label:10} {text[:_EXAMPLE_WIDTH]}{ellipsis}")
        return "\n".join(lines)


def get_default_item_count(parameter_count: int, uses_gpu: bool) -> int:
    """Return how many items of a corpus can be decoded in about a minute."""
    item_parameters = _GPU_ITEM_PARAMETERS if uses_gpu else _CPU_ITEM_PARAMETERS
    return max(_MIN_ITEMS, round(item_parameters / parameter_count))


def evaluate_corpus(
    model: Model, data: PreparedData, corpus: RawCorpus, split: str, max_items: int
) -> Evaluation | None:
    """Decode at most `max_items` of a split. Warn and return None if the model cannot."""
    if corpus.task not in INFERENCE_TASKS:
        return _evaluate_ids(model, data, corpus, split, max_items)
    # Training splits may be huge, and only provide examples.
    pair_count = max_items if split == "train" else None
    pairs = [texts for _, texts in islice(chain.from_iterable(corpus.splits[split]), pair_count)]
    sources, references = (
        [pairs[index][side] for index in sample_evenly(len(pairs), max_items)] for side in (0, 1)
    )
    source_language = corpus.source_lang if model.vocabulary.has_source_language_token else None
    outputs: list[str] = []
    chunk_size = max(_MIN_CHUNK_SIZE, len(sources) // _MAX_CHUNK_COUNT + 1)
    progress = create_progress_bar(
        total=len(sources), desc=corpus.name, unit=" texts", leave=False, terminal_only=True
    )
    with progress, redirect_logging():
        for start in range(0, len(sources), chunk_size):
            texts = sources[start : start + chunk_size]
            try:
                results = model.generate(
                    texts, corpus.task, corpus.target_lang, source=source_language
                )
            except UserError as error:
                logger.warning("%s.%s is not scored: %s", split, corpus.name, error)
                return None
            outputs += [result.output for result in results]
            progress.update(len(texts))
    return Evaluation(corpus, split, len(pairs), sources, references, outputs)


def _evaluate_ids(
    model: Model, data: PreparedData, corpus: RawCorpus, split: str, max_items: int
) -> Evaluation | None:
    """Decode a denoise or refine corpus, whose inputs exist only as ids."""
    if split == "train" or corpus.task not in model.metadata.languages_by_task:
        return None
    stored, direction = data.split(corpus.name, split), data.corpora[corpus.name].direction
    indices, references = sample_evenly(len(stored), max_items), stored.references()
    inputs = [stored.source[index].tolist() for index in indices]
    if corpus.task == "denoise":
        inputs = [mask_spans(ids, data.vocabulary.mask_id, seed) for seed, ids in enumerate(inputs)]
    requests = [GenerationRequest(ids, direction) for ids in inputs]
    results = model.generator.generate_results(requests, SearchOptions())
    return Evaluation(
        corpus,
        split,
        len(stored),
        sources=list(map(data.vocabulary.decode, inputs)),
        references=[references[index] for index in indices],
        outputs=[result.output for result in results],
    )
