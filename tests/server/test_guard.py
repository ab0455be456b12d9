import pytest

from trunsum.server import guard

BODY = {"texts": ["storm"]}


@pytest.fixture(scope="module")
def server(start_server):
    return start_server(max_body_bytes=100)


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/json; charset=utf-8"}, 200),
    ],
)
def test_headers_are_checked(server, headers, expected_status):
    assert server.send_request("/v1/summarize", BODY, headers)[0] == expected_status


def test_no_auth_allows_any_host_header(start_server):
    headers = {"Host": "proxy.example"}
    assert start_server(no_auth=True).send_request("/v1/summarize", BODY, headers)[0] == 200


def test_api_key_protects_all_but_the_public_paths(start_server):
    server = start_server(api_key="secret")
    for authorization in ("", "secret", "Basic secret", "Bearer secre", "Bearer sécret"):
        assert (
            server.send_request("/v1/summarize", BODY, {"Authorization": authorization})[0] == 401
        )
    headers = {"Authorization": "Bearer secret", "Host": "proxy.example"}
    assert server.send_request("/v1/summarize", BODY, headers)[0] == 200
    statuses = [server.send_request(path)[0] for path in ("/", "/health", "/metrics", "/v1/model")]
    assert statuses == [200, 200, 401, 401]
    paths = server.send_request("/openapi.json")[1]["paths"]
    assert "security" in paths["/v1/translate"]["post"]
    assert "security" not in paths["/health"]["get"]


def test_body_over_the_limit_is_rejected_before_it_ends(server):
    expected = 413, {"detail": "the body is over the limit of 100 bytes"}
    assert server.send_request("/v1/summarize", b"{", {"Content-Length": "101"}) == expected
    chunks = b"40\r\n%s\r\n" % (b" " * 64) * 2
    assert (
        server.send_request("/v1/summarize", chunks, {"Transfer-Encoding": "chunked"}) == expected
    )
    assert server.send_request("/v1/summarize", b'{"texts": []}'.ljust(100))[0] == 200


def test_stalled_body_times_out(server, monkeypatch):
    monkeypatch.setattr(guard, "BODY_TIMEOUT_SECONDS", 0.01)
    assert server.send_request("/v1/summarize", b"{", {"Content-Length": "50"})[0] == 408
