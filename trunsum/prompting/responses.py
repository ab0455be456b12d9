"""Reading the responses of OpenAI-compatible servers, which differ in their details."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

_LIMIT_REASONS = ("length", "model_length", "max_tokens")
_PROMPT_ERROR = re.compile(
    r"context[ _](?:length|window|size|limit)|too long|(?:input|prompt)s?\W+token"
    r"|content[ _](?:filter|policy|management)|moderation|inappropriate|flagged",
    re.IGNORECASE,
)
# Counts below this are placeholders, which some proxies report for every prompt.
_MIN_CONTEXT_TOKENS = 32
_CONTEXT_MULTIPLES = (256, 500)
# Ollama's versions truncate to `num_ctx` - 1, `num_ctx`, or half of it plus 2 or 3.
_TRUNCATION_OFFSETS = range(-1, 4)
_MAX_CHARACTERS_PER_TOKEN = 7  # English has about 4


class ChatResponse(NamedTuple):
    """The parts of a chat completion that trunsum uses. A count that is not reported is 0."""

    text: str
    finish_reason: str
    reasoning: str  # from a server that separates it from `text`
    prompt_tokens: int
    is_ollama: bool

    @classmethod
    def from_json(cls, response_text: str, max_tokens: int | None) -> Self:
        """Parse the response to a request for at most `max_tokens` tokens.

        Raises:
            ValueError, LookupError, TypeError, AttributeError: It is not a chat completion.
        """
        response = json.loads(response_text)
        choice, usage = response["choices"][0], response.get("usage") or {}
        message, finish_reason = choice["message"], choice.get("finish_reason")
        if not finish_reason and max_tokens and (usage.get("completion_tokens") or 0) >= max_tokens:
            finish_reason = "length"
        return cls(
            _join_text_parts(message.get("content") or ""),
            (finish_reason or "").lower(),
            str(message.get("reasoning_content") or message.get("reasoning") or ""),
            int(usage.get("prompt_tokens") or 0),
            response.get("system_fingerprint") == "fp_ollama",
        )

    @property
    def reached_limit(self) -> bool:
        return self.finish_reason in _LIMIT_REASONS

    def may_have_truncated(self, prompt: str) -> bool:
        """Return whether `prompt_tokens` could be the server's limit and not the prompt's size."""
        count = self.prompt_tokens
        if not _MIN_CONTEXT_TOKENS <= count < len(prompt.encode(errors="replace")):
            return False
        is_round = any(
            (count - offset) % multiple == 0
            for multiple in _CONTEXT_MULTIPLES
            for offset in _TRUNCATION_OFFSETS
        )
        # Ollama's limit may be any number, and its prompt cache makes a second request cheap.
        may_be_custom_limit = self.is_ollama and count >= min(_CONTEXT_MULTIPLES)
        return is_round or may_be_custom_limit or len(prompt) > _MAX_CHARACTERS_PER_TOKEN * count


def is_prompt_error(error_text: str) -> bool:
    """Return whether an error response is about the prompt's length or content."""
    return bool(_PROMPT_ERROR.search(error_text))


def find_named_parameter(error_text: str, parameters: Iterable[str]) -> str | None:
    """Return the one of `parameters` that an error response names first, or None."""
    pattern = "|".join(map(re.escape, parameters)) or "(?!)"
    match = re.search(rf"(?<![\w\\])(?:{pattern})\b", error_text)
    return match and match[0]


def _join_text_parts(content: Any) -> str:
    """Return the text of a string or of a list of parts, without the parts that are reasoning."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise TypeError("content is neither a string nor a list")
    return "".join(
        part if isinstance(part, str) else part["text"]
        for part in content
        if isinstance(part, str)
        or (part.get("type", "text") in ("text", "output_text") and not part.get("thought"))
    )
