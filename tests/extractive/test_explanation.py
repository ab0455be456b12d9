import random
from datetime import date, datetime, timedelta

import numpy as np
import pytest

from trunsum.errors import UserError
from trunsum.extractive.articles import Article, Company
from trunsum.extractive.explanation import explain
from trunsum.extractive.prices import compute_price_changes

ACME = Company("Acme")
DAYS = [np.busday_offset("2024-01-01", n).item() for n in range(200)]


def build_article(day, text, title="Acme news"):
    return Article(datetime(day.year, day.month, day.day), title, text)


def build_prices(percents):
    closes = 100 * np.cumprod([1 + percents.get(n, 0) / 100 for n in range(len(DAYS))])
    return dict(zip(DAYS, closes.tolist(), strict=True))


def test_significance_depends_on_previous_volatility():
    low_volatility = {n: 0.5 * (-1) ** n for n in range(100)}
    high_volatility = {n: 4 * (-1) ** n for n in range(100, 200)}
    changes = compute_price_changes(
        build_prices(low_volatility | high_volatility | {50: 3, 180: 3, 190: -15})
    )
    assert [changes[n - 1].is_significant for n in (49, 50, 180, 190)] == [0, 1, 0, 1]


def test_gap_needs_larger_change_unless_threshold_is_set():
    prices = {DAYS[0]: 100, DAYS[1]: 105, DAYS[41]: 110.25}
    assert [change.is_significant for change in compute_price_changes(prices)] == [True, False]
    assert [change.is_significant for change in compute_price_changes(prices, 5)] == [True, True]


@pytest.mark.parametrize("percent, word", [(9, "surged"), (-9, "plunged")])
def test_first_move_uses_prior_trend_words(percent, word):
    texts = [f"Acme {verb} on the news from Ohio." for verb in ("surged", "plunged", "mused")]
    [explanation] = explain(
        [build_article(DAYS[5], text) for text in texts], build_prices({5: percent}), ACME
    )
    assert explanation.sentence == f"Acme {word} on the news from Ohio."


@pytest.mark.parametrize("up_word, down_word", [("zebras", "llamas"), ("llamas", "zebras")])
def test_trend_models_learn_from_earlier_moves(up_word, down_word):
    percents = {n: 8 if n % 20 else -8 for n in range(10, 200, 10)}
    text = "Acme spoke of {} at its plant in Ohio.".format
    news = [
        build_article(DAYS[n], text(up_word if percents[n] > 0 else down_word)) for n in percents
    ]
    news += [build_article(DAYS[180], text(up_word)), build_article(DAYS[190], text(down_word))]
    *_, fall, rise = explain(news, build_prices(percents), ACME)
    assert (fall.sentence, rise.sentence) == (text(down_word), text(up_word))


def build_random_history(seed):
    rng = random.Random(seed)
    words = [f"w{n}" for n in range(25)]
    news = [build_article(day, f"Acme {' '.join(rng.sample(words, 7))}.") for day in DAYS * 3]
    return news, {n: rng.gauss(0, 1) * rng.choice([1, 1, 1, 6]) for n in range(200)}


@pytest.mark.parametrize("cutoff_index", [40, 90, 150])
def test_later_articles_and_prices_do_not_affect_explanations(cutoff_index):
    (news, percents), (other_news, other_percents) = (
        build_random_history(0),
        build_random_history(1),
    )
    original = explain(news, build_prices(percents), ACME)
    last_day = [item for item in original if item.change.day <= DAYS[cutoff_index]][-1].change.day
    mixed = [a for a in news if a.date.date() <= last_day]
    mixed += [a for a in other_news if a.date.date() > last_day]
    later = {n: percent for n, percent in other_percents.items() if DAYS[n] > last_day}
    modified = explain(mixed[::-1], build_prices(percents | later), ACME)
    unaffected = [item for item in original if item.change.day <= last_day]
    assert (
        len(unaffected) > 1 and modified[: len(unaffected)] == unaffected and modified != original
    )
    assert explain(news, build_prices(percents), ACME, day=last_day) == unaffected[-1:]


def test_window_spans_previous_close_to_day_of_move():
    monday = date(2024, 1, 8)
    for offset in range(-4, 2):
        news = [build_article(monday + timedelta(offset), "Acme won a large order from the navy.")]
        [explanation] = explain(news, build_prices({5: 9}), ACME)
        assert (explanation.sentence is not None) == (-3 <= offset <= 0)


def test_incidental_mention_is_ignored_unless_all_articles():
    news = [
        build_article(DAYS[5], "Rain fell on the town all day.\nAcme sells hats.", "Rain in town")
    ]
    assert explain(news, build_prices({5: 9}), ACME)[0].sentence is None
    assert explain(news, build_prices({5: 9}), ACME, all_articles=True)[0].article == news[0]


@pytest.mark.parametrize(
    "name, text, is_named",
    [
        ("Apple Inc.", "APPLE’S results", True),
        ("apple", "Apple", True),
        ("Apple", "Applebee's", False),
        ("Target", "a price target", False),
        ("McDonald's", "McDonald’s said", True),
        ("C++ (UK)", "at C++ (UK) today", True),
        ("नबिल", "नबिलको नाफा", True),
        ("腾讯", "今天腾讯上涨", True),
    ],
)
def test_company_name_matching_respects_case_and_word_boundaries(name, text, is_named):
    assert Company(name).is_named_in(text) == is_named


def test_nan_price_raises():
    with pytest.raises(UserError, match="2024-01-02 must be a number"):
        compute_price_changes({date(2024, 1, 2): float("nan"), date(2024, 1, 3): 100.0})
