"""fairseq-train, modified to save every rank's weights and to inject a fault on the last rank.

The environment variable FAULT gives the fault's name and update number, as in `memory:3`.
Without arguments it runs `fork_jobs`, so that many runs share the import of torch and fairseq.
"""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import torch
from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main
from torch.nn.utils import parameters_to_vector

import trunsum

trunsum.register()
from trunsum.plugin.task import TrunsumTask  # noqa: E402


def raise_out_of_memory():
    del os.environ["FAULT"]
    raise torch.OutOfMemoryError("CUDA out of memory")


FAULTS = {
    "memory": raise_out_of_memory,
    "death": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "signal": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "signal-to-all": lambda: os.killpg(0, signal.SIGTERM),
}
original_task_step, original_trainer_step = TrunsumTask.train_step, Trainer.train_step


def run_step_with_fault(task, **step_arguments):
    name, _, update = os.environ.get("FAULT", "").partition(":")
    distributed = torch.distributed
    is_last_rank = (
        not distributed.is_initialized()
        or distributed.get_rank() == distributed.get_world_size() - 1
    )
    if is_last_rank and update == str(step_arguments["update_num"] + 1):
        FAULTS[name]()
    return original_task_step(task, **step_arguments)


def run_step_and_save_weights(trainer, samples):
    logging_output = original_trainer_step(trainer, samples)
    if flat := getattr(trainer.optimizer, "flat", None):
        assert getattr(trainer.model, "buffer", None) is None, "gradients were copied to be reduced"
    weights = flat.master if flat else parameters_to_vector(trainer.model.parameters())
    assert torch.multiprocessing.get_start_method() != "spawn", "each loader would import fairseq"
    save_directory = Path(trainer.cfg.checkpoint.save_dir)
    torch.save(weights, save_directory / f"rank{trainer.data_parallel_rank}.weights")
    return logging_output


def fork_jobs():
    """Run the jobs in each JSON line of stdin at once, and print their exit codes.

    This returns only in a job's process.
    """
    for line in sys.stdin:
        process_ids = []
        for job in json.loads(line):
            if not (process_id := os.fork()):
                os.setsid()
                signal.alarm(job["timeout_seconds"])
                log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                for descriptor in (1, 2):
                    os.dup2(log, descriptor)
                os.environ.update(job["env"])
                sys.argv[1:] = job["arguments"]
                return
            process_ids.append(process_id)
        exit_codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in process_ids]
        for process_id in process_ids:  # the workers of a job that has timed out
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process_id, signal.SIGKILL)
        print(json.dumps(exit_codes), flush=True)
    sys.exit()


TrunsumTask.train_step, Trainer.train_step = run_step_with_fault, run_step_and_save_weights
if __name__ == "__main__":
    if len(sys.argv) == 1:
        fork_jobs()
    cli_main()
