"""The `LanguageModel` protocol, its request and result types, and the client's configuration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

API_KEY_VARIABLE = "TRUNSUM_API_KEY"
DEFAULT_SHOTS = 2
DEFAULT_SEED = 1
DEFAULT_MAX_NEW_TOKENS = 256  # a Tibetan headline can take 2 or 3 tokens a character


@dataclass(frozen=True)
class CompletionRequest:
    prompt: str
    max_new_tokens: int
    location: str = field(default="", compare=False)  # of the prompt's text, for error messages


class Completion(NamedTuple):
    text: str  # the raw output, before postprocessing
    is_truncated: bool = False  # `max_new_tokens` was reached before the end of the line


class RequestFailure(NamedTuple):
    """A failure of one request that does not affect other requests."""

    reason: str


ResultCallback = Callable[[CompletionRequest, Completion | RequestFailure], None]


class LanguageModel(Protocol):
    """A causal language model with greedy decoding.

    Attributes:
        cache_identity: Everything besides the request that determines a completion. It is hashed
            into cache keys, so its keys and values are a stored format.
        runtime_info: The engine, device and so on, without credentials. `pseudo.json` stores it.
        context_length: The token limit for prompt and completion together, or None if unknown.
    """

    cache_identity: dict[str, Any]
    runtime_info: dict[str, str | None]
    context_length: int | None

    def fits_context(self, prompt: str, max_new_tokens: int) -> bool:
        """Return whether `prompt` and `max_new_tokens` more tokens fit in `context_length`."""

    def is_reusable(self, completion: Completion) -> bool:
        """Return whether a cached `completion` may be used instead of a new request."""

    def generate_completions(
        self, requests: list[CompletionRequest], on_result: ResultCallback
    ) -> None:
        """Call `on_result` as soon as a result is available, in any order and from any thread."""


@dataclass(frozen=True)
class ClientConfig:
    """How to connect to a language model. Each field is named after its flag.

    Attributes:
        endpoint: The base URL of an OpenAI-compatible server, or None for a local model.
        extra_body: Fields to add to each request's body. A value of None removes the field.
        concurrency: The maximum number of requests in flight.
        timeout: The timeout of each attempt, in seconds.
        retries: The maximum number of retries of each request.
        allow_empty: Whether a `RequestFailure` gives an empty completion instead of an error.
        cache: The cache file or its directory. The default is in the user's cache directory.
    """

    endpoint: str | None = field(default=None, repr=False)  # it may contain credentials
    extra_body: dict[str, Any] | None = None
    concurrency: int = 8
    timeout: int = 300
    retries: int = 6
    allow_empty: bool = False
    cache: Path | None = None
