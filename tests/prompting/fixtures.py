"""Fixtures shared with the tests of `trunsum-preprocess pseudo`."""

import pytest

from tests.prompting.server import MockServer


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TRUNSUM_API_KEY", raising=False)


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.01)
    with MockServer() as mock_server:
        yield mock_server


@pytest.fixture(scope="session")
def causal_model(tmp_path_factory):
    pytest.importorskip("transformers")
    from tests.prompting.tiny_model import save_causal_model

    return save_causal_model(tmp_path_factory.mktemp("causal"))
