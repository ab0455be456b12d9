"""Every Python code block of README.md and docs/ runs.

The blocks of one page run in order in one namespace, which starts with `trunsum` and `texts`.
To use a new file in an example, add it to `EXAMPLE_FILES`. Training would take minutes and a
download, so `trunsum.train` only parses its arguments here; tests/workflow runs it.
"""

import re
import shutil
import textwrap
from pathlib import Path

import pytest

import trunsum
from tests.released.harness import RELEASED_DIRECTORY
from trunsum.data.manifest import read_manifest
from trunsum.workflow.options import TrainingOptions

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = ["README.md"] + [
    path.relative_to(REPOSITORY_DIRECTORY).as_posix()
    for path in sorted(REPOSITORY_DIRECTORY.glob("docs/**/*.md"))
]
# Path in an example -> path under RELEASED_DIRECTORY. The model summarizes to "en", with `length`
# and `refine`, and translates to "en" and "ja". The data has the corpora `words` and `titles`.
EXAMPLE_FILES = {
    ".": "inputs",  # corpora.yaml, news.jsonl, ACME.csv
    "corpus": "inputs",
    "DATA": "data",
    "MODEL": "models/joint",
    "work/data": "data",
    "work/model": "models/joint",
}


def extract_python_blocks(page):
    """Return the page's Python blocks, padded so that tracebacks show the page's line numbers."""
    markdown = (REPOSITORY_DIRECTORY / page).read_text("utf-8")
    return [
        "\n" * markdown.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])
        for match in PYTHON_BLOCK.finditer(markdown)
    ]


PAGES_WITH_EXAMPLES = [page for page in PAGES if extract_python_blocks(page)]


def parse_training_arguments(manifest, work_directory, **options):
    """Check the arguments of `trunsum.train`, and return a model that is already trained."""
    TrainingOptions.merge(read_manifest(Path(manifest)).training, options)
    return trunsum.load("MODEL")


def test_manual_has_python_examples():
    assert PAGES_WITH_EXAMPLES


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_python_examples_run(page, tmp_path, monkeypatch):
    for example_path, fixture_path in EXAMPLE_FILES.items():
        source = RELEASED_DIRECTORY / fixture_path
        shutil.copytree(source, tmp_path / example_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trunsum, "train", parse_training_arguments)
    namespace = {"trunsum": trunsum, "texts": ["Rat Stadt Sturm", "Zug Markt"]}
    for block in extract_python_blocks(page):
        exec(compile(block, REPOSITORY_DIRECTORY / page, "exec"), namespace)
