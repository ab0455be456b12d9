"""Runs a coroutine so that a termination signal cancels it, as asyncio does for SIGINT."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from typing import Any


def run_with_deferred_signals(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine`. SIGTERM or SIGHUP cancels it, and is handled after the event loop closes.

    A handler that raises SystemExit would otherwise raise it inside whichever task is running.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        signal_number: handler
        for signal_number in (signal.SIGTERM, signal.SIGHUP)
        if is_main_thread and callable(handler := signal.getsignal(signal_number))
    }
    received_signals: list[int] = []
    try:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            task = loop.create_task(coroutine)

            def cancel_task(signal_number: int) -> None:
                if not received_signals:  # a second cancellation would interrupt the cleanup
                    task.cancel()
                received_signals.append(signal_number)

            async def await_task() -> None:
                await task

            for signal_number in handlers:
                loop.add_signal_handler(signal_number, cancel_task, signal_number)
            runner.run(await_task())
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        if received_signals:
            signal.raise_signal(received_signals[0])
