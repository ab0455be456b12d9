"""The settings that determine a pseudo corpus."""

from dataclasses import dataclass
from typing import Any

from trunsum.decode.engine import SearchOptions

OPTIONAL_FILTERS = ("untranslated", "script", "repetition", "length")
DEFAULT_LENGTH_RATIOS = {"summarize": (0.0, 0.9), "translate": (0.5, 2.0)}  # by the teacher's task
DEFAULT_SUMMARY_TOKENS = 64  # for a Hugging Face sequence-to-sequence teacher


@dataclass(frozen=True)
class Settings:
    """Each field is the value of the `trunsum-preprocess pseudo` flag with the same name."""

    to: str | None = None
    drafts: bool = False
    split: str = "train"
    sample: int | None = None
    seed: int = 1
    min_source_characters: int = 1

    beam: int = SearchOptions.beam
    lenpen: float = SearchOptions.lenpen
    no_repeat_ngram_size: int = 0
    precision: str = "auto"
    prompt: str | None = None
    language_code: tuple[str, ...] = ()  # entries of the form LANG=CODE
    max_summary_tokens: int | None = None
    max_characters: int | None = None
    chunk_size: int | None = None  # batch shapes can reorder two nearly equal hypotheses

    skip_filter: tuple[str, ...] = ()
    min_length_ratio: float | None = None
    max_length_ratio: float | None = None
    max_repetition: float = 0.2
    min_overlap: float = 0.0
    min_agreement: float = 0.4
    round_trip_prompt: str | None = None

    @property
    def search_options(self) -> SearchOptions:
        return SearchOptions(self.beam, self.lenpen, no_repeat_ngram_size=self.no_repeat_ngram_size)

    def to_dict(self) -> dict[str, Any]:
        """Return the "settings" entry of pseudo.json, which a resumed run must reproduce."""
        return {
            "to": self.to,
            "drafts": self.drafts,
            "split": self.split,
            "sample": self.sample,
            "seed": self.seed,
            "min_source_characters": self.min_source_characters,
            "beam": self.beam,
            "lenpen": self.lenpen,
            "no_repeat_ngram_size": self.no_repeat_ngram_size,
            "precision": self.precision,
            "prompt": self.prompt,
            "language_code": sorted(set(self.language_code)),
            "max_summary_tokens": self.max_summary_tokens,
            "max_characters": self.max_characters,
            "chunk_size": self.chunk_size,
            "skip_filter": sorted(set(self.skip_filter)),
            "min_length_ratio": self.min_length_ratio,
            "max_length_ratio": self.max_length_ratio,
            "max_repetition": self.max_repetition,
            "min_overlap": self.min_overlap,
            "min_agreement": self.min_agreement,
            "round_trip_prompt": self.round_trip_prompt,
        }
