"""Theme paragraphs and explanatory sentences against their baselines, on model-labelled verdicts.

    python -m benchmarks.explanation DATA            # the figures of docs/quality.md
    python -m benchmarks.explanation DATA --sheet    # the texts that still need a verdict

DATA holds finance/articles.jsonl.xz and en/reuters21578.jsonl.xz. Settings were chosen on the
articles and moves of 2017 and 2018; the figures are for later ones, and for Reuters.
"""

import argparse
import hashlib
import json
import random
from collections import defaultdict
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.stats import binomtest
from tabulate import tabulate

from trunsum.extractive.articles import Article, Company
from trunsum.extractive.explanation import TrendModels, explain, is_about
from trunsum.extractive.theme import is_prose, split_paragraphs, theme_paragraph
from trunsum.io.lines import read_lines
from trunsum.text.sentences import split_sentences

LABELS = Path(__file__).with_name("labels") / "explanation.json"
TEST_START_DATE = date(2019, 1, 1)
THEME_ARTICLE_COUNT = 50
COMPANY_NAMES = {  # the tickers with 30 articles or more, as the news names them
    **{"GOOGL": "Google,Alphabet", "AAPL": "Apple", "META": "Facebook", "AMZN": "Amazon"},
    **{"MSFT": "Microsoft", "NFLX": "Netflix", "TSLA": "Tesla", "GS": "Goldman", "BA": "Boeing"},
    **{"JPM": "JPMorgan,JP Morgan", "MA": "Mastercard", "BABA": "Alibaba", "INTC": "Intel"},
    **{"DIS": "Disney", "WFC": "Wells Fargo", "MU": "Micron", "BAC": "Bank of America"},
    **{"NVDA": "Nvidia", "VZ": "Verizon", "GE": "General Electric", "WMT": "Walmart"},
    **{"QCOM": "Qualcomm"},
}
HOLIDAYS = {  # of the New York Stock Exchange
    2017: "01-02 01-16 02-20 04-14 05-29 07-04 09-04 11-23 12-25",
    2018: "01-01 01-15 02-19 03-30 05-28 07-04 09-03 11-22 12-05 12-25",
    2019: "01-01 01-21 02-18 04-19 05-27 07-04 09-02 11-28 12-25",
    2020: "01-01 01-20 02-17 04-10 05-25 07-03 09-07 11-26 12-25",
    2021: "01-01",
}
CALENDAR = np.busdaycalendar(
    holidays=[f"{year}-{day}" for year, days in HOLIDAYS.items() for day in days.split()]
)


class Item(NamedTuple):
    question: str  # the only context that the labeling model sees
    answers: dict[str, str]  # by system, with trunsum's first

    def hash_answer(self, answer: str) -> str:
        return hashlib.sha256(f"{self.question}\n{answer}".encode()).hexdigest()[:10]


def read_json_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in read_lines(path)]


def get_first_prose_paragraph(text: str) -> str:
    return next(filter(is_prose, split_paragraphs(text)), split_paragraphs(text)[0])


def build_price_series(records: list[dict]) -> dict[str, dict[date, float]]:
    """Return each ticker's daily closes. An article has the previous, current and next close."""
    quotes = [
        (record["date"][:10], *pair) for record in records for pair in record["prices"].items()
    ]
    series: dict[str, dict[date, float]] = defaultdict(dict)
    for name, offset in [
        ("prev", -1),
        ("next", 1),
        ("curr", 0),
    ]:  # the most reliable is written last
        for day, ticker, closes in quotes:
            if all((closes[key] or 0) > 0 for key in ("curr", name)):  # some are null or NaN
                trading_day = np.busday_offset(day, offset, "forward", busdaycal=CALENDAR)
                series[ticker][trading_day.item()] = closes[name]
    return series


def build_move_items(records: list[dict], start_date: date, end_date: date) -> list[Item]:
    """Return the significant one-day moves whose window has an article about the company."""
    articles = [
        Article(datetime.fromisoformat(record["date"]), record["title"], record["text"])
        for record in records
    ]
    series, items = build_price_series(records), []
    for ticker, names in COMPANY_NAMES.items():
        company = Company(*names.split(","))
        news = sorted(article for article in articles if is_about(company, article))
        explanations = explain(news, series[ticker], company)
        with patch.object(TrendModels, "update_counts"):
            untrained_explanations = explain(news, series[ticker], company)
        with patch.object(TrendModels, "compute_log_odds", return_value=0):
            name_only_explanations = explain(news, series[ticker], company)
        for explanation, prior_only, names_only in zip(
            explanations, untrained_explanations, name_only_explanations, strict=True
        ):
            move = explanation.change
            sessions = np.busday_count(move.previous_day, move.day, busdaycal=CALENDAR)
            if explanation.sentence and start_date <= move.day < end_date and sessions == 1:
                latest = [article for article in news if article.date.date() <= move.day][-1]
                answers = {
                    "explain": explanation.sentence,
                    "first sentence of the latest article": split_sentences(
                        split_paragraphs(latest.text)[0]
                    )[0],
                    "the same, past any byline": split_sentences(
                        get_first_prose_paragraph(latest.text)
                    )[0],
                    "explain, learning nothing": prior_only.sentence,
                    "explain, with no trend models": names_only.sentence,
                }
                items.append(Item(f"{company.names[0]} {move.day} {move.percent:+.1f}%", answers))
    return items


def build_theme_items(records: list[dict]) -> list[Item]:
    """Return a sample of the articles with three or more paragraphs."""
    stories = {
        record["title"]: record["text"]
        for record in records
        if len(split_paragraphs(record["text"])) >= 3
    }
    return [
        Item(
            title,
            {
                "theme": theme_paragraph(title, text),
                "first paragraph": split_paragraphs(text)[0],
                "the same, past any byline": get_first_prose_paragraph(text),
            },
        )
        for title, text in random.Random(0).sample(sorted(stories.items()), THEME_ARTICLE_COUNT)
    ]


def format_labeling_sheet(items: list[Item], labels: dict[str, int]) -> str:
    """List each distinct answer that has no verdict, ordered by hash and without its system."""
    lines = []
    for item in items:
        keyed = sorted({(item.hash_answer(answer), answer) for answer in item.answers.values()})
        if unlabeled := [f"  {key} {answer}" for key, answer in keyed if key not in labels]:
            lines += [item.question, *unlabeled]
    return "\n".join(lines)


def format_accuracy_table(items: list[Item], labels: dict[str, int]) -> str:
    """Tabulate accuracies, Wilson intervals, and sign tests against the first system."""
    if format_labeling_sheet(items, labels):
        raise SystemExit(f"some outputs have no verdict: add those of --sheet to {LABELS}")
    correct_by_system = {
        system: np.array([labels[item.hash_answer(item.answers[system])] for item in items], bool)
        for system in items[0].answers
    }
    trunsum_correct, rows = next(iter(correct_by_system.values())), []
    for system, correct in correct_by_system.items():
        low, high = binomtest(int(correct.sum()), len(items)).proportion_ci(method="wilson")
        wins = int((trunsum_correct & ~correct).sum())
        losses = int((correct & ~trunsum_correct).sum())
        p_value = f"{binomtest(wins, wins + losses).pvalue:.2g}" if wins + losses else ""
        interval = f"{correct.mean():.0%} ({low:.0%} to {high:.0%})"
        rows.append([system, f"{correct.sum()} of {len(items)}", interval, wins, losses, p_value])
    table = tabulate(rows, ["", "right", "95% interval", "our wins", "our losses", "p"])
    any_correct_count = np.any([*correct_by_system.values()], axis=0).sum()
    return f"{table}\nAt least one of them is right on {any_correct_count}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sheet", action="store_true", help="print what has no verdict yet")
    args = parser.parse_args()
    finance = read_json_lines(args.data / "finance/articles.jsonl.xz")
    tests = {
        "Moves": build_move_items(finance, TEST_START_DATE, date.max),
        "Themes, finance": build_theme_items(
            [record for record in finance if record["date"] >= str(TEST_START_DATE)]
        ),
        "Themes, Reuters": build_theme_items(
            read_json_lines(args.data / "en/reuters21578.jsonl.xz")
        ),
    }
    labels = json.loads(LABELS.read_text())["verdicts"]
    format_items = format_labeling_sheet if args.sheet else format_accuracy_table
    for name, items in tests.items():
        print(f"\n{name} (model-labelled)\n{format_items(items, labels)}")


if __name__ == "__main__":
    main()
