import base64
import logging

import pytest

from tests.prompting.server import MockServer, build_completion_response

API_KEY = "sk-made/up+0123456789abcdef"


@pytest.fixture
def collect_all_output(run_few_shot, write_records, tmp_path, caplog):
    """A function that returns everything that a run prints, logs at any level or stores."""
    caplog.set_level(logging.DEBUG)

    def run_command(url):
        result = run_few_shot("big", write_records(3), f"--endpoint '{url}' --retries 0")
        stored = [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
        return "\n".join([*result.lines, result.err, result.log, *stored])

    return run_command


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        ((401, {"error": {"message": "Incorrect key: sk-ma***cdef"}}), "not accept"),
        ((400, f"bad header Bearer {API_KEY}"), "bad header"),
        ((500, API_KEY.replace("/", "\\/") + " or " + API_KEY[:12] + "..."), "answered 500"),
        ((200, f"<p>{API_KEY}</p>"), "chat completion"),
        (build_completion_response(f"Your key is {API_KEY}"), "Your key is"),
    ],
)
def test_echoed_api_key_is_redacted(
    collect_all_output, server, monkeypatch, reply, expected_message
):
    monkeypatch.setenv("TRUNSUM_API_KEY", API_KEY + "\n")
    server.reply = lambda _: reply
    text = collect_all_output(server.url)
    assert server.calls[0].headers["Authorization"] == f"Bearer {API_KEY}"
    assert expected_message in text and "sk-ma" not in text and "cdef" not in text


def test_url_credentials_are_sent_and_redacted(collect_all_output, server):
    url = server.url.replace("//", "//ann:open%2Fsesame@") + "/?api-key=swordfish1"
    server.reply = lambda call: (404, f"{call.path} {call.headers['Authorization']} open/sesame")
    text = collect_all_output(url)
    token = base64.b64encode(b"ann:open/sesame").decode()
    assert server.calls[0].headers["Authorization"] == f"Basic {token}"
    assert server.calls[0].path == "/v1/chat/completions?api-key=swordfish1"
    assert f"{server.url} answered 404" in text
    assert not any(secret in text for secret in ("sesame", "swordfish", token))


def test_invalid_credentials_are_not_quoted(collect_all_output, server, monkeypatch):
    for url in (
        f"ann:sesame@127.0.0.1:{server.server_port}",
        server.url.replace("//", "//a:b/sesame@"),
    ):
        assert "needs a URL" in (text := collect_all_output(url)) and "sesame" not in text
    monkeypatch.setenv("TRUNSUM_API_KEY", "open\nsesame")
    assert "line break" in (text := collect_all_output(server.url)) and "sesame" not in text


def test_openai_environment_variables_are_not_sent(collect_all_output, server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: ambient\nAuthorization: ambient")
    server.reply = lambda _: (401, "")
    assert "TRUNSUM_API_KEY" in collect_all_output(server.url)
    headers = server.calls[0].headers
    assert "ambient" not in str(headers) and "Authorization" not in headers


def test_redirect_is_not_followed(collect_all_output, server, monkeypatch):
    monkeypatch.setenv("TRUNSUM_API_KEY", API_KEY)
    with MockServer() as other:
        server.reply = lambda _: (307, "", ("Location", f"{other.url}/chat/completions"))
        assert "redirects are not followed" in collect_all_output(server.url) and not other.calls
