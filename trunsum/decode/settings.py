"""The arguments of one call of the API, validated against a model and with defaults filled in."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

from trunsum.decode.engine import MAX_BEAM, RERANK_METHODS, RERANK_SEARCH, SearchOptions
from trunsum.decode.ranker import Ranker
from trunsum.decode.request import resolve_direction
from trunsum.errors import ParameterError
from trunsum.facts import find_unsupported
from trunsum.serialization.metadata import ModelMetadata
from trunsum.tokenization.vocabulary import Direction

FactCheck = Callable[[str], list[str]]  # an output -> its unsupported names and numbers


@dataclass(frozen=True)
class GenerationSettings:
    direction: Direction
    options: SearchOptions
    nbest: int
    rerank: str  # one of `RERANK_METHODS` other than "auto"
    ranker: Ranker | None  # if `rerank` is "ranker"
    length: int | None
    refine: bool
    split: bool
    source_language: str | None  # None if the texts could be in several
    detects_source: bool  # whether each text's language replaces `direction.source`
    translation: "GenerationSettings | None" = None  # the first step of `translate_first`

    @classmethod
    def from_keywords(
        cls,
        metadata: ModelMetadata,
        rankers: Mapping[str, Ranker],
        task: str | None,
        to: str | None,
        /,
        source: str | None = None,
        nbest: int = 1,
        rerank: str = "auto",
        length: int | None = None,
        refine: bool = False,
        split: bool = True,
        translate_first: bool = False,
        **keywords: Any,
    ) -> Self:
        """See `Model.generate`. Raise ParameterError if an argument is invalid."""
        for name, code in {"task": task, "to": to, "source": source}.items():
            if not isinstance(code, str | None):
                raise ParameterError(f"`{name}` must be a string, got {code!r}", name)
        direction = resolve_direction(metadata, task, to, source)
        _check_positive_integer("nbest", nbest, MAX_BEAM)
        if length is not None:
            _check_positive_integer("length", length)
        summary_arguments = {"length": length, "refine": refine, "translate_first": translate_first}
        for name, value in summary_arguments.items():
            if value and direction.task != "summarize":
                raise ParameterError(f"`{name}` applies only to summaries", name)
        ranker = rankers.get(direction.language) if direction.task == "summarize" else None
        if rerank == "auto" and direction.task == "summarize":
            # Samples are to vary, and an imported model is to choose as its original does.
            is_ranked = ranker and not keywords.get("sampling")
            rerank = "ranker" if is_ranked else "none" if metadata.is_imported else "facts"
        rerank = "none" if rerank == "auto" else rerank
        if rerank not in RERANK_METHODS:
            message = f"`rerank` must be one of {', '.join(RERANK_METHODS)}, got {rerank!r}"
            raise ParameterError(message, "rerank")
        if rerank != "ranker":
            ranker = None
        elif ranker is None:
            message = (
                f"`rerank` is ranker, but this model has none to {direction.task} into "
                f"{direction.language}; `trunsum fit-ranker` fits one for summaries"
            )
            raise ParameterError(message, "rerank")
        method_defaults = ranker.search if ranker else {}
        # A caller who sets the number of candidates gets no alternatives, which take the longest.
        if rerank == "mbr" and "beam" not in keywords and nbest <= sum(RERANK_SEARCH.values()):
            method_defaults = RERANK_SEARCH
        defaults = metadata.defaults.get("search", {}) | method_defaults
        options = SearchOptions.from_keywords(defaults | keywords)
        if nbest > options.beam + options.alternatives:
            if "beam" in keywords:
                message = f"`nbest` must be at most `beam`, which is {options.beam}, got {nbest}"
                raise ParameterError(message, "nbest", "beam")
            options = replace(options, beam=nbest)
        translation = None
        if translate_first:
            if "translate" not in metadata.languages_by_task:
                message = "`translate_first` needs a model that was trained to translate"
                raise ParameterError(message, "translate_first")
            translation = cls.from_keywords(
                metadata, {}, "translate", direction.language, source=source
            )
            direction = resolve_direction(metadata, task, to, direction.language)
        languages = {code for codes in metadata.input_languages.values() for code in codes}
        return cls(
            direction=direction,
            options=options,
            nbest=nbest,
            rerank=rerank,
            ranker=ranker,
            length=length,
            refine=refine,
            split=split,
            source_language=source or (languages.pop() if len(languages) == 1 else None),
            detects_source=metadata.is_imported and not (source or translate_first),
            translation=translation,
        )

    @property
    def candidate_count(self) -> int:
        """The number of hypotheses that the search must return."""
        return self.nbest if self.rerank == "none" else self.options.beam

    def create_fact_check(self, text: str) -> FactCheck:
        """Return a function that checks each distinct output once against `text`."""
        return functools.cache(
            functools.partial(
                find_unsupported,
                source=text,
                language=self.direction.language,
                source_language=self.source_language,
            )
        )


def _check_positive_integer(name: str, value: object, maximum: int | None = None) -> None:
    if not (isinstance(value, Integral) and 1 <= int(value) <= (maximum or int(value))):
        expected = f"from 1 to {maximum:,}" if maximum else "of 1 or more"
        raise ParameterError(f"`{name}` must be an integer {expected}, got {value!r}", name)
