from queue import SimpleQueue
from threading import Semaphore

import pytest

from trunsum.cli import io
from trunsum.cli.io import InputRecord, iter_available_batches

TIMEOUT_SECONDS = 30


@pytest.mark.parametrize(
    ("text_length", "expected_sizes"),
    [(1, [8, 8, 4]), (20, [6, 6, 6, 2]), (60, [2] * 10), (101, [1] * 20)],
)
def test_batches_fill_to_size_or_character_limit(monkeypatch, text_length, expected_sizes):
    monkeypatch.setattr(io, "_MAX_BUFFERED_CHARACTERS", 100)
    texts = [InputRecord(number, "a" * text_length) for number in range(20)]
    buffered = Semaphore(0)

    def iter_texts():
        for text in texts:
            yield text
            buffered.release()  # the reader resumes this generator after it has buffered `text`

    iterator, batches = iter_available_batches(iter_texts(), 8), []
    for size in expected_sizes:
        for _ in range(size):
            assert buffered.acquire(timeout=TIMEOUT_SECONDS)
        assert not buffered.acquire(timeout=0.02)
        batches.append(next(iterator))
    assert list(map(len, batches)) == expected_sizes
    assert [text for batch in batches for text in batch] == texts
    assert next(iterator, None) is None


def test_partial_batch_is_yielded_without_waiting_for_more_input():
    queue = SimpleQueue()
    batches = iter_available_batches(iter(lambda: queue.get(timeout=TIMEOUT_SECONDS), None), 8)
    for text in map(InputRecord, range(3), "abc"):
        queue.put(text)
        assert next(batches) == [text]
    queue.put(None)
    assert list(batches) == []


def test_read_error_is_raised_after_earlier_texts():
    def iter_texts():
        yield InputRecord(1, "a")
        raise ValueError("invalid record")

    batches = iter_available_batches(iter_texts(), 8)
    assert next(batches) == [InputRecord(1, "a")]
    with pytest.raises(ValueError, match="invalid record"):
        next(batches)
