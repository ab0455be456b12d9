"""Format explanations as a table like the paper's, or as JSON."""

import json
import re
from collections.abc import Sequence

from tabulate import tabulate

from trunsum.extractive.explanation import Explanation
from trunsum.extractive.prices import PriceChange
from trunsum.text.normalize import normalize_text

_JSON_VERSION = 1
_MAX_MARKET_CLOSURE_DAYS = 4  # from one close to the next, over a long weekend
_MIN_SENTENCE_WIDTH = 30
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f]")


def format_table(
    company_name: str, explanations: Sequence[Explanation], max_width: int | None = None
) -> str:
    """Return a row per explanation that has a sentence, wrapped to `max_width` columns if given."""
    rows = [
        (
            company_name,
            str(explanation.change.day),
            _format_change(explanation.change),
            replace_control_characters(explanation.sentence),
        )
        for explanation in explanations
        if explanation.sentence
    ]
    headers = ["Company", "Date", "Change", "Sentence"]
    if not rows:
        return tabulate([], headers)
    fixed_width = len(tabulate([row[:3] for row in rows], headers[:3]).splitlines()[1]) + 3
    sentence_width = max(max_width - fixed_width, _MIN_SENTENCE_WIDTH) if max_width else None
    return tabulate(
        rows,
        headers,
        disable_numparse=True,
        colalign=("left", "left", "right", "left"),
        maxcolwidths=[None, None, None, sentence_width],
    )


def format_json_report(company_name: str, explanations: Sequence[Explanation], stemmer: str) -> str:
    """Return the output of `trunsum explain --json`, which includes moves with no sentence."""
    moves = [
        {
            "date": str(explanation.change.day),
            "previous_date": str(explanation.change.previous_day),
            "close": explanation.change.close,
            "previous_close": explanation.change.previous_close,
            "percent": round(explanation.change.percent, 4),
            "significant": explanation.change.is_significant,
            "sentence": explanation.sentence,
            "title": explanation.article and normalize_text(explanation.article.title),
            "article_date": explanation.article and str(explanation.article.date.date()),
        }
        for explanation in explanations
    ]
    report = {"version": _JSON_VERSION, "company": company_name, "stemmer": stemmer, "moves": moves}
    return json.dumps(report, indent=2, ensure_ascii=False)


def replace_control_characters(text: str) -> str:
    """Replace control characters, which a terminal interprets and SVG forbids, with U+FFFD."""
    return _CONTROL_CHARACTER.sub("\ufffd", text)


def _format_change(change: PriceChange) -> str:
    """Add the day count if prices are missing, so that the change is not read as one day's."""
    day_count = (change.day - change.previous_day).days
    duration = f" in {day_count} days" if day_count > _MAX_MARKET_CLOSURE_DAYS else ""
    return f"{change.percent:+.1f}%{duration}"
