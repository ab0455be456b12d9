import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, fields

import pytest
from prometheus_client.parser import text_string_to_metric_families

import trunsum
from tests.builders import generate_word_pairs
from trunsum.decode.engine import SearchOptions
from trunsum.decode.settings import GenerationSettings


@pytest.fixture(scope="module")
def server(start_server, model_directory):
    return start_server(trunsum.load(model_directory), max_texts=3)


@pytest.mark.parametrize(("task", "side"), [("translate", 0), ("summarize", 1)])
def test_concurrent_clients_get_the_results_of_the_api(server, task, side):
    texts = [pair[side] for pair in generate_word_pairs(16, 9, 6)] + [""]

    def send_text(text):
        return server.send_request(f"/v1/{task}", {"texts": [text], "to": "en", "nbest": 2})

    with ThreadPoolExecutor(len(texts)) as executor:
        statuses, bodies = zip(*executor.map(send_text, texts), strict=True)
    assert set(statuses) == {200}
    expected_results = server.model.generate(texts, task, nbest=2)
    for body, expected in zip(bodies, expected_results, strict=True):
        [result] = body["results"]
        assert result.keys() == asdict(expected).keys()
        assert result["score"] == pytest.approx(expected.score, abs=0.01)
        outputs = [candidate["output"] for candidate in result["candidates"]]
        assert outputs == [candidate.output for candidate in expected.candidates]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "texts"),
        ({"texts": "Rat"}, "texts"),
        ({"texts": ["Rat", 1]}, "texts[1]"),
        ({"texts": ["Rat\ud800"]}, "texts[0]"),
        ({"texts": ["Rat " * 25_001]}, "texts[0]"),
        ({"texts": ["Rat"] * 4}, "texts"),
        ({"texts": ["Rat"], "to": "fr"}, "to"),
        ({"texts": [], "to": "fr"}, "to"),
        ({"texts": ["Rat"], "to": "en\nforged log line"}, "to"),
        ({"texts": ["Rat"], "source": "ja"}, "source"),
        ({"texts": ["Rat"], "task": "summarize"}, "task"),
        ({"texts": ["Rat"], "beam": 33}, "beam"),
        ({"texts": ["Rat"], "beam": "2"}, "beam"),
        ({"texts": ["Rat"], "nbest": 0}, "nbest"),
        ({"texts": ["Rat"], "lenpen": 11}, "lenpen"),
        ({"texts": ["Rat"], "lenpen": float("nan")}, "lenpen"),
        ({"texts": ["Rat"], "min_len": 10**30}, "min_len"),
        ({"texts": ["Rat"], "rerank": "best"}, "rerank"),
        ({"texts": ["Rat"], "baem": 2}, "baem"),
        ({"texts": ["Rat"], "\ud800": 2}, "body"),
        (b'{"texts": [', "body"),
        (b"[]", "body"),
        (b"", "body"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_invalid_request_gets_422_with_the_field(server, body, field):
    status, error = server.send_request("/v1/translate", body)
    assert (status, error["field"]) == (422, field)
    assert f"`{field}`" in error["detail"]
    assert "Rat" not in error["detail"]


@pytest.mark.parametrize("body", [b'{"texts": ["\xff"]}', b"[" * 500_000], ids=["utf8", "depth"])
def test_unparsable_body_gets_a_client_error(server, body):
    assert server.send_request("/v1/translate", body)[0] in (400, 422)


def test_openapi_lists_every_keyword_of_the_api(server):
    openapi = server.send_request("/openapi.json")[1]
    parameters = inspect.signature(GenerationSettings.from_keywords).parameters.values()
    keywords = [entry.name for entry in parameters if entry.default is not entry.empty]
    expected = {"texts", "task", "to", *keywords, *(field.name for field in fields(SearchOptions))}
    assert openapi["components"]["schemas"]["SummarizeRequest"]["properties"].keys() == expected
    assert server.send_request("/docs")[0] == 404  # it would load scripts from a CDN


def test_full_queue_gets_503_and_a_disconnect_frees_its_slot(start_server):
    server = start_server(max_queue=2)
    server.model.may_return.clear()
    running = server.start_request("/v1/summarize", {"texts": ["running"], "beam": 1})
    server.wait_for_queue_length(1)
    abandoned = server.start_request("/v1/summarize", {"texts": ["abandoned"]})
    server.wait_for_queue_length(2)
    assert server.send_request("/v1/summarize", {"texts": ["rejected"]})[0] == 503
    assert server.send_request("/health") == (200, {"status": "ok"})
    abandoned.close()
    server.wait_for_queue_length(1)
    server.model.may_return.set()
    assert server.read_response(running)[1]["results"][0]["output"] == "running"
    assert server.model.calls == [(["running"], {"task": "summarize", "beam": 1})]


def test_shutdown_finishes_running_and_queued_requests(start_server):
    server = start_server()
    server.model.may_return.clear()
    connections = [server.start_request("/v1/summarize", {"texts": [text]}) for text in "abc"]
    server.wait_for_queue_length(3)
    idle_connection = server.start_request("/health")
    idle_connection.getresponse().read()
    server.begin_shutdown()
    assert idle_connection.sock.recv(1) == b""  # the server has closed it, so shutdown has begun
    server.model.may_return.set()
    bodies = [server.read_response(connection)[1] for connection in connections]
    assert [body["results"][0]["output"] for body in bodies] == list("abc")


def test_log_and_metrics_have_no_client_text(start_server, caplog):
    server = start_server()
    assert server.send_request("/v1/summarize?secret", {"texts": ["secret", "crash"]})[0] == 500
    assert server.send_request("/secret")[0] == 404
    metrics = server.send_request("/metrics")[1]
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text + metrics
    families = {family.name: family for family in text_string_to_metric_families(metrics)}
    counts = {
        (*sample.labels.values(), sample.value) for sample in families["trunsum_requests"].samples
    }
    assert counts == {("/v1/summarize", "500", 1), ("other", "404", 1)}
