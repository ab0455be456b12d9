"""Latency of the smallest requests, against the time to import fairseq."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.checkpoint import convert_checkpoint
from benchmarks.options import Options
from benchmarks.shell import Shell
from benchmarks.suite import Case, Row, Suite

LINE = "The council voted on Monday to rebuild the old bridge over the river.\n"


def build_cases(options: Options) -> Iterator[Case]:
    def build_summarize_command(input_path: Path) -> list[object]:
        converted = convert_checkpoint(
            options.checkpoint, options.get_required_path("data"), options.work
        )
        language = converted.metadata.languages[0]
        flags = "--to", language, "--device", "cpu"
        return ["trunsum", "summarize", converted.model_directory, input_path, *flags]

    commands = {
        "import-fairseq": lambda path: ["python", "-c", "import fairseq"],
        "trunsum-help": lambda path: ["trunsum", "--help"],
        "trunsum-score": lambda path: ["trunsum", "score", path, path, "--lang", "en"],
        **({"trunsum-summarize": build_summarize_command} if options.checkpoint else {}),
    }

    def measure_startup(system: str, shell: Shell) -> Row:
        input_path = shell.directory / "line.txt"
        input_path.write_text(LINE)
        command, repeat_count = commands[system](input_path), 1 if options.quick else 3
        return {"seconds": median(shell.run(*command).seconds for _ in range(repeat_count))}

    for system in commands:
        yield Case("one line", system, partial(measure_startup, system))


SUITE = Suite(build_cases, [("seconds", "import-fairseq")])
