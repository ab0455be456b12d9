"""Time to compute ROUGE over many pairs, and the resulting scores."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.corpora import repeat_lines
from benchmarks.options import Options
from benchmarks.shell import Shell, build_program_command
from benchmarks.suite import Case, Row, Suite

COMMANDS = {
    "trunsum": ["trunsum", "score", "--lang", "en", "--metrics", "rouge", "--json"],
    "rouge-score": build_program_command("rouge_directly"),
}


def build_cases(options: Options) -> Iterator[Case]:
    pair_count = 2000 if options.quick else 100_000
    for system, command in COMMANDS.items():
        yield Case(
            f"{pair_count} pairs", system, partial(measure_scoring, options, pair_count, command)
        )


def measure_scoring(options: Options, pair_count: int, command: list[str], shell: Shell) -> Row:
    directory = options.get_required_path("corpora") / "scoring"
    files = [
        repeat_lines([directory / f"headlines.{side}.xz"], pair_count, shell.directory / side)
        for side in ("hyp", "ref")
    ]
    result = shell.run(*command, *files)
    scores = json.loads(result.stdout)
    # Formatted as strings, so that the table shows every digit that should agree.
    values = {name: f"{scores[name]['f']:.6f}" for name in scores if name.startswith("rouge")}
    return {"seconds": result.seconds, **values}


SUITE = Suite(build_cases, [("seconds", "rouge-score")])
