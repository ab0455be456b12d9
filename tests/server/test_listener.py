import socket

import pytest

from trunsum.errors import UserError
from trunsum.server.config import ServerConfig
from trunsum.server.listener import bind_socket, check_exposure


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_other_addresses_need_a_key_or_no_auth(address):
    check_exposure(address, ServerConfig(api_key="secret"))
    check_exposure(address, ServerConfig(no_auth=True))
    with pytest.raises(UserError, match=r"not a loopback address.*TRUNSUM_API_KEY"):
        check_exposure(address, ServerConfig())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"port": 65536}, "`port` must be from 0 to 65535"),
        ({"api_key": "sécret"}, "must be printable ASCII"),
        ({"api_key": "secret", "no_auth": True}, "cannot be combined"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        bind_socket(ServerConfig(**{"port": 0} | settings))


def test_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(UserError, match=f"`port` {port}: Address already in use"):
            bind_socket(ServerConfig(port=port))
