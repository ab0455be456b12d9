import contextlib
import http.client
import json
import threading
import time
from dataclasses import replace

import pytest

from trunsum.decode.result import Candidate, Result
from trunsum.serialization.metadata import ModelMetadata
from trunsum.server.app import create_app
from trunsum.server.config import ServerConfig
from trunsum.server.listener import bind_socket, create_server


class EchoModel:
    """Each line of a text is a candidate, whose words with a digit are unsupported."""

    metadata = ModelMetadata(
        "", {"summarize": ["ar", "en"], "translate": ["en"]}, {}, 512, 512, {"en": [20, 80]}
    )

    def __init__(self):
        self.calls = []
        self.may_return = threading.Event()  # a test clears it to keep a batch running
        self.may_return.set()

    def generate(self, texts, **keywords):
        self.calls.append((texts, keywords))
        assert self.may_return.wait(30)
        if "crash" in texts:
            raise RuntimeError(f"cannot read {texts}")
        return list(map(self._build_result, texts))

    def _build_result(self, text):
        candidates = [
            Candidate(line, -1.0, [word for word in line.split() if word.isdecimal()])
            for line in text.split("\n")
        ]
        best = candidates[0]
        return Result(best.output, best.score, candidates, best.unsupported, len(text) > 500)


class RunningServer:
    """A server on a free loopback port, in a thread of this process."""

    def __init__(self, model, config):
        self.model, listener = model, bind_socket(config)
        listener.listen()
        self.port = listener.getsockname()[1]
        self._server = create_server(create_app(model, "<b>news</b>", config))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def start_request(self, path, body=None, headers=None):
        """Send a GET, or a POST of `body`, and return the connection. A dict is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    @staticmethod
    def read_response(connection):
        """Return the status and the body, parsed if it is JSON."""
        with contextlib.closing(connection):
            response = connection.getresponse()
            is_json = response.headers["Content-Type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def send_request(self, path, body=None, headers=None):
        return self.read_response(self.start_request(path, body, headers))

    def wait_for_queue_length(self, length):
        deadline = time.monotonic() + 30
        while f"\ntrunsum_queue_length {length}.0\n" not in self.send_request("/metrics")[1]:
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def begin_shutdown(self):
        self._server.should_exit = True

    def shut_down(self):
        self.begin_shutdown()
        self._thread.join(30)
        assert not self._thread.is_alive()


@pytest.fixture(scope="module")
def start_server():
    """Return a function of a model, by default a new `EchoModel`, and of `ServerConfig` fields."""
    servers = []

    def start(model=None, **settings):
        servers.append(
            RunningServer(model or EchoModel(), replace(ServerConfig(port=0), **settings))
        )
        return servers[-1]

    yield start
    for server in servers:
        server.begin_shutdown()
    for server in servers:
        server.shut_down()
