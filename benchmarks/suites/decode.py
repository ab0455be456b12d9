"""Beam search speed and output quality, with the same weights and inputs for every system."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.checkpoint import STOCK_ENV, ConvertedCheckpoint, convert_checkpoint
from benchmarks.fairseq_commands import (
    MALLOC_ENV,
    build_precision_flags,
    parse_hypotheses,
    parse_search_seconds,
)
from benchmarks.options import Options
from benchmarks.shell import CORE_COUNT, CommandError, Shell, build_program_command
from benchmarks.suite import Case, Row, Suite
from benchmarks.workloads import CorpusSplit, Workload, read_split
from trunsum.data.prepared import Corpus, PreparedData
from trunsum.scoring.scorer import Scorer
from trunsum.tokenization.vocabulary import TOKENIZER_FILE, Direction

MIN_ARTICLE_TOKENS = 256  # a corpus with a longer median source counts as articles
ITEM_FRACTIONS = {"sentences": 1, "headlines": 2 / 3, "articles": 1 / 5, "joined-leads": 1 / 5}
# The variants of each baseline. Comparisons use the best one.
STOCK_BATCH_TOKENS = {"cpu": [1024, 4096], "cuda": [131072]}
TUNED_CTRANSLATE2 = {
    "cpu": [("int8", 512), ("int8", 1024), ("int8", 4096)],
    "cuda": [("float16", 16384), ("int8_float16", 16384)],
}
SENTENCE_COUNTS = {"cpu": 800, "cuda": 3000}


@dataclass(frozen=True)
class DecodingInputs:
    corpus: Corpus
    texts: Path
    references: list[str]
    workload: Workload


def select_corpora(data: PreparedData) -> dict[str, Corpus]:
    """Map each workload name to the first suitable corpus with a test split.

    If no corpus has articles, `joined-leads` concatenates short sources up to the token limit.
    """
    corpora: dict[str, Corpus] = {}
    for corpus in data.corpora.values():
        if corpus.sizes.get("test"):
            median_length = np.median(data.split(corpus.name, "test").source.lengths)
            workload_name = "articles" if median_length > MIN_ARTICLE_TOKENS else "headlines"
            corpora.setdefault("sentences" if corpus.task == "translate" else workload_name, corpus)
    if "headlines" in corpora and "articles" not in corpora:
        corpora["joined-leads"] = corpora["headlines"]
    return corpora


def load_inputs(
    data: PreparedData, converted: ConvertedCheckpoint, name: str, sentence_count: int
) -> DecodingInputs:
    corpus, max_tokens = select_corpora(data)[name], converted.metadata.max_source_tokens
    test_split = read_split(data, corpus.name, "test")
    count = min(max(2, round(sentence_count * ITEM_FRACTIONS[name])), len(test_split.sources))
    indices = np.linspace(0, len(test_split.sources) - 1, count, dtype=int)
    subset = read_split(data, corpus.name, "test", indices)
    sources = subset.sources
    if name == "joined-leads":
        sources = [_concatenate_sources(test_split.sources, index, max_tokens) for index in indices]
    texts = [data.vocabulary.decode(source) for source in sources]
    # Re-encode, so that systems that read ids and systems that read text get the same tokens.
    sources = [np.array(ids, dtype=np.int64) for ids in data.vocabulary.encode(texts)]
    subset = CorpusSplit(corpus, "test", sources, subset.targets, subset.references)

    directory = converted.directory / f"{name}-{count}"
    directory.mkdir(exist_ok=True)
    (directory / "texts.txt").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    workload = Workload(directory, data.vocabulary, max_tokens, lambda: [subset])
    return DecodingInputs(corpus, directory / "texts.txt", subset.references, workload)


def _concatenate_sources(
    sources: list[np.ndarray], start_index: int, max_tokens: int
) -> np.ndarray:
    tokens = itertools.chain.from_iterable(sources[start_index:] + sources[:start_index])
    return np.array(list(itertools.islice(tokens, max_tokens)))


class DecodingResult(NamedTuple):
    outputs: list[str]
    seconds: float
    decoding_seconds: float | None = None  # excludes start-up and model loading


@dataclass(frozen=True)
class DecodingJob:
    options: Options
    converted: ConvertedCheckpoint
    inputs: DecodingInputs
    shell: Shell

    @property
    def length_rule(self) -> list[float]:
        return self.converted.metadata.output_limits[self.inputs.corpus.task]


def build_cases(options: Options) -> Iterator[Case]:
    device = _get_device(options)
    runs = [
        ("stock", f"{batch_tokens} tokens", partial(decode_with_stock, batch_tokens))
        for batch_tokens in STOCK_BATCH_TOKENS[device]
    ]
    runs += [("trunsum-generate", "", decode_with_plugin)]
    runs += [("trunsum-cli", "", decode_with_cli), ("trunsum-api", "", decode_with_api)]
    if find_spec("ctranslate2"):
        runs += [("ctranslate2", "", partial(decode_with_ctranslate2, None, {}))]
        for compute_type, tokens in TUNED_CTRANSLATE2[device]:
            workers = CORE_COUNT if device == "cpu" else 2
            settings = {"compute_type": compute_type, "inter_threads": workers, "intra_threads": 1}
            variant = f"{compute_type} {tokens} tokens"
            runs += [
                ("ctranslate2-tuned", variant, partial(decode_with_ctranslate2, tokens, settings))
            ]
    for workload in select_corpora(PreparedData(options.get_required_path("data"))):
        for system, variant, decode in runs:
            yield Case(
                workload, system, partial(measure_decoding, options, workload, decode), variant
            )


def measure_decoding(
    options: Options, name: str, decode: Callable[[DecodingJob], DecodingResult], shell: Shell
) -> Row:
    converted = convert_checkpoint(
        options.get_required_path("checkpoint"), options.data, options.work
    )
    sentence_count = options.items or (
        10 if options.quick else SENTENCE_COUNTS[_get_device(options)]
    )
    inputs = load_inputs(PreparedData(options.data), converted, name, sentence_count)
    outputs, seconds, decoding_seconds = decode(DecodingJob(options, converted, inputs, shell))
    if len(outputs) != len(inputs.references):
        raise CommandError(
            f"the system returned {len(outputs)} outputs for {len(inputs.references)} inputs"
        )

    row = {"items": len(outputs), "seconds": seconds, "decoding_seconds": decoding_seconds}
    if (stock_outputs_path := inputs.texts.with_name("stock.json")).exists():
        matches = map(str.__eq__, outputs, json.loads(stock_outputs_path.read_text()))
        row["percent_as_stock"] = 100 * fmean(matches)
    metric, score = ("bleu", "bleu") if inputs.corpus.task == "translate" else ("rouge", "rougeL")
    scorer = Scorer(inputs.corpus.target_lang, metrics=[metric])
    totals = scorer.statistics(outputs, [inputs.references]).sum(0)
    return row | {score: scorer.headline(totals)[score]}


def decode_with_stock(batch_tokens: int, job: DecodingJob) -> DecodingResult:
    workload = job.inputs.workload
    decoded = _run_fairseq_generate(
        job,
        *(workload.stock_directory, "--task", "translation", "--path", job.converted.stock_path),
        *("--max-tokens", batch_tokens, "--required-batch-size-multiple", 1, "--num-workers", 0),
        *("--max-source-positions", workload.max_positions),
        *("--max-target-positions", workload.max_positions),
        env=STOCK_ENV | MALLOC_ENV,
    )
    rows = (map(int, filter(str.isdigit, line.split())) for line in decoded.outputs)
    outputs = list(map(workload.vocabulary.decode, rows))
    job.inputs.texts.with_name("stock.json").write_text(json.dumps(outputs))
    return decoded._replace(outputs=outputs)


def decode_with_plugin(job: DecodingJob) -> DecodingResult:
    plugin = "--user-dir", "trunsum", "--task", "trunsum"
    data = job.inputs.workload.trunsum_directory
    return _run_fairseq_generate(job, data, *plugin, "--path", job.options.checkpoint)


def decode_with_cli(job: DecodingJob) -> DecodingResult:
    corpus = job.inputs.corpus
    result = job.shell.run(
        *("trunsum", corpus.task, job.converted.model_directory, job.inputs.texts),
        *("--to", corpus.target_lang),
        *(["--no-split"] if corpus.task == "translate" else []),
    )
    return DecodingResult(result.stdout.split("\n")[:-1], result.seconds)


def decode_with_api(job: DecodingJob) -> DecodingResult:
    request = job.inputs.texts, job.inputs.corpus.task, job.inputs.corpus.target_lang
    return _run_decoding_program(
        job, *build_program_command("api_decode"), job.converted.model_directory, *request
    )


def decode_with_ctranslate2(
    batch_tokens: int | None, translator: Row, job: DecodingJob
) -> DecodingResult:
    corpus, workload = job.inputs.corpus, job.inputs.workload
    settings = {
        "model": job.converted.convert_to_ctranslate2(workload.stock_directory),
        "tokenizer": job.converted.model_directory / TOKENIZER_FILE,
        "texts": job.inputs.texts,
        "prefix": workload.vocabulary.get_source_affixes(
            Direction(corpus.task, corpus.target_lang)
        )[0],
        "source_limit": workload.max_positions,
        "length_rule": job.length_rule,
        "batch_tokens": batch_tokens,
        "translator": {"device": _get_device(job.options), **translator},
    }
    command = *build_program_command("ctranslate2_decode"), json.dumps(settings, default=str)
    env = get_ctranslate2_env() if batch_tokens else None
    return _run_decoding_program(job, *command, env=env)


def get_ctranslate2_env() -> Row:
    """Return the environment in which CTranslate2 is fastest on this CPU."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return {"CT2_FORCE_CPU_ISA": "AVX512"} if has_avx512 else {}


def _run_fairseq_generate(
    job: DecodingJob, *arguments: object, env: Row | None = None
) -> DecodingResult:
    max_len_a, max_len_b = job.length_rule
    result = job.shell.run(
        *("fairseq-generate", *arguments),
        *("--beam", 5, "--max-len-a", max_len_a, "--max-len-b", int(max_len_b)),
        *build_precision_flags(job.options.precision),
        env=env,
    )
    search_seconds = parse_search_seconds(result.stdout + result.stderr)
    return DecodingResult(parse_hypotheses(result.stdout), result.seconds, search_seconds)


def _run_decoding_program(
    job: DecodingJob, *arguments: object, env: Row | None = None
) -> DecodingResult:
    """Take the fastest of three runs: these systems differ by less than one run's noise."""
    report = measure_fastest_decoding(job.shell, 3, *arguments, env=env)
    return DecodingResult(report["outputs"], report["seconds"], report["decoding_seconds"])


def measure_fastest_decoding(
    shell: Shell, repeat_count: int, *arguments: object, env: Row | None = None
) -> Row:
    """Return the JSON report of the fastest search, with the shortest total time as `seconds`."""
    runs = [shell.run(*arguments, env=env) for _ in range(repeat_count)]
    reports = [json.loads(run.stdout) for run in runs]
    fastest = min(reports, key=lambda report: report["decoding_seconds"])
    return fastest | {"seconds": min(run.seconds for run in runs)}


def _get_device(options: Options) -> str:
    return "cuda" if options.on_gpu else "cpu"


_BASELINES = ["stock", "ctranslate2", "ctranslate2-tuned"]
SUITE = Suite(
    build_cases,
    [(metric, baseline) for metric in ("seconds", "decoding_seconds") for baseline in _BASELINES],
)
