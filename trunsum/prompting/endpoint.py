"""A language model on an OpenAI-compatible server, and the handling of its credentials."""

import base64
import logging
import os
import re
import threading
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from trunsum.errors import ParameterError, UserError
from trunsum.prompting.postprocess import extract_answer_line, has_complete_line
from trunsum.prompting.reasoning import is_untagged_reasoning
from trunsum.prompting.responses import ChatResponse, find_named_parameter, is_prompt_error
from trunsum.prompting.types import (
    API_KEY_VARIABLE,
    ClientConfig,
    Completion,
    CompletionRequest,
    RequestFailure,
    ResultCallback,
)
from trunsum.runtime.requirements import import_optional

_ALLOWED_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
}
# Statuses that may concern one prompt, which is too long or violates the host's content policy.
_PROMPT_ERROR_STATUSES = (400, 413, 422)
_PROBE_PROMPT = "Answer with OK."  # no server rejects it for its length or content
_PROBE_SUFFIX = "\n" + " ".join(map(str, range(16)))  # several tokens in any tokenizer
_MAX_SCANNED_CHARACTERS = 5000  # of an error response
_MAX_QUOTED_CHARACTERS = 300

_REDACTED = "[hidden]"
_SECRET_PARAMETER = re.compile("key|token|secret|pass|auth|sig|code|credential", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8  # shorter keys are placeholders such as EMPTY, which also occur as words


class _Rejection(NamedTuple):
    """A response with one of `_PROMPT_ERROR_STATUSES`."""

    message: str  # safe to show
    text: str  # the start of the response's body
    is_about_prompt: bool


class EndpointModel:
    """A `LanguageModel` behind `/chat/completions`. The openai library does retries and backoff."""

    context_length: int | None = None

    def __init__(self, name: str, url: str, config: ClientConfig) -> None:
        self._url, self._config = EndpointUrl(url), config
        self._openai = import_optional("openai", "llm")
        for library in ("httpx", "httpx2", "httpcore", "httpcore2"):  # they log full URLs
            logging.getLogger(library).setLevel(logging.WARNING)
        self._base_body = {"model": name, "temperature": 0} | (config.extra_body or {})
        self._stop_event = threading.Event()
        self._accepted_limits: set[int] = set()  # of `max_new_tokens`, in successful requests
        self._is_context_limit: dict[int, bool] = {}  # by `prompt_tokens`
        self._client = self._openai.OpenAI(
            base_url=self._url.base_url,
            default_query=self._url.query,
            api_key="set by _prepare_http_request",
            timeout=config.timeout,
            max_retries=config.retries,
            http_client=self._openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._prepare_http_request]}
            ),
        )
        self.cache_identity = {
            "url": str(self._url),
            "query": self._url.public_query,
            **self._base_body,
        }
        self.runtime_info: dict[str, str | None] = {"engine": "endpoint", "device": None}

    def fits_context(self, prompt: str, max_new_tokens: int) -> bool:
        return True  # only the server knows its context length

    def is_reusable(self, completion: Completion) -> bool:
        """Reject the reasoning that earlier versions cached as an answer.

        A reply of several lines may have reached the token limit without being `is_truncated`.
        """
        may_have_reached_limit = completion.is_truncated or "\n" in completion.text.strip()
        return not is_untagged_reasoning(completion.text, may_have_reached_limit)

    def generate_completions(
        self, requests: list[CompletionRequest], on_result: ResultCallback
    ) -> None:
        """Send `requests` concurrently. After an error, only requests in flight are completed."""
        errors: list[Exception] = []

        def process_request(request: CompletionRequest) -> None:
            try:
                if not errors:
                    on_result(request, self._send_request(request))
            except Exception as error:
                errors.append(error)
                self._stop_event.set()

        self._stop_event.clear()
        try:
            # Unlike an executor's threads, these do not block the exit after Ctrl-C.
            with ThreadPool(self._config.concurrency) as pool:
                pool.map(process_request, requests, chunksize=1)
        finally:
            self._stop_event.set()
        if errors:
            raise errors[0]

    def _prepare_http_request(self, http_request: Any) -> None:
        if self._stop_event.is_set():
            raise self._openai.OpenAIError("the run has stopped")  # this type is not retried
        # The library adds headers from the OPENAI_* variables, which are for another host.
        for header in set(http_request.headers) - _ALLOWED_HEADERS:
            del http_request.headers[header]
        if self._url.authorization:
            http_request.headers["authorization"] = self._url.authorization

    def _send_request(self, request: CompletionRequest) -> Completion | RequestFailure:
        response = self._post_prompt(request.prompt, request.max_new_tokens)
        if isinstance(response, _Rejection):
            self._check_parameters(request, response)
            return RequestFailure(response.message)
        if self._is_prompt_truncated(request.prompt, response):
            return RequestFailure(
                f"{self._url} truncated the prompt to {response.prompt_tokens} tokens; raise the "
                "server's context length (OLLAMA_CONTEXT_LENGTH) or lower --max-characters"
            )
        if response.finish_reason in ("content_filter", "error", "abort"):
            return RequestFailure(
                f"{self._url} aborted its answer (finish_reason {response.finish_reason})"
            )
        text, reached_limit = self._url.redact_secrets(response.text), response.reached_limit
        if reasoning := response.reasoning.strip():  # a server may copy it to an empty `content`
            is_reasoning = reached_limit and reasoning == response.text.strip()
        else:
            is_reasoning = is_untagged_reasoning(text, reached_limit)
        if is_reasoning or not extract_answer_line(text):
            reason = "wrote its reasoning without tags" if is_reasoning else "wrote no answer"
            if reached_limit:
                reason = "ran out of tokens before its answer"
            return RequestFailure(f"the model at {self._url} {reason}")
        return Completion(text, reached_limit and not has_complete_line(text))

    def _check_parameters(self, request: CompletionRequest, rejection: _Rejection) -> None:
        """Raise a UserError if the server would reject `request` whatever its prompt."""
        limit = request.max_new_tokens
        if limit in self._accepted_limits:
            return
        names = self._build_body("", limit).keys() - {"messages", "model"}  # both are common words
        name, is_about_prompt = (
            find_named_parameter(rejection.text, names),
            rejection.is_about_prompt,
        )
        if is_about_prompt and not name:
            return
        is_certain = name and not is_about_prompt
        if not is_certain and isinstance(self._post_prompt(_PROBE_PROMPT, limit), ChatResponse):
            return
        if not name:
            raise UserError(f"{rejection.message}; it rejects every prompt")
        raise ParameterError(
            f"the parameter {name} was rejected: {rejection.message}; "
            f'`extra_body` sets parameters, and {{"{name}": null}} omits this one',
            "extra_body",
        )

    def _is_prompt_truncated(self, prompt: str, response: ChatResponse) -> bool:
        """A server that truncates silently reports the same `prompt_tokens` for a longer prompt."""
        count = response.prompt_tokens
        if count not in self._is_context_limit and response.may_have_truncated(prompt):
            probe = self._post_prompt(prompt + _PROBE_SUFFIX, 1)
            is_limit = isinstance(probe, ChatResponse) and probe.prompt_tokens == count
            self._is_context_limit[count] = is_limit
        return self._is_context_limit.get(count, False)

    def _build_body(self, prompt: str, max_new_tokens: int) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "max_tokens": max_new_tokens} | self._base_body
        return {name: value for name, value in body.items() if value is not None}

    def _post_prompt(self, prompt: str, max_new_tokens: int) -> ChatResponse | _Rejection:
        body = self._build_body(prompt, max_new_tokens)
        failure: UserError
        try:
            response_text = self._client.post("/chat/completions", body=body, cast_to=str)
            self._accepted_limits.add(max_new_tokens)
            return self._parse_response(response_text, body.get("max_tokens"))
        except self._openai.APIStatusError as error:
            description = self._describe_error_response(error.response)
            message = f"{self._url} answered {error.status_code}: {description}"
            if error.status_code in _PROMPT_ERROR_STATUSES:
                text = self._url.redact_secrets(error.response.text[:_MAX_SCANNED_CHARACTERS])
                return _Rejection(message, text, error.status_code == 413 or is_prompt_error(text))
            failure = UserError(message)
        except self._openai.APITimeoutError:
            message = f"{self._url} did not answer within `timeout` {self._config.timeout} seconds"
            failure = ParameterError(message, "timeout")
        except self._openai.APIConnectionError as error:
            cause = self._sanitize_message(str(error.__cause__ or error))
            failure = UserError(f"{self._url} cannot be reached: {cause}")
        # Raised outside the handlers, since the library's exception references the credentials.
        raise failure

    def _parse_response(self, response_text: str, max_tokens: int | None) -> ChatResponse:
        try:
            return ChatResponse.from_json(response_text, max_tokens)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{self._url} did not answer with a chat completion: "
                + self._sanitize_message(response_text)
            ) from None  # a JSONDecodeError holds the unredacted response

    def _describe_error_response(self, response: Any) -> str:
        if response.status_code in (401, 403):  # these bodies echo the key in many masked forms
            if self._url.authorization:
                return "it does not accept the credentials"
            return f"put its key in the environment variable {API_KEY_VARIABLE}"
        if 300 <= response.status_code < 400:
            return "redirects are not followed; give the final URL"
        hint = " (check the model's name, and any /v1)" if response.status_code == 404 else ""
        return self._sanitize_message(response.text) + hint

    def _sanitize_message(self, text: str) -> str:
        """Reduce `text` to one short, printable line without secrets."""
        printable = "".join(
            character if character.isprintable() else " "
            for character in text[:_MAX_SCANNED_CHARACTERS]
        )
        return self._url.redact_secret_fragments(printable)[:_MAX_QUOTED_CHARACTERS] or "(nothing)"


class EndpointUrl:
    """An endpoint's URL, split into its public parts and its credentials.

    `str()` gives the form that may be logged and stored.

    Attributes:
        base_url: The URL without user information, query or "/chat/completions".
        query: All query parameters.
        public_query: The query parameters whose names do not suggest a secret.
        authorization: The value of the Authorization header, or None.

    Raises:
        UserError: `url` or the API key is malformed, or both contain credentials.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # An @ after the host means a password with an unescaped / or #, parsed as the host.
        if not is_valid or "@" in parts.path + parts.query + parts.fragment:
            raise ParameterError(
                "`endpoint` needs a URL like http://localhost:8000/v1, "
                "with any password percent-encoded",
                "endpoint",
            )
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self.base_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        # A parameter may select the model, but rotating a key must not invalidate the cache.
        self.public_query = {
            name: value for name, value in self.query.items() if not _SECRET_PARAMETER.search(name)
        }

        # OPENAI_API_KEY is not read: it was issued by one host, and `url` may be any other.
        api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise UserError(f"{API_KEY_VARIABLE} contains a line break or a non-ASCII character")
        self.authorization = f"Bearer {api_key}" if api_key else None
        secrets = [api_key]
        secrets += [value for name, value in self.query.items() if name not in self.public_query]
        if parts.username or parts.password:
            if api_key:
                raise ParameterError(
                    f"give either {API_KEY_VARIABLE} or a user in `endpoint`, not both", "endpoint"
                )
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.authorization = f"Basic {token}"
            secrets += [password or user, token]
        self._secrets = list(filter(None, secrets))

    def __str__(self) -> str:
        return self.redact_secrets(self.base_url)

    def redact_secrets(self, text: str) -> str:
        """Replace exact occurrences of secrets, and leave the rest of `text` unchanged."""
        for secret in self._secrets:
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, _REDACTED)
        return text

    def redact_secret_fragments(self, message: str) -> str:
        """Replace each word that contains part of a secret, which a server may echo escaped."""
        fragments = {
            word[start : start + _MIN_SECRET_LENGTH]
            for secret in [*self._secrets, *self.query.values()]
            for word in secret.split()
            for start in range(max(1, len(word) - _MIN_SECRET_LENGTH + 1))
        }

        def contains_fragment(word: str) -> bool:
            return any(fragment in word or fragment in unquote(word) for fragment in fragments)

        return " ".join(_REDACTED if contains_fragment(word) else word for word in message.split())
