"""The model that `trunsum.load` returns: text in, text out."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

from trunsum.decode.candidates import search_candidates
from trunsum.decode.engine import ENGINES, PRECISIONS, SearchOptions
from trunsum.decode.engine_selection import load_engine
from trunsum.decode.generator import Generator
from trunsum.decode.ranker import read_rankers
from trunsum.decode.request import (
    GenerationRequest,
    GenerationResult,
    GenerationWarning,
    clamp_target_length,
    get_refine_direction,
    log_warnings,
)
from trunsum.decode.reranking import rerank_result
from trunsum.decode.result import Candidate, Result
from trunsum.decode.segmentation import translate_by_segment
from trunsum.decode.settings import FactCheck, GenerationSettings
from trunsum.errors import UserError
from trunsum.serialization.model_directory import (
    REFINER_DIRECTORY,
    ModelDirectory,
)
from trunsum.tokenization.vocabulary import Direction


class Model:
    """A model directory, loaded for generation."""

    def __init__(self, path: Path, device: str | None, engine: str, precision: str) -> None:
        _check_choice("engine", engine, ENGINES)
        _check_choice("precision", precision, PRECISIONS)
        directory = ModelDirectory.read(path)
        self.vocabulary, self.metadata = directory.vocabulary, directory.metadata
        self._path, self._engine_arguments = directory.path, (device, engine, precision)
        self.rankers = read_rankers(directory.path)
        self.generator = self._load_generator(directory)

    @property
    def engine(self) -> str:
        """The engine that runs beam search: "ctranslate2" or "torch"."""
        return self.generator.engine.name

    @property
    def precision(self) -> str:
        """The engine's number format: "fp32", "fp16", "bf16" or "int8"."""
        return self.generator.engine.precision

    @property
    def languages(self) -> list[str]:
        """The output languages that the model was trained for."""
        return self.metadata.languages

    def generate(
        self, texts: Iterable[str], task: str | None = None, to: str | None = None, **keywords: Any
    ) -> list[Result]:
        """Return each text's output, with its score, its candidates and its unsupported facts.

        Args:
            texts: The articles, sentences or documents.
            task: "summarize" or "translate". It is optional if the model has only one.
            to: The output language. It is optional if the task has only one.
            keywords: Those of `summarize` or `translate`, and `nbest`, the maximum number of
                candidates in a result.

        Raises:
            UserError: An argument is invalid, or the model was not trained for it.
        """
        return list(starmap(_build_result, self._generate_ranked(texts, task, to, keywords)))

    def summarize(
        self,
        texts: Iterable[str],
        to: str | None = None,
        length: int | None = None,
        refine: bool = False,
        source: str | None = None,
        **options: Any,
    ) -> list[str]:
        """Summarize each text. Only the part of a text within the token limit is read.

        Args:
            texts: The articles.
            to: The output language. It is optional if the model summarizes into only one.
            length: The approximate number of characters in each summary. Where no clean summary
                has that length, the nearest one is returned, and a warning is logged.
            refine: Whether to rewrite each summary in a second pass.
            source: The language of `texts`, which the model must support. If it is omitted, an
                imported mBART, M2M-100 or NLLB detects it for each text.
            options: `rerank`, `translate_first`, and fields of `SearchOptions`, such as `beam`.

        Returns:
            One line for each text, in order.

        Raises:
            UserError: An argument is invalid, or the model was not trained for it.
        """
        options |= {"length": length, "refine": refine, "source": source}
        return [
            result.output for result, _ in self._generate_ranked(texts, "summarize", to, options)
        ]

    def translate(
        self,
        texts: Iterable[str],
        to: str | None = None,
        split: bool = True,
        source: str | None = None,
        **options: Any,
    ) -> list[str]:
        """Translate each text in full, sentence by sentence.

        Args:
            texts: The sentences or documents.
            to: The output language. It is optional if the model translates into only one.
            split: If false, a paragraph is split only where it exceeds the token limit.
            source: The language of `texts`, which the model must support. If it is omitted, an
                imported mBART, M2M-100 or NLLB detects it for each text.
            options: `rerank`, and fields of `SearchOptions`, such as `beam`.

        Returns:
            One translation for each text, in order, with the text's paragraph breaks.

        Raises:
            UserError: An argument is invalid, or the model was not trained for it.
        """
        options |= {"split": split, "source": source}
        return [
            result.output for result, _ in self._generate_ranked(texts, "translate", to, options)
        ]

    def generate_results(
        self,
        texts: Iterable[str],
        direction: Direction,
        options: SearchOptions,
        length: int | None = None,
        refine: bool = False,
        split: bool = True,
        nbest: int = 1,
    ) -> list[GenerationResult]:
        """Return the search's own result for each text, and log their warnings."""
        refiner = self._refiner if refine else None
        # The arguments are validated even if there is no text, so a caller can fail early.
        clamp_target_length(self.metadata, direction.language, length)
        if refiner:
            get_refine_direction(refiner.metadata, direction.language)

        def generate_from_ids(encoded_texts: list[list[int]]) -> list[GenerationResult]:
            requests = [GenerationRequest(ids, direction, length) for ids in encoded_texts]
            results = self.generator.generate_results(requests, options, nbest, refiner)
            log_warnings(results, self.metadata.max_source_tokens)
            return results

        texts, encode = _validate_texts(texts), self.vocabulary.encode
        if direction.task != "translate":
            return generate_from_ids(encode(texts))
        token_budget = self.generator.source_builder.get_segment_token_budget(direction)
        return translate_by_segment(texts, encode, token_budget, generate_from_ids, split)

    def _generate_ranked(
        self, texts: Iterable[str], task: str | None, to: str | None, keywords: dict[str, Any]
    ) -> Iterator[tuple[GenerationResult, FactCheck]]:
        """Yield one text's result at a time, while the fact check has that text in its cache."""
        settings = GenerationSettings.from_keywords(
            self.metadata, self.rankers, task, to, **keywords
        )
        texts = _validate_texts(texts)
        if settings.ranker:
            settings.ranker.check_encoder()
        for text, result in zip(texts, search_candidates(self, texts, settings), strict=True):
            find_unsupported = settings.create_fact_check(text)
            yield rerank_result(text, result, settings, find_unsupported), find_unsupported

    def _load_generator(self, directory: ModelDirectory) -> Generator:
        engine = load_engine(directory, *self._engine_arguments)
        return Generator(engine, directory.vocabulary, directory.metadata)

    @cached_property
    def _refiner(self) -> Generator:
        path = self._path / REFINER_DIRECTORY
        return self._load_generator(ModelDirectory.read(path)) if path.exists() else self.generator


def _build_result(result: GenerationResult, find_unsupported: FactCheck) -> Result:
    candidates = [
        Candidate(output, hypothesis.score, find_unsupported(output))
        for output, hypothesis in zip(result.outputs, result.hypotheses, strict=True)
    ]
    best, truncated = candidates[0], GenerationWarning.SOURCE_TRUNCATED in result.warnings
    return Result(best.output, best.score, candidates, best.unsupported, truncated)


def _check_choice(parameter: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"the {parameter} {value!r} is not one of: {', '.join(choices)}")


def _validate_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):  # it would yield characters
        raise UserError("expected a list of texts; put a single text in a list")
    # A mapping or a data frame would yield its keys, and a set has no order.
    is_keyed = isinstance(texts, Mapping) or hasattr(texts, "columns")
    if is_keyed or isinstance(texts, set | frozenset) or not isinstance(texts, Iterable):
        hint = "; pass the values of its text field" if is_keyed else ""
        raise UserError(f"expected a list of texts, got {type(texts).__name__}{hint}")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"text {index} is {type(text).__name__}, not str")
    return texts
