"""For each significant price move, select the news sentence that best explains it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import permutations
from math import log, sqrt

from trunsum.errors import UserError
from trunsum.extractive.articles import Article, Company
from trunsum.extractive.prices import PriceChange, compute_price_changes
from trunsum.extractive.theme import ContentWords, is_prose, theme_paragraph
from trunsum.text.sentences import split_sentences

# Bonuses on a sentence's log odds, since the trend models ignore which company it is about.
_NAME_IN_SENTENCE_BONUS = _NAME_IN_HEADLINE_BONUS = 0.5
_FIRST_SENTENCE_BONUS = 0.25  # later sentences of a paragraph often depend on the first
_RECENCY_BONUS = 0.25  # an article from the window's first day may be about the previous change
_PROSE_BONUS = 1

# The trend models' prior. One company's history is too short to learn these words from.
_MARKET_WORDS = """shares stock stocks investors analysts earnings profit revenue sales quarter
    quarterly results forecast outlook guidance estimates expectations percent trading"""
_TREND_WORDS = {
    "up": """rise rose gain gained jump jumped surge surged soar soared rally rallied climb climbed
        rebound rebounded higher beat topped upgrade upgraded raised strong better""",
    "down": """fall fell drop dropped plunge plunged tumble tumbled slump slumped sink sank slide
        slid crash crashed decline declined lower miss missed downgrade downgraded cut weak worse
        warned loss selloff fears concerns disappointing""",
}
# The prior odds of such a word under its trend against all news; the inverse under the other trend.
_PRIOR_ODDS = 4.0
_SMOOTHING_WORD_COUNT = 5000  # the weight of the prior


@dataclass(frozen=True)
class Explanation:
    """A price change, and the sentence selected for it from `article`."""

    change: PriceChange
    sentence: str | None = None  # None if the change's window has no article
    article: Article | None = None


def explain(
    articles: Iterable[Article],
    prices: Mapping[date, float],
    company: Company,
    *,
    day: date | None = None,
    threshold: float | None = None,
    all_articles: bool = False,
    words: ContentWords | None = None,
) -> list[Explanation]:
    """Return an explanation for each significant move of `prices`, oldest first.

    Args:
        articles: The news, in any order.
        prices: The closing price of each day.
        company: The company whose prices these are.
        day: Explain only the change on this day, whether or not it is significant.
        threshold: As for `compute_price_changes`.
        all_articles: Also use articles that are not about `company`.
        words: Converts text to stems; by default, `ContentWords()`.

    Raises:
        UserError: A price is not a positive number, or `prices` give no change on `day`.
    """
    extract_stems = words or ContentWords()
    changes = compute_price_changes(prices, threshold)
    moves = [change for change in changes if change.is_significant]
    # Sort by every field, so that neither duplicates nor the input order affect the result.
    news = sorted({article for article in articles if article.text.strip()})
    news = [item for item in news if all_articles or is_about(company, item, extract_stems)]
    days = [article.date.date() for article in news]

    def get_window_indices(change: PriceChange) -> range:
        return range(bisect_left(days, change.previous_day), bisect_right(days, change.day))

    @cache
    def get_theme(index: int) -> str:
        return theme_paragraph(news[index].title, news[index].text, extract_stems)

    article_trends: list[set[str]] = [set() for _ in news]
    for move in moves:
        for index in get_window_indices(move):
            article_trends[index].add(move.trend)
    models, learned_count, explanations = TrendModels(extract_stems), 0, []
    for change in [_find_change(day, changes)] if day else moves:
        window = get_window_indices(change)
        # No look-ahead: an article before this window is only in the windows of earlier moves.
        for index in range(learned_count, window.start):
            models.update_counts(extract_stems(get_theme(index)), article_trends[index])
        learned_count = window.start
        candidates = [
            (
                models.compute_log_odds(extract_stems(sentence), change.trend)
                + _NAME_IN_SENTENCE_BONUS * company.is_named_in(sentence)
                + _NAME_IN_HEADLINE_BONUS * company.is_named_in(news[index].title)
                + _FIRST_SENTENCE_BONUS * (position == 0)
                + _RECENCY_BONUS * (days[index] > change.previous_day)
                + _PROSE_BONUS * is_prose(sentence),
                Explanation(change, sentence, news[index]),
            )
            for index in reversed(window)  # the latest article wins a tie
            for position, sentence in enumerate(split_sentences(get_theme(index)))
        ]
        best = max(candidates, key=lambda pair: pair[0], default=(0, Explanation(change)))
        explanations.append(best[1])
    return explanations


def is_about(company: Company, article: Article, words: ContentWords | None = None) -> bool:
    """Return whether the headline or the theme paragraph of `article` names `company`.

    A mention elsewhere is incidental, and does not explain a move.
    """
    return company.is_named_in(article.title) or (
        company.is_named_in(article.text)
        and company.is_named_in(theme_paragraph(article.title, article.text, words))
    )


class TrendModels:
    """A unigram model per trend ("up", "down"), smoothed towards one of all the company's news."""

    def __init__(self, extract_stems: ContentWords) -> None:
        self._background_counts: Counter[str] = Counter()
        self._background_total = 0
        self._trend_counts: dict[str, Counter[str]] = {trend: Counter() for trend in _TREND_WORDS}
        self._trend_totals: Counter[str] = Counter()
        self._prior_odds = {
            trend: dict.fromkeys(extract_stems(_TREND_WORDS[opposite]), 1 / _PRIOR_ODDS)
            | dict.fromkeys(extract_stems(f"{_MARKET_WORDS} {_TREND_WORDS[trend]}"), _PRIOR_ODDS)
            for trend, opposite in permutations(_TREND_WORDS)
        }

    def update_counts(self, stems: Sequence[str], trends: Iterable[str]) -> None:
        """Count the `stems` of a theme paragraph that is in the windows of moves with `trends`."""
        self._background_counts.update(stems)
        self._background_total += len(stems)
        for trend in trends:
            self._trend_counts[trend].update(stems)
            self._trend_totals[trend] += len(stems)

    def compute_log_odds(self, stems: Sequence[str], trend: str) -> float:
        """Return the log odds of `stems` under `trend` against all news, normalized for length."""
        if trend not in self._trend_counts or not stems:
            return 0
        distinct_stems = dict.fromkeys(stems)
        total = sum(log(self._compute_odds(stem, trend)) for stem in distinct_stems)
        return total / sqrt(len(distinct_stems))

    def _compute_odds(self, stem: str, trend: str) -> float:
        background_probability = (self._background_counts[stem] + 1) / (
            self._background_total + _SMOOTHING_WORD_COUNT
        )
        prior_probability = background_probability * self._prior_odds[trend].get(stem, 1)
        count = self._trend_counts[trend][stem] + _SMOOTHING_WORD_COUNT * prior_probability
        return count / (self._trend_totals[trend] + _SMOOTHING_WORD_COUNT) / background_probability


def _find_change(day: date, changes: Sequence[PriceChange]) -> PriceChange:
    for change in changes:
        if change.day == day:
            return change
        if change.previous_day < day < change.day:
            raise UserError(
                f"no price on {day}; the nearest are {change.previous_day} and {change.day}"
            )
    date_range = f"; they run from {changes[0].day} to {changes[-1].day}" if changes else ""
    raise UserError(f"the prices give no change on {day}{date_range}")
