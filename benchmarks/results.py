"""A suite's results: the JSON file, the machine description, the Markdown table and the plot."""

import json
import platform
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch
from tabulate import tabulate

from benchmarks.options import Options
from benchmarks.shell import CORE_COUNT, REPOSITORY_ROOT
from benchmarks.suite import Row, Suite
from trunsum.errors import UserError

PACKAGES = "trunsum fairseq-fixed torch triton numpy ctranslate2 sentencepiece rouge-score"
JSON_ONLY_KEYS = ("commands", "commit", "details")


class ResultStore:
    """A suite's JSON file. Each row is saved as it is measured, so that a run can resume."""

    def __init__(self, options: Options, suite: str) -> None:
        self.path = options.out / f"{suite}{'-quick' if options.quick else ''}.json"
        self.machine = describe_machine()
        self.rows: list[Row] = []
        names = "work", "corpora", "checkpoint", "pointer_checkpoint", "data"
        self._placeholders = {getattr(options, name): name.upper() for name in names}
        self._placeholders |= {
            REPOSITORY_ROOT: ".",
            sys.prefix: "VENV",
            tempfile.gettempdir(): "TMP",
        }
        if self.path.exists():
            saved = json.loads(self.path.read_text())
            if saved["machine"] != self.machine:
                raise UserError(
                    f"{self.path} was measured with other hardware or versions; change --out"
                )
            self.rows = saved["rows"]

    def find_row(self, key: dict[str, str]) -> Row | None:
        return next((row for row in self.rows if key.items() <= row.items()), None)

    def save_row(self, key: dict[str, str], metrics: Row) -> None:
        row = key | json.loads(replace_paths(json.dumps(metrics), self._placeholders))
        if stored_row := self.find_row(key):
            self.rows[self.rows.index(stored_row)] = row
        else:
            self.rows.append(row)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self.path.with_suffix(".tmp")
        temporary_path.write_text(
            json.dumps({"machine": self.machine, "rows": self.rows}, indent=1) + "\n"
        )
        temporary_path.replace(self.path)


def replace_paths(text: str, placeholders: dict[Path | str | None, str]) -> str:
    """Replace local paths with their placeholders, longest path first, for publication."""
    for path in sorted(filter(None, placeholders), key=lambda path: -len(str(path))):
        text = text.replace(str(path), placeholders[path])
    return text


def describe_machine() -> dict[str, object]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": processor[1] if processor else platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": CORE_COUNT,
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "versions": versions,
    }


def get_git_commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):  # a copy of the tree has no history
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(
            command, cwd=REPOSITORY_ROOT, text=True, stderr=subprocess.PIPE
        ).strip()
    return None


def write_report(results: ResultStore, suite: Suite) -> str:
    """Write the Markdown table, and a plot if matplotlib is installed. Return the Markdown."""
    workloads = list(dict.fromkeys(row["workload"] for row in results.rows))
    rows = sorted(results.rows, key=lambda row: workloads.index(row["workload"]))
    text = f"{_format_caption(results)}\n\n{format_table(rows, suite.comparisons)}\n"
    results.path.with_suffix(".md").write_text(text)
    if find_spec("matplotlib"):
        _plot_metric(rows, suite.comparisons[0][0], results.path.with_suffix(".png"))
    return text


def compute_speedup(row: Row, rows: list[Row], metric: str, baseline: str) -> float | None:
    """Return the speedup of `row` over the best variant of `baseline` on the same workload."""
    baseline_rows = [
        other
        for other in rows
        if (other["workload"], other["system"]) == (row["workload"], baseline)
    ]
    baseline_values = [other[metric] for other in baseline_rows if other.get(metric)]
    if not baseline_values or not row.get(metric):
        return None
    return (
        row[metric] / max(baseline_values)
        if metric.endswith("per_second")
        else min(baseline_values) / row[metric]
    )


def format_table(rows: list[Row], comparisons: list[tuple[str, str]]) -> str:
    table_rows = [
        {name: value for name, value in row.items() if name not in JSON_ONLY_KEYS}
        | {
            f"x {baseline} ({name})": compute_speedup(row, rows, name, baseline)
            for name, baseline in comparisons
        }
        for row in rows
    ]
    cells = [
        {
            name.replace("_", " "): _format_cell(value)
            for name, value in table_row.items()
            if value not in (None, "")
        }
        for table_row in table_rows
    ]
    return tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True)


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.4g}"
    return str(value).replace("|", "/")


def _format_caption(results: ResultStore) -> str:
    machine = results.machine
    hardware = filter(None, [machine["gpu"], f"{machine['cores']} cores of {machine['cpu']}"])
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    return f"{', '.join(hardware)}; {versions}."


def _plot_metric(rows: list[Row], metric: str, path: Path) -> None:
    from matplotlib.figure import Figure

    groups: dict[str, list[Row]] = {}
    for row in rows:
        if row.get(metric):
            groups.setdefault(row["workload"], []).append(row)
    if not groups:
        return
    heights = [len(group) + 2 for group in groups.values()]
    canvas = Figure(figsize=(9, 0.6 + 0.26 * sum(heights)), layout="constrained")
    panels = canvas.subplots(len(groups), height_ratios=heights, squeeze=False)[:, 0]
    for panel, (workload, group) in zip(panels, groups.items(), strict=True):
        bars = panel.barh(
            [f"{row['system']} {row['variant']}".strip() for row in group],
            [row[metric] for row in group],
            color=["tab:blue" if "trunsum" in row["system"] else "silver" for row in group],
        )
        panel.bar_label(bars, [_format_cell(row[metric]) for row in group], padding=3)
        panel.set_title(workload, loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(metric.replace("_", " "))
    canvas.savefig(path, dpi=120)
