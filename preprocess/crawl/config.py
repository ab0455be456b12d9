"""The options of a crawl, and their defaults."""

import re
from dataclasses import dataclass

BYTES_PER_MEGABYTE = 1_000_000
MAX_LISTING_BYTES = 50 * 2**20  # the limit in the sitemap protocol


@dataclass(frozen=True)
class CrawlConfig:
    """The options of a crawl. Each field is named after its flag.

    Attributes:
        delay: Seconds from a site's response to the next request to that site.
        max_pages: The page limit of the output directory. It includes the pages of earlier runs,
            so that a resumed crawl stops where an uninterrupted one would.
        max_page_mb: The size limit of a page, before and after decompression.
        retries: The number of retries for each URL.
        timeout: The time limit of a complete download, in seconds.
        match: If set, pages in sitemaps and feeds are downloaded only if their URLs match.
        contact: A URL or e-mail address to append to the user agent.
    """

    delay: float = 1.0
    max_pages: int = 100_000
    max_page_mb: float = 5.0
    retries: int = 2
    timeout: float = 60.0
    match: re.Pattern[str] | None = None
    contact: str | None = None

    @property
    def max_page_bytes(self) -> int:
        return max(1, round(self.max_page_mb * BYTES_PER_MEGABYTE))  # Scrapy reads 0 as unlimited
