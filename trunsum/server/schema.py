"""The bodies of requests and responses, from which FastAPI builds the OpenAPI description."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from trunsum.decode.engine import RERANK_METHODS, SearchOptions
from trunsum.decode.result import Result

MAX_BEAM = 32  # also for `nbest`, which widens the beam
MAX_TEXT_CHARACTERS = 100_000  # translation and the fact check read all of a text

# A length constraint also makes pydantic reject lone surrogates, which no tokenizer accepts.
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
LanguageCode = Annotated[str, Field(pattern=r"^[\w.+@-]{1,64}$")]
_Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class GenerationKeywords(BaseModel):
    """The keywords of `Model.generate`. An absent or null one has the model's default."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    to: LanguageCode | None = Field(None, description="The output language")
    source: LanguageCode | None = Field(None, description="The language of the texts")
    nbest: int | None = Field(None, ge=1, le=MAX_BEAM, description="The number of candidates")
    rerank: Literal[RERANK_METHODS] | None = Field(  # type: ignore[valid-type]
        None, description="How the candidates are ranked"
    )
    length: _Int32 | None = Field(None, description="A summary's length, in characters")
    refine: bool | None = Field(None, description="Rewrite each summary in a second pass")
    translate_first: bool | None = Field(None, description="Translate, and then summarize")
    split: bool | None = Field(None, description="Translate sentence by sentence")


def build_request_class(task: str, max_texts: int) -> type[GenerationKeywords]:
    """Return the class of a request for `task`, with every field of `SearchOptions`."""
    search_fields: dict[str, Any] = {
        field.name: (_get_option_type(field.name, field.type) | None, None)
        for field in fields(SearchOptions)
    }
    return create_model(
        f"{task.capitalize()}Request",
        __base__=GenerationKeywords,
        texts=(list[Text], Field(max_length=max_texts)),
        task=(Literal[task], task),  # type: ignore[arg-type]
        **search_fields,
    )


def _get_option_type(name: str, declared_type: Any) -> Any:
    """Limit the options that multiply a search's cost. `SearchOptions` checks the other ranges."""
    if name in ("beam", "alternatives"):
        return Annotated[int, Field(le=MAX_BEAM)]
    return _Int32 if declared_type is int else declared_type


class GenerationResponse(BaseModel):
    results: list[Result] = Field(description="One for each text, in order")


class ErrorResponse(BaseModel):
    detail: str = Field(description="A one-line message")
    field: str | None = Field(None, description="The invalid field, such as `beam` or `texts[2]`")


class TaskDescription(BaseModel):
    languages: list[str] = Field(description="The output languages that it was trained for")
    source_languages: list[str] = Field(description="Empty if the model needs no `source`")


class ModelDescription(BaseModel):
    name: str
    tasks: dict[str, TaskDescription]
    length_ranges: dict[str, list[int]] = Field(description="The range of `length`, by language")
    defaults: dict[str, str] = Field(description="Any default `to` and `source`")
