"""The options of `clean`, with their defaults."""

from dataclasses import dataclass
from pathlib import Path

from trunsum.errors import ParameterError

HEADLINE_POLICIES = ("cut", "drop", "keep")
_MIN_SIMILARITY = 0.3


@dataclass(frozen=True)
class CleanConfig:
    """The options of `clean_corpus`.

    Attributes:
        lang: The language code of the articles.
        title_field: The input key or column of the headline.
        text_field: The input key or column of the body.
        similarity: The minimum Jaccard index of a near duplicate.
        boilerplate_threshold: Lines that occur in at least this many articles are removed. 0
            removes none, and None derives the threshold from the number of articles.
        repeated_headlines: One of `HEADLINE_POLICIES`, for bodies that repeat their headline.
        train_purity: The minimum fraction of a body's letters in the language's script.
        test_purity: The same for the valid and test splits, where it applies to headlines too.
        remove_stop_words: Whether to remove the language's built-in stop words from bodies.
        stop_words_path: A file of further words to remove from bodies.
        valid_size: The number of validation articles; None derives it from the corpus size.
        test_size: The number of test articles; None derives it from the corpus size.
        seed: The seed of the split.
        workers: The number of processes; None means one per core.
    """

    lang: str
    title_field: str = "title"
    text_field: str = "text"
    similarity: float = 0.6
    boilerplate_threshold: int | None = None
    repeated_headlines: str = "cut"
    train_purity: float = 0.5
    test_purity: float = 0.99
    remove_stop_words: bool = False
    stop_words_path: Path | None = None
    valid_size: int | None = None
    test_size: int | None = None
    seed: int = 1
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.similarity < _MIN_SIMILARITY:
            raise ParameterError(
                f"`similarity` must be {_MIN_SIMILARITY} or more, got {self.similarity}: "
                "unrelated articles can reach a lower value",
                "similarity",
            )
        if self.boilerplate_threshold == 1:
            raise ParameterError(
                "`boilerplate_threshold` 1 would remove every line; give 2 or more, or 0 for none",
                boilerplate_threshold="--boilerplate",
            )

    def to_dict(self) -> dict[str, object]:
        """Return the "settings" of corpus.json. `workers` has no effect on the output."""
        return {
            "lang": self.lang,
            "title_field": self.title_field,
            "text_field": self.text_field,
            "similarity": self.similarity,
            "boilerplate": self.boilerplate_threshold,
            "repeated_headlines": self.repeated_headlines,
            "train_purity": self.train_purity,
            "test_purity": self.test_purity,
            "remove_stop_words": self.remove_stop_words,
            "stop_words": str(self.stop_words_path) if self.stop_words_path else None,
            "valid": self.valid_size,
            "test": self.test_size,
            "seed": self.seed,
        }
