"""The guarantees of recipes/experiment.sh."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

RECIPES_DIRECTORY = Path(__file__).parents[2] / "recipes"
ENV = os.environ | {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PRECISION": "fp32",  # choosing one imports torch
}
RECIPE = """set -euo pipefail
stages=(first second slow)
. "$EXPERIMENT"
stage_first() { spawn_job cache_output a date +%N; spawn_job cache_output b cat corpora/b; }
stage_second() { cache_output c cat outputs/b.txt; }
stage_slow() { spawn_job cache_output slow sh -c 'echo $$ >pid; exec sleep 60'; }
track_variables first RATE
run_stages
"""


@pytest.fixture
def start_recipe(tmp_path):
    (tmp_path / "run.sh").write_text(RECIPE)
    (tmp_path / "my data").mkdir()
    env = ENV | {"EXPERIMENT": str(RECIPES_DIRECTORY / "experiment.sh")}

    def start_process(*stages, data="my data", **variables):
        command = ["bash", "run.sh", data, "my work", "cpu", *stages]
        return subprocess.Popen(
            command, cwd=tmp_path, env=env | variables, stderr=subprocess.PIPE, text=True
        )

    return start_process


def test_failed_step_stops_recipe_and_rerun_skips_finished_steps(start_recipe, tmp_path):
    outputs, failing = tmp_path / "my work/outputs", start_recipe("first", "second")
    assert "failed: cache_output b" in failing.communicate()[1] and failing.returncode == 1
    assert [path.name for path in outputs.glob("*.txt")] == ["a.txt"]
    first = (outputs / "a.txt").read_text()
    (tmp_path / "my data/b").write_text("found\n")
    assert start_recipe("first", "second").wait() == 0
    assert [(outputs / f"{name}.txt").read_text() for name in "ac"] == [first, "found\n"]
    assert "name a new WORK" in start_recipe("second", data=".").communicate()[1]
    assert "no stage third" in start_recipe("third").communicate()[1]

    assert 'RATE (null -> "2")' in start_recipe("first", RATE="2").communicate()[1]
    (tmp_path / "my data/b").write_text("edited\n")
    assert "my data/b; restore" in start_recipe("second").communicate()[1]


def test_second_recipe_is_refused_and_sigterm_stops_background_jobs(start_recipe, tmp_path):
    recipe, pid_path = start_recipe("slow"), tmp_path / "my work/pid"
    while not pid_path.exists() or not pid_path.read_text():
        assert recipe.poll() is None
        time.sleep(0.02)
    job = psutil.Process(int(pid_path.read_text()))
    assert "in use by another recipe" in start_recipe("first").communicate()[1]
    recipe.terminate()
    recipe.communicate(timeout=30)  # waits for every process that holds its standard error
    deadline = time.monotonic() + 10  # a process closes its files just before it exits
    with contextlib.suppress(psutil.NoSuchProcess):
        while job.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert recipe.returncode == 1 and not (tmp_path / "my work/outputs/slow.txt").exists()
