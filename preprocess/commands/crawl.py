"""The `trunsum-preprocess crawl` command."""

import argparse
import re
from pathlib import Path

from trunsum.cli.runner import Subcommands, build_config_from_args
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_non_negative_float, parse_positive_int
from trunsum.runtime.requirements import import_optional

from ..crawl.config import CrawlConfig


def add_command(subcommands: Subcommands) -> None:
    summary = "download the articles in sitemaps, feeds or lists of URLs"
    parser = subcommands.add_parser("crawl", help=summary, description=summary)
    add_argument = parser.add_argument
    add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="the URL of a site, sitemap, feed or page, or a file of such URLs",
    )
    add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the output directory; a rerun resumes the crawl",
    )
    add_argument(
        "--site", action="append", default=[], metavar="URL", help="also allow this URL's site"
    )
    add_argument(
        "--match",
        type=_parse_pattern,
        metavar="REGEX",
        help="download only the listed pages whose URLs match",
    )
    add_argument(
        "--contact", type=_parse_contact, help="your URL or e-mail address, for the user agent"
    )

    add_argument = parser.add_argument_group("limits").add_argument
    default_help = "(default: %(default)s)"
    add_argument(
        "--delay",
        type=parse_non_negative_float,
        metavar="SECONDS",
        help=f"between requests to a site {default_help}",
    )
    add_argument("--max-pages", type=parse_positive_int, metavar="N", help=f"in DIR {default_help}")
    add_argument(
        "--max-page-mb",
        type=_parse_positive_float,
        metavar="X",
        help=f"after decompression {default_help}",
    )
    add_argument(
        "--timeout",
        type=_parse_positive_float,
        metavar="SECONDS",
        help=f"for a complete download {default_help}",
    )
    add_argument(
        "--retries", type=int, choices=range(11), metavar="N", help=f"for each URL {default_help}"
    )
    parser.set_defaults(run=run_crawl, **vars(CrawlConfig()))


def run_crawl(args: argparse.Namespace) -> None:
    for library in ("scrapy", "feedparser"):
        import_optional(library, "crawl")
    from ..crawl.crawler import crawl_sites

    config = build_config_from_args(CrawlConfig, args)
    report = crawl_sites(args.sources, args.output, config, args.site)
    print(report)
    if not report.total_page_count:
        raise UserError("no page was saved")


def _parse_positive_float(text: str) -> float:
    if not parse_non_negative_float(text):
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)


def _parse_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def _parse_contact(text: str) -> str:
    if not text.isascii() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"an HTTP header requires printable ASCII, got {text!r}")
    return text
