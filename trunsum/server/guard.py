"""The checks on a request that precede parsing: its origin, its API key and its body's size."""

import asyncio
import hmac
import ipaddress
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.datastructures import Headers
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunsum.server.config import API_KEY_VARIABLE, ServerConfig

BODY_TIMEOUT_SECONDS = 30  # otherwise a stalled upload would block shutdown forever
PUBLIC_PATHS = ("/", "/health", "/openapi.json")


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or localhost. It resolves no name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class RequestGuard:
    """ASGI middleware. It rejects a request from its headers, or while its body arrives."""

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_access(scope["path"], headers)
            if scope["method"] == "POST":
                _check_origin(headers)
                _check_content_type(headers)
                self._check_body_size(int(headers.get("content-length", 0)))
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send)
        return await self._app(scope, self._limit_body(receive), send)

    def _check_access(self, path: str, headers: Headers) -> None:
        if api_key := self._config.api_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(token.strip().encode("latin-1"), api_key.encode())
            if path not in PUBLIC_PATHS and not (is_valid and scheme.lower() == "bearer"):
                message = "the Authorization header must be 'Bearer' and the server's API key"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        elif not self._config.no_auth:
            # A web page can point its own domain at a loopback address (DNS rebinding).
            host = _parse_host_name(headers.get("host", "localhost"))
            if not (is_loopback(host) or host == self._config.host.lower()):
                message = (
                    "the Host header must be localhost or a loopback address, "
                    f"unless the server has {API_KEY_VARIABLE} or --no-auth"
                )
                raise HTTPException(403, message)

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > (limit := self._config.max_body_bytes):
            raise HTTPException(413, f"the body is over the limit of {limit:,} bytes")

    def _limit_body(self, receive: Receive) -> Receive:
        """Wrap `receive` to enforce the timeout, and the size of a body that declares none."""
        deadline: float | None = asyncio.get_running_loop().time() + BODY_TIMEOUT_SECONDS
        byte_count = 0

        async def receive_within_limits() -> Message:
            nonlocal deadline, byte_count
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"the body did not arrive within {BODY_TIMEOUT_SECONDS} seconds"
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            byte_count += len(message.get("body", b""))
            self._check_body_size(byte_count)
            if not message.get("more_body"):
                deadline = None
            return message

        return receive_within_limits


def _parse_host_name(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _check_origin(headers: Headers) -> None:
    """Reject a browser's request from another origin. Other clients send neither header."""
    if site := headers.get("sec-fetch-site"):  # unlike Host, a proxy does not rewrite it
        is_same_origin = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_same_origin = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_same_origin:
        raise HTTPException(403, "the Origin header is another site's; call from a server instead")


def _check_content_type(headers: Headers) -> None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "the Content-Type header must be application/json")
