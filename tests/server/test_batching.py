import asyncio
from unittest import mock

from trunsum.server.batching import MAX_BATCH_CHARACTERS, MAX_BATCH_TEXTS, Batcher


def run_requests(*requests):
    """Submit (texts, keywords) pairs at once. Return their outcomes, and the model's calls."""
    calls = []

    def generate(texts, suffix=""):
        calls.append(texts)
        if "bad" in texts:
            raise ValueError
        return [text.upper() + suffix for text in texts]

    async def submit_requests():
        batcher = Batcher(generate, len(requests))
        task = asyncio.create_task(batcher.run_forever())
        futures = [batcher.submit_request(*request) for request in requests]
        outcomes = await asyncio.gather(*futures, return_exceptions=True)
        assert batcher.get_queue_length() == 0
        task.cancel()
        return outcomes

    return asyncio.run(submit_requests()), calls


def test_only_requests_with_equal_keywords_share_a_batch():
    outcomes, calls = run_requests(
        (["a", "b"], {}), (["c"], {"suffix": "!"}), (["d"], {}), ([], {})
    )
    assert outcomes == [["A", "B"], ["C!"], ["D"], []]
    assert calls == [["a", "b", "d"], ["c"], []]


def test_bad_text_fails_only_its_own_request():
    (first, second, third), _ = run_requests((["a"], {}), (["b", "bad"], {}), (["c"], {}))
    assert (first, type(second), third) == (["A"], ValueError, ["C"])


def test_large_request_takes_turns_with_later_ones():
    texts = [f"t{index}" for index in range(2 * MAX_BATCH_TEXTS)]
    outcomes, calls = run_requests((texts, {}), (["a"], {}), (["b"], {"suffix": "!"}))
    assert outcomes == [[text.upper() for text in texts], ["A"], ["B!"]]
    assert list(map(len, calls)) == [MAX_BATCH_TEXTS, 1, MAX_BATCH_TEXTS, 1]
    assert (calls[0][-1], calls[1]) == ("a", ["b"])


def test_batch_is_limited_in_characters():
    _, calls = run_requests((["a" * (MAX_BATCH_CHARACTERS // 2)] * 5, {}))
    assert list(map(len, calls)) == [2, 2, 1]


def test_sequential_requests_start_no_timer(monkeypatch):
    monkeypatch.setattr(asyncio, "timeout", timeout := mock.Mock(wraps=asyncio.timeout))

    async def submit_requests():
        batcher = Batcher(list, 1)
        task = asyncio.create_task(batcher.run_forever())
        results = [await batcher.submit_request([text], {}) for text in "abc"]
        task.cancel()
        return results

    assert asyncio.run(submit_requests()) == [["a"], ["b"], ["c"]]
    timeout.assert_not_called()
