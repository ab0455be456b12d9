"""The crawler's politeness policy: the allowed sites, robots.txt and per-site rate limits."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable
from email.utils import mktime_tz, parsedate_tz

from scrapy import Request
from scrapy.http import Response
from scrapy.robotstxt import ProtegoRobotParser, RobotParser
from yarl import URL

from .addresses import AddressPolicy
from .report import DroppedUrlError, DropReason
from .sources import Site, get_site, is_www_variant, normalize_url

USER_AGENT_NAME = "trunsum"  # the product token that robots.txt can address
ROBOTS_REQUEST_KEY = "is_robots_request"  # in `Request.meta`: whether the request is for robots.txt
_RATE_LIMITER_KEY = "rate_limiter"  # in `Request.meta`, once the request has been allowed
_MAX_DELAY_SECONDS = 600  # a site that requests a longer delay is skipped for the rest of the run
_ROBOTS_TTL_SECONDS = 24 * 3600  # the limit in RFC 9309


class PolitenessMiddleware:
    """The Scrapy downloader middleware that checks every request, including redirects and retries.

    Args:
        allowed_sites: Requests to any other site are dropped, unless robots.txt redirects there.
            A site's "www." variant is added when its robots.txt redirects to that variant.
        delay: The minimum number of seconds from a site's response to the next request to it.
        robots_cache: The source of each site's robots.txt rules.
        saved_urls: URLs that are dropped as duplicates.
        address_policy: Checks a redirect of robots.txt to any other site.
    """

    def __init__(
        self,
        allowed_sites: Iterable[Site],
        delay: float,
        robots_cache: "RobotsCache",
        saved_urls: Container[str],
        address_policy: AddressPolicy,
    ) -> None:
        self._rate_limiters = {site: RateLimiter(delay) for site in allowed_sites}
        self._off_site_rate_limiters: defaultdict[Site, RateLimiter] = defaultdict(
            lambda: RateLimiter(delay)
        )
        self._www_variants: dict[Site, URL] = {}  # the URL whose redirect added each one
        self._address_policy = address_policy
        self._robots_cache, self._saved_urls = robots_cache, saved_urls

    def is_on_allowed_site(self, url: URL) -> bool:
        """Return whether pages may be requested from the site of `url`."""
        return get_site(url) in self._rate_limiters or get_site(url) in self._www_variants

    async def process_request(self, request: Request) -> None:
        """Wait until `request` may be sent, or raise DroppedUrlError if it must not be."""
        request.meta.pop(_RATE_LIMITER_KEY, None)  # a redirect inherits `meta`
        detail = f"redirects to {request.url}" if request.meta.get("redirect_times") else ""
        url = normalize_url(request.url)
        is_robots_request = request.meta.get(ROBOTS_REQUEST_KEY)
        if url is None or not (is_robots_request or self.is_on_allowed_site(url)):
            raise DroppedUrlError(DropReason.OFF_SITE, detail)
        if (rate_limiter := self._rate_limiters.get(get_site(url))) is None:
            rate_limiter = await self._admit_off_site_request(request, url)
        if not is_robots_request:
            if str(url) in self._saved_urls:
                raise DroppedUrlError(DropReason.DUPLICATE, detail)
            rules = await self._robots_cache.get_rules(url)
            if not rules.allowed(str(url), USER_AGENT_NAME):
                raise DroppedUrlError(DropReason.DISALLOWED, detail)
            rate_limiter.set_crawl_delay(rules.crawl_delay(USER_AGENT_NAME) or 0)
        await rate_limiter.wait_until_allowed(request.meta.get("retry_times", 0))
        request.meta[_RATE_LIMITER_KEY] = rate_limiter

    async def _admit_off_site_request(self, request: Request, url: URL) -> "RateLimiter":
        """Check the addresses of `url`, whose site the user did not name, and return its limiter.

        RFC 9309 requires following a redirect of robots.txt "even across authorities".
        """
        site = get_site(url)
        origin = self._www_variants.get(site) or URL(request.meta["redirect_urls"][0])
        await self._address_policy.check_redirect(origin, url, bool(request.meta.get("proxy")))
        if not is_www_variant(origin, url):
            return self._off_site_rate_limiters[site]
        self._www_variants[site] = origin
        return self._rate_limiters.get(get_site(origin)) or self._off_site_rate_limiters[site]

    def process_response(self, request: Request, response: Response) -> Response:
        retry_after = get_header(response, "Retry-After")
        request.meta[_RATE_LIMITER_KEY].record_response(response.status, retry_after)
        # Following a meta refresh would replace an error page with the home page, or robots.txt
        # with a page that parses as no rules.
        is_robots_file = request.meta.get(ROBOTS_REQUEST_KEY, False) and response.status < 300
        request.meta["dont_redirect"] = response.status >= 400 or is_robots_file
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if _RATE_LIMITER_KEY in request.meta:
            request.meta[_RATE_LIMITER_KEY].record_response()


class RateLimiter:
    """Spaces the requests to one site by `delay` seconds, or longer if the site requests it."""

    def __init__(self, delay: float) -> None:
        self._configured_delay = delay
        self._crawl_delay = 0.0
        self._paused_until = -math.inf
        self._last_activity_time = -math.inf  # when a request last started or ended
        self._consecutive_429_count = 0
        self._lock = asyncio.Lock()

    def set_crawl_delay(self, crawl_delay: float) -> None:
        """Apply the Crawl-delay of robots.txt. The longest value seen stays in effect."""
        self._crawl_delay = max(self._crawl_delay, crawl_delay)

    async def wait_until_allowed(self, retry_count: int) -> None:
        """Sleep until the next request may start. Each retry doubles the configured delay.

        Raises:
            DroppedUrlError: The site requests a delay of more than `_MAX_DELAY_SECONDS`.
        """
        async with self._lock:  # the worker of another site can arrive here through a redirect
            while (seconds := self._get_remaining_seconds(retry_count)) > 0:
                await asyncio.sleep(seconds)
            self._last_activity_time = time.monotonic()

    def record_response(self, status: int | None = None, retry_after: str = "") -> None:
        """Record the end of a request, and pause the site after a 429 or a Retry-After header.

        Args:
            status: The HTTP status, or None if the request failed without a response.
            retry_after: The value of the Retry-After header.
        """
        now = self._last_activity_time = time.monotonic()
        if status is not None:
            self._consecutive_429_count = self._consecutive_429_count + 1 if status == 429 else 0
        if status not in (None, 200):
            count = self._consecutive_429_count
            backoff_seconds = 2.0 ** (count - 1) if count else 0.0
            pause_seconds = max(backoff_seconds, parse_retry_after(retry_after))
            self._paused_until = max(self._paused_until, now + pause_seconds)

    def _get_remaining_seconds(self, retry_count: int) -> float:
        requested_delay = max(self._crawl_delay, self._paused_until - self._last_activity_time)
        if requested_delay > _MAX_DELAY_SECONDS:
            raise DroppedUrlError(DropReason.DELAY_TOO_LONG, f"{requested_delay:,.0f} seconds")
        delay = max(requested_delay, self._configured_delay * 2 ** min(retry_count, 6))
        return self._last_activity_time + delay - time.monotonic()


class RobotsCache:
    """Each origin's robots.txt, fetched with `download` and interpreted as in RFC 9309.

    Scrapy's robots.txt middleware is not used, since it allows everything after a failed download
    or an error page.
    """

    def __init__(self, download: Callable[[URL], Awaitable[Response]]) -> None:
        self._download = download
        # For each robots.txt URL: the expiry time, and the rules or an error message.
        self._entries: dict[URL, tuple[float, RobotParser | str]] = {}
        self._locks: defaultdict[URL, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get_rules(self, url: URL) -> RobotParser:
        """Return the rules for the origin of `url`, or raise DroppedUrlError if unreadable."""
        robots_url = url.with_path("/robots.txt")
        async with self._locks[robots_url]:
            if robots_url not in self._entries or time.monotonic() > self._entries[robots_url][0]:
                expiry_time = time.monotonic() + _ROBOTS_TTL_SECONDS
                self._entries[robots_url] = expiry_time, await self._fetch_rules(robots_url)
        _, rules = self._entries[robots_url]
        if isinstance(rules, str):
            raise DroppedUrlError(DropReason.ROBOTS_UNREADABLE, rules)
        return rules

    async def _fetch_rules(self, robots_url: URL) -> RobotParser | str:
        """Return the parsed rules, or an error message."""
        try:
            response = await self._download(robots_url)
        except DroppedUrlError as error:
            return str(error)
        if 200 <= response.status < 300:
            return ProtegoRobotParser(response.body, None)
        # A client error means that the site has no rules, except for the transient 408 and 429.
        if 400 <= response.status < 500 and response.status not in (408, 429):
            return ProtegoRobotParser(b"", None)
        return f"HTTP {response.status}"


def get_header(response: Response, name: str) -> str:
    """Return the value of the header `name`, or "" if it is absent."""
    return (response.headers.get(name) or b"").decode("latin-1")


def parse_retry_after(value: str) -> float:
    """Return the seconds to wait for a Retry-After `value` (seconds or a date), or 0 if invalid."""
    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time() if date else float(value))
    except (ValueError, OverflowError):
        return 0.0
