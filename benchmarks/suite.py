"""A suite: the cases to measure, and the metrics on which to compare them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from benchmarks.options import Options
from benchmarks.shell import Shell

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    workload: str
    system: str
    measure: Callable[[Shell], Row]
    variant: str = ""  # comparisons use a system's best variant
    enabled_by_default: bool = True  # slow cases run only if --systems selects them

    @property
    def key(self) -> dict[str, str]:
        return {"workload": self.workload, "system": self.system, "variant": self.variant}

    def is_selected(self, options: Options) -> bool:
        return (
            (self.enabled_by_default or bool(options.systems))
            and _matches_any_pattern(self.workload, options.workloads)
            and _matches_any_pattern(self.system, options.systems)
        )


@dataclass(frozen=True)
class Suite:
    build_cases: Callable[[Options], Iterable[Case]]
    comparisons: list[tuple[str, str]]  # (metric, baseline system)


def _matches_any_pattern(name: str, patterns: list[str]) -> bool:
    """Match `name`, such as `mix/base/4096`, or one of its components. No patterns match all."""
    names = [name, *name.split("/")]
    return not patterns or any(
        fnmatch(candidate, pattern) for candidate in names for pattern in patterns
    )
