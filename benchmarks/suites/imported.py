"""Summarizing with an imported model, against transformers and CTranslate2 on the original."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.fairseq_commands import MALLOC_ENV
from benchmarks.hf_baselines import HuggingFaceBaseline, get_text_files
from benchmarks.options import Options
from benchmarks.programs.generate_decode import T5_PROMPT
from benchmarks.shell import CORE_COUNT, CommandError, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.suites.decode import get_ctranslate2_env, measure_fastest_decoding
from trunsum.io.lines import read_lines
from trunsum.io.records import read_records
from trunsum.pretrained.hub import get_fastest_precision
from trunsum.scoring.scorer import Scorer
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.text.normalize import normalize_text

# Each workload's model, kind of text and number of texts, and the peers' batch sizes, of which
# comparisons use the best.
PLANS = {
    "cpu": [
        ("google/flan-t5-small", "leads", 400, [32, 128]),
        ("facebook/bart-large-cnn", "articles", 4, [2, 4]),
        ("facebook/bart-large-cnn", "articles", 1, [1]),
    ],
    "gpu": [("bart-large", "articles", 128, [32, 128])],
}
MAX_ARTICLE_WORDS = 600  # so that few articles are truncated


@dataclass(frozen=True)
class SummarizationJob:
    options: Options
    hf_model: HuggingFaceBaseline
    text_kind: str  # "leads", which have headlines, or "articles"
    item_count: int

    @cached_property
    def texts(self) -> Path:
        path = self.options.work / "originals" / f"{self.item_count}-{self.text_kind}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        texts = [text for text, _ in self.leads] or self._select_articles()
        path.write_text("".join(f"{normalize_text(text)}\n" for text in texts), encoding="utf-8")
        return path

    @cached_property
    def leads(self) -> list[Sequence[str]]:
        """Each lead with its headline; none if the texts are articles."""
        if self.text_kind != "leads":
            return []
        path = self.options.get_required_path("corpora") / "en/allsides/test.jsonl.xz"
        records = read_records(path, ["text", "title"])
        return [pair for _, pair in islice(records, self.item_count)]

    def _select_articles(self) -> list[str]:
        """Return articles at evenly spaced length quantiles."""
        articles = read_lines(get_text_files(self.options, "articles")["source"])
        candidates = sorted(
            (text for text in articles if len(text.split()) <= MAX_ARTICLE_WORDS), key=len
        )
        indices = (
            int((position + 0.5) * len(candidates) / self.item_count)
            for position in range(self.item_count)
        )
        return [candidates[index] for index in indices]

    @property
    def reference_path(self) -> Path:
        """The file of outputs from transformers' `generate` in fp32."""
        return self.hf_model.imported_directory.with_name(f"generated-{self.item_count}.json")

    @property
    def repeat_count(self) -> int:
        return 2 if self.options.on_gpu else 1  # the first GPU run compiles kernels


def build_cases(options: Options) -> Iterator[Case]:
    plan = [("tiny", "articles", 3, [2])] if options.quick else PLANS[options.plan]
    for name, text_kind, item_count, batch_sizes in plan:
        hf_model = HuggingFaceBaseline(options, name)
        job = SummarizationJob(options, hf_model, text_kind, options.items or item_count)
        yield from build_job_cases(job, batch_sizes)


def build_job_cases(job: SummarizationJob, batch_sizes: list[int]) -> Iterator[Case]:
    on_cpu = job.options.plan == "cpu"
    has_bf16 = not on_cpu or get_fastest_precision(torch.device("cpu")) == "bf16"
    runs = [
        (
            f"generate-{precision}",
            f"batches of {size}",
            partial(decode_with_transformers, precision, size),
        )
        for precision in ["fp32", "bf16"][: 1 + has_bf16]
        for size in batch_sizes
    ]
    runs += [("trunsum-api", "default", partial(decode_with_api, {}))]
    runs += [("trunsum-cli", "default", partial(decode_with_cli, {}))]
    if on_cpu and find_spec("ctranslate2"):
        runs += [
            ("ctranslate2", f"batches of {size}", partial(decode_with_ctranslate2, size))
            for size in batch_sizes
        ]
    for precision in ["fp32", "bf16"][: 1 + has_bf16]:
        settings = {"engine": "torch", "precision": precision}
        runs += [("trunsum-torch", precision, partial(decode_with_api, settings))]

    workload = f"{job.hf_model.name.rpartition('/')[2]}/{job.item_count}"
    for system, variant, decode in runs:
        yield Case(workload, system, partial(measure_decoding, job, decode), variant)
    if job.text_kind == "articles" and job.item_count > 1:
        yield Case(workload, "trunsum-logits", partial(compare_logits, job))


def measure_decoding(
    job: SummarizationJob, decode: Callable[[SummarizationJob, Shell], Row], shell: Shell
) -> Row:
    row = decode(job, shell)
    outputs = list(map(normalize_text, row.pop("outputs")))
    if len(outputs) != job.item_count:
        raise CommandError(
            f"the system returned {len(outputs)} outputs for {job.item_count} inputs"
        )
    row["words_per_output"] = fmean(len(output.split()) for output in outputs)
    if job.reference_path.exists():
        expected = list(map(normalize_text, json.loads(job.reference_path.read_text())))
        row["identical"] = sum(map(str.__eq__, outputs, expected))
        row["rougeL"] = compute_rouge_l(outputs, expected)
    if job.leads:
        row["headline_rougeL"] = compute_rouge_l(outputs, [title for _, title in job.leads])
    return row


def compute_rouge_l(outputs: list[str], references: list[str]) -> float:
    scorer = Scorer("en", metrics=["rouge"])
    return scorer.headline(scorer.statistics(outputs, [references]).sum(0))["rougeL"]


def decode_with_ctranslate2(batch_size: int, job: SummarizationJob, shell: Shell) -> Row:
    """Run the original's search in int8, with a worker on each core if there are enough batches."""
    directory = ModelDirectory.read(job.hf_model.imported_directory)
    metadata, forced_prefix = directory.metadata, directory.vocabulary.forced_prefix
    search = metadata.defaults["search"]
    worker_count = min(CORE_COUNT, math.ceil(job.item_count / batch_size))
    settings = {
        "model": job.hf_model.ctranslate2_directory,
        "texts": job.texts,
        "prompt": T5_PROMPT if directory.vocabulary.prompts else "",
        "source_limit": metadata.max_source_tokens,
        "forced_prefix": forced_prefix,
        "translator": {"inter_threads": worker_count, "intra_threads": CORE_COUNT // worker_count},
        "search": {
            "max_batch_size": batch_size,
            "beam_size": search["beam"],
            "length_penalty": search["lenpen"],
            "no_repeat_ngram_size": search["no_repeat_ngram_size"],
            "min_decoding_length": search["min_len"] + len(forced_prefix),
            "max_decoding_length": metadata.get_output_limit("summarize", 1) + len(forced_prefix),
        },
    }
    command = *build_program_command("converted_decode"), json.dumps(settings, default=str)
    return measure_fastest_decoding(shell, 1, *command, env=get_ctranslate2_env())


def decode_with_transformers(
    precision: str, batch_size: int, job: SummarizationJob, shell: Shell
) -> Row:
    command = (
        *build_program_command("generate_decode"),
        job.hf_model.name_or_path,
        job.texts,
        precision,
        batch_size,
    )
    reference_path = job.reference_path  # triggers the download before the timed run
    row = measure_fastest_decoding(
        shell, job.repeat_count, *command, env=MALLOC_ENV | {"HF_HUB_OFFLINE": 1}
    )
    if precision == "fp32":
        reference_path.write_text(json.dumps(row["outputs"]))
    return row


def decode_with_api(settings: dict[str, str], job: SummarizationJob, shell: Shell) -> Row:
    request = (
        job.hf_model.imported_directory,
        job.texts,
        "summarize",
        "en",
        *map("=".join, settings.items()),
    )
    return measure_fastest_decoding(
        shell, job.repeat_count, *build_program_command("api_decode"), *request
    )


def decode_with_cli(settings: dict[str, str], job: SummarizationJob, shell: Shell) -> Row:
    flag_list = (f"--{name}={value}" for name, value in settings.items())
    result = shell.run(
        "trunsum", "summarize", job.hf_model.imported_directory, job.texts, *flag_list
    )
    return {"outputs": result.stdout.split("\n")[:-1], "seconds": result.seconds}


def compare_logits(job: SummarizationJob, shell: Shell) -> Row:
    models = job.hf_model.name_or_path, job.hf_model.imported_directory
    differences = json.loads(
        shell.run(*build_program_command("compare_logits"), *models, job.texts).stdout
    )
    return {"largest_logit_difference": f"{differences['largest']:.1e}", "details": differences}


_BASELINES = ["generate-fp32", "generate-bf16", "ctranslate2"]
SUITE = Suite(
    build_cases,
    [(metric, baseline) for metric in ("decoding_seconds", "seconds") for baseline in _BASELINES],
)
