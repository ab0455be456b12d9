"""The segments that a translation model receives one at a time.

A model that is trained on single sentences drops the second of two. So this module also splits at
the ambiguous boundaries that `split_sentences` leaves, wherever the context favours a boundary.
"""

from functools import partial

import regex

from trunsum.text.abbreviations import DANDA_SCRIPTS, is_abbreviation
from trunsum.text.sentences import (
    CONTEXT_CHARACTERS,
    EMOJI,
    SENTENCE_INITIAL_WORDS,
    SHADS,
    TERMINATOR,
    TRAILER,
    split_at_boundaries,
    split_sentences,
)
from trunsum.text.untranslatable import is_untranslatable

_FLAGS = regex.V1 | regex.VERBOSE
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
_THAI_OR_LAO = r"[\p{Thai}\p{Lao}]"
_THAI_AND_LAO_CONNECTIVES = tuple(
    "และ หรือ ซึ่ง ที่ เพื่อ โดย ว่า ของ คือ เช่น ได้แก่ ແລະ ຫຼື ເຊິ່ງ ທີ່ ເພື່ອ ໂດຍ ວ່າ ຂອງ ຄື".split()  # noqa: SIM905
)
_BULLET = "[•‣▪■●►▶]"
_CANDIDATE = regex.compile(
    rf"""
      # Parentheses and quotations that are part of a longer sentence.
      (?: [(（] (?<=[^.!?。\s]\s?.) [^()（）]{{0,200}}+ [)）]
        | 「 [^「」]{{0,200}}+ (?: (?<![。！？!?])」 | 」(?=[とっ、]) )
      ) (*SKIP)(*FAIL)
    | (?P<mark> …++ | {TERMINATOR} | (?P<emoji>{EMOJI}) )
      (?P<closers>
        [\p{{Pe}}\p{{Pf}}]*+ (?: [\p{{Pi}}"'*_]++ (?!\w) | \ [»”"](?=\s) | </\w{{1,8}}> )?
      )
      (?P<trailer> (?: {TRAILER} | (?<=\p{{Ll}}{{4}}\.) \d{{1,3}} (?=\ \p{{Lu}}) )*+ )
      (?P<space> \s*+ )
      # Thai and Lao end a sentence with only a space, which also surrounds names and numbers.
    | (?P<space> \  ) (?<={_THAI_OR_LAO}{{15}}\ ) (?={_THAI_OR_LAO}{{15}})
    """,
    _FLAGS,
)
_NEXT_WORD = regex.compile(r"[^\w,;:.!?)\]、，]{0,8}+(?P<word>\w+)(?P<dot>\.?)")
_LAST_WORDS = regex.compile(r"(?:(?P<previous>\S+) )?\W*?(?P<word>[\w.'’&@/:$€£-]*)", regex.REVERSE)
# A terminator with no space after it, between two words that are not part of an address.
_MISSING_SPACE = regex.compile(
    rf"""
      (?<=\s\p{{L}}{{1,30}}\p{{Ll}}{{2}}) [.!?] \p{{Lu}}\p{{Ll}}++ [\ ,]
    | (?<={_CJK}) (?<![/@]\S{{0,80}}) [.!?]++ [”」』）]?+ [“「『]? (?:{_CJK}|\d)
    | (?<=\s[{DANDA_SCRIPTS}\p{{Arabic}}\p{{Hangul}}]{{1,30}}) [!?]++ \p{{L}}
    """,
    _FLAGS,
)
# The clause that attributes a quotation: "Why?" Li asked.
_ATTRIBUTION = regex.compile(
    r"""
      (?:[\w.']+\ ){1,3} (?: said | says | asks? | asked | added | replied | shouted | wrote )\b
    | [とっ] | \w{1,8}[说說道问問]。 | 라고 | 하고 | 며
    """,
    _FLAGS,
)
INITIAL_WORDS = SENTENCE_INITIAL_WORDS | frozenset(
    """
    He You Your Her Its Their Our Those What Why How Who Now Then After Before While Although
    Meanwhile As At On For With Some Many Both
    Sie Den Dem Am Nach Bei Mit Für Vor Seit Zum Dann Danach Dabei Damit Denn Nun Was Wie Wer
    """.split()  # noqa: SIM905
)
# German writes an ordinal with a full stop, and capitalizes the noun after it.
BEFORE_ORDINAL = regex.compile(
    r"(?i)am|im|vom|zum|zur|beim|ins|ab|bis|und|oder|de[mnrs]|die|das|[-–]"
    r"|(?:[dkms]?ein|ihr|unser|jed|dies)(?:e[mnrs]?)?"
)
_ORDINAL_NOUNS = (
    r"jan|jän|feb|mär|apr|mai|ju[nl]i|aug|sep|okt|nov|dez|jahr|geburtstag|minute|platz|rang"
    r"|klasse|spieltag|runde|etappe|stock|auflage|advent|s[iy]\w+onie|\w*liga|\w*krieg|[fs]s?[cv]\b"
)
_AFTER_ORDINAL = regex.compile(f"(?i){_ORDINAL_NOUNS}")
_NUMBER_LABELS = frozenset(
    """
    anm art ausg chap eq ext jahrg kap mar num op par para ref tab ver ziff
    di do mo sa so fri mon sat sun thu tue wed jul jun mär
    """.split()  # noqa: SIM905
)
# An unlisted abbreviation is usually short, and followed by a lower-case word.
_MIN_LENGTH_BEFORE_LOWERCASE = 6
_ORDINAL = regex.compile(r"(?:\d+[.-])*\d{1,3}")
_ADDRESS_OR_TIME = regex.compile(r"[@:]|^www\.")
# What starts a list item, a quoted line or a Markdown heading, with the space after it.
LINE_MARKER = regex.compile(
    rf"""
    (?: (?: [\-–—*+·◦] | >++ | \#{{1,6}}+ | \[[\ xX]\] | \[\d{{1,3}}\]
          | \(? (?:\d{{1,3}}|[A-Za-z]) \)
          | \d{{1,2}} (?:\.\d{{1,2}}){{0,4}}+ \. (?=\ \W?[\p{{Lu}}\p{{Lo}}])
            (?!\ (?i:{_ORDINAL_NOUNS}))
        ) \ (?=\S)
      | (?:{EMOJI}|{_BULLET}) \ ?
    ){{1,32}}+
    """,
    _FLAGS,
)
_LINK = r"(?: (?:https?://|www\.) [!-~]++ | [\w.+\-]{1,64}+ @ [\w\-]{1,63}+ \. [\w.\-]++ )"
# Links before a sentence's capital letter, or after its last word with no terminator.
_LEADING_LINKS = regex.compile(rf"(?: [(<]? {_LINK} [)>]? \ )++ (?=\W?\p{{Lu}})", _FLAGS)
_TRAILING_LINK = regex.compile(rf"\ [(<]? {_LINK} [)>]? (?<![.!?]) $", _FLAGS)
_EDGES = regex.compile(
    rf"""
    (?P<sentence> .*? )
    (?P<suffix> (?: (?<=[\p{{Sentence_Terminal}}\p{{Quotation_Mark}}]) | (?=\ ?{EMOJI}) )
                {TRAILER}{{1,32}}+ )?
    """,
    _FLAGS | regex.DOTALL,
)


def split_translation_segments(text: str) -> list[str]:
    """Split `text` into sentences, dropping only the whitespace around them.

    The emoji, list markers, links and footnote marks at either end of a sentence are a segment of
    their own, so that they are copied and do not disturb the model.
    """
    is_boundary = partial(_is_boundary, has_danda="।" in text)
    return [
        segment
        for passage in split_sentences(text)
        for sentence in split_at_boundaries(passage, _CANDIDATE, is_boundary)
        for segment in _split_edges(sentence)
    ]


def _split_edges(sentence: str) -> list[str]:
    if is_untranslatable(sentence):
        return [sentence]
    start = 0
    for pattern in LINE_MARKER, _LEADING_LINKS:
        if prefix := pattern.match(sentence, start):
            start = prefix.end()
    match = _EDGES.fullmatch(sentence, start)
    assert match
    link = _TRAILING_LINK.search(sentence, *match.span("sentence"))
    end = link.start() if link else match.end("sentence")
    return list(
        filter(None, map(str.strip, [sentence[:start], sentence[start:end], sentence[end:]]))
    )


def _is_boundary(before: str, candidate: regex.Match[str], has_danda: bool) -> bool:
    """Return whether a sentence ends at `candidate`. `has_danda` describes the whole text."""
    mark, closers, trailer, space = candidate.group("mark", "closers", "trailer", "space")
    text, end = candidate.string, candidate.end()
    after = text[end : end + CONTEXT_CHARACTERS]
    if not mark:
        connectives = _THAI_AND_LAO_CONNECTIVES
        return not (before.endswith(connectives) or after.startswith(connectives))
    following = _NEXT_WORD.match(after)
    if not following or mark[0] in SHADS:  # `split_sentences` has decided on Tibetan clauses
        return False
    next_word = following["word"]
    is_initial_word = next_word in INITIAL_WORDS and not following["dot"]
    if candidate["emoji"]:
        return is_initial_word and before.count(" ") > 1  # not "I ❤ The Beatles"
    if closers and _ATTRIBUTION.match(after):
        return False
    if mark[-1] not in ".!?…":
        return True
    if not (space or trailer or _MISSING_SPACE.match(text, candidate.start())):
        return False
    if is_initial_word:
        return True
    is_lowercase = next_word[0].islower() and not is_untranslatable(after.split()[0])
    if is_lowercase and (closers or not (mark == "." or before.islower())):
        return False  # "Warum?" fragte er; Yahoo! bought it
    if mark.endswith(("..", "…")):
        return bool(closers) or next_word.istitle()
    if mark != "." or closers or (trailer and not is_lowercase):
        return True
    return _is_sentence_final(before, next_word, is_lowercase, has_danda)


def _is_sentence_final(before: str, next_word: str, is_lowercase: bool, has_danda: bool) -> bool:
    """Return whether the full stop between the text `before` and `next_word` ends a sentence."""
    words = _LAST_WORDS.match(before)
    assert words
    word = words["word"]
    if _ORDINAL.fullmatch(word):
        return next_word[0].isalpha() and not (
            is_lowercase
            or BEFORE_ORDINAL.fullmatch(words["previous"] or "")
            or _AFTER_ORDINAL.match(next_word)
        )
    if next_word[0].isdigit() and word.istitle() and word.lower() in _NUMBER_LABELS:
        return False
    if is_lowercase and len(word) < _MIN_LENGTH_BEFORE_LOWERCASE and not before.islower():
        return False
    if any(map(str.isdigit, word)) and is_lowercase:
        return False
    return bool(_ADDRESS_OR_TIME.search(word)) or not is_abbreviation(
        regex.split("[/-]", word)[-1], has_danda
    )
