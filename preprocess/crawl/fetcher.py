"""HTTP downloads through Scrapy, with its size limits, decompression, redirects and retries."""

import asyncio
import logging
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, Self

from scrapy import Request, Spider
from scrapy.crawler import Crawler as ScrapyCrawler
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import Response
from yarl import URL

from .addresses import AddressPolicy, PolicyDownloadHandler
from .config import MAX_LISTING_BYTES, CrawlConfig
from .politeness import ROBOTS_REQUEST_KEY, USER_AGENT_NAME, PolitenessMiddleware, RobotsCache
from .report import DroppedUrlError, DropReason
from .sources import Site

_SCRAPY_MIDDLEWARES = [
    "downloadtimeout.DownloadTimeoutMiddleware",
    "useragent.UserAgentMiddleware",
    "defaultheaders.DefaultHeadersMiddleware",
    "retry.RetryMiddleware",
    "redirect.MetaRefreshMiddleware",
    "httpcompression.HttpCompressionMiddleware",
    "redirect.RedirectMiddleware",
    "httpproxy.HttpProxyMiddleware",
]


class Fetcher:
    """Downloads URLs on `allowed_sites` that are not in `saved_urls`, inside `start_engine`."""

    def __init__(
        self, allowed_sites: Iterable[Site], config: CrawlConfig, saved_urls: Container[str]
    ) -> None:
        self.robots_cache = RobotsCache(
            lambda url: self.fetch_url(url, MAX_LISTING_BYTES, is_robots_request=True)
        )
        address_policy = AddressPolicy()
        self.politeness = PolitenessMiddleware(
            allowed_sites, config.delay, self.robots_cache, saved_urls, address_policy
        )
        self._scrapy = ScrapyCrawler(_IdleSpider, _build_scrapy_settings(config, self.politeness))
        self._scrapy.settings["ADDRESS_POLICY"] = address_policy

    @asynccontextmanager
    async def start_engine(self) -> AsyncIterator[Self]:
        """Run Scrapy's engine for the duration of the context."""
        logging.getLogger("scrapy").setLevel(logging.CRITICAL)  # the report lists the same errors
        started, done = asyncio.Event(), asyncio.Event()
        engine_task = asyncio.create_task(self._scrapy.crawl_async(started=started, done=done))
        engine_task.add_done_callback(lambda _: started.set())
        try:
            await started.wait()
            yield self
        finally:
            await started.wait()  # after a cancellation, the engine may still be starting
            done.set()
            await self._scrapy.stop_async(mode="fast")
            await engine_task

    async def fetch_url(
        self, url: URL, max_bytes: int, is_robots_request: bool = False
    ) -> Response:
        """Return the final response after redirects and retries, with any HTTP status.

        Args:
            url: The URL to request.
            max_bytes: The size limit of the response body.
            is_robots_request: Whether `url` is a robots.txt, which is exempt from its own rules.

        Raises:
            DroppedUrlError: The request is not allowed or fails, or the body exceeds `max_bytes`.
        """
        meta = {"download_maxsize": max_bytes, ROBOTS_REQUEST_KEY: is_robots_request}
        try:
            return await self._scrapy.engine.download_async(Request(str(url), meta=meta))
        except DroppedUrlError:
            raise
        except Exception as error:  # a server can cause exceptions of many types
            if isinstance(error, DownloadCancelledError) or "DOWNLOAD_MAXSIZE" in str(error):
                raise DroppedUrlError(DropReason.TOO_LARGE, f"over {max_bytes:,} bytes") from error
            raise DroppedUrlError(DropReason.FAILED, str(error) or type(error).__name__) from error


class _IdleSpider(Spider):
    """Keeps the engine running until `done` is set, and schedules no requests.

    `Crawler` does the scheduling, since Scrapy's queue is lost when the process is killed.
    """

    name = USER_AGENT_NAME
    started: asyncio.Event
    done: asyncio.Event

    async def start(self) -> AsyncIterator[Any]:
        self.started.set()
        await self.done.wait()
        return
        yield  # makes this method an asynchronous generator


def _build_scrapy_settings(config: CrawlConfig, politeness: PolitenessMiddleware) -> dict[str, Any]:
    middlewares = [f"scrapy.downloadermiddlewares.{name}" for name in _SCRAPY_MIDDLEWARES]
    contact = f" (+{config.contact})" if config.contact else ""
    return {
        "TWISTED_REACTOR_ENABLED": False,
        # Disable all extensions: two of them listen on a port, and a new version may add more.
        "EXTENSIONS_BASE": {},
        "DOWNLOADER_MIDDLEWARES_BASE": {name: order for order, name in enumerate(middlewares)},
        "DOWNLOADER_MIDDLEWARES": {(lambda: politeness): len(middlewares)},  # nearest the network
        "DOWNLOAD_HANDLERS": dict.fromkeys(("http", "https"), PolicyDownloadHandler),
        "USER_AGENT": f"{USER_AGENT_NAME}/{version('trunsum')}{contact}",
        # Omit Scrapy's "Accept-Language: en", which makes multilingual sites respond in English.
        "DEFAULT_REQUEST_HEADERS": {"Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"},
        "DOWNLOAD_TIMEOUT": config.timeout,
        "DOWNLOAD_VERIFY_CERTIFICATES": True,
        "RETRY_TIMES": config.retries,
        "REDIRECT_MAX_TIMES": 10,
        "METAREFRESH_MAXDELAY": 10,  # a page with a longer refresh delay is content, not a redirect
        "RESPONSE_MAX_ACTIVE_SIZE": 0,  # no limit: each site's worker holds one response at a time
    }
