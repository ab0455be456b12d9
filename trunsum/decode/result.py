"""The results that `Model.generate` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """One entry of an n-best list."""

    output: str
    score: float  # what the candidates of one text are ranked by; higher is better
    unsupported: list[str]  # the names and numbers of `output` that the text does not support


@dataclass(frozen=True)
class Result:
    """The outcome for one text. `dataclasses.asdict` gives its JSON form."""

    output: str
    score: float
    candidates: list[Candidate]  # best first, so the first has `output`, `score` and `unsupported`
    unsupported: list[str]
    truncated: bool  # whether the model read only part of the text
