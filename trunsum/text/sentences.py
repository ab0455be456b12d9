"""Sentence boundaries in text of an unknown language.

A model trained with key-sentence selection depends on these boundaries, and so does ROUGE-Lsum.
`translation_segments` adds those that only translation needs.
"""

from collections.abc import Callable

import regex

from trunsum.text.abbreviations import DANDA_SCRIPTS, is_abbreviation

SHADS = "།༎"  # Tibetan; these end clauses too
# It includes final quotation marks, which open a quotation in some languages.
_LEADING_PUNCTUATION = r"\p{Ps}\p{Pi}\p{Pf}\"'¿¡"

# The fragments below are for `regex.V1 | regex.VERBOSE`.
# Unicode's list, without the Burmese comma, the Armenian semicolon and wide decimal points.
_TERMINAL = rf"[\p{{Sentence_Terminal}}{SHADS}--[၊․．﹒]]"
TERMINATOR = rf"""
      {_TERMINAL}++ (?:\ [{SHADS}]++)?
    | ． (?<=[^\d\p{{Latin}}]．)
    | ፡፡ | : (?<=\p{{Ethiopic}}\ ?:) :              # typed for ።
    | : (?<=\p{{Armenian}}[»)]?:) (?=\s)            # typed for ։
    | ; (?<=\p{{Greek}};) (?=\s)                    # the question mark, in NFC
"""
EMOJI = r"""
    (?: [\p{Extended_Pictographic}\p{Regional_Indicator}--[©®™‼⁉]]
        [\p{Emoji_Modifier}\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+ )
"""
# One item that follows a terminator and belongs to its sentence.
TRAILER = rf"""
    (?: \ ?{EMOJI} | \ [:;]-?[()DP](?!\S)
      | \[ [^\[\]]{{1,24}} \] (?![(=&/a-z\d])       # a footnote, but not a link or part of a URL
      | \ \[ \d[\d,\ –\-]{{0,16}} \] | [¹²³⁰⁴-⁹†‡] )
"""
_CANDIDATE = regex.compile(
    rf"""
    (?=[\p{{P}}|৷])                                 # rejects most positions quickly
    (?: (?: \([^()]{{0,200}}\) | （[^（）]{{0,200}}） | 「[^「」]{{0,200}}」 )
        (*SKIP)(*FAIL)                              # never split short parentheses or quotations
      | (?P<mark> {TERMINATOR} | [|৷] (?<=[{DANDA_SCRIPTS}]\ ?.) \|? )  # typed for a danda
        (?P<closers> [\p{{Pe}}\p{{Pf}}]*+ (?: [\p{{Pi}}"']++ (?=\s|{TRAILER}) )? )
        (?P<trailer> {TRAILER}*+ )
        (?P<space> \s*+ )
    )
    """,
    regex.V1 | regex.VERBOSE,
)
# The context on each side of a candidate is bounded, which keeps the running time linear.
CONTEXT_CHARACTERS = 40
_LAST_WORD = regex.compile(r"[\w.]*", regex.REVERSE)
_NEXT_WORD = regex.compile(
    rf"(?:[-–—] )?(?P<openers>[{_LEADING_PUNCTUATION}]*)(?P<word>\w+)(?P<dot>\.?)"
)
# Words that are capitalized only at the start of a sentence, so they resolve an ambiguous boundary.
SENTENCE_INITIAL_WORDS = frozenset(
    """
    The This That These There It They We She His But And However In If When
    Der Die Das Dies Diese Ein Eine Er Es Wir Ich Aber Doch Und Auch Im Wenn
    """.split()  # noqa: SIM905
)
# Tibetan particles that connect a clause to the next one.
_CONNECTIVES = frozenset(
    """
    དང ནས ན ནི ལ ལས ཏེ སྟེ དེ ཞིང ཅིང ཤིང ཀྱང ཡང འང པས བས པར བར པ བ ཏུ དུ སུ
    ཀྱི གྱི གི ཡི ཀྱིས གྱིས གིས ཡིས རྗེས སྐབས དུས ཚེ ཕྱིར མོད ཁར ཆེད ལྟར བཅས སོགས
    ཟད བསྟུན ནང གོང ཉིན
    """.split()  # noqa: SIM905
)
_QUOTATIVES = ("ཞེས", "ཅེས")  # these follow reported speech, within the same sentence


def split_sentences(text: str, *, eager: bool = False) -> list[str]:
    """Split `text` into sentences, dropping only the whitespace around them.

    An ambiguous boundary is not split. Emoji and footnote marks stay with the sentence before.

    Args:
        text: Text in any language.
        eager: Require no capital after a full stop, and split at every Tibetan shad. It is for
            ROUGE-Lsum, whose input may be lower-case or ungrammatical.
    """
    has_danda = "।" in text
    return split_at_boundaries(
        text,
        _CANDIDATE,
        lambda before, candidate: _is_boundary(before, candidate, eager, has_danda),
    )


def split_at_boundaries(
    text: str, pattern: regex.Pattern[str], is_boundary: Callable[[str, regex.Match[str]], bool]
) -> list[str]:
    """Split `text` at the group "space" of each match of `pattern` that is a boundary.

    `is_boundary` receives the last characters of the sentence before the match, and the match.
    """
    text = text.strip()
    sentences, start = [], 0
    for candidate in pattern.finditer(text):
        if candidate.end() == len(text):
            break
        before = text[max(start, candidate.start() - CONTEXT_CHARACTERS) : candidate.start()]
        # No letters precede the "1." of a list.
        if any(map(str.isalpha, before)) and is_boundary(before, candidate):
            sentences.append(text[start : candidate.start("space")])
            start = candidate.end()
    return [*sentences, text[start:]] if text else []


def _is_boundary(before: str, candidate: regex.Match[str], eager: bool, has_danda: bool) -> bool:
    """Return whether a sentence ends at `candidate`. `has_danda` describes the whole text."""
    mark, closers, trailer, space = candidate.group("mark", "closers", "trailer", "space")
    end = candidate.end()
    following = _NEXT_WORD.match(candidate.string, end, end + CONTEXT_CHARACTERS)
    if not following or (has_danda and mark[0] in "|৷"):
        return False
    next_word = following["word"]
    if mark[0] in SHADS:
        is_connected = (
            _get_last_word(before.rstrip("་༌")) in _CONNECTIVES or next_word in _QUOTATIVES
        )
        return eager or not is_connected
    if mark[-1] not in ".!?":  # the sentence may continue after a quotation: “好。”他说
        return not closers or bool(space or trailer or following["openers"])
    if not (space or trailer):
        return False
    if next_word in SENTENCE_INITIAL_WORDS:
        return True
    if not eager and (next_word[0].islower() or next_word[0].isdigit()):
        return False
    if mark != ".":  # a sentence may continue after an ellipsis or a quotation: "Why?" Li asks
        return not mark.endswith("..") and (not closers or bool(trailer or following["openers"]))
    last_word = _get_last_word(before)
    if eager and len(last_word) == 1 and last_word.islower():
        is_abbreviation_pair = (len(next_word) == 1 and following["dot"]) or before.endswith(
            f". {last_word}"
        )  # z. b.
        return not is_abbreviation_pair
    return not is_abbreviation(last_word, has_danda)


def _get_last_word(text: str) -> str:
    match = _LAST_WORD.match(text)
    return match[0] if match else ""
