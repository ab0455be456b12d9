import asyncio
import signal
import sys

import pytest

from trunsum_preprocess.crawl.signals import run_with_deferred_signals


def test_sigterm_inside_task_cancels_it_before_handler_runs():
    events = []

    def exit_process(signal_number, _):
        events.append("handler")
        sys.exit(128 + signal_number)

    async def receive_signal():
        try:
            signal.raise_signal(signal.SIGTERM)
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    previous_handler = signal.signal(signal.SIGTERM, exit_process)
    try:
        with pytest.raises(SystemExit, match="143"):
            run_with_deferred_signals(receive_signal())
        assert signal.getsignal(signal.SIGTERM) is exit_process
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert events == ["cancelled", "handler"]
