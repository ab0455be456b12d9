"""A causal language model, local or on an endpoint, as a teacher."""

import logging
import math

from trunsum.decode.engine import Hypothesis, SearchOptions
from trunsum.decode.request import GenerationResult, GenerationWarning, build_empty_result
from trunsum.decode.segmentation import translate_by_segment
from trunsum.errors import ParameterError, UserError
from trunsum.prompting.client import CachedLanguageModelClient
from trunsum.prompting.few_shot import get_language_name
from trunsum.prompting.postprocess import extract_answer_line, starts_with_quote
from trunsum.prompting.types import ClientConfig, Completion, CompletionRequest, LanguageModel
from trunsum.text.normalize import normalize_text

from .direction import TeacherJob
from .settings import Settings

logger = logging.getLogger(__name__)

DEFAULT_PROMPTS = {
    "summarize": "Write a short, accurate headline in {language} for this text. "
    "Answer with the headline alone.\n\nContent: {text}\nTitle:",
    "translate": "Translate this text from {source_language} into {language}. "
    "Answer with the translation alone.\n\nText: {text}\nTranslation:",
}
# Segments are measured in bytes: an endpoint's tokenizer is unknown, and no token is shorter.
MAX_SEGMENT_BYTES = 2000
OUTPUT_TOKENS_PER_BYTE = 3  # enough for English into Tibetan
_MAX_CHARACTER_BYTES = 4


class PromptedTeacher:
    """Prompts `model` for a headline or a translation. Hypotheses have no ids, and a NaN score."""

    def __init__(
        self, model: LanguageModel, job: TeacherJob, settings: Settings, client_config: ClientConfig
    ) -> None:
        if settings.search_options not in (SearchOptions(), SearchOptions(beam=1)):
            raise ParameterError(
                "a language model is decoded greedily; "
                "omit `beam`, `lenpen` and `no_repeat_ngram_size`",
                "beam",
                "lenpen",
                "no_repeat_ngram_size",
            )
        self._is_translation = job.task == "translate"
        self._max_summary_tokens = settings.max_summary_tokens
        template = _build_template(job)
        self._prompt_prefix, _, self._prompt_suffix = template.partition("{text}")
        self._max_segment_bytes = self._find_segment_limit(model)
        self._client = CachedLanguageModelClient(model, client_config)
        self.runtime_info = model.runtime_info | {"search": "greedy", "prompt": template}

    def generate_results(self, texts: list[str]) -> list[GenerationResult]:
        generate = self._translate_texts if self._is_translation else self._summarize_texts
        results = generate(texts)
        self._client.flush_warnings()
        return results

    def _find_segment_limit(self, model: LanguageModel) -> int:
        """Return a segment size, in bytes, that leaves half of the context for the translation."""
        if not model.context_length:
            return MAX_SEGMENT_BYTES
        output_tokens = model.context_length // 2
        limit = min(MAX_SEGMENT_BYTES, output_tokens)
        while not model.fits_context(self._build_prompt([""]), output_tokens + limit + 2):
            limit //= 2
            if limit < _MAX_CHARACTER_BYTES:
                raise UserError(
                    f"the prompt leaves no tokens for the text "
                    f"in the model's context of {model.context_length}"
                )
        return limit

    def _summarize_texts(self, texts: list[str]) -> list[GenerationResult]:
        requests = {
            index: self._client.build_truncated_request(
                self._build_prompt, [text], _describe_text(text), self._max_summary_tokens
            )
            for index, text in enumerate(map(normalize_text, texts))
            if text
        }
        completions = self._client.get_completions(list(requests.values()))
        if truncated_count := sum(completion.is_truncated for completion in completions):
            logger.warning(
                f"{truncated_count} of {len(texts)} summaries were truncated "
                "at --max-summary-tokens"
            )
        results = [build_empty_result() for _ in texts]
        for (index, request), completion in zip(requests.items(), completions, strict=True):
            is_whole = request.prompt == self._build_prompt([normalize_text(texts[index])])
            warnings = GenerationWarning.NONE if is_whole else GenerationWarning.SOURCE_TRUNCATED
            output = extract_answer_line(completion.text)
            results[index] = _build_result(output, completion, warnings)
        return results

    def _translate_texts(self, texts: list[str]) -> list[GenerationResult]:
        results = translate_by_segment(
            texts, _encode_as_bytes, self._max_segment_bytes, self._translate_segments
        )
        incomplete_count = 0
        for index, result in enumerate(results):
            if GenerationWarning.OUTPUT_MISSING in result.warnings:
                # No filter could detect that a sentence is missing.
                results[index] = build_empty_result(result.warnings)
                incomplete_count += 1
        if incomplete_count:
            logger.warning(
                f"{incomplete_count} of {len(texts)} translations count as empty: "
                "a sentence got no answer, or one that reached the token limit"
            )
        return results

    def _translate_segments(self, encoded_segments: list[list[int]]) -> list[GenerationResult]:
        segments = [bytes(segment).decode() for segment in encoded_segments]
        requests = list(map(self._build_translation_request, segments))
        results = []
        for segment, completion in zip(
            segments, self._client.get_completions(requests), strict=True
        ):
            output = extract_answer_line(completion.text, keep_quotes=starts_with_quote(segment))
            is_missing = completion.is_truncated or not output
            warnings = GenerationWarning.OUTPUT_MISSING if is_missing else GenerationWarning.NONE
            results.append(_build_result(output, completion, warnings))
        return results

    def _build_translation_request(self, segment: str) -> CompletionRequest:
        # Powers of two give few distinct limits, and only requests with equal limits are batched.
        limit = max(64, 1 << (OUTPUT_TOKENS_PER_BYTE * len(segment.encode())).bit_length())
        if context_length := self._client.model.context_length:
            limit = min(limit, context_length // 2)
        return CompletionRequest(self._build_prompt([segment]), limit, _describe_text(segment))

    def _build_prompt(self, texts: list[str]) -> str:
        (text,) = texts
        return self._prompt_prefix + text + self._prompt_suffix


def _build_template(job: TeacherJob) -> str:
    template = DEFAULT_PROMPTS[job.task] if job.prompt is None else job.prompt
    languages = {"{language}": job.target_lang, "{source_language}": job.source_lang}
    for placeholder, code in languages.items():
        if placeholder in template:
            template = template.replace(placeholder, get_language_name(code, "prompt"))
    return template if "{text}" in template else f"{template.rstrip()}\n\n{{text}}".lstrip()


def _encode_as_bytes(texts: list[str]) -> list[list[int]]:
    return [list(normalize_text(text).encode()) for text in texts]


def _build_result(
    output: str, completion: Completion, warnings: GenerationWarning
) -> GenerationResult:
    if completion.is_truncated:
        warnings |= GenerationWarning.OUTPUT_LIMIT_REACHED
    return GenerationResult([Hypothesis([], math.nan)], [output], warnings)


def _describe_text(text: str) -> str:
    return f"the text that starts {text[:40]!r}"
