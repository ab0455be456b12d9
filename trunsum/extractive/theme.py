"""Select an article's theme paragraph: the likeliest under a language model of its headline."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import chain
from math import log

import regex

from trunsum.errors import ParameterError, UserError
from trunsum.runtime.requirements import import_optional
from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words

logger = logging.getLogger(__name__)

_HEADLINE_WEIGHT = 0.1  # in the language model; the rest is the article's word distribution
_POSITION_PENALTY = 2.5  # the nth paragraph's prior is n ** -this, as news states its theme first
_WORD_PENALTY = 0.025  # without it, the longest paragraph would win through chance matches
_MIN_PROSE_WORD_COUNT = 6
_MAX_WRAPPED_LINE_LENGTH = 100
_BLANK_LINE = regex.compile(r"\n\s*\n")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}།༎][\p{Pe}\p{Pf}\p{Pi}\"']*(?:\s|$)")

# The closed word classes, in place of the paper's part-of-speech tagger. "up", "down" and "us" are
# informative in news, so they are not listed.
_FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every all both either neither such other another
    about across after against along amid among around as at before behind between beyond by
    despite during for from in inside into of off on onto out over per since than through to
    toward towards under until upon via with within without
    and or but nor so yet if because although though while whether unless when where why how
    i me my we our you your he him his she her it its they them their there here
    who whom whose which what am is are was were be been being do does did has have had having
    will would shall should can could may might must not no also just very too then oh ah yes
    s t d m ll re ve
    """.split()  # noqa: SIM905
)


class ContentWords:
    """A callable that converts text to stems, without English function words.

    Words that are not ASCII are not stemmed.

    Args:
        stemmer: "krovetz", "porter" or "none". The default is "krovetz", or "porter" with a
            warning if that is not installed.
    """

    def __init__(self, stemmer: str | None = None) -> None:
        self.stemmer = stemmer or _select_default_stemmer()
        self._stem_word = _load_stem_function(self.stemmer)

    def __call__(self, text: str) -> list[str]:
        return [
            self._stem_word(word) for word in tokenize_words(text) if word not in _FUNCTION_WORDS
        ]


def theme_paragraph(headline: str, text: str, words: ContentWords | None = None) -> str:
    """Return the paragraph of `text` that best matches `headline`, or "" if `text` is blank.

    `words` converts text to stems; the default is `ContentWords()`.
    """
    extract_stems = words or ContentWords()
    texts = split_paragraphs(text)
    paragraph_stems = [extract_stems(paragraph) for paragraph in texts]
    headline_stems = extract_stems(normalize_text(headline))
    article_counts = Counter(chain.from_iterable(paragraph_stems))
    article_length = article_counts.total()
    # Each stem's log odds under the headline's model against the article's. The likelihood itself
    # would always be highest for the shortest paragraph.
    weight_ratio = _HEADLINE_WEIGHT / (1 - _HEADLINE_WEIGHT)
    stem_log_odds = {
        stem: log(1 + weight_ratio * count / len(headline_stems) * article_length / article_count)
        for stem, count in Counter(headline_stems).items()
        if (article_count := article_counts[stem])
    }

    def score_paragraph(position: int, index: int) -> float:
        distinct_stems = dict.fromkeys(paragraph_stems[index])  # a repeated word adds no evidence
        log_odds = sum(stem_log_odds.get(stem, 0) for stem in distinct_stems)
        return log_odds - _WORD_PENALTY * len(distinct_stems) - _POSITION_PENALTY * log(position)

    prose_indices = [
        index
        for index, paragraph in enumerate(texts)
        if is_prose(paragraph) and paragraph_stems[index] != headline_stems
    ]
    candidates = list(enumerate(prose_indices or range(len(texts)), 1))
    return texts[max(candidates, key=lambda pair: score_paragraph(*pair))[1]] if texts else ""


def split_paragraphs(text: str) -> list[str]:
    """Split `text` into normalized lines or, if it is hard-wrapped, blocks between blank lines."""
    lines, blocks = text.splitlines(), _BLANK_LINE.split(text.strip())
    is_wrapped = len(blocks) > 1 and max(map(len, lines)) <= _MAX_WRAPPED_LINE_LENGTH
    return list(filter(None, map(normalize_text, blocks if is_wrapped else lines)))


def is_prose(text: str) -> bool:
    """Return whether `text` has a sentence, unlike a byline, a subheading or a fragment."""
    return bool(_SENTENCE_END.search(text)) and len(tokenize_words(text)) >= _MIN_PROSE_WORD_COUNT


@cache
def _select_default_stemmer() -> str:
    try:
        _load_stem_function("krovetz")
    except UserError as error:  # installing it needs a C++ compiler, so it is optional
        logger.warning(f"using Porter's stems, so results may differ from Krovetz's: {error}")
        return "porter"
    return "krovetz"


@cache
def _load_stem_function(stemmer: str) -> Callable[[str], str]:
    match stemmer:
        case "krovetz":
            stem = import_optional("krovetzstemmer", "explain").Stemmer().stem
        case "porter":
            from trunsum.text.stemming import create_stemmer

            stem = create_stemmer("en").stem
        case "none":
            stem = str
        case _:
            message = f"`stemmer` must be krovetz, porter or none, got {stemmer!r}"
            raise ParameterError(message, "stemmer")
    return lru_cache(2**17)(lambda word: stem(word) if word.isascii() and word.isalpha() else word)
