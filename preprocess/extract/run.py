"""Runs the extractor over many pages in parallel, and counts the outcomes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain
from pathlib import Path

from trunsum.errors import UserError
from trunsum.runtime.parallel import parallel_map
from trunsum.runtime.progress import create_progress_bar, redirect_logging

from .extractor import Extractor
from .sources import PageSource, find_sources, read_page

logger = logging.getLogger(__name__)

Record = dict[str, str | None]

_PAGES_PER_TASK = 8


@dataclass
class ExtractionStats:
    """The counts of one run. `str` formats them as one line."""

    extracted_count: int = 0
    failed_count: int = 0
    missing_field_counts: Counter[str] = field(default_factory=Counter)
    skipped_counts: Counter[str] = field(default_factory=Counter)  # by file type

    def __str__(self) -> str:
        parts = [f"{self.extracted_count:,} page(s) extracted"]
        parts += [f"{count:,} with no {name}" for name, count in self.missing_field_counts.items()]
        if self.failed_count:
            parts.append(f"{self.failed_count:,} failed")
        if self.skipped_counts:
            details = ", ".join(
                f"{count:,} {file_type}" for file_type, count in self.skipped_counts.most_common(8)
            )
            parts.append(f"{self.skipped_counts.total():,} skipped as not pages ({details})")
        return "; ".join(parts)


def extract_pages(
    paths: Sequence[Path],
    extractor: Extractor,
    stats: ExtractionStats,
    encoding: str = "utf-8",
    workers: int | None = None,
) -> Iterator[Record]:
    """Yield a record for each page, in order. A page that fails is logged and counted.

    Args:
        paths: Pages, directories of pages, or crawl manifests.
        extractor: The weights to use.
        stats: Updated in place as the records are yielded.
        encoding: The character encoding of plain-text pages.
        workers: The number of processes, or None for one per core.

    Raises:
        UserError: No page could be read.
    """
    extract_record = partial(_extract_record, extractor, encoding)
    for record in map_pages(extract_record, find_sources(paths, stats.skipped_counts), workers):
        if record is None:
            stats.failed_count += 1
            continue
        stats.extracted_count += 1
        stats.missing_field_counts.update(
            name for name in ("title", "date", "text") if not record[name]
        )
        yield record
    if not stats.extracted_count:
        raise UserError(f"found no page that could be read: {stats}")


def map_pages[Result](
    function: Callable[[PageSource], Result], sources: Iterable[PageSource], workers: int | None
) -> Iterator[Result | None]:
    """Yield `function(source)` for each source, in order. If it raises, log that and yield None."""
    batches = batched(sources, _PAGES_PER_TASK)
    results = chain.from_iterable(parallel_map(partial(_process_batch, function), batches, workers))
    with redirect_logging():
        for result in create_progress_bar(results, desc="pages", unit=""):
            if isinstance(result, UserError):
                logger.warning(result)
                yield None
            else:
                yield result


def _process_batch[Result](
    function: Callable[[PageSource], Result], sources: Iterable[PageSource]
) -> list[Result | UserError]:
    results: list[Result | UserError] = []
    for source in sources:
        try:
            results.append(function(source))
        except UserError as error:
            results.append(UserError(str(error)))
        except Exception as error:  # one malformed page must not abort a long run
            results.append(UserError(f"{source.path}: cannot be parsed ({error!r:.200})"))
    return results


def _extract_record(extractor: Extractor, encoding: str, source: PageSource) -> Record:
    page = read_page(source, encoding)
    record: Record = {"file": str(source.path), **extractor.extract(page).to_dict()}
    if page.url.startswith(("http://", "https://")):
        record["url"] = page.url
    return record
