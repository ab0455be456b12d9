"""Script purity: the fraction of a text's letters that belong to its language.

Uyghur shares the Arabic script with Arabic and Kazakh, so it is also checked by orthography. Only
Uyghur has ې and ۈ, and writes ئ before a word's initial vowel. The other languages begin words
with a bare vowel, and have letters that Uyghur lacks, such as ع and ح.
"""

import logging
import re

import numpy as np
from numpy.typing import NDArray

from trunsum.text.languages import get_scripts, split_subtags, warn_unknown_script

from ..common.character_classes import (
    CodePoints,
    count_characters,
    match_characters,
    to_code_points,
)

logger = logging.getLogger(__name__)

# Private-use characters are a legacy font's letters, which no model could relate to Unicode's.
_LETTER = r"[[\p{L}\p{M}\p{Co}]--[\p{Script=Common}\p{Script=Inherited}]]"
# By language, the sign of `_score_uyghur_orthography` that marks a sentence as foreign.
_FOREIGN_SCORE_SIGNS = {"ug": -1, "uig": -1, "ar": 1, "ara": 1, "kk": 1, "kaz": 1}

_UYGHUR_VOWELS = "اەوۇۆۈېى"
_UYGHUR_ALPHABET = f"{_UYGHUR_VOWELS}ئبپتجچخدرزژسشغفقكگڭلمنھۋي"
# Uyghur is often typed with these homoglyphs, so they are no evidence of another language.
_HOMOGLYPHS = "هیک"
_NON_UYGHUR_LETTER = rf"[[\p{{Arabic}}&&\p{{L}}]--[{re.escape(_UYGHUR_ALPHABET + _HOMOGLYPHS)}]]"
_BEFORE_WORD = r"[\s«‹“(\[]"
_SENTENCE_END = r"[\n.!?؟۔]"


class PurityScorer:
    """A callable that scores texts in the language `lang`.

    The constructor logs a warning if the language's script is unknown, in which case every letter
    passes, or if it has several.
    """

    def __init__(self, lang: str) -> None:
        scripts = get_scripts(lang)
        script_classes = "".join(rf"\p{{Script={script}}}" for script in scripts)
        self._native_letter = f"[{_LETTER}&&[{script_classes}]]" if scripts else _LETTER
        is_arabic_script = "arab" in scripts
        self._foreign_sign = (
            _FOREIGN_SCORE_SIGNS.get(split_subtags(lang)[0]) if is_arabic_script else None
        )
        if not scripts:
            warn_unknown_script(lang)
        elif len(scripts) > 1 and "hani" not in scripts:
            codes = " or ".join(f"{lang}-{script.title()}" for script in scripts)
            logger.warning(
                f"{lang} has several scripts, and all are accepted; to select one, give {codes}"
            )

    def __call__(self, text: str) -> float:
        """Return the fraction of the letters of `text` that are native, or 1 if it has none."""
        code_points = to_code_points(text)
        letter_count = count_characters(_LETTER, code_points)
        if not letter_count:
            return 1.0
        if self._foreign_sign:
            scores = _score_uyghur_orthography(code_points)
            code_points = code_points[scores * self._foreign_sign <= 0]
        return count_characters(self._native_letter, code_points) / letter_count


def _score_uyghur_orthography(code_points: CodePoints) -> NDArray[np.float64]:
    """Return, for each character, its sentence's count of Uyghur minus non-Uyghur features.

    A sentence with a score of 0 takes the score of the entire text.
    """

    def match_class(character_class: str) -> NDArray[np.bool_]:
        return match_characters(character_class, code_points)

    is_word_start = np.append(True, match_class(_BEFORE_WORD)[:-1])
    is_uyghur = match_class("[ېۈ]") | (is_word_start & match_class("[ئ]"))
    is_initial_vowel = is_word_start & match_class(f"[{_UYGHUR_VOWELS}]")
    is_non_uyghur = match_class(_NON_UYGHUR_LETTER) | is_initial_vowel
    sentence_ids = np.cumsum(match_class(_SENTENCE_END))
    scores = np.bincount(sentence_ids, is_uyghur.astype(np.int8) - is_non_uyghur)
    return np.where(scores, scores, scores.sum())[sentence_ids]
