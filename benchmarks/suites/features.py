"""The time of each generation feature through each interface, against a plain beam search."""

import argparse
import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.checkpoint import export_checkpoint
from benchmarks.fairseq_commands import parse_hypotheses
from benchmarks.options import Options
from benchmarks.serving import CLIENT_COUNT, Client, Server, start_server
from benchmarks.shell import CommandError, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.workloads import CorpusSplit, Workload, read_split
from trunsum.data.prepared import Corpus, PreparedData
from trunsum.errors import UserError
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import get_length_bounds

# Each feature's keywords in the API. `length` is replaced by the references' median length.
FEATURES: dict[str, dict[str, Any]] = {
    "plain": {"rerank": "none"},
    "default": {},
    "length": {"length": None},
    "pointer": {},  # with --pointer-checkpoint
    "mbr-20": {"rerank": "mbr", "beam": 20},
    "mbr": {"rerank": "mbr"},
    "nbest": {"nbest": 5},
    "sampling": {"sampling": True, "seed": 1},
}
FAIRSEQ_FEATURES = ["plain", "length", "pointer", "sampling"]  # its commands never rerank
TEXT_COUNTS = [1, 1500, 10_000]


@dataclass(frozen=True)
class FeatureJob:
    options: Options
    feature: str
    text_count: int

    @cached_property
    def data(self) -> PreparedData:
        return PreparedData(self.options.get_required_path("data"))

    @cached_property
    def corpus(self) -> Corpus:
        for corpus in self.data.corpora.values():
            if corpus.task == "summarize" and corpus.sizes.get("test"):
                return corpus
        raise UserError("this measurement needs --data with a test set of summaries")

    @property
    def checkpoint(self) -> Path:
        name = "pointer_checkpoint" if self.feature == "pointer" else "checkpoint"
        return self.options.get_required_path(name)

    @cached_property
    def model(self) -> Path:
        if self.checkpoint.is_dir():  # enough for all but fairseq's commands
            return self.checkpoint
        return export_checkpoint(self.checkpoint, self.options.data, self.options.work)

    @cached_property
    def keywords(self) -> dict[str, Any]:
        if self.feature != "length":
            return FEATURES[self.feature]
        references = self.data.split(self.corpus.name, "test").references()
        return {"length": round(median(map(len, references)))}

    @cached_property
    def pairs(self) -> CorpusSplit:
        """The test pairs, then those of the other splits, repeated up to `text_count`."""
        sizes, pairs = self.corpus.sizes, []
        for name in filter(sizes.get, ("test", "valid", "train")):
            indices = range(min(sizes[name], self.text_count))
            split = read_split(self.data, self.corpus.name, name, indices)
            pairs += zip(split.sources, split.targets, strict=True)
        sources, targets = map(list, zip(*islice(cycle(pairs), self.text_count), strict=True))
        references = list(map(self.data.vocabulary.decode, targets))
        return CorpusSplit(self.corpus, "test", sources, targets, references)

    @cached_property
    def directory(self) -> Path:
        name = f"{self.data.vocabulary.fingerprint}-{self.corpus.name}-{self.text_count}"
        directory = self.options.work / "features" / name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    @cached_property
    def texts(self) -> Path:
        if not (path := self.directory / "texts.txt").exists():
            lines = (f"{self.data.vocabulary.decode(source)}\n" for source in self.pairs.sources)
            path.write_text("".join(lines), encoding="utf-8")
        return path

    def format_flags(self, *omitted: str) -> list[str]:
        return [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in self.keywords.items()
            if name not in omitted
        ]


def build_cases(options: Options) -> Iterator[Case]:
    interfaces = {
        "cli": run_cli,
        "api": run_api,
        "server": run_server,
        "fairseq-generate": run_fairseq_generate,
        "fairseq-interactive": run_fairseq_interactive,
    }
    for count in [options.items or 3] if options.items or options.quick else TEXT_COUNTS:
        for interface, run in interfaces.items():
            for feature in FAIRSEQ_FEATURES if interface.startswith("fairseq") else FEATURES:
                if feature != "pointer" or options.pointer_checkpoint:
                    measure = partial(measure_feature, FeatureJob(options, feature, count), run)
                    yield Case(f"{interface}/{count}", f"trunsum-{feature}", measure)


def measure_feature(job: FeatureJob, run: Callable[[FeatureJob, Shell], Row], shell: Shell) -> Row:
    row = run(job, shell)
    outputs = row.pop("outputs")
    if len(outputs) != job.text_count:
        raise CommandError(f"got {len(outputs)} outputs for {job.text_count} inputs")
    row["characters_per_output"] = fmean(map(len, outputs))
    if length := job.keywords.get("length"):
        min_length, max_length = get_length_bounds(length)
        row["percent_within_length"] = 100 * fmean(
            min_length <= len(output) <= max_length for output in outputs
        )
    return row


def run_cli(job: FeatureJob, shell: Shell) -> Row:
    command = "trunsum", "summarize", job.model, job.texts, "--to", job.corpus.target_lang
    result = shell.run(*command, *job.format_flags())
    outputs = result.stdout.split("\n")[:-1]
    if "nbest" in job.keywords:
        outputs = [json.loads(line)["output"] for line in outputs]
    return {"outputs": outputs, "seconds": result.seconds}


def run_api(job: FeatureJob, shell: Shell) -> Row:
    request = job.model, job.texts, "summarize", job.corpus.target_lang
    settings = (f"{name}={json.dumps(value)}" for name, value in job.keywords.items())
    result = shell.run(*build_program_command("api_decode"), *request, *settings)
    report = json.loads(result.stdout) | {"seconds": result.seconds}
    return {name: report[name] for name in ("outputs", "seconds", "decoding_seconds")}


def run_server(job: FeatureJob, shell: Shell) -> Row:
    """`seconds` includes the server's start-up. Each request has one text."""
    pending, outputs = iter(job.texts.read_text("utf-8").split("\n")[:-1]), []
    arguments = argparse.Namespace(task="summarize", to=job.corpus.target_lang)

    async def run_client(server: Server) -> None:
        with contextlib.closing(Client(server, arguments)) as client:
            for text in pending:
                status, output = await client.send_request(text, **job.keywords)
                if status != 200:
                    raise CommandError(f"the server answered with status {status}")
                outputs.append(output)

    async def run_clients(server: Server) -> None:
        await asyncio.gather(*(run_client(server) for _ in range(CLIENT_COUNT)))

    model, launch_time = job.model, time.perf_counter()
    with start_server(model) as server:
        start = time.perf_counter()
        asyncio.run(run_clients(server))
        end = time.perf_counter()
    return {"outputs": outputs, "seconds": end - launch_time, "decoding_seconds": end - start}


def run_fairseq_generate(job: FeatureJob, shell: Shell) -> Row:
    max_positions = ModelDirectory.read(job.model).metadata.max_source_tokens
    workload = Workload(job.directory, job.data.vocabulary, max_positions, lambda: [job.pairs])
    return _run_fairseq_command(job, shell, "fairseq-generate", workload.trunsum_directory)


def run_fairseq_interactive(job: FeatureJob, shell: Shell) -> Row:
    return _run_fairseq_command(
        *(job, shell, "fairseq-interactive", job.options.data, "--input", job.texts),
        *("--mode", "summarize", "--to", job.corpus.target_lang),
        *("--buffer-size", 2048, "--batch-size", 64),
    )


def _run_fairseq_command(job: FeatureJob, shell: Shell, *command: object) -> Row:
    plugin = "--user-dir", "trunsum", "--task", "trunsum", "--path", job.checkpoint
    samples = ["--nbest", 5] if job.feature == "sampling" else []  # fairseq requires --beam's
    result = shell.run(*command, *plugin, *job.format_flags("rerank"), *samples)
    outputs = parse_hypotheses(result.stdout)[:: 5 if samples else 1]
    return {"outputs": outputs, "seconds": result.seconds}


SUITE = Suite(build_cases, [("seconds", "trunsum-plain"), ("seconds", "trunsum-default")])
