"""The summary that `trunsum-preprocess pseudo` prints."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml
from tabulate import tabulate

from .provenance import Record
from .store import DROPPED_FILE, PAIRS_FILE


@dataclass(frozen=True)
class PseudoReport:
    """The state of a run. `str()` gives its counts and the manifest entry of its corpus."""

    directory: Path
    record: Record  # the contents of pseudo.json
    missing_chunk_count: int = 0

    @property
    def finished(self) -> bool:
        return "counts" in self.record

    def __str__(self) -> str:
        pairs_path = self.directory / PAIRS_FILE
        if not self.finished:
            return (
                f"This shard is done. {self.missing_chunk_count} of "
                f"{self.record['chunks']['count']} chunks are left to other shards; "
                f"the last to end writes {pairs_path}."
            )
        counts, selection = self.record["counts"], self.record["selection"]
        skipped, dropped = selection["skipped"], counts["dropped"]
        rows = [
            ("read", selection["selected"] + sum(skipped.values())),
            *((f"skipped: {reason}", count) for reason, count in skipped.items() if count),
            *((f"dropped: {reason}", count) for reason, count in dropped.items() if count),
            ("kept", counts["kept"]),
        ]
        sections = [tabulate(rows, ["", "pairs"], intfmt=",")]
        if any(dropped.values()):
            sections.append(f"The dropped pairs are in {self.directory / DROPPED_FILE}.")
        if counts["kept"]:
            sections += ["Add this under `corpora:` in a manifest:", self._format_manifest_entry()]
        else:
            sections.append(f"No pair was kept, so {pairs_path} is empty.")
        return "\n\n".join(sections)

    def _format_manifest_entry(self) -> str:
        corpus, split = self.record["corpus"], self.record["settings"]["split"]
        corpus_type = "drafts" if "draft_field" in corpus else "pseudo"
        languages = f"{corpus['source_lang']}-{corpus['target_lang']}"
        name = f"{self.record['input']['corpus']}-{corpus_type}-{languages}"
        entry = {name: corpus | {split: str((self.directory / PAIRS_FILE).absolute())}}
        text = yaml.safe_dump(entry, sort_keys=False, allow_unicode=True)
        return textwrap.indent(text.rstrip(), "  ")
