"""The crawl scheduler: sites are crawled concurrently, and each site one URL at a time."""

import asyncio
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from scrapy.http import Response, TextResponse
from yarl import URL

from trunsum.io.atomic import write_file_atomically
from trunsum.io.json_lines import encode_json_line
from trunsum.runtime.progress import create_progress_bar

from .config import MAX_LISTING_BYTES, CrawlConfig
from .fetcher import Fetcher
from .listings import Link, parse_listing
from .politeness import get_header
from .report import DROPPED_FILE, CrawlReport, DroppedUrlError, DropReason
from .signals import run_with_deferred_signals
from .sources import (
    Site,
    Target,
    TargetType,
    get_site,
    normalize_url,
    parse_extra_sites,
    read_seed_targets,
)
from .store import PageStore, open_store

MAX_CONCURRENT_SITES = 32
MAX_DEPTH = 6  # real sites need 4: robots.txt, an index of indexes, an index and a sitemap
_SUFFIX_BY_MEDIA_TYPE = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/plain": ".txt",
}


def crawl_sites(
    sources: Iterable[str],
    output_directory: Path,
    config: CrawlConfig,
    extra_sites: Iterable[str] = (),
) -> CrawlReport:
    """Download the pages that `sources` name or list into `output_directory`.

    Args:
        sources: URLs of sites, sitemaps, feeds or pages, or paths of files of such URLs.
        output_directory: A new directory, or that of an earlier crawl, which is then resumed.
        config: The limits and other options.
        extra_sites: URLs whose sites are allowed in addition to those of `sources`.

    Raises:
        UserError: A source is invalid, or `output_directory` is locked or is not a crawl.
    """
    targets = read_seed_targets(sources)
    allowed_sites = {get_site(target.url) for target in targets} | parse_extra_sites(extra_sites)
    with (
        open_store(output_directory) as store,
        write_file_atomically(output_directory / DROPPED_FILE) as temporary_path,
        temporary_path.open("wb") as drop_log,
    ):
        crawler = Crawler(allowed_sites, config, store, drop_log)
        try:
            run_with_deferred_signals(crawler.crawl_targets(targets))
        except ExceptionGroup as group:  # several workers can hit one error, such as a full disk
            raise group.exceptions[0] from None
    return crawler.report


class Crawler:
    """Runs one worker task for each site, saves pages to `store`, and logs drops to `drop_log`."""

    def __init__(
        self, allowed_sites: set[Site], config: CrawlConfig, store: PageStore, drop_log: BinaryIO
    ) -> None:
        self.report = CrawlReport(store.directory, existing_page_count=store.page_count)
        self._config = config
        self._store, self._drop_log = store, drop_log
        self._fetcher = Fetcher(allowed_sites, config, store.saved_urls)
        self._queues: dict[Site, deque[Target]] = {}  # only of the sites that have a worker
        self._seen_urls: set[str] = set()
        self._workers = asyncio.TaskGroup()
        self._site_semaphore = asyncio.Semaphore(MAX_CONCURRENT_SITES)
        self._progress = create_progress_bar(total=0, desc="crawl", unit="URL")

    async def crawl_targets(self, targets: Iterable[Target]) -> None:
        """Visit `targets` and all that they list, and return when every worker has finished."""
        with self._progress:
            async with self._fetcher.start_engine(), self._workers:
                self._enqueue_targets(targets)

    def _enqueue_targets(self, targets: Iterable[Target]) -> None:
        """Prepend unseen `targets`, so that a sitemap's pages precede the next sitemap."""
        new_targets = []
        for target in targets:
            url = str(target.url)
            if url not in self._seen_urls and url not in self._store.saved_urls:
                self._seen_urls.add(url)
                new_targets.append(target)
        self._progress.total = len(self._seen_urls)
        for target in reversed(new_targets):
            if (site := get_site(target.url)) not in self._queues:
                self._queues[site] = deque()
                self._workers.create_task(self._process_queue(site))
            self._queues[site].appendleft(target)

    async def _process_queue(self, site: Site) -> None:
        async with self._site_semaphore:
            while self._queues[site] and self._check_page_limit():
                target = self._queues[site].popleft()
                try:
                    await self._visit_target(target)
                except DroppedUrlError as error:
                    self._record_drop(str(target.url), error)
                self._progress.update()
        del self._queues[site]

    async def _visit_target(self, target: Target) -> None:
        if target.type is TargetType.SITE:
            rules = await self._fetcher.robots_cache.get_rules(target.url)
            sitemap_urls = list(rules.sitemaps()) or ["/sitemap.xml"]
            sitemap_links = [(url, TargetType.LISTING) for url in sitemap_urls]
            return self._follow_links(sitemap_links, target.url, target.depth)
        is_page = target.type is TargetType.PAGE
        max_bytes = self._config.max_page_bytes if is_page else MAX_LISTING_BYTES
        response = await self._fetcher.fetch_url(target.url, max_bytes)
        if response.status != 200:
            raise DroppedUrlError(DropReason.FAILED, f"HTTP {response.status}")
        url = normalize_url(response.url) or target.url
        if (links := parse_listing(response.body, str(url), max_bytes)) is not None:
            self.report.listing_count += 1
            return self._follow_links(links, url, target.depth)
        if target.type is TargetType.LISTING:
            raise DroppedUrlError(DropReason.NOT_A_LISTING, get_header(response, "Content-Type"))
        return self._save_page(response, url, target.url)

    def _follow_links(self, links: list[Link], base_url: URL, depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise DroppedUrlError(DropReason.TOO_DEEP)
        targets, pattern = [], self._config.match
        for link, link_type in links:
            url = normalize_url(link, base_url)
            if url is None or not self._fetcher.politeness.is_on_allowed_site(url):
                self._record_drop(link, DroppedUrlError(DropReason.OFF_SITE))
            elif link_type is TargetType.PAGE and pattern and not pattern.search(url.human_repr()):
                self._record_drop(link, DroppedUrlError(DropReason.UNMATCHED))
            else:
                targets.append(Target(url, link_type, depth + 1))
        self._enqueue_targets(targets)

    def _save_page(self, response: Response, url: URL, requested_url: URL) -> None:
        content_type = get_header(response, "Content-Type")
        media_type = content_type.partition(";")[0].strip().lower()
        is_untyped_text = not media_type and isinstance(response, TextResponse)
        suffix = ".html" if is_untyped_text else _SUFFIX_BY_MEDIA_TYPE.get(media_type)
        if not suffix or not response.body:
            raise DroppedUrlError(DropReason.NOT_A_PAGE, content_type if response.body else "empty")
        if len(response.body) > (max_bytes := self._config.max_page_bytes):
            raise DroppedUrlError(DropReason.TOO_LARGE, f"over {max_bytes:,} bytes")
        if str(url) in self._store.saved_urls:  # another site's worker saved it in the meantime
            raise DroppedUrlError(DropReason.DUPLICATE)
        if self._check_page_limit():
            self._store.save_page(str(url), str(requested_url), content_type, suffix, response.body)
            self.report.new_page_count += 1

    def _check_page_limit(self) -> bool:
        """Return whether the store has fewer than `max_pages`, and record that in the report."""
        self.report.reached_page_limit = self._store.page_count >= self._config.max_pages
        return not self.report.reached_page_limit

    def _record_drop(self, url: str, error: DroppedUrlError) -> None:
        if error.reason is DropReason.DUPLICATE and url in self._store.saved_urls:
            return  # it was saved through a redirect while it was queued, so no page is missing
        self.report.record_drop(url, error)
        record = {"url": url, "reason": error.reason.value, "detail": error.detail}
        self._drop_log.write(encode_json_line(record, ascii_only=True))
