"""The command with a deterministic fake teacher.

As a script, it kills itself before file system change number `sys.argv[1]`, or never if that is 0.
"""

import itertools
import os
import signal
import sys

from trunsum.decode.engine import Hypothesis
from trunsum.decode.request import GenerationResult
from trunsum_preprocess.cli import main
from trunsum_preprocess.pseudo import run

# Every fifth text starts with "loop", which makes the teacher's summary repetitive.
PAIRS = [
    (f"Quelle {n} " + "lang " * (n % 4), f"{'item' if n % 5 else 'loop'} {n} of the news today")
    for n in range(23)
]


class ScriptedTeacher:
    """Summarizes to two words, and translates by swapping case unless it is named `forgetful`."""

    def __init__(self, name, job, settings, device, client_config):
        self.name, self.job = name, job
        self.runtime_info = {"device": (device or "cpu").partition(":")[0]}

    def generate_results(self, texts):
        outputs = map(self._generate_output, texts)
        return [GenerationResult([Hypothesis([], 0.0)], [output]) for output in outputs]

    def _generate_output(self, text):
        if self.job.task == "translate":
            return "etwas" if self.name == "forgetful" and "1" in text else text.swapcase()
        if text.startswith("loop"):
            return "so so so so"
        return "" if text.startswith("mute") else " ".join(text.split()[:2])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def _kill_at_step(step):
    steps = itertools.count(1)

    def count_change(event, _):
        if event in ("os.rename", "os.mkdir", "os.rmdir") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.dont_write_bytecode = True
    sys.addaudithook(count_change)


if __name__ == "__main__":
    run.load_teacher = ScriptedTeacher
    _kill_at_step(int(sys.argv[1]))
    sys.exit(main(sys.argv[2:]))
