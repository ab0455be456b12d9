"""The interface of a search engine: its inputs, its options and its hypotheses."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol, Self

from trunsum.errors import ParameterError, UserError

ENGINES = ("auto", "ctranslate2", "torch")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")
# The API's keywords besides the fields of `SearchOptions`.
REQUEST_KEYWORDS = ("source", "nbest", "rerank", "length", "refine", "split", "translate_first")
RERANK_METHODS = ("auto", "none", "facts", "mbr", "ranker")
RERANK_SEARCH = {"beam": 12, "alternatives": 4}  # the default candidates of mbr and a ranker
MAX_BEAM, MAX_ALTERNATIVES, MAX_NGRAM_SIZE = 10_000, 64, 1_000_000
NOT_FINITE = "the model's scores are not finite: its weights have diverged or overflow"


@dataclass(frozen=True)
class SearchOptions:
    """The search's settings, with fairseq's names and defaults."""

    beam: int = 5
    lenpen: float = 1.0  # a hypothesis's score is its log-probability / length ** lenpen
    min_len: int = 1
    no_repeat_ngram_size: int = 0
    temperature: float = 1.0
    sampling: bool = False  # draw `beam` independent samples
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    seed: int | None = None  # with it, an input's samples depend only on that input
    max_len: int | None = None  # lowers the model's own limit on output tokens
    # The number of further candidates: each most probable first token, continued greedily. Unlike
    # samples they are reproducible on CTranslate2, whose random generator cannot be reseeded.
    alternatives: int = 0

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Build options from a caller's keyword arguments, and check their names and types."""
        types = {field.name: field.type for field in fields(cls)}
        for name, value in keywords.items():
            if name not in types:
                names = ", ".join([*REQUEST_KEYWORDS, *types])
                message = f"the option {name!r} is not one of: {names}"
                raise ParameterError(message, name)
            is_unset = value is None and getattr(cls, name) is None
            if not (is_unset or isinstance(value, Real if types[name] is float else Integral)):
                raise ParameterError(f"the option `{name}` cannot be {value!r}", name)
        return cls(**keywords)

    def __post_init__(self) -> None:
        constraints = {
            "lenpen": (abs(self.lenpen) <= 10, "from -10 to 10"),
            "beam": (1 <= self.beam <= MAX_BEAM, f"from 1 to {MAX_BEAM:,}"),
            "no_repeat_ngram_size": (
                0 <= self.no_repeat_ngram_size <= MAX_NGRAM_SIZE,
                f"from 0 to {MAX_NGRAM_SIZE:,}",
            ),
            "temperature": (1e-6 <= self.temperature <= 1e6, "from 1e-6 to 1e6"),
            "sampling_topp": (self.sampling_topp <= 1, "at most 1"),
            "alternatives": (
                0 <= self.alternatives <= MAX_ALTERNATIVES,
                f"from 0 to {MAX_ALTERNATIVES}",
            ),
            "seed": (self.seed is None or 0 <= self.seed < 2**64, "from 0 to 2**64 - 1"),
            "max_len": (self.max_len is None or self.max_len >= 1, "at least 1"),
        }
        for name, (is_valid, expected) in constraints.items():
            if not is_valid:
                message = f"`{name}` must be {expected}, got {getattr(self, name)}"
                raise ParameterError(message, name)
        if not self.sampling and (self.sampling_topk > 0 or self.sampling_topp > 0):
            message = "`sampling_topk` and `sampling_topp` need `sampling`"
            raise ParameterError(message, "sampling_topk", "sampling_topp", "sampling")


class SearchInput(NamedTuple):
    """One sequence to search for."""

    source_ids: list[int]  # the encoder's complete input
    max_output_tokens: int  # excluding `forced_prefix` and </s>
    forced_prefix: tuple[int, ...] = ()  # the decoder's first tokens, omitted from hypotheses
    # Unlike `SearchOptions.min_len`, it never renormalizes the scores. It needs 2 or more beams.
    min_output_tokens: int = 0


class Hypothesis(NamedTuple):
    token_ids: list[int]  # excluding the forced prefix and </s>
    score: float  # see `SearchOptions.lenpen`
    token_scores: Sequence[float] = ()  # the torch engine's log-probabilities, </s> included


class UnsupportedError(UserError):
    """An engine cannot run a model or an option. Another engine may."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def precision(self) -> str: ...

    def search_hypotheses(
        self, inputs: Sequence[SearchInput], options: SearchOptions, nbest: int = 1
    ) -> list[list[Hypothesis]]:
        """Return 1 to `nbest` hypotheses for each input, best first.

        An input with `min_output_tokens` may have none. If `options.alternatives` is set, the
        hypotheses are `options.beam` such alternatives.

        Raises:
            UnsupportedError: The engine does not implement one of `options`.
        """
