"""The instructions that replace task and language tokens in a fine-tuned T5's input.

Their embeddings are pretrained, so they work with few examples and with frozen embeddings.
"""

from collections.abc import Iterable

from trunsum.text.languages import canonicalize_language, split_subtags

Prompts = dict[str, dict[str, str]]  # by task, then by output language

# Each ends at its only colon, so none is a prefix of another.
_INSTRUCTIONS = {
    "translate": "Translate to {language}:",
    "summarize": "Write a headline in {language}:",
    "refine": "Improve this {language} headline:",
    "denoise": "Restore this {language} text:",
}


def add_instructions(prompts: Prompts, languages: Iterable[str]) -> Prompts:
    """Return `prompts` with an instruction for every task in `languages`. Existing ones stay."""
    extended = {task: dict(prompts.get(task, {})) for task in _INSTRUCTIONS}
    for code in languages:
        for task, by_language in extended.items():
            if code not in by_language:
                name = _get_english_name(code)
                prompt = _INSTRUCTIONS[task].format(language=name)
                if prompt in by_language.values():  # as for both `pt` and `pt-BR`
                    prompt = _INSTRUCTIONS[task].format(language=f"{name} ({code})")
                by_language[code] = prompt
    return extended


def _get_english_name(code: str) -> str:
    from babel import Locale

    return Locale("en").languages.get(canonicalize_language(split_subtags(code)[0]), code)
