"""The corpus directory that `clean` writes: its format, the serialization pass and the report."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from trunsum.io.versioned import DirectoryFormat
from trunsum.text.words import tokenize_words
from trunsum.text.writing import write_table

from ..common.headline_corpus import write_manifest
from .config import CleanConfig
from .filters import StopWordFilter
from .passes import load_batch
from .splits import SPLITS, SplitAssignment

CORPUS_FORMAT = DirectoryFormat("a trunsum corpus", 1, "corpus.json", "trunsum-preprocess clean")
ARTICLE_FILES = {name: f"{name}.jsonl" for name in (*SPLITS, "dropped")}


@dataclass
class SplitStatistics:
    """Total lengths in one split. Tokens are counted only in a sample of its articles."""

    article_count: int = 0
    title_characters: int = 0
    text_characters: int = 0
    sample_size: int = 0
    title_tokens: int = 0
    text_tokens: int = 0

    def add_article(self, title: str, text: str, is_in_token_sample: bool) -> None:
        self.article_count += 1
        self.title_characters += len(title)
        self.text_characters += len(text)
        if is_in_token_sample:
            self.sample_size += 1
            self.title_tokens += len(tokenize_words(title))
            self.text_tokens += len(tokenize_words(text))

    def add_totals(self, other: "SplitStatistics") -> None:
        self.article_count += other.article_count
        self.title_characters += other.title_characters
        self.text_characters += other.text_characters
        self.sample_size += other.sample_size
        self.title_tokens += other.title_tokens
        self.text_tokens += other.text_tokens

    def to_dict(self) -> dict[str, float]:
        """Return the article count and the mean lengths, as corpus.json stores them."""
        sample_size, article_count = max(self.sample_size, 1), max(self.article_count, 1)
        return {
            "articles": self.article_count,
            "title_tokens": round(self.title_tokens / sample_size, 1),
            "text_tokens": round(self.text_tokens / sample_size, 1),
            "title_characters": round(self.title_characters / article_count, 1),
            "text_characters": round(self.text_characters / article_count, 1),
        }


@dataclass
class CleanReport:
    """The statistics of a run. `str()` gives the tables that the command prints."""

    output_directory: Path
    lang: str
    removed_headline_count: int = 0
    boilerplate_counts: Counter[str] = field(default_factory=Counter)  # Articles, by line.
    drop_counts: Counter[str] = field(default_factory=Counter)  # Articles, by drop reason.
    statistics: dict[str, SplitStatistics] = field(
        default_factory=lambda: {split: SplitStatistics() for split in SPLITS}
    )

    @property
    def retained_count(self) -> int:
        return sum(statistics.article_count for statistics in self.statistics.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as corpus.json stores them."""
        return {
            "splits": {split: self.statistics[split].to_dict() for split in SPLITS},
            "dropped": dict(self.drop_counts.most_common()),
            "headlines_cut": self.removed_headline_count,
            "boilerplate_lines": self.boilerplate_counts.total(),
        }

    def __str__(self) -> str:
        total_count = self.retained_count + self.drop_counts.total()
        sections = [
            f"Wrote {self.output_directory}, with {self.retained_count:,} of {total_count:,} "
            f"articles.\nCut {self.boilerplate_counts.total():,} line(s) of boilerplate, and the "
            f"headline from {self.removed_headline_count:,} text(s).",
            self._format_split_table(),
        ]
        if self.drop_counts:
            rows = [(count, reason) for reason, count in self.drop_counts.most_common()]
            headers = ["dropped", f"why (see {ARTICLE_FILES['dropped']})"]
            sections.append(tabulate(rows, headers, intfmt=","))
        return "\n\n".join(sections)

    def _format_split_table(self) -> str:
        headers = ["language", "split", "size"]
        headers += ["tokens (title / text)", "characters (title / text)"]
        rows = []
        for split, statistics in self.statistics.items():
            means = statistics.to_dict()
            tokens = f"{means['title_tokens']:.1f} / {means['text_tokens']:.1f}"
            characters = f"{means['title_characters']:.1f} / {means['text_characters']:.1f}"
            rows.append([self.lang, split, statistics.article_count, tokens, characters])
        return tabulate(rows, headers, intfmt=",", disable_numparse=[0])


@dataclass
class SerializedBatch:
    """The output lines of one batch, by key of `ARTICLE_FILES`, and their statistics."""

    lines: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    statistics: dict[str, SplitStatistics] = field(
        default_factory=lambda: defaultdict(SplitStatistics)
    )
    drop_counts: Counter[str] = field(default_factory=Counter)
    title_counts: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return sum(map(len, self.lines.values()))


def serialize_batch(
    stop_word_filter: StopWordFilter, job: tuple[Path, list[SplitAssignment]]
) -> SerializedBatch:
    """Convert a saved batch to JSON Lines, and delete its file.

    Args:
        stop_word_filter: Applied to the bodies of retained articles.
        job: The batch's path, and the assignments of its articles that have no `drop_reason`.
    """
    path, assignments = job[0], iter(job[1])
    result = SerializedBatch()
    for article in load_batch(path):
        outcome, duplicate_of, is_in_token_sample = (
            SplitAssignment(article.drop_reason) if article.drop_reason else next(assignments)
        )
        if outcome in SPLITS:
            title, text = article.title, stop_word_filter.filter_text(article.text)
            result.lines[outcome].append(article.to_json_line(title=title, text=text))
            result.title_counts[title] += 1
            result.statistics[outcome].add_article(title, text, is_in_token_sample)
        else:
            drop_fields = {"drop_reason": outcome, "drop_place": article.location}
            if duplicate_of:
                drop_fields["duplicate_of"] = duplicate_of
            line = article.to_json_line(
                title=article.raw_title, text=article.raw_text, **drop_fields
            )
            result.lines["dropped"].append(line)
            result.drop_counts[outcome] += 1
    path.unlink()  # So that the disk never holds two copies of the corpus.
    return result


def write_metadata(directory: Path, report: CleanReport, config: CleanConfig) -> None:
    """Write boilerplate.jsonl, the manifest and the index. `ARTICLE_FILES` must be complete."""
    rows = sorted(report.boilerplate_counts.items(), key=lambda item: (-item[1], item[0]))
    write_table(directory / "boilerplate.jsonl", ["line", "articles"], rows)
    nonempty_splits = [split for split in SPLITS if report.statistics[split].article_count]
    write_manifest(directory, "news", report.lang, nonempty_splits)
    CORPUS_FORMAT.write_index(directory, {"settings": config.to_dict(), **report.to_dict()})
