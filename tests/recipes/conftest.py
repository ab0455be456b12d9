"""Running a recipe with its commands in the test process, which imports torch only once."""

import contextlib
import os
import shlex
import subprocess
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from trunsum.cli.main import main as trunsum_main
from trunsum_preprocess.cli import main as preprocess_main

RECIPES_DIRECTORY = Path(__file__).parents[2] / "recipes"
ENTRY_POINTS = {"trunsum": trunsum_main, "trunsum-preprocess": preprocess_main}
# $1 is the directory of the FIFOs, and the rest is the recipe's command. An empty request is last.
CLIENT_SCRIPT = r"""
export FIFO_DIRECTORY=$1
send_request() {
    local status
    until mkdir "$FIFO_DIRECTORY/lock" 2>/dev/null; do sleep 0.05; done
    printf '%s\0' "$PWD" "$@" >"$FIFO_DIRECTORY/request"
    read -r status <"$FIFO_DIRECTORY/status"
    cat "$FIFO_DIRECTORY/stdout"
    rmdir "$FIFO_DIRECTORY/lock"
    return "$status"
}
trunsum() { send_request trunsum "$@"; }
trunsum-preprocess() { send_request trunsum-preprocess "$@"; }
fairseq-train() { send_request fairseq-train "$@"; }
export -f send_request trunsum trunsum-preprocess fairseq-train
trap ': >"$FIFO_DIRECTORY/request"' EXIT
"${@:2}"
"""


@dataclass
class RecipeRun:
    work_directory: Path
    training_outputs: dict = field(default_factory=dict)  # model name -> `CommandOutput`

    def run_command(self, program, *arguments):
        from tests.commands import run_train  # at start-up, fairseq would set the DEBUG log level

        if program in ENTRY_POINTS:
            return ENTRY_POINTS[program](arguments)
        data, *flags = arguments
        save_directory = Path(flags[flags.index("--save-dir") + 1])
        output = run_train(data, save_directory, shlex.join([*flags, "--log-format=json"]), "")
        self.training_outputs[save_directory.name] = output
        return 0


@pytest.fixture
def run_recipe(tmp_path, tmp_path_factory, monkeypatch):
    """A function that runs recipes/NAME/run.sh with QUICK=1, and returns its `RecipeRun`."""
    fifo_directory, work_directory = tmp_path_factory.mktemp("fifos"), tmp_path / "my work"
    for name in ("request", "status"):
        os.mkfifo(fifo_directory / name)
    work_directory.mkdir()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run_quick_recipe(name, data_directory, size, *stages, **variables):
        # The shell's lock descriptor does not exist in this process, so the lock is declared held.
        variables |= {"QUICK": 1, "JOBS": 1, "TRUNSUM_LOCKED_WORK": work_directory.resolve()}
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        run = RecipeRun(work_directory)
        recipe = [RECIPES_DIRECTORY / name / "run.sh", data_directory, work_directory, size]
        process = subprocess.Popen(
            ["bash", "-c", CLIENT_SCRIPT, "bash", fifo_directory, *recipe, *stages]
        )
        while request := (fifo_directory / "request").read_text():
            directory, *command = request.split("\0")[:-1]
            with (
                contextlib.chdir(directory),
                (fifo_directory / "stdout").open("w") as stdout,
                contextlib.redirect_stdout(stdout),
            ):
                try:
                    status = run.run_command(*command)
                except (Exception, SystemExit):  # without a status, the shell would never exit
                    traceback.print_exc()
                    status = 1
            (fifo_directory / "status").write_text(f"{status}\n")
        assert process.wait() == 0
        return run

    return run_quick_recipe
