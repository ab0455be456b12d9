"""What a model was trained to do, as stored in checkpoints and in config.json."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from trunsum.data.prepared import Corpus, PreparedData
from trunsum.errors import UserError
from trunsum.io.stored import check_keys

METADATA_KEY = "repertoire"  # in config.json and in a checkpoint's task state
INFERENCE_TASKS = ("translate", "summarize")  # denoise and refine only support these
LENGTH_CONTROLLED_TASKS = ("summarize", "refine")
OUTPUT_LENGTH_MARGIN = 20  # output tokens allowed beyond the limit derived from training data
OUTPUT_LIMIT_STEP = 16  # source-dependent limits are multiples of this, so a batch can share one
UNKNOWN_LANGUAGE = "und"  # the output language of an imported model that declares none
LENGTH_SAMPLE_SIZE = 2000  # targets of each corpus that are decoded to estimate a length range

_REQUIRED_KEYS = (
    "vocabulary",
    "languages_by_task",
    "output_limits",
    "max_source_tokens",
    "max_target_tokens",
    "lengths",
    "draft_alone",
)
_OPTIONAL_KEYS = "key_sentences", "source_languages", "input_languages", "defaults"


@dataclass(frozen=True)
class ModelMetadata:
    """The tasks, languages and limits of a model.

    Attributes:
        vocabulary_fingerprint: Identifies the vocabulary that the model was trained with.
        languages_by_task: The output languages of each trained task.
        output_limits: For each task, `[a, b]`: outputs have at most `a * source tokens + b` tokens.
        max_source_tokens: The input limit, including control tokens and </s>.
        max_target_tokens: The output limit, including </s> and excluding the forced prefix.
        length_ranges: For each language, the minimum and maximum summary length, in characters,
            that length control was trained on.
        refiner_omits_source: Whether the refiner reads the draft without the source text.
        key_sentences: Whether a long source is reduced to key sentences instead of truncated.
        source_languages: The source languages of each task, if the input has a token for them.
        input_languages: The languages that each task reads, with or without a token. A list is
            empty or absent if they are unknown, as in a model that an earlier version trained.
        is_imported: Whether the model comes from `trunsum import` and has not been fine-tuned.
        defaults: An imported model's default `to`, `source` and `search` options.
    """

    vocabulary_fingerprint: str
    languages_by_task: dict[str, list[str]]
    output_limits: dict[str, list[float]]
    max_source_tokens: int
    max_target_tokens: int
    length_ranges: dict[str, list[int]] = field(default_factory=dict)
    refiner_omits_source: bool = False
    key_sentences: bool = False
    source_languages: dict[str, list[str]] = field(default_factory=dict)
    input_languages: dict[str, list[str]] = field(default_factory=dict)
    is_imported: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_prepared_data(
        cls, data: PreparedData, subset: str, max_positions: tuple[int, int], length_control: bool
    ) -> Self:
        """Derive the metadata of a model that trains on `subset` of `data`.

        Output limits come from the data, because no constant suits both headlines and Tibetan
        encoded as bytes.

        Args:
            data: The prepared training data.
            subset: The value of --train-subset, such as "train" or "train.titles".
            max_positions: The model's source and target token limits.
            length_control: Whether some training inputs have a length token.

        Raises:
            UserError: Only some of the refine corpora have a source_field.
        """
        split, corpora = data.resolve_subset(subset)
        output_limits: dict[str, list[float]] = {}
        for corpus in corpora:
            limit = _estimate_output_limit(data, corpus, split)
            output_limits[corpus.task] = max(limit, output_limits.get(corpus.task, limit))
        by_task = {task: [c for c in corpora if c.task == task] for task in output_limits}
        omits_source = {corpus.refiner_omits_source for corpus in by_task.get("refine", [])}
        if len(omits_source) > 1:
            raise UserError("either all refine corpora must have a source_field, or none")
        vocabulary = data.vocabulary
        return cls(
            vocabulary_fingerprint=vocabulary.fingerprint,
            languages_by_task={
                task: sorted({corpus.target_lang for corpus in group})
                for task, group in by_task.items()
            },
            output_limits=output_limits,
            max_source_tokens=max_positions[0],
            max_target_tokens=max_positions[1] - len(vocabulary.forced_prefix),
            length_ranges=_estimate_length_ranges(data, corpora, split) if length_control else {},
            refiner_omits_source=any(omits_source),
            source_languages={
                task: sorted({corpus.source_lang for corpus in group})
                for task, group in by_task.items()
                if vocabulary.has_source_language_token
            },
            input_languages={
                task: sorted({corpus.source_lang for corpus in group})
                for task, group in by_task.items()
            },
        )

    @classmethod
    def from_dict(cls, stored: object, location: str = METADATA_KEY) -> Self:
        """Read the result of `to_dict`. Error messages start with `location`."""
        stored = check_keys(stored, location, _REQUIRED_KEYS, _OPTIONAL_KEYS)
        return cls(
            vocabulary_fingerprint=stored["vocabulary"],
            languages_by_task=stored["languages_by_task"],
            output_limits=stored["output_limits"],
            max_source_tokens=stored["max_source_tokens"],
            max_target_tokens=stored["max_target_tokens"],
            length_ranges=stored["lengths"],
            refiner_omits_source=stored["draft_alone"],
            key_sentences=stored.get("key_sentences", False),
            source_languages=stored.get("source_languages", {}),
            input_languages=stored.get("input_languages", {}),
            is_imported=bool(stored.get("defaults")),  # the format has no key of its own for this
            defaults=stored.get("defaults", {}),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "vocabulary": self.vocabulary_fingerprint,
            "languages_by_task": self.languages_by_task,
            "output_limits": self.output_limits,
            "max_source_tokens": self.max_source_tokens,
            "max_target_tokens": self.max_target_tokens,
            "lengths": self.length_ranges,
            "draft_alone": self.refiner_omits_source,
            "key_sentences": self.key_sentences,
            "source_languages": self.source_languages,
            **({"input_languages": self.input_languages} if self.input_languages else {}),
            "defaults": self.defaults,
        }

    @property
    def languages(self) -> list[str]:
        """The output languages of all tasks."""
        return sorted({code for codes in self.languages_by_task.values() for code in codes})

    def get_output_limit(
        self, task: str, source_token_count: int, coefficients: list[float] | None = None
    ) -> int:
        """Return the maximum number of output tokens before </s>.

        `coefficients`, as `[a, b]`, replace the entry of `task` in `output_limits`.
        """
        a, b = coefficients or self.output_limits.get(task, [0, self.max_target_tokens])
        limit = math.floor(a * source_token_count + b)
        if a and not coefficients:
            limit += -limit % OUTPUT_LIMIT_STEP
        return min(limit, self.max_target_tokens - 1)

    def intersect(self, other: Self) -> Self:
        """Return the metadata of an ensemble of this model and `other`."""
        if self.key_sentences != other.key_sentences:
            raise UserError("either all models of an ensemble must have --key-sentences, or none")
        languages_by_task = {
            task: shared
            for task, codes in self.languages_by_task.items()
            if (shared := sorted({*codes} & {*other.languages_by_task.get(task, [])}))
            and (task != "refine" or self.refiner_omits_source == other.refiner_omits_source)
        }
        return replace(
            self,
            languages_by_task=languages_by_task,
            length_ranges={
                language: bounds
                for language, bounds in self.length_ranges.items()
                if language in other.length_ranges
            },
            max_source_tokens=min(self.max_source_tokens, other.max_source_tokens),
            max_target_tokens=min(self.max_target_tokens, other.max_target_tokens),
        )

    def check_vocabulary(self, data: PreparedData, checkpoint: str = "the checkpoint") -> None:
        """Raise a UserError that names `checkpoint` if `data` has a different vocabulary."""
        if self.vocabulary_fingerprint != data.vocabulary.fingerprint:
            raise UserError(
                f"{checkpoint} was trained with another vocabulary than that of {data.directory}; "
                "use its own data, or run `trunsum-preprocess prepare` with --vocab set to that"
            )


def _estimate_output_limit(data: PreparedData, corpus: Corpus, split: str) -> list[float]:
    """Allow twice the mean length ratio for translation, and otherwise the longest target."""
    pairs = data.split(corpus.name, split)
    source_lengths, target_lengths = pairs.source.lengths, pairs.target.lengths
    if corpus.task != "translate":
        return [0, int(target_lengths.max()) + OUTPUT_LENGTH_MARGIN]
    ratio = 2 * int(target_lengths.sum()) / max(int(source_lengths.sum()), 1)
    return [round(ratio, 2), OUTPUT_LENGTH_MARGIN]


def _estimate_length_ranges(
    data: PreparedData, corpora: list[Corpus], split: str
) -> dict[str, list[int]]:
    """Return, by language, the range that covers each corpus's 1st to 99th length percentile."""
    percentiles: dict[str, list[int]] = {}
    for corpus in corpora:
        if corpus.task in LENGTH_CONTROLLED_TASKS:
            targets = data.split(corpus.name, split).target
            indices = range(0, len(targets), math.ceil(len(targets) / LENGTH_SAMPLE_SIZE))
            lengths = [len(data.vocabulary.decode(targets[index].tolist())) for index in indices]
            bounds = np.percentile(lengths, [1, 99], method="nearest")
            percentiles.setdefault(corpus.target_lang, []).extend(map(int, bounds))
    return {language: [min(values), max(values)] for language, values in percentiles.items()}
