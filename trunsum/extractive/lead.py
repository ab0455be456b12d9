"""The lead baseline: the start of a text, where a news article puts its main facts."""

from collections import Counter
from collections.abc import Iterable

import regex

from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words, truncate_to_tokens

_TIBETAN = regex.compile(r"\p{Tibetan}")


def lead(text: str, words: int) -> str:
    """Return the first `words` words of `text` on one line, with their case and punctuation.

    Words are ROUGE's tokens: syllables in Tibetan, and characters in scripts without spaces.
    """
    return truncate_to_tokens(normalize_text(text), words)


def detect_token_unit(texts: Iterable[str]) -> str | None:
    """Return the unit in which `lead` counts the largest part of `texts`.

    Returns:
        "word", "syllable" or "character"; None if `texts` have no letters.
    """
    character_counts: Counter[str] = Counter()
    for text in texts:
        for token in tokenize_words(text):
            if not token.isnumeric():  # digits are common to all scripts
                character_counts[_classify_token(token)] += len(token)
    return character_counts.most_common(1)[0][0] if character_counts else None


def _classify_token(token: str) -> str:
    if _TIBETAN.match(token):
        return "syllable"
    # Only in a script without spaces do two adjacent tokens remain separate.
    return "character" if len(tokenize_words(token + token)) > 1 else "word"
