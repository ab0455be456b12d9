"""`kill_on_write DIRECTORY N DELAY COMMAND...`: SIGKILL a Python command while it is writing.

The signal is sent DELAY seconds after the command starts its Nth modification under DIRECTORY. If N
is 0, no signal is sent, and the last line of standard error is the number of modifications.
"""

import atexit
import os
import runpy
import shutil
import signal
import sys
import threading
from typing import Any

directory, kill_at_write, delay = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
write_count = 0


def is_write_event(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "open":
        return bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)) and directory in str(arguments[0])
    if event in ("os.remove", "os.rmdir") and arguments[1] != -1:
        return True  # rmtree gives bare names, relative to a descriptor
    write_events = ("os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir")
    return event in write_events and directory in str(arguments[0])


def kill_process() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    global write_count
    if is_write_event(event, arguments):
        write_count += 1
        if write_count == kill_at_write:
            threading.Timer(delay, kill_process).start() if delay else kill_process()


sys.addaudithook(handle_audit_event)
atexit.register(lambda: print(f"\n{write_count}", file=sys.stderr))
sys.argv = [str(shutil.which(sys.argv[4])), *sys.argv[5:]]
runpy.run_path(sys.argv[0], run_name="__main__")
