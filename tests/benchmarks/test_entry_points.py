"""The benchmark commands still import, after any change to the modules that they use."""

from importlib import import_module
from pathlib import Path

import pytest

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
# Importing these runs a command, or registers classes with fairseq.
EXCLUDED_FILES = {"programs/kill_on_write.py", "programs/tuned_fairseq/__init__.py"}
MODULE_FILES = sorted(
    {
        path.relative_to(BENCHMARKS_DIRECTORY).as_posix()
        for path in BENCHMARKS_DIRECTORY.rglob("*.py")
    }
    - EXCLUDED_FILES
)
# Libraries for comparison, which may not be installed.
OPTIONAL_LIBRARIES = {"datasketch", "eole", "rensa", "trafilatura"}


@pytest.mark.parametrize("module_file", MODULE_FILES)
def test_benchmark_module_imports(module_file):
    try:
        import_module("benchmarks." + module_file.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_LIBRARIES:
            raise
        pytest.skip(f"{error.name} is not installed")
