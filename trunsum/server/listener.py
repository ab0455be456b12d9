"""Binding the server's socket, and running the application on it until a signal arrives."""

import gc
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from trunsum.errors import ParameterError, UserError
from trunsum.server.config import API_KEY_VARIABLE, ServerConfig
from trunsum.server.guard import is_loopback

# Longer than the idle timeout of common proxies, which would otherwise reuse a closing connection.
_KEEP_ALIVE_SECONDS = 75


def check_exposure(address: str, config: ServerConfig) -> None:
    """Raise a UserError if `config` does not allow binding to the IP address `address`."""
    if config.api_key and config.no_auth:
        raise UserError(f"--no-auth cannot be combined with {API_KEY_VARIABLE}")
    if config.api_key and not (config.api_key.isascii() and config.api_key.isprintable()):
        raise UserError(f"{API_KEY_VARIABLE} must be printable ASCII, as it is sent in a header")
    if not (is_loopback(address) or config.api_key or config.no_auth):
        raise ParameterError(
            f"`host` {config.host} is not a loopback address: set {API_KEY_VARIABLE} to require an "
            "API key, or pass `no_auth` to serve anyone who can connect",
            "host",
            "no_auth",
        )


def bind_socket(config: ServerConfig) -> socket.socket:
    """Return a bound socket. It refuses connections until `run_server` listens on it.

    Raises:
        UserError: The address is invalid or in use, or it needs an API key.
    """
    if not 0 <= config.port < 2**16:
        raise ParameterError(f"`port` must be from 0 to 65535, got {config.port}", "port")
    listener = None
    try:
        addresses = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses, key=lambda entry: entry[0])  # IPv4
        check_exposure(str(address[0]), config)
        listener = socket.socket(family, kind, protocol)  # asyncio's TCP_NODELAY needs `protocol`
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        cause = getattr(error, "strerror", error)
        message = f"cannot listen on `host` {config.host!r} and `port` {config.port}: {cause}"
        raise ParameterError(message, "host", "port") from error
    return listener


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server without an access log, since a URL can contain a client's text."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="on",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
    )


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the accepted requests."""
    server = create_server(app)
    # uvicorn raises the signal again after its shutdown. With this handler, the exit status is 0.
    signal.signal(signal.SIGTERM, server.handle_exit)
    gc.freeze()  # a full collection would otherwise traverse the libraries' objects mid-request
    listener.listen()
    host, port = listener.getsockname()[:2]
    print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr)
    server.run([listener])
