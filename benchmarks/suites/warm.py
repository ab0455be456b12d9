"""Summarizing in a warm process, in bulk and one text at a time, against `generate` at its best."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.hf_baselines import HuggingFaceBaseline
from benchmarks.options import Options
from benchmarks.shell import Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.suites.imported import SummarizationJob, measure_decoding
from benchmarks.workloads import PREPARATION_LOCK

# The number of texts, and how many of them a call of trunsum and of `generate` gets.
WORKLOADS = {"bulk": (128, 128, 64), "single": (4, 1, 1)}
BASELINES = ("generate-bf16", "generate-compiled")
VARIANTS = {"default": {}, "graph": {"TRUNSUM_DECODING_GRAPH": 1}}


def build_cases(options: Options) -> Iterator[Case]:
    hf_model = HuggingFaceBaseline(options, "tiny" if options.quick else "bart-large")
    for name, (item_count, batch_size, baseline_batch_size) in WORKLOADS.items():
        job = SummarizationJob(options, hf_model, 2 if options.quick else item_count)
        runs = [(system, "", baseline_batch_size, {}) for system in BASELINES]
        runs += [("trunsum", variant, batch_size, env) for variant, env in VARIANTS.items()]
        for system, variant, size, env in runs:
            decode = partial(decode_after_warm_up, system, size, env)
            workload = f"{hf_model.name}/{name}"
            yield Case(workload, system, partial(measure_decoding, job, decode), variant)


def decode_after_warm_up(
    system: str, batch_size: int, env: Row, job: SummarizationJob, shell: Shell
) -> Row:
    with PREPARATION_LOCK:
        imported_directory, texts = job.hf_model.imported_directory, job.texts
    model = imported_directory if system == "trunsum" else job.hf_model.name_or_path
    command = *build_program_command("warm_decode"), system, model, texts, batch_size
    return json.loads(shell.run(*command, env=env | job.options.timing_lock_env).stdout)


SUITE = Suite(build_cases, [("decoding_seconds", baseline) for baseline in BASELINES])
