"""The driver of `clean`, which makes three passes over the articles: normalize, filter, write."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunsum.errors import ParameterError, UserError
from trunsum.io.atomic import create_staging_directory, resolve_path
from trunsum.io.records import TextFile
from trunsum.runtime.parallel import parallel_map
from trunsum.runtime.progress import create_progress_bar
from trunsum.runtime.requirements import import_optional

from ..common.headline_corpus import check_inputs_outside
from ..common.minhash import Signatures
from .config import CleanConfig
from .filters import StopWordFilter, find_boilerplate
from .output import ARTICLE_FILES, CORPUS_FORMAT, CleanReport, serialize_batch, write_metadata
from .passes import FilterResult, filter_batch, load_batch, normalize_batch, read_batches
from .purity import PurityScorer
from .splits import SplitAssignment, assign_splits

logger = logging.getLogger(__name__)

# A headline is reported if at least this number, and this fraction, of the articles have it.
_FREQUENT_TITLE_MIN_COUNT = 10
_FREQUENT_TITLE_MIN_FRACTION = 0.02


def clean_corpus(
    files: Sequence[TextFile], output_directory: Path, config: CleanConfig
) -> CleanReport:
    """Normalize, filter, deduplicate and split the articles of `files`.

    Args:
        files: Records with a headline and a body.
        output_directory: Written atomically. It may replace only an earlier corpus.
        config: The options.

    Raises:
        UserError: An input is malformed, no article is left for training, or `output_directory`
            contains an input or files that `clean` did not write.
    """
    import_optional("scipy.sparse", "news")  # Fail now, and not after the first pass.
    input_paths = filter(None, [config.stop_words_path, *(file.path for file in files)])
    check_inputs_outside(output_directory, input_paths)
    purity_scorer, stop_word_filter = PurityScorer(config.lang), StopWordFilter(config)
    report = CleanReport(output_directory, config.lang)
    with (
        CORPUS_FORMAT.create(output_directory) as directory,
        create_staging_directory(resolve_path(output_directory)) as batch_directory,
    ):
        batch_paths, signatures, boilerplate_hashes = _normalize_articles(
            files, Path(batch_directory), config
        )
        batch_features, locations = _filter_articles(
            partial(filter_batch, config, purity_scorer, boilerplate_hashes),
            batch_paths,
            signatures,
            report,
            config,
        )
        _check_articles_remain(batch_features, batch_paths)
        assignments = assign_splits(np.concatenate(batch_features), signatures, locations, config)
        jobs = (
            (path, list(islice(assignments, features["passes_filters"].sum())))
            for path, features in zip(batch_paths, batch_features, strict=True)
        )
        _write_articles(jobs, stop_word_filter, directory, report, config)
        write_metadata(directory, report, config)
    return report


def _normalize_articles(
    files: Sequence[TextFile], batch_directory: Path, config: CleanConfig
) -> tuple[list[Path], Signatures, set[int]]:
    """Return the saved batches' paths, all MinHash signatures, and the hashes of boilerplate."""
    batches = read_batches(files, config)
    jobs = ((batch_directory / str(index), batch) for index, batch in enumerate(batches))
    function = partial(normalize_batch, config)
    results = list(
        _run_pass("normalizing", function, jobs, config, lambda result: len(result.signatures))
    )
    if not results:
        raise UserError(f"no articles in {', '.join(str(file.path) for file in files)}")
    batch_paths = [batch_directory / str(index) for index in range(len(results))]
    line_hashes, line_counts, signatures = map(np.concatenate, zip(*results, strict=True))
    results.clear()  # Free the per-batch arrays before clustering.
    threshold = config.boilerplate_threshold
    boilerplate_hashes = find_boilerplate(line_hashes, line_counts, signatures, threshold)
    return batch_paths, signatures, boilerplate_hashes


def _filter_articles(
    function: Callable[[Path], FilterResult],
    batch_paths: list[Path],
    signatures: Signatures,
    report: CleanReport,
    config: CleanConfig,
) -> tuple[list[NDArray[np.void]], list[str]]:
    """Return the features by batch and all locations. Update `signatures` and `report` in place."""
    batch_features = []
    locations: list[str] = []
    for result in _run_pass(
        "filtering", function, batch_paths, config, lambda result: len(result.features)
    ):
        for index, signature in result.updated_signatures.items():
            signatures[len(locations) + index] = signature
        batch_features.append(result.features)
        locations += result.locations
        report.boilerplate_counts.update(result.boilerplate_counts)
        report.removed_headline_count += result.removed_headline_count
    return batch_features, locations


def _check_articles_remain(batch_features: list[NDArray[np.void]], batch_paths: list[Path]) -> None:
    if any(features["passes_filters"].any() for features in batch_features):
        return
    reasons = Counter(article.drop_reason for path in batch_paths for article in load_batch(path))
    summary = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
    raise ParameterError(
        f"every article was dropped ({summary}); check `lang`, `title_field` and `text_field`",
        "lang",
        "title_field",
        "text_field",
    )


def _write_articles(
    jobs: Iterable[tuple[Path, list[SplitAssignment]]],
    stop_word_filter: StopWordFilter,
    directory: Path,
    report: CleanReport,
    config: CleanConfig,
) -> None:
    """Write `ARTICLE_FILES` in `directory`, and add their statistics to `report`."""
    # To save memory, a title is counted only in batches that have it more than once.
    title_counts: Counter[str] = Counter()
    function = partial(serialize_batch, stop_word_filter)
    with ExitStack() as stack:
        files = {
            key: stack.enter_context((directory / file_name).open("wb"))
            for key, file_name in ARTICLE_FILES.items()
        }
        for batch in _run_pass("writing", function, jobs, config, len):
            for key, lines in batch.lines.items():
                files[key].writelines(lines)
            for split, statistics in batch.statistics.items():
                report.statistics[split].add_totals(statistics)
            report.drop_counts.update(batch.drop_counts)
            title_counts.update(
                {title: count for title, count in batch.title_counts.items() if count > 1}
            )
    _warn_of_frequent_titles(title_counts, report.retained_count)


def _warn_of_frequent_titles(title_counts: Counter[str], article_count: int) -> None:
    min_count = max(_FREQUENT_TITLE_MIN_COUNT, article_count * _FREQUENT_TITLE_MIN_FRACTION)
    for title, count in title_counts.most_common(3):
        if count >= min_count:
            logger.warning(
                f"at least {count:,} of {article_count:,} articles have the headline "
                f"{title[:80]!r}; if that is the name of a site or a section, see "
                "`trunsum-preprocess train-extractor`"
            )


def _run_pass[Job, Result](
    description: str,
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    config: CleanConfig,
    count_articles: Callable[[Result], int],
) -> Iterator[Result]:
    """Map `function` over `jobs` in worker processes, in order, with a progress bar."""
    with (
        create_progress_bar(desc=description, unit=" articles") as progress,
        closing(parallel_map(function, jobs, config.workers)) as results,
    ):
        for result in results:
            progress.update(count_articles(result))
            yield result
