"""The reasons for dropping a URL, and the summary that is printed after a crawl."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from tabulate import tabulate

DROPPED_FILE = "dropped.jsonl"


class DropReason(StrEnum):
    """Why a URL produced no page. The values are stored in dropped.jsonl."""

    OFF_SITE = "not on the given sites"
    DISALLOWED = "disallowed by robots.txt"
    ROBOTS_UNREADABLE = "robots.txt could not be read"
    DELAY_TOO_LONG = "the site asks for a long wait"
    FAILED = "failed"
    TOO_LARGE = "too large"
    NOT_A_PAGE = "not HTML or text"
    NOT_A_LISTING = "not a sitemap or feed"
    TOO_DEEP = "sitemaps nested too deeply"
    UNMATCHED = "not matched by --match"
    DUPLICATE = "leads to a saved page"


class DroppedUrlError(Exception):
    """One URL produces no page. The crawler logs it and continues."""

    def __init__(self, reason: DropReason, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason, self.detail = reason, detail


@dataclass
class CrawlReport:
    """The counts of one run. `str` formats them for the terminal."""

    output_directory: Path
    existing_page_count: int  # saved by earlier runs
    new_page_count: int = 0
    listing_count: int = 0
    reached_page_limit: bool = False  # whether `max_pages` left URLs unvisited
    drop_counts: Counter[DropReason] = field(default_factory=Counter)
    drop_examples: dict[DropReason, str] = field(default_factory=dict)

    @property
    def total_page_count(self) -> int:
        return self.existing_page_count + self.new_page_count

    def record_drop(self, url: str, error: DroppedUrlError) -> None:
        """Count a dropped URL, and keep it as the example if it is the first with its reason."""
        self.drop_counts[error.reason] += 1
        example = f"{url[:200]} ({error.detail[:200]})" if error.detail else url[:200]
        # Remove control characters: servers control this text, and it is printed to a terminal.
        self.drop_examples.setdefault(error.reason, "".join(filter(str.isprintable, example)))

    def __str__(self) -> str:
        lines = [
            f"Saved {self.new_page_count:,} new page(s) after reading {self.listing_count:,} "
            f"sitemap(s) or feed(s); {self.output_directory} contains {self.total_page_count:,}."
        ]
        if self.reached_page_limit:
            lines.append("Stopped at --max-pages; increase it and run again for more pages.")
        if self.drop_counts:
            rows = [
                (count, reason, self.drop_examples[reason])
                for reason, count in self.drop_counts.most_common()
            ]
            lines += ["", tabulate(rows, ["dropped", "reason", "first URL"], intfmt=","), ""]
            log_path = self.output_directory / DROPPED_FILE
            lines.append(f"{log_path} lists all dropped URLs. A rerun retries them.")
        return "\n".join(lines)
