"""Generating each text's candidates: in its detected source language, or from its translation."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from trunsum.decode.request import (
    GenerationRequest,
    GenerationResult,
    GenerationWarning,
    log_truncation,
)
from trunsum.decode.settings import GenerationSettings
from trunsum.decode.source_detection import detect_source_language

if TYPE_CHECKING:
    from trunsum.decode.api import Model


def search_candidates(
    model: "Model", texts: list[str], settings: GenerationSettings
) -> list[GenerationResult]:
    """Return each text's candidates before reranking."""
    if settings.translation:
        return _summarize_translations(model, texts, settings, settings.translation)
    direction = settings.direction
    generate = partial(
        model.generate_results,
        options=settings.options,
        length=settings.length,
        refine=settings.refine,
        split=settings.split,
        nbest=settings.candidate_count,
    )
    if not (texts and settings.detects_source and direction.source):
        return generate(texts, direction)
    codes = model.metadata.source_languages[direction.task]
    indices_by_code = defaultdict(list)
    for index, text in enumerate(texts):
        indices_by_code[detect_source_language(text, codes, direction.source)].append(index)
    results: dict[int, GenerationResult] = {}
    for code, indices in indices_by_code.items():
        group_results = generate([texts[i] for i in indices], direction._replace(source=code))
        results.update(zip(indices, group_results, strict=True))
    return [results[index] for index in range(len(texts))]


def _summarize_translations(
    model: "Model", texts: list[str], settings: GenerationSettings, translation: GenerationSettings
) -> list[GenerationResult]:
    """Translate the part of each text that a summary is based on, and summarize that."""
    builder, decode = model.generator.source_builder, model.vocabulary.decode
    requests = [
        GenerationRequest(ids, settings.direction) for ids in model.vocabulary.encode(texts)
    ]
    is_truncated = list(map(builder.exceeds_limit, requests))
    if any(is_truncated):
        log_truncation(sum(is_truncated), len(texts), model.metadata.max_source_tokens)
    texts = [
        decode(builder.truncate_source(request)) if truncated else text
        for text, request, truncated in zip(texts, requests, is_truncated, strict=True)
    ]
    translations = [result.output for result in search_candidates(model, texts, translation)]
    results = search_candidates(model, translations, replace(settings, translation=None))
    return [
        replace(result, warnings=result.warnings | GenerationWarning.SOURCE_TRUNCATED)
        if truncated
        else result
        for result, truncated in zip(results, is_truncated, strict=True)
    ]
