"""The counts that `prepare` collects, and the table that it prints."""

from dataclasses import astuple, dataclass
from pathlib import Path

from tabulate import tabulate

from trunsum.tokenization.vocabulary import MAX_TOKENS

REMOVALS_FILE = "removed.txt"
_TABLE_HEADERS = ["corpus", "split", "kept", "cut", "source ids", "target ids", "dropped", "why"]
_MAX_UNKNOWN_FRACTION = 0.05


@dataclass
class SplitCounts:
    """The pair and token counts of a split, or of one chunk of it."""

    kept: int = 0
    overlong: int = 0  # kept pairs that training truncates at the default token limit
    empty: int = 0  # dropped because a side is empty
    held_out: int = 0  # dropped because they repeat a validation or test item
    source_tokens: int = 0
    target_tokens: int = 0
    unknown_tokens: int = 0  # on both sides; only a fairseq dictionary has any

    def __add__(self, other: "SplitCounts") -> "SplitCounts":
        return SplitCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def format_drop_reasons(self) -> str:
        """Return the number of dropped pairs for each reason, or "" if none was dropped."""
        reasons = {"with an empty side": self.empty, "in a valid or test set": self.held_out}
        return ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)


CountsBySplit = dict[tuple[str, str], SplitCounts]  # by (corpus name, split)


@dataclass(frozen=True)
class PrepareReport:
    """The result of `prepare`. `str()` gives the command's output."""

    directory: Path
    vocabulary_size: int
    counts: CountsBySplit
    first_removals: list[str]  # each corpus's first lines in REMOVALS_FILE

    def __str__(self) -> str:
        lines = [f"Wrote {self.directory}, with a vocabulary of {self.vocabulary_size:,} ids."]
        if self.first_removals:
            lines.append(f"Removed from training (all are in {self.directory / REMOVALS_FILE}):")
            lines += [f"  {removal}" for removal in self.first_removals]
        rows = [
            [
                corpus_name,
                split,
                counts.kept,
                counts.overlong,
                counts.source_tokens,
                counts.target_tokens,
                counts.empty + counts.held_out,
                counts.format_drop_reasons(),
            ]
            for (corpus_name, split), counts in self.counts.items()
        ]
        lines += ["", tabulate(rows, _TABLE_HEADERS, intfmt=",", disable_numparse=[0])]
        if any(counts.overlong for counts in self.counts.values()):
            lines += ["", f"cut: stored whole, but longer than the default limit of {MAX_TOKENS}."]
        for (corpus_name, split), counts in self.counts.items():
            fraction = counts.unknown_tokens / max(counts.source_tokens + counts.target_tokens, 1)
            if fraction > _MAX_UNKNOWN_FRACTION:
                lines.append(
                    f"warning: {fraction:.0%} of the tokens of {split}.{corpus_name} are <unk>. "
                    "Tokenize the text as the model's was, import the model with its subword "
                    "file, or give a data-bin `format: lines`."
                )
        return "\n".join(lines)
