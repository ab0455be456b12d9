"""A client that truncates prompts to the model's context and requests only uncached completions."""

import logging
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

from trunsum.errors import ParameterError, UserError
from trunsum.prompting.cache import CompletionCache
from trunsum.prompting.types import (
    DEFAULT_MAX_NEW_TOKENS,
    ClientConfig,
    Completion,
    CompletionRequest,
    LanguageModel,
    RequestFailure,
)

logger = logging.getLogger(__name__)


def load_language_model(
    name: str, config: ClientConfig, device: str | None = None, precision: str = "auto"
) -> LanguageModel:
    """Connect to the model `name` on `config.endpoint`, or load it locally if that is None.

    Args:
        name: A model name on the endpoint, or else a Hugging Face name or directory.
        config: The endpoint and its request settings.
        device: The torch device of a local model. The default is a GPU if there is one.
        precision: The precision of a local model: "auto", "fp32", "bf16" or "fp16".

    Raises:
        UserError: The endpoint's URL is invalid, or the local model cannot be loaded.
    """
    if config.endpoint is not None:
        from trunsum.prompting.endpoint import EndpointModel

        return EndpointModel(name, config.endpoint, config)
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise UserError(f"cannot load the model {name}: no such directory")
    from trunsum.pretrained.hub import HubModel, wrap_load_errors  # slow to import
    from trunsum.prompting.local import LocalModel

    with wrap_load_errors(f"the model {name}"):
        return LocalModel(HubModel.from_name(name), device, precision)


class CachedLanguageModelClient:
    """A `LanguageModel` with a cache, prompt truncation and warnings about lost text."""

    def __init__(self, model: LanguageModel, config: ClientConfig) -> None:
        self.model = model
        self.default_max_new_tokens = DEFAULT_MAX_NEW_TOKENS
        if model.context_length:
            self.default_max_new_tokens = min(DEFAULT_MAX_NEW_TOKENS, model.context_length // 4)
        self._allow_empty = config.allow_empty
        self._cache = CompletionCache(config.cache, model.cache_identity)
        self._prompt_count = 0
        self._truncated_lengths: list[int] = []  # in characters, one for each truncated prompt
        self._failure_messages: list[str] = []

    def build_truncated_request(
        self,
        build_prompt: Callable[[list[str]], str],
        articles: list[str],
        location: str,
        max_new_tokens: int | None,
        max_characters: int | None = None,
    ) -> CompletionRequest:
        """Build a request, truncating the longest of `articles` until it fits the context.

        Args:
            build_prompt: Builds the prompt from the truncated `articles`.
            articles: The texts of the prompt that may be truncated.
            location: Identifies the input in error messages.
            max_new_tokens: The completion's token limit, or None for `default_max_new_tokens`.
            max_characters: A limit on each article's length, applied even if the prompt fits.

        Raises:
            UserError: The prompt does not fit even with one character of each article.
        """
        token_limit = max_new_tokens or self.default_max_new_tokens

        def build_truncated_prompt(length: int) -> str:
            return build_prompt([truncate_text(article, length) for article in articles])

        def exceeds_context(length: int) -> bool:
            return not self.model.fits_context(build_truncated_prompt(length), token_limit)

        max_length = max(map(len, articles))
        length = min(max_length, max_characters or max_length)
        if exceeds_context(length):
            length = bisect_left(range(1, length), True, key=exceeds_context)
            if not length:
                raise UserError(
                    f"{location}: even with its articles truncated, the prompt and {token_limit} "
                    f"new tokens exceed the model's context of {self.model.context_length} tokens"
                )
            self._truncated_lengths.append(length)
        self._prompt_count += 1
        return CompletionRequest(build_truncated_prompt(length), token_limit, location)

    def get_completions(
        self,
        requests: list[CompletionRequest],
        on_progress: Callable[[int], object] = lambda _: None,
    ) -> list[Completion]:
        """Return a completion for each request, in order, from the cache or else the model.

        Args:
            requests: The requests. Duplicates are sent once.
            on_progress: Called with the number of newly finished requests.

        Raises:
            UserError: A request failed. With `ClientConfig.allow_empty`, a `RequestFailure` gives
                an empty completion instead.
        """
        completions = {request: self._get_cached_completion(request) for request in requests}
        uncached = [request for request, completion in completions.items() if completion is None]
        on_progress(len(requests) - len(uncached))

        def handle_result(request: CompletionRequest, result: Completion | RequestFailure) -> None:
            if isinstance(result, Completion):
                if result.is_truncated:  # possibly inside a multi-byte character
                    result = result._replace(text=result.text.rstrip("\ufffd"))
                self._cache.store_completion(request, result)
                completions[request] = result
            elif self._allow_empty:
                self._failure_messages.append(f"{request.location}: {result.reason}")
            else:
                raise ParameterError(
                    f"{request.location}: {result.reason}; set `allow_empty` to continue",
                    "allow_empty",
                )
            on_progress(1)

        if uncached:
            self.model.generate_completions(uncached, handle_result)
        return [completions[request] or Completion("") for request in requests]

    def flush_warnings(self) -> None:
        """Log the truncated prompts and the failed requests since the previous call."""
        if lengths := self._truncated_lengths:
            logger.warning(
                f"truncated the articles in {len(lengths)} of {self._prompt_count} prompts, to as "
                f"few as {min(lengths)} characters, "
                f"to fit a context of {self.model.context_length} tokens"
            )
        if messages := self._failure_messages:
            logger.warning(f"{len(messages)} request(s) failed; the first is {messages[0]}")
        self._prompt_count, self._truncated_lengths, self._failure_messages = 0, [], []

    def _get_cached_completion(self, request: CompletionRequest) -> Completion | None:
        completion = self._cache.get_completion(request)
        return completion if completion and self.model.is_reusable(completion) else None


def truncate_text(text: str, max_characters: int | None) -> str:
    """Truncate `text` to `max_characters` without separating a letter from its combining marks."""
    if max_characters is None:
        return text
    end = max_characters
    while 0 < end < len(text) and unicodedata.category(text[end])[0] == "M":
        end -= 1
    return text[: end or max_characters].rstrip(" ")
