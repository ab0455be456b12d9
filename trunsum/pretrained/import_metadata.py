"""Deriving an imported model's tasks, languages and generation defaults."""

import logging
from dataclasses import replace
from typing import Any

from trunsum.errors import ParameterError
from trunsum.pretrained.hub import HuggingFaceModel, get_language_token_ids
from trunsum.serialization.metadata import OUTPUT_LENGTH_MARGIN, UNKNOWN_LANGUAGE, ModelMetadata
from trunsum.text.languages import find_matching_code, may_include_language
from trunsum.text.model_languages import infer_input_languages, split_marian_languages
from trunsum.tokenization.prompts import Prompts
from trunsum.tokenization.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# For each `GenerationConfig` key: the `SearchOptions` field, and transformers' default.
SEARCH_SETTINGS = {
    "num_beams": ("beam", 1),
    "length_penalty": ("lenpen", 1.0),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", 0),
}
SAMPLING_SETTINGS = {
    "temperature": ("temperature", 1.0),
    "top_k": ("sampling_topk", 50),
    "top_p": ("sampling_topp", -1.0),
}
# The keys that trunsum's search lacks, each with the value that disables it.
_UNSUPPORTED_SETTINGS = {
    "repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
}
# For a model without a length limit, which transformers would stop at 20 tokens.
_DEFAULT_OUTPUT_LIMITS: dict[str, list[float]] = {
    "translate": [2, OUTPUT_LENGTH_MARGIN],
    "summarize": [0, 128],
}


def import_metadata(
    hf_model: HuggingFaceModel,
    vocabulary: Vocabulary,
    max_positions: int,
    task: str | None,
    to: str | None,
) -> ModelMetadata:
    """Build the metadata from the model's configuration, generation config and tokenizer.

    Args:
        hf_model: The model to import.
        vocabulary: Its imported vocabulary.
        max_positions: The token limit of its encoder and of its decoder.
        task: Overrides the inferred tasks.
        to: Overrides the default output language.

    Raises:
        ParameterError: The model does not have the language `to`.
    """
    generation = hf_model.generation_config
    tasks: list[str] = []  # an encoder-only model has none until it is trained
    languages: list[str] = []
    defaults: dict[str, Any] = {}
    # transformers' lengths include the decoder's start token, the forced prefix and </s>.
    prefix_length = 1 + len(vocabulary.forced_prefix)
    if generation:
        tasks = [task] if task else _infer_tasks(hf_model)
        languages = _infer_languages(hf_model, vocabulary, to)
        language_ids = get_language_token_ids(hf_model.tokenizer)
        codes_by_id = {hf_id: code for code, hf_id in language_ids.items()}
        min_length = (generation.min_new_tokens or -1) + 1 or generation.min_length or 0
        min_len = max(0, min_length - prefix_length)
        defaults = {
            "to": to or codes_by_id.get(generation.forced_bos_token_id),
            "source": getattr(hf_model.tokenizer, "src_lang", None),
            "search": _convert_search_settings(generation) | {"min_len": min_len},
        }
    source_tasks = tasks if vocabulary.has_source_language_token else []
    default, card_languages = hf_model.family.default_language, hf_model.card_languages
    source = getattr(hf_model.tokenizer, "source_lang", None)
    metadata = ModelMetadata(
        vocabulary_fingerprint=vocabulary.fingerprint,
        languages_by_task=dict.fromkeys(tasks, languages),
        output_limits={name: _get_output_limit(generation, name, prefix_length) for name in tasks},
        max_source_tokens=max_positions,
        max_target_tokens=max_positions - len(vocabulary.forced_prefix),
        source_languages=dict.fromkeys(source_tasks, languages),
        input_languages={
            name: infer_input_languages(name, languages, source, default, card_languages)
            for name in tasks
        },
        is_imported=not hf_model.family.is_encoder_only,
        defaults=defaults,
    )
    return _restrict_to_prompts(metadata, vocabulary.prompts, to)


def _restrict_to_prompts(
    metadata: ModelMetadata, prompts: Prompts, to: str | None
) -> ModelMetadata:
    """Offer only the tasks and languages that a T5 has prefixes for, if it has any."""
    offered = {
        task: sorted(prompts[task]) for task in metadata.languages_by_task if task in prompts
    }
    if not offered:
        return metadata
    languages_by_task = {
        task: codes for task, codes in offered.items() if not to or find_matching_code(to, codes)
    }
    if to and not languages_by_task:
        raise _build_language_error(to, sorted(set().union(*offered.values())))
    return replace(
        metadata,
        languages_by_task=languages_by_task,
        # Only a model that also translates into English reads the other languages.
        input_languages={
            task: codes if task == "summarize" or "en" in codes else ["en"]
            for task, codes in languages_by_task.items()
        },
    )


def _infer_tasks(hf_model: HuggingFaceModel) -> list[str]:
    task_params = getattr(hf_model.config, "task_specific_params", None) or {}
    # bart-base has the entry too, but only a fine-tuned summarizer sets `min_length`.
    is_summarizer = "summarization" in task_params and hf_model.generation_config.min_length
    return (
        ["summarize"]
        if is_summarizer and not hf_model.family.is_t5
        else list(hf_model.family.tasks)
    )


def _infer_languages(
    hf_model: HuggingFaceModel, vocabulary: Vocabulary, to: str | None
) -> list[str]:
    if languages := vocabulary.original_codes:
        if to and not find_matching_code(to, languages):
            raise _build_language_error(to, languages)
        return languages
    tokenizer = hf_model.tokenizer
    sources = split_marian_languages(getattr(tokenizer, "source_lang", None))
    target = getattr(tokenizer, "target_lang", None)
    card_targets = [
        code for code in hf_model.card_languages if not find_matching_code(code, sources)
    ]
    declared = list(dict.fromkeys(split_marian_languages(target) + card_targets))
    if to and not may_include_language(declared, to):
        raise _build_language_error(to, declared)
    card_target = card_targets[0] if len(card_targets) == 1 else None
    default = hf_model.family.default_language or UNKNOWN_LANGUAGE
    return [to or target or card_target or default]


def _build_language_error(to: str, languages: list[str]) -> ParameterError:
    return ParameterError(f"`to` {to} is not one of its languages: {', '.join(languages)}", "to")


def _get_output_limit(generation: Any, task: str, prefix_length: int) -> list[float]:
    """Return the entry of `ModelMetadata.output_limits` for `task`."""
    max_length = (generation.max_new_tokens or -1) + 1 or generation.max_length
    if not max_length:
        return _DEFAULT_OUTPUT_LIMITS[task]
    forces_eos = generation.forced_eos_token_id is not None
    return [0, max_length - prefix_length - forces_eos]


def _convert_search_settings(generation: Any) -> dict[str, Any]:
    """Convert a `GenerationConfig` to `SearchOptions` keywords, warning of unsupported keys."""
    for name, disabled_value in _UNSUPPORTED_SETTINGS.items():
        if getattr(generation, name, None) not in (None, disabled_value):
            logger.warning("ignoring %s, which trunsum's search does not support", name)
    bad_words_ids = generation.bad_words_ids or []
    if generation.suppress_tokens or any(ids != [generation.pad_token_id] for ids in bad_words_ids):
        logger.warning("ignoring suppress_tokens and bad_words_ids: trunsum bans its own tokens")
    search: dict[str, Any] = {"sampling": True} if generation.do_sample else {}
    settings = SEARCH_SETTINGS | (SAMPLING_SETTINGS if generation.do_sample else {})
    for hf_name, (trunsum_name, default) in settings.items():
        value = getattr(generation, hf_name)
        search[trunsum_name] = default if value is None else value
    if search.get("sampling_topp") == 1:  # it keeps all tokens, but would override top-k
        del search["sampling_topp"]
    return search
