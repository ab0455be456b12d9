"""The server's settings. This module imports no web library, so that `--help` stays fast."""

from dataclasses import dataclass, field

API_KEY_VARIABLE = "TRUNSUM_API_KEY"


@dataclass(frozen=True)
class ServerConfig:
    """Each field is a flag of `trunsum serve`, except `api_key`, which is in the environment."""

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    no_auth: bool = False  # allow any address and any Host header without `api_key`
    max_body_bytes: int = 2_000_000
    max_texts: int = 256  # in one request
    max_queue: int = 256  # requests that are waiting or running
