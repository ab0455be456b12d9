"""The seed URLs of a crawl, given directly or in files, and URL normalization."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from yarl import URL

from trunsum.errors import ParameterError, UserError
from trunsum.io.lines import read_lines
from trunsum.io.records import detect_record_format, read_records

Site = tuple[str, int | None]  # the host, and the port unless it is the scheme's default


class TargetType(Enum):
    """The expected content of a URL."""

    SITE = auto()  # expands to the sitemaps that the site's robots.txt names
    LISTING = auto()  # a sitemap or a feed
    PAGE = auto()  # treated as a listing if its content is one
    PAGE_OR_LISTING = auto()  # like PAGE, but downloaded with the size limit of a listing


@dataclass(frozen=True, slots=True)
class Target:
    """A URL to download."""

    url: URL
    type: TargetType
    depth: int = 0  # the number of listings between the seed and this URL


def read_seed_targets(sources: Iterable[str]) -> list[Target]:
    """Read all `sources` eagerly, so that an invalid one is reported before the first request.

    Args:
        sources: URLs, paths of files of URLs, or "-" for standard input.

    Raises:
        UserError: A URL is invalid, or a file does not exist or contains no URLs.
    """
    targets: list[Target] = []
    for source in sources:
        if "://" in source:
            targets.append(_create_seed_target(_parse_seed_url(source), TargetType.PAGE_OR_LISTING))
        elif source == "-" or Path(source).exists():
            urls = list(_read_urls(Path(source)))
            if not urls:
                raise UserError(f"{source} contains no URLs")
            targets += [_create_seed_target(url, TargetType.PAGE) for url in urls]
        else:
            raise UserError(f"{source} is not a file, and does not start with http:// or https://")
    return targets


def parse_extra_sites(extra_sites: Iterable[str]) -> set[Site]:
    """Return the sites of the URLs in `extra_sites`, or raise ParameterError for an invalid URL."""
    try:
        return {get_site(_parse_seed_url(url)) for url in extra_sites}
    except UserError as error:
        raise ParameterError(f"`extra_sites`: {error}", extra_sites="--site") from None


def normalize_url(text: str, base_url: URL | None = None) -> URL | None:
    """Return the canonical form of the URL `text`, resolved against `base_url`.

    The HTTP client also parses with yarl, so the URL that is checked is the one that is requested.

    Returns:
        None if the URL is malformed, is neither http nor https, or has a user name.
    """
    try:
        url = URL(text.strip())
        url = base_url.join(url) if base_url else url
        if url.scheme not in ("http", "https") or not url.raw_host or "@" in url.raw_authority:
            return None
        return URL(f"{url.origin()}{url.raw_path_qs}")
    except ValueError:
        return None


def get_site(url: URL) -> Site:
    """Return the host and port of `url`. The scheme is ignored: sites redirect http to https."""
    return url.raw_host or "", None if url.is_default_port() else url.port


def is_www_variant(first: URL, second: URL) -> bool:
    """Return whether the sites of two URLs differ at most by a leading "www."."""
    (first_host, first_port), (second_host, second_port) = get_site(first), get_site(second)
    is_same_name = first_host.removeprefix("www.") == second_host.removeprefix("www.")
    return is_same_name and first_port == second_port


def _parse_seed_url(text: str, error_prefix: str = "") -> URL:
    # Inner whitespace is more likely to separate two columns than to be part of the URL.
    if len(text.split()) == 1 and (url := normalize_url(text)):
        return url
    raise UserError(
        f"{error_prefix}expected one http:// or https:// URL with no user name, got {text[:200]!r}"
    )


def _create_seed_target(url: URL, default_type: TargetType) -> Target:
    return Target(url, TargetType.SITE if url.raw_path_qs in ("/", "/robots.txt") else default_type)


def _read_urls(path: Path) -> Iterator[URL]:
    """Yield the URLs in the `url` field of a record file, or on the lines of a text file."""
    lines: Iterable[tuple[int, str]]
    if detect_record_format(path):
        lines = ((line_number, text) for line_number, (text,) in read_records(path, ["url"]))
    else:
        lines = enumerate(read_lines(path), 1)
    for line_number, line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            yield _parse_seed_url(line, f"{path}, line {line_number}: ")
