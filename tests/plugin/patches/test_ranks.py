"""Distributed training over gloo, compared with one process that accumulates the same batches."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tests.commands import (
    COMMON_FLAGS,
    FUSED_FLAGS,
    PLUGIN_DIRECTORY,
    assert_same_weights,
    load_checkpoint,
    run_train,
)
from trunsum.errors import UserError

PROGRAM = Path(__file__).with_name("faulty_train.py")
FLAGS = "--validate-interval-updates 2 --max-tokens-valid 110"
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr localhost"
TIMEOUT_SECONDS = 120


def build_arguments(data, save_directory, flags):
    flags = (
        f"--user-dir {PLUGIN_DIRECTORY} --task trunsum {FUSED_FLAGS} {COMMON_FLAGS} {FLAGS} {flags}"
    )
    return [str(data), *flags.split(), "--save-dir", str(save_directory)]


def run_torchrun(data, save_directory, flags, fault=""):
    """Return the exit code and the output."""
    process = subprocess.Popen(
        [sys.executable, *TORCHRUN.split(), PROGRAM, *build_arguments(data, save_directory, flags)],
        env=os.environ | {"FAULT": fault, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, output


@dataclass
class ForkServer:
    """Trains on a CPU in processes that `PROGRAM` forks. A result is (exit code, output)."""

    process: subprocess.Popen
    data: Path

    def run_training(self, save_directory, flags, fault=""):
        return self._run_jobs([save_directory], flags, [{"FAULT": fault}])[0]

    def run_slurm_ranks(self, save_directories, flags, fault=""):
        """Run two ranks as srun would on two machines, with no supervising launcher."""
        with socket.create_server(("localhost", 0)) as server:
            env = {"MASTER_ADDR": "localhost", "MASTER_PORT": str(server.getsockname()[1])}
        env |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "FAULT": fault}
        return self._run_jobs(save_directories, flags, [env | {"SLURM_PROCID": i} for i in "01"])

    def _run_jobs(self, save_directories, flags, envs):
        with tempfile.TemporaryDirectory() as log_directory:
            jobs = [
                {
                    "arguments": build_arguments(self.data, save_directory, f"--cpu {flags}"),
                    "env": env,
                    "log": f"{log_directory}/{rank}.log",
                    "timeout_seconds": TIMEOUT_SECONDS,
                }
                for rank, (save_directory, env) in enumerate(
                    zip(save_directories, envs, strict=True)
                )
            ]
            print(json.dumps(jobs), file=self.process.stdin, flush=True)
            exit_codes = json.loads(self.process.stdout.readline())
            outputs = [Path(job["log"]).read_text() for job in jobs]
        return list(zip(exit_codes, outputs, strict=True))


@pytest.fixture(scope="module")
def fork_server(data):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, PROGRAM], env=env, text=True, **pipes) as process:
        yield ForkServer(process, data)


def read_update_count(save_directory):
    return load_checkpoint(save_directory / "checkpoint_last.pt")["optimizer_history"][-1][
        "num_updates"
    ]


def assert_ranks_have_equal_weights(save_directory):
    first, second = (torch.load(save_directory / f"rank{rank}.weights", "cpu") for rank in range(2))
    assert first.equal(second)


# With 9 batches an epoch ends on a dummy batch; with 7 a rank has a real one and then a dummy.
@pytest.mark.parametrize(
    ("update_freq", "flags", "batch_count"),
    [(1, "--max-tokens 260 --cuda-graphs on", 9), (2, "--max-tokens 360", 7)],
)
def test_two_ranks_match_one_with_twice_the_update_freq(
    data, fork_server, tmp_path, update_freq, flags, batch_count
):
    flags += " --max-update 7"
    single_process = run_train(
        data, tmp_path / "one", f"{FLAGS} --cpu {flags} --update-freq {2 * update_freq}"
    )
    one_epoch = run_train(data, tmp_path / "count", f"{flags} --max-epoch 1 --max-update 99")
    assert len(one_epoch.get_stats("train_inner")) == batch_count

    flags += f" --update-freq {update_freq} --distributed-world-size 2"
    exit_code, output = fork_server.run_training(tmp_path / "two", flags)
    assert exit_code == 0, output
    assert_ranks_have_equal_weights(tmp_path / "two")
    assert_same_weights(tmp_path / "one", tmp_path / "two", 2e-5)
    validations = map(json.loads, re.findall(r'{.*"valid_loss".*}', output))
    for actual, expected in zip(validations, single_process.get_stats("valid"), strict=True):
        for name in ("loss", "loss_words", "loss_titles", "bleu", "rougeL"):
            assert float(actual[f"valid_{name}"]) == pytest.approx(float(expected[name]), abs=2e-3)


def test_signal_to_one_torchrun_rank_stops_both_and_any_world_size_resumes(
    data, fork_server, tmp_path
):
    exit_code, output = run_torchrun(data, tmp_path / "resumed", "--cpu --max-update 8", "signal:3")
    assert exit_code != 0 and read_update_count(tmp_path / "resumed") == 3, output
    run_train(data, tmp_path / "resumed", f"{FLAGS} --cpu --update-freq 2 --max-update 5")
    results = fork_server.run_slurm_ranks([tmp_path / "resumed"] * 2, "--max-update 8")
    assert [exit_code for exit_code, _ in results] == [0, 0], results
    run_train(data, tmp_path / "uninterrupted", f"{FLAGS} --cpu --update-freq 2 --max-update 8")
    assert_ranks_have_equal_weights(tmp_path / "resumed")
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 2e-5)


def test_signal_to_the_process_group_saves_and_resumes_exactly(data, fork_server, tmp_path):
    flags = "--max-update 12 --dropout 0.1 --num-workers 1"
    exit_code, output = fork_server.run_training(tmp_path / "resumed", flags, "signal-to-all:3")
    assert exit_code == 143 and "Traceback" not in output, output
    assert read_update_count(tmp_path / "resumed") == 3
    for save_directory in ("resumed", "uninterrupted"):
        run_train(data, tmp_path / save_directory, f"{FLAGS} --cpu {flags}")
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)


def test_launcher_waits_for_the_checkpoint_after_a_signal(fork_server, tmp_path):
    flags = "--max-update 12 --distributed-world-size 2 --num-workers 1 --no-last-checkpoints"
    exit_code, output = fork_server.run_training(tmp_path, flags, "signal-to-all:3")
    assert exit_code == 143 and "Traceback" not in output, output
    assert read_update_count(tmp_path) == 3


@pytest.mark.parametrize("flags", ["", "--optimizer adam --update-freq 2 --max-tokens 150"])
def test_ranks_continue_when_one_is_out_of_memory(fork_server, tmp_path, flags):
    results = fork_server.run_slurm_ranks([tmp_path] * 2, f"--max-update 5 {flags}", "memory:3")
    assert [exit_code for exit_code, _ in results] == [0, 0], results
    assert "rank 1 is out of memory" in results[1][1] and read_update_count(tmp_path) == 5
    assert_ranks_have_equal_weights(tmp_path)


def test_ranks_fail_when_one_is_killed(fork_server, tmp_path):
    (exit_code, output), (killed_exit_code, _) = fork_server.run_slurm_ranks(
        [tmp_path] * 2, "--max-update 5", "death:3"
    )
    assert (exit_code, killed_exit_code) == (1, -9)
    assert output.endswith("error: lost the connection to another rank\n")


def test_ranks_fail_when_one_cannot_read_the_checkpoint(data, fork_server, tmp_path):
    run_train(data, tmp_path / "here", f"{FLAGS} --max-update 2")
    for exit_code, output in fork_server.run_slurm_ranks(
        [tmp_path / "here", tmp_path / "there"], "--max-update 5"
    ):
        assert exit_code == 1 and "a --save-dir that every machine can read" in output


def test_srun_tasks_require_master_addr(data, tmp_path, monkeypatch):
    for name, value in {"STEP_NUM_TASKS": "2", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(UserError, match="export MASTER_ADDR"):
        run_train(data, tmp_path, "--distributed-world-size 0")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_ranks_on_gpus_replay_graphs(data, tmp_path):
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"  # NCCL's ranks need separate GPUs
    flags = f"--bf16 --max-update 12 --distributed-backend {backend}"
    exit_code, output = run_torchrun(data, tmp_path, flags)
    assert exit_code == 0 and "CUDA graphs: on" in output, output
    assert_ranks_have_equal_weights(tmp_path)
