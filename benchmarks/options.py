"""Command-line options of `python -m benchmarks`. Each field of `Options` is a flag."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from benchmarks.instrumentation import LOCK_FILE_VARIABLE
from trunsum.errors import UserError


@dataclass(frozen=True)
class Options:
    suites: list[str]
    corpora: Path | None
    work: Path
    out: Path
    workloads: list[str]
    systems: list[str]
    redo: bool
    quick: bool
    time_limit: float
    plan: str
    updates: int | None
    together: bool
    eole_python: Path | None
    model: str
    minutes: float
    stock_lr: float
    stock_warmup: int
    validate_every: int
    checkpoint: Path | None
    pointer_checkpoint: Path | None
    data: Path | None
    items: int | None

    @cached_property
    def on_gpu(self) -> bool:
        return torch.cuda.is_available()

    @property
    def precision(self) -> str:
        """The fastest precision that stock fairseq supports on this device."""
        return "fp16" if self.on_gpu else "fp32"

    @property
    def timing_lock_env(self) -> dict[str, Path]:
        """The environment of a measured process, for its `TimingLock`."""
        return {LOCK_FILE_VARIABLE: self.work / "turns"} if self.together else {}

    def get_required_path(self, name: str) -> Path:
        if path := getattr(self, name):
            return path
        raise UserError(f"this measurement needs --{name}")


def parse_options(suites: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Time trunsum and other systems. Run it again to resume.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="+", choices=suites, metavar="SUITE", help=", ".join(suites))
    add("--corpora", type=_resolve_path, help="text, laid out as benchmarks/README.md says")
    add(
        "--work",
        type=_resolve_path,
        default="runs/benchmarks/work",
        help="for prepared data and logs",
    )
    add("--out", type=_resolve_path, default="runs/benchmarks/results", help="for the results")
    add("--workloads", nargs="+", default=[], metavar="GLOB", help="only these, as in mix or big")
    add("--systems", nargs="+", default=[], metavar="GLOB", help="only these, as in 'trunsum*'")
    add("--redo", action="store_true", help="measure the selected rows again")
    add("--quick", action="store_true", help="a smoke test, too small for meaningful timings")
    add("--time-limit", type=float, default=480, metavar="SECONDS", help="for one command")

    add = parser.add_argument_group("train, finetune and imported").add_argument
    plan = "gpu" if torch.cuda.is_available() else "cpu"
    add("--plan", choices=["cpu", "gpu"], default=plan, help="which models and batches to time")
    add("--updates", type=int, help="timed updates, in place of the plan's")
    add("--together", action="store_true", help="warm the rows up at once, then time each alone")
    add("--eole-python", type=_make_absolute, help="train: the interpreter that has Eole installed")

    add = parser.add_argument_group("converge and lora").add_argument
    add("--model", default="google/flan-t5-base", help="lora: the T5 that --data was prepared for")
    add("--minutes", type=float, default=30, help="how long stock fairseq or the trainer trains")
    add("--stock-lr", type=float, default=1e-3, help="its peak learning rate")
    add("--stock-warmup", type=int, default=400, help="its warm-up, in updates")
    add("--validate-every", type=int, default=50, help="the recipe's updates between validations")

    add = parser.add_argument_group("decode, features, startup, imported, lora").add_argument
    add("--checkpoint", type=_resolve_path, help="trained with --task trunsum")
    add("--pointer-checkpoint", type=_resolve_path, help="the same, with --copy or --lexicon")
    add("--data", type=_resolve_path, help="its prepared data, with test sets; lora: the recipe's")
    add("--items", type=int, help="texts to decode; decode's longer workloads take a share of it")
    options = Options(**vars(parser.parse_args()))
    if options.together and not set(options.suites) <= {"train", "finetune", "warm"}:
        parser.error("--together is only for the train, finetune and warm suites")
    return options


def _make_absolute(text: str) -> Path:
    return Path(text).absolute()  # resolving its symbolic link would leave a virtual environment


def _resolve_path(text: str) -> Path:
    return Path(text).resolve()  # commands run in the repository's root
