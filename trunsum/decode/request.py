"""Generation requests and results, and the validation of a request against a model."""

import enum
import functools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from trunsum.decode.engine import Hypothesis
from trunsum.errors import ParameterError, UserError
from trunsum.serialization.metadata import INFERENCE_TASKS, UNKNOWN_LANGUAGE, ModelMetadata
from trunsum.text.languages import find_matching_code, may_include_language
from trunsum.tokenization.vocabulary import Direction

logger = logging.getLogger(__name__)

# Each parameter that selects a direction: its description, and its flag.
_DIRECTION_PARAMETERS = {
    "task": ("task", "--mode"),
    "to": ("output language", "--to"),
    "source": ("source language", "--from (--source-lang in fairseq-interactive)"),
}
warn_once = functools.lru_cache(maxsize=256)(logger.warning)


@dataclass(frozen=True)
class GenerationRequest:
    """One text, and what to generate from it."""

    text_ids: list[int]  # without control tokens or </s>
    direction: Direction
    length: int | None = None  # the requested number of output characters
    min_output_tokens: int = 0  # see `SearchInput`


class GenerationWarning(enum.Flag):
    NONE = 0
    SOURCE_TRUNCATED = enum.auto()
    OUTPUT_LIMIT_REACHED = enum.auto()
    OUTPUT_MISSING = enum.auto()  # a language model gave no complete answer for a segment
    LENGTH_MISSED = enum.auto()  # no clean output has the requested length


@dataclass(frozen=True)
class GenerationResult:
    """The outcome of one request."""

    hypotheses: list[Hypothesis]  # best first
    outputs: list[str]  # the text of each hypothesis
    warnings: GenerationWarning = GenerationWarning.NONE

    @property
    def output(self) -> str:
        """The text of the best hypothesis."""
        return self.outputs[0]

    def select_hypotheses(self, indices: Sequence[int]) -> Self:
        """Return the result with only the hypotheses at those of `indices` that exist."""
        indices = [index for index in indices if index < len(self.outputs)]
        return replace(
            self,
            hypotheses=[self.hypotheses[index] for index in indices],
            outputs=[self.outputs[index] for index in indices],
        )


def build_empty_result(warnings: GenerationWarning = GenerationWarning.NONE) -> GenerationResult:
    """Return the result for an empty text: only </s>, with probability 1."""
    return GenerationResult([Hypothesis([], 0.0, [0.0])], [""], warnings)


def build_copied_result(text: str, token_ids: Sequence[int] = ()) -> GenerationResult:
    """Return the result whose output is `text` itself, with probability 1."""
    return GenerationResult([Hypothesis([*token_ids], 0.0, [0.0] * (len(token_ids) + 1))], [text])


def log_warnings(results: Sequence[GenerationResult], max_source_tokens: int) -> None:
    """Log one line for each type of warning in `results`."""
    counts = Counter(warning for result in results for warning in result.warnings)
    if count := counts[GenerationWarning.SOURCE_TRUNCATED]:
        log_truncation(count, len(results), max_source_tokens)
    if count := counts[GenerationWarning.OUTPUT_LIMIT_REACHED]:
        logger.warning("%d of %d outputs reached their length limit", count, len(results))
    if count := counts[GenerationWarning.LENGTH_MISSED]:
        logger.warning(
            "%d of %d summaries miss the requested length: each is the nearest that the model "
            "writes without a broken word or an invented fact",
            count,
            len(results),
        )


def log_truncation(truncated_count: int, text_count: int, token_limit: int) -> None:
    logger.warning(
        "truncated %d of %d texts to the limit of %d tokens",
        truncated_count,
        text_count,
        token_limit,
    )


def resolve_direction(
    metadata: ModelMetadata, task: str | None, to: str | None, source: str | None = None
) -> Direction:
    """Validate a task, an output language and a source language, and fill in those omitted.

    Raises:
        UserError: The model was not trained for a value, or has several for an omitted one.
    """
    if not metadata.languages_by_task:
        raise UserError("this model's decoder is untrained; train it with --init-from")
    tasks = [name for name in metadata.languages_by_task if name in (*INFERENCE_TASKS, task)]
    task = _select_value("task", task, tasks or list(metadata.languages_by_task))
    language = _resolve_output_language(metadata, task, to)
    return Direction(task, language, _resolve_source_language(metadata, task, source))


def get_refine_direction(metadata: ModelMetadata, language: str) -> Direction:
    """Return the direction that refines drafts in `language`, or raise if it was not trained."""
    if language not in metadata.languages_by_task.get("refine", []):
        raise ParameterError(
            f"`refine` needs a model trained on a corpus with `task: refine` into {language}, "
            "or such a model as the --refiner of `trunsum export` or of fairseq's command",
            "refine",
        )
    return Direction("refine", language, language)


def clamp_target_length(metadata: ModelMetadata, language: str, length: int | None) -> int | None:
    """Clamp `length`, in characters, to the range seen in training for `language`.

    Return None if `length` is None.
    """
    if length is None:
        return None
    if language not in metadata.length_ranges:
        raise ParameterError(
            f"`length` needs a model trained on summaries in {language}, "
            "with a --length-rate above 0",
            "length",
        )
    min_length, max_length = metadata.length_ranges[language]
    if not min_length <= length <= max_length:
        warn_once(
            f"this model writes summaries of {min_length} to {max_length} characters, not {length}"
        )
    return min(max(length, min_length), max_length)


def _resolve_output_language(metadata: ModelMetadata, task: str, requested: str | None) -> str:
    trained = metadata.languages_by_task[task]
    if trained == [UNKNOWN_LANGUAGE]:
        if requested:
            warn_once(
                f"this model does not record its output language, which may not be {requested}"
            )
        return UNKNOWN_LANGUAGE
    requested = _to_model_code(metadata, requested or metadata.defaults.get("to"), trained)
    if requested in metadata.languages and requested not in trained:
        warn_once(f"this model was never trained to {task} into {requested}: that is zero-shot")
        return requested
    return _select_value("to", requested, metadata.languages if requested else trained)


def _resolve_source_language(
    metadata: ModelMetadata, task: str, requested: str | None
) -> str | None:
    if not (trained := metadata.source_languages.get(task)):
        if requested:
            _check_input_language(metadata, task, requested)
        return None
    if requested is None and (requested := metadata.defaults.get("source")):
        warn_once(
            f"the default source language is {requested}; name another with `source` (--from)"
        )
    return _select_value("source", _to_model_code(metadata, requested, trained), trained)


def _check_input_language(metadata: ModelMetadata, task: str, requested: str) -> None:
    """Validate the source language of a model that has no token for it."""
    if not (trained := metadata.input_languages.get(task)):
        warn_once(f"this model does not record its source languages, so {requested} is unchecked")
    elif not may_include_language(trained, requested):
        all_trained = {code for codes in metadata.input_languages.values() for code in codes}
        if metadata.is_imported or not may_include_language(all_trained, requested):
            raise ParameterError(
                f"this model was not trained for the source language {requested!r}; "
                f"it has: {', '.join(trained)}",
                source="--from",
            )
        warn_once(f"this model was never trained to {task} from {requested}: that is zero-shot")


def _to_model_code(metadata: ModelMetadata, code: str | None, trained: list[str]) -> str | None:
    """Map `code` to an imported model's code for that language, such as de to deu_Latn."""
    return (code and metadata.is_imported and find_matching_code(code, trained)) or code


def _select_value(parameter: str, requested: str | None, trained: list[str]) -> str:
    description, flag = _DIRECTION_PARAMETERS[parameter]
    choices = ", ".join(trained)
    if requested is None and len(trained) == 1:
        return trained[0]
    if requested is None:
        raise ParameterError(
            f"choose the {description} with `{parameter}`; this model has: {choices}",
            **{parameter: flag},
        )
    if requested not in trained:
        raise ParameterError(
            f"this model was not trained for the {description} {requested!r}; it has: {choices}",
            **{parameter: flag},
        )
    return requested
