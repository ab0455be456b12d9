import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

from trunsum.errors import UserError
from trunsum.workflow.locks import lock_save_directory

# The forked child stands for a loader process that outlives its trainer.
HOLDER = """
import os, pathlib, sys
from trunsum.workflow.locks import lock_save_directory
with lock_save_directory(pathlib.Path(sys.argv[1])):
    if not os.fork():
        print("locked", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        with pytest.raises(UserError, match="in use"), lock_save_directory(tmp_path):
            pass
        with lock_save_directory(tmp_path, "-other-suffix"):
            pass
        holder.kill()
        assert holder.wait() == -signal.SIGKILL
        with lock_save_directory(tmp_path):
            pass
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_file_system_without_locks_still_trains(tmp_path, monkeypatch, caplog, error_number):
    def fail_flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    with lock_save_directory(tmp_path):
        assert "cannot lock" in caplog.text
