"""The languages of a Hugging Face model that has no token for them: BART, and most of Marian."""

import re
from collections.abc import Sequence

from trunsum.text.languages import is_known_language


def split_marian_languages(value: str | None) -> list[str]:
    """Return the codes in a tokenizer's `source_lang` or `target_lang`, such as `de+nl`.

    The list is empty if it names a group, such as `mul` or `ROMANCE`, whose members are unknown.
    """
    codes = re.split(r"\+|_(?=[a-z]{2,3}\b|[a-z]{2,3}_)", value or "")
    return codes if all(map(is_known_language, codes)) else []


def infer_input_languages(
    task: str,
    output_languages: Sequence[str],
    tokenizer_source: str | None,
    default_language: str | None,
    card_languages: Sequence[str] = (),
) -> list[str]:
    """Return the languages that a model reads for `task`, or an empty list if they are unknown.

    Args:
        task: "summarize" or "translate".
        output_languages: The languages that it writes.
        tokenizer_source: The `source_lang` of a Marian tokenizer.
        default_language: The language that its family is pre-trained on, if there is only one.
        card_languages: Those of its model card, which does not say which are inputs.
    """
    if declared := split_marian_languages(tokenizer_source) or list(card_languages):
        return declared
    # A model that was fine-tuned to translate may have learned any source language.
    if default_language and task == "summarize":
        return sorted({default_language, *output_languages})
    return []
