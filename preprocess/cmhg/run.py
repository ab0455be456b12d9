"""The driver of `cmhg`. Training articles are streamed; only held-out ones are kept in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trunsum.errors import ParameterError
from trunsum.io.versioned import DirectoryFormat
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.writing import write_records

from ..common.headline_corpus import check_inputs_outside, write_manifest
from ..common.minhash import CLUSTER_THRESHOLD
from .files import (
    SPLITS,
    Article,
    PublishedFiles,
    SplitFiles,
    find_input_files,
    read_jsonl_split,
    read_scored_csv,
    read_unscored_csv,
)
from .splits import (
    REMOVALS_FILE,
    ConversionReport,
    HeldOutIndex,
    filter_articles,
    sample_valid_articles,
    select_best_articles,
)

BENCHMARK_FORMAT = DirectoryFormat(
    "a headline benchmark", 1, "cmhg.json", "trunsum-preprocess cmhg"
)
_MANIFEST_LANGUAGE_CODES = {"mn": "mn-Mong"}  # Plain "mn" may also mean Cyrillic.


class _InputSplits(NamedTuple):
    train_candidates: Iterable[Article]  # Read lazily, and not yet filtered.
    valid: list[Article]
    test: list[Article]
    held_out: list[Article]  # Valid, test, and any annotated articles that test excludes.


def convert_benchmark(
    data_directory: Path,
    lang: str,
    output_directory: Path,
    valid_size: int | None = None,
    similarity: float | None = None,
) -> ConversionReport:
    """Write one language of CMHG as train, valid and test splits, with a manifest.

    Args:
        data_directory: Has a subdirectory `lang`, with CMHG's CSV files or JSON Lines splits.
        lang: The language code.
        output_directory: Written atomically. It may replace only an earlier output.
        valid_size: The number of validation articles to sample from CMHG's CSV files. None means
            5%, and at most 1,000.
        similarity: An article is removed if it has at least this Jaccard index with a held-out
            one. The default and minimum is `CLUSTER_THRESHOLD`.

    Raises:
        UserError: An argument or input file is invalid, or a split would be empty.
    """
    threshold = CLUSTER_THRESHOLD if similarity is None else similarity
    if threshold < CLUSTER_THRESHOLD:
        raise ParameterError(
            f"`similarity` must be {CLUSTER_THRESHOLD} or more, got {threshold}: "
            "unrelated articles can reach a lower value",
            "similarity",
        )
    files, report = find_input_files(data_directory / lang), ConversionReport(output_directory)
    check_inputs_outside(output_directory, files)
    if valid_size and isinstance(files, SplitFiles):
        raise ParameterError(
            f"`valid_size` applies only to CMHG's CSV files, and {files.valid} is already a split",
            valid_size="--valid",
        )
    with BENCHMARK_FORMAT.create(output_directory) as directory:
        if isinstance(files, PublishedFiles):
            splits = _read_published_files(files, valid_size, lang, threshold, report)
        else:
            splits = _read_split_files(files, lang, threshold, report)
        candidates = create_progress_bar(
            splits.train_candidates, desc="filtering", unit=" articles"
        )
        held_out_index = HeldOutIndex(splits.held_out, lang, threshold)
        train = filter_articles(candidates, "train", report, held_out_index)
        best_articles = select_best_articles(splits.test)
        report.best_count = len(best_articles)
        test_records = (
            article.to_dict() | {"score": article.mean_score, "best": article in best_articles}
            for article in splits.test
        )
        write_records(directory / "train.jsonl", (article.to_dict() for article in train))
        write_records(directory / "valid.jsonl", (article.to_dict() for article in splits.valid))
        write_records(directory / "test.jsonl", test_records)
        write_records(directory / REMOVALS_FILE, (removal.to_dict() for removal in report.removals))
        write_manifest(directory, "titles", _MANIFEST_LANGUAGE_CODES.get(lang, lang), SPLITS)
        BENCHMARK_FORMAT.write_index(
            directory, {"lang": lang, "similarity": threshold, "kept": report.retained_counts}
        )
    return report


def _read_published_files(
    files: PublishedFiles,
    valid_size: int | None,
    lang: str,
    threshold: float,
    report: ConversionReport,
) -> _InputSplits:
    """Take test from the retained annotated articles, and sample valid from the raw file."""
    annotated = list(read_scored_csv(files.retained))
    test = list(filter_articles(annotated, "test", report))
    annotated += read_unscored_csv(files.rejected)
    sampled = sample_valid_articles(files.raw, valid_size, HeldOutIndex(annotated, lang, threshold))
    valid = list(filter_articles(sampled, "valid", report))
    sampled_locations = {article.location for article in sampled}
    train_candidates = (
        article
        for article in read_unscored_csv(files.raw)
        if article.location not in sampled_locations
    )
    return _InputSplits(train_candidates, valid, test, [*annotated, *valid])


def _read_split_files(
    files: SplitFiles, lang: str, threshold: float, report: ConversionReport
) -> _InputSplits:
    """Keep the existing splits, without the validation articles that match a test article."""
    test = list(filter_articles(read_jsonl_split(files.test), "test", report))
    test_index = HeldOutIndex(test, lang, threshold)
    valid = list(filter_articles(read_jsonl_split(files.valid), "valid", report, test_index))
    return _InputSplits(read_jsonl_split(files.train), valid, test, [*test, *valid])
