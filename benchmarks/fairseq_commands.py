"""Flags for fairseq's commands, and parsers for what those commands print."""

import json
import re
from datetime import datetime
from pathlib import Path

import trunsum
from benchmarks.suite import Row
from trunsum.models.config import ARCHITECTURES, SIZE_FLAGS

# glibc otherwise returns large blocks to the kernel, and faults them in again in every step.
MALLOC_ENV = {
    "MALLOC_MMAP_THRESHOLD_": 2**30,
    "MALLOC_MMAP_MAX_": 0,
    "MALLOC_TRIM_THRESHOLD_": 2**32,
}
TINY_TRAINING_FLAGS = (
    *("--user-dir", Path(trunsum.__file__).parent, "--task", "trunsum", "--cpu"),
    *("--arch", "trunsum_tiny", "--encoder-embed-dim", 32, "--encoder-ffn-embed-dim", 64),
    *("--criterion", "trunsum_loss", "--optimizer", "trunsum_adam", "--max-tokens", 1000),
    *("--valid-beam", 0, "--best-checkpoint-metric", "nll_loss", "--num-workers", 0),
)
_LOG_LINE = re.compile(r"^(\d{4}-\S+ \S+) \| \w+ \| (\S+) \| (.*)\n", re.MULTILINE)


def build_common_flags(
    max_tokens: int, max_positions: int, lr: float, warmup_updates: int
) -> list[str]:
    return f"""
        --max-tokens {max_tokens}
        --max-source-positions {max_positions} --max-target-positions {max_positions}
        --lr {lr} --lr-scheduler inverse_sqrt --warmup-updates {warmup_updates}
        --adam-betas (0.9,0.98)
        --clip-norm 1 --label-smoothing 0.1 --distributed-world-size 1 --no-save --log-format json
    """.split()


def build_trunsum_flags(arch: str) -> list[str]:
    return f"""
        --user-dir trunsum --task trunsum --arch {arch}
        --criterion trunsum_loss --optimizer trunsum_adam --length-rate 0
    """.split()


def build_baseline_flags(arch: str, on_gpu: bool) -> list[str]:
    """Return the flags for stock fairseq's equivalent of the trunsum architecture `arch`.

    A batch size multiple of 1 fills each batch and drops no item. Loader processes are used only on
    a GPU, where cores are idle.
    """
    sizes = " ".join(
        f"--{side}-{name.replace('_', '-')} {value}"
        for side in ("encoder", "decoder")
        for name, value in zip(SIZE_FLAGS, ARCHITECTURES[arch], strict=True)
    )
    return f"""
        --task translation --arch transformer {sizes} --share-all-embeddings
        --encoder-normalize-before --decoder-normalize-before --dropout 0.1
        --criterion label_smoothed_cross_entropy --optimizer adam
        --required-batch-size-multiple 1 --num-workers {2 if on_gpu else 0}
    """.split()


def build_precision_flags(precision: str) -> list[str]:
    return [] if precision == "fp32" else [f"--{precision}"]


def parse_validation_curve(log: str) -> list[Row]:
    """Return the time, update count and loss of each validation in a JSON log.

    Time is counted from the first update, and excludes validation.
    """
    curve, seconds, running_since = [], 0.0, None
    for match in _LOG_LINE.finditer(log):
        timestamp, logger, message = datetime.fromisoformat(match[1]), match[2], match[3]
        if message == "Start iterating over samples":
            running_since = running_since or timestamp
        elif message.startswith("begin validation"):
            seconds += (timestamp - running_since).total_seconds()
        elif logger == "valid":
            running_since, stats = timestamp, json.loads(message)
            updates, loss = int(stats["valid_num_updates"]), float(stats["valid_nll_loss"])
            curve.append({"seconds": seconds, "updates": updates, "nll_loss": loss})
    return curve


def parse_training_log(log: str) -> list[Row]:
    """Return the statistics that a JSON log has at each `--log-interval`."""
    return [json.loads(text) for _, name, text in _LOG_LINE.findall(log) if name == "train_inner"]


def parse_hypotheses(stdout: str) -> list[str]:
    """Return the text of fairseq-generate's `D-` lines, in input order."""
    lines = re.findall(r"^D-(\d+)\t[^\t]*\t(.*)$", stdout, re.MULTILINE)
    return [text for _, text in sorted(lines, key=lambda line: int(line[0]))]


def parse_search_seconds(log: str) -> float:
    """Derive the search time from the logged token rate, which has more digits than the time."""
    tokens, rate = re.search(r"\(([\d,]+) tokens\) in .* ([\d.]+) tokens/s", log).groups()
    return int(tokens.replace(",", "")) / float(rate)
