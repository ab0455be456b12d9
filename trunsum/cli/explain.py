"""`trunsum explain`: a news sentence for each significant move of a price."""

import argparse
import logging
import shutil
import sys
from math import inf
from pathlib import Path

from trunsum.cli.io import add_reading_arguments, apply_reading_flags, resolve_per_file_flag
from trunsum.cli.runner import Subcommands
from trunsum.errors import UserError

logger = logging.getLogger(__name__)


def add_command(subcommands: Subcommands) -> None:
    summary = "find the sentence in the news that explains each significant move of a price"
    parser = subcommands.add_parser("explain", help=summary, description=summary)
    add = parser.add_argument
    add("articles", metavar="ARTICLES", type=Path, help="records with date, title and text")
    add("prices", metavar="PRICES", type=Path, help="daily prices, as a finance site exports them")
    add(
        "--company",
        metavar="NAME",
        action="append",
        required=True,
        help="as the articles write it; repeat the flag for other names or a ticker",
    )
    add("--date", metavar="DAY", help="explain this day's change, significant or not")
    add(
        "--threshold",
        metavar="PERCENT",
        type=_parse_percent,
        help="the minimum significant change (default: two standard deviations of the last 60)",
    )
    add("--all-articles", action="store_true", help="also use those that are not about the company")
    add(
        "--stemmer",
        choices=["krovetz", "porter", "none"],
        help="for English (default: krovetz; without the extra `explain`, porter and a warning)",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--plot", metavar="FILE", type=Path, help="a new .png, .svg or .pdf")
    add(
        "--fields",
        nargs=3,
        metavar=("DATE", "TITLE", "TEXT"),
        default=["date", "title", "text"],
        help="the keys or columns of ARTICLES",
    )
    add("--date-field", metavar="NAME", help="the column of dates in PRICES")
    add("--price-field", metavar="NAME", help="that of prices (default: adjusted close, or close)")
    add(
        "--date-order",
        metavar="[FILE=]ORDER",
        action="append",
        help="dmy, mdy or ymd, if a file's dates are ambiguous",
    )
    add(
        "--decimal",
        metavar="[FILE=]MARK",
        action="append",
        help="point or comma, if the prices are ambiguous",
    )
    add_reading_arguments(parser)
    parser.set_defaults(run=_run_explain)


def _parse_percent(text: str) -> float:
    try:
        if 0 < (percent := float(text.removesuffix("%"))) < inf:
            return percent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a percentage above 0, such as 5, got {text!r}")


def _run_explain(args: argparse.Namespace) -> None:
    from trunsum.extractive.articles import Company, read_articles
    from trunsum.extractive.dates import parse_date
    from trunsum.extractive.explanation import explain
    from trunsum.extractive.prices import read_prices
    from trunsum.extractive.report import format_json_report, format_table
    from trunsum.extractive.theme import ContentWords
    from trunsum.io.hints import append_flag_hint
    from trunsum.io.records import TextFile

    if args.plot:
        from trunsum.extractive.plot import check_plot_path, write_plot

        check_plot_path(args.plot)
    company, content_words = Company(*args.company), ContentWords(args.stemmer)
    company_name, paths = company.names[0], [args.articles, args.prices]
    article_file, price_file = apply_reading_flags([TextFile(path) for path in paths], args)
    article_order, price_order = resolve_per_file_flag(paths, "--date-order", args.date_order)
    day = None if args.date is None else parse_date(args.date, "--date", price_order)
    with append_flag_hint(args.prices):
        prices = read_prices(
            args.prices,
            date_field=args.date_field,
            price_field=args.price_field,
            date_order=price_order,
            decimal=resolve_per_file_flag(paths, "--decimal", args.decimal)[1],
            encoding=price_file.encoding,
            sheet=price_file.sheet,
        )
    with append_flag_hint(args.articles):
        articles = read_articles(
            args.articles,
            None if args.all_articles else company,
            fields=args.fields,
            date_order=article_order,
            encoding=article_file.encoding,
            sheet=article_file.sheet,
        )
    if not articles:
        raise UserError(
            f"no article in {args.articles} names {company_name!r}; "
            "add --company with the name that they use, or give --all-articles"
        )
    explanations = explain(
        articles,
        prices,
        company,
        day=day,
        threshold=args.threshold,
        all_articles=args.all_articles,
        words=content_words,
    )
    if not explanations:
        logger.warning("no change of price is significant; see --threshold and --date")
    if unexplained_count := sum(explanation.sentence is None for explanation in explanations):
        days = [article.date.date() for article in articles]
        logger.warning(
            f"{unexplained_count} of {len(explanations)} move(s) have no article about "
            f"{company_name} in their window; "
            f"the {len(days)} article(s) run from {min(days)} to {max(days)}"
        )
    if args.plot:
        write_plot(args.plot, company_name, prices, explanations)
    if args.json:
        print(format_json_report(company_name, explanations, content_words.stemmer))
    else:
        max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        print(format_table(company_name, explanations, max_width))
