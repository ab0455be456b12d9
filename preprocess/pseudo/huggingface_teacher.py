"""A Hugging Face sequence-to-sequence model as a teacher. Importing this module needs transformers.

Even a family that `trunsum import` supports runs here, on its original tokenizer. An imported model
takes no prompt, bans <unk>, and derives each output limit from its own source, so its outputs
would differ, and so would the engine that pseudo.json records.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import transformers

from trunsum.data.batching import batch_by_length
from trunsum.decode.ctranslate2_engine import BATCH_SIZES
from trunsum.decode.engine import SearchInput
from trunsum.decode.request import (
    GenerationResult,
    GenerationWarning,
    build_empty_result,
    log_truncation,
)
from trunsum.decode.segmentation import translate_by_segment
from trunsum.decode.torch_engine import resolve_device
from trunsum.errors import ParameterError, UserError
from trunsum.pretrained.engines import load_hub_engine, uses_language_as_start_token
from trunsum.pretrained.hub import HubModel, get_language_token_ids, get_marian_token_ids
from trunsum.serialization.metadata import OUTPUT_LENGTH_MARGIN
from trunsum.text.languages import find_matching_code, may_include_language, split_subtags
from trunsum.text.model_languages import split_marian_languages
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.vocabulary import MAX_TOKENS

from .direction import TeacherJob
from .settings import DEFAULT_SUMMARY_TOKENS, Settings

# A translation's limit is this multiple of its source's tokens, plus OUTPUT_LENGTH_MARGIN.
TRANSLATION_LENGTH_RATIO = 2


class HuggingFaceTeacher:
    """Encodes texts with the model's tokenizer and task prefix, and searches on an `Engine`."""

    def __init__(
        self, hub_model: HubModel, job: TeacherJob, settings: Settings, device: str | None
    ) -> None:
        self._is_translation = job.task == "translate"
        self._search_options = replace(settings.search_options, min_len=0)
        self._device = resolve_device(device)
        self._tokenizer = hub_model.tokenizer
        self._template = InputTemplate.from_job(job, hub_model, settings.language_code)
        self._engine = load_hub_engine(
            hub_model, self._device, settings.precision, self._build_batches
        )

        self._max_positions = hub_model.max_positions or MAX_TOKENS
        self._max_summary_tokens = settings.max_summary_tokens or DEFAULT_SUMMARY_TOKENS
        self._token_budget = self._max_positions - self._template.affix_length
        if self._is_translation:  # the output must fit too
            max_tokens = (self._max_positions - OUTPUT_LENGTH_MARGIN) // TRANSLATION_LENGTH_RATIO
            self._token_budget = min(self._token_budget, max(1, max_tokens))
        if self._token_budget < 1:
            raise UserError(
                f"the prompt fills all {self._max_positions} tokens that {hub_model.name} can read"
            )
        self.runtime_info = {
            "engine": self._engine.name,
            "precision": self._engine.precision,
            "device": self._device.type,
            "revision": hub_model.revision,
        }

    def generate_results(self, texts: list[str]) -> list[GenerationResult]:
        if not texts:
            return []
        if self._is_translation:
            return translate_by_segment(
                texts, self._encode_texts, self._token_budget, self._generate_from_ids
            )
        encoded_texts = self._encode_texts(texts)
        if truncated_count := sum(len(ids) > self._token_budget for ids in encoded_texts):
            log_truncation(truncated_count, len(texts), self._token_budget)
        return self._generate_from_ids(encoded_texts)

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text without special tokens. "</s>" in a text is plain text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(list(map(normalize_text, texts)), **options).input_ids

    def _generate_from_ids(self, encoded_texts: list[list[int]]) -> list[GenerationResult]:
        indices = [index for index, ids in enumerate(encoded_texts) if ids]
        inputs = self._build_inputs([encoded_texts[index] for index in indices])
        all_hypotheses = self._engine.search_hypotheses(inputs, self._search_options)
        results = [build_empty_result() for _ in encoded_texts]
        for index, search_input, hypotheses in zip(indices, inputs, all_hypotheses, strict=True):
            warnings = GenerationWarning.NONE
            if len(encoded_texts[index]) > self._token_budget:
                warnings |= GenerationWarning.SOURCE_TRUNCATED
            if len(hypotheses[0].token_ids) >= search_input.max_output_tokens:
                warnings |= GenerationWarning.OUTPUT_LIMIT_REACHED
            outputs = [
                normalize_text(
                    self._tokenizer.decode(hypothesis.token_ids, skip_special_tokens=True)
                )
                for hypothesis in hypotheses
            ]
            results[index] = GenerationResult(hypotheses, outputs, warnings)
        return results

    def _build_inputs(self, encoded_texts: list[list[int]]) -> list[SearchInput]:
        """Frame each text. Its output limit follows the longest text of its batch."""
        prefix, suffix = self._template.source_prefix, self._template.source_suffix
        inputs = [
            SearchInput(
                prefix + ids[: self._token_budget] + suffix, 0, self._template.forced_prefix
            )
            for ids in encoded_texts
        ]
        for batch in list(self._build_batches(inputs, self._search_options.beam)):
            max_source_length = max(len(inputs[index].source_ids) for index in batch)
            limit = self._get_output_limit(max_source_length - self._template.affix_length)
            for index in batch:
                inputs[index] = inputs[index]._replace(max_output_tokens=limit)
        return inputs

    def _build_batches(self, inputs: Sequence[SearchInput], beam: int) -> Iterator[list[int]]:
        source_lengths = np.array([len(item.source_ids) for item in inputs], dtype=np.int64)
        text_lengths = source_lengths - self._template.affix_length
        max_tokens, max_beams = BATCH_SIZES["cpu" if self._device.type == "cpu" else "cuda"]
        batches = batch_by_length(text_lengths, None, max_tokens, max(1, max_beams // beam))
        # Longest first, so that an out-of-memory error is early and the workers finish together.
        return (batch.tolist() for batch in reversed(batches))

    def _get_output_limit(self, text_length: int) -> int:
        limit = self._max_summary_tokens
        if self._is_translation:
            limit = TRANSLATION_LENGTH_RATIO * text_length + OUTPUT_LENGTH_MARGIN
        limit = min(limit, self._max_positions - 1)
        if uses_language_as_start_token(self._tokenizer):
            return limit
        return limit - len(self._template.forced_prefix)  # a forced token counts toward the limit


@dataclass(frozen=True)
class InputTemplate:
    """The token ids that select a model's task: a prompt, language tokens, or neither."""

    source_prefix: list[int]
    source_suffix: list[int]
    forced_prefix: tuple[int, ...]  # the output's first token, if it is forced

    @classmethod
    def from_job(
        cls, job: TeacherJob, hub_model: HubModel, code_overrides: tuple[str, ...]
    ) -> Self:
        """Build the template, and set the tokenizer's `src_lang` if it has language tokens.

        Raises:
            UserError: The model has no token for a language of `job`, or no prefix for its task.
        """
        tokenizer = hub_model.tokenizer
        forced_id = None
        if language_ids := get_language_token_ids(tokenizer):
            tokenizer.src_lang = match_language_code(job.source_lang, language_ids, code_overrides)
            target_code = match_language_code(job.target_lang, language_ids, code_overrides)
            forced_id = language_ids[target_code]
        else:
            _check_declared_languages(job, hub_model, code_overrides)
        prompt = job.prompt
        if prompt is None:
            marian_prefix = _get_marian_prefix(job, tokenizer, code_overrides)
            prompt = marian_prefix or _get_task_prefix(job, hub_model.config)
        # The prompt is encoded separately, so that truncating a text preserves the prompt's end.
        prompt_start, _, prompt_end = (part.strip() for part in prompt.partition("{text}"))
        prefix, suffix = tokenizer([prompt_start, prompt_end], add_special_tokens=False).input_ids
        special_prefix, special_suffix = _find_special_affixes(tokenizer)
        if forced_id is None:
            forced_id = _read_forced_bos_id(hub_model)
        forced_prefix = () if forced_id is None else (forced_id,)
        return cls(special_prefix + prefix, suffix + special_suffix, forced_prefix)

    @property
    def affix_length(self) -> int:
        return len(self.source_prefix) + len(self.source_suffix)


def match_language_code(language: str, codes: Collection[str], overrides: Collection[str]) -> str:
    """Return the member of a tokenizer's `codes` for `language`. `overrides` has LANG=CODE entries.

    Raises:
        ParameterError: No code matches.
    """
    requested = _apply_overrides(language, overrides)
    if code := find_matching_code(requested, codes):
        return code
    raise ParameterError(
        f"no language code of the teacher matches {requested}; its codes look like "
        f"{min(codes)}: give `language_code` {language}=CODE",
        "language_code",
    )


def _apply_overrides(language: str, overrides: Collection[str]) -> str:
    return dict(entry.split("=") for entry in overrides).get(language, language)


def _check_declared_languages(
    job: TeacherJob, hub_model: HubModel, code_overrides: tuple[str, ...]
) -> None:
    """Raise a ParameterError if a model without language tokens lacks a language of `job`."""
    config, tokenizer = hub_model.config, hub_model.tokenizer
    if job.prompt is not None and config.model_type not in ("bart", "marian"):
        return  # an instruction can select any language
    sources = targets = hub_model.read_card_languages()
    if config.model_type == "marian":
        sources = split_marian_languages(tokenizer.source_lang) or sources
        targets = split_marian_languages(tokenizer.target_lang) or targets
        if get_marian_token_ids(tokenizer):  # which `_get_marian_prefix` checks
            targets = []
    elif config.model_type == "bart" and job.source_lang != job.target_lang:
        is_summarizer = "summarization" in (getattr(config, "task_specific_params", None) or {})
        sources = targets = sources or (["en"] if is_summarizer else [])
    sides = ("reads", job.source_lang, sources), ("writes", job.target_lang, targets)
    for verb, language, codes in sides:
        if not may_include_language(codes, _apply_overrides(language, code_overrides)):
            raise ParameterError(
                f"it {verb} {', '.join(codes)}, not {language}; choose another teacher, "
                f"or give `language_code` {language}={codes[0]} if its files are wrong",
                "language_code",
            )


def _find_special_affixes(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the special ids that `tokenizer` adds before a text, and those that it adds after."""
    probe = tokenizer("a", return_special_tokens_mask=True)
    text_indices = [
        index for index, is_special in enumerate(probe.special_tokens_mask) if not is_special
    ]
    return probe.input_ids[: text_indices[0]], probe.input_ids[text_indices[-1] + 1 :]


def _get_marian_prefix(job: TeacherJob, tokenizer: Any, code_overrides: tuple[str, ...]) -> str:
    codes = get_marian_token_ids(tokenizer)
    return f">>{match_language_code(job.target_lang, codes, code_overrides)}<<" if codes else ""


def _get_task_prefix(job: TeacherJob, config: Any) -> str:
    """Return the prefix for `job` from the `task_specific_params` of `config`, as T5 has."""
    tasks = getattr(config, "task_specific_params", None) or {}
    prefixes = {task: params["prefix"] for task, params in tasks.items() if params.get("prefix")}
    source, target = split_subtags(job.source_lang)[0], split_subtags(job.target_lang)[0]
    if job.task == "translate":
        task = f"translation_{source}_to_{target}"
    else:
        task = "summarization" if source == target else f"summarization_{source}_to_{target}"
    if prefixes and task not in prefixes:
        raise UserError(
            f"{config.name_or_path} has prefixes for {', '.join(prefixes)}, but none for {task}; "
            "give it a prompt, or choose another teacher"
        )
    return prefixes.get(task, "")


def _read_forced_bos_id(hub_model: HubModel) -> int | None:
    """Return the model's `forced_bos_token_id`. BART's output must start with <s>."""
    read_config = partial(
        transformers.GenerationConfig.from_pretrained,
        hub_model.name,
        revision=hub_model.revision or "main",
    )
    try:
        return read_config().forced_bos_token_id
    except OSError:  # older models have no generation_config.json
        return read_config("config.json").forced_bos_token_id
