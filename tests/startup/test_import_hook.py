import subprocess
import sys

IMPORT_FAIRSEQ_PROGRAM = """
import dataclasses, typing, torch

def find_removed_attributes():
    return hasattr(dataclasses, "_MISSING_TYPE"), hasattr(torch.jit, "script")

before = find_removed_attributes()
from fairseq.dataclass.utils import interpret_dc_type
assert find_removed_attributes() == before
assert interpret_dc_type(typing.Optional[int]) is interpret_dc_type(int | None) is int
"""


def run_python(program, directory):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=directory, capture_output=True, text=True, check=True
    ).stdout


def test_fairseq_imports_without_plugin_and_leaves_libraries_unmodified(tmp_path):
    assert run_python(f"{IMPORT_FAIRSEQ_PROGRAM}print('imported')", tmp_path) == "imported\n"


def test_hook_imports_no_library_at_startup(tmp_path):
    loaded = set(run_python("import sys; print(*sys.modules)", tmp_path).split())
    assert "trunsum_startup" in loaded
    assert loaded.isdisjoint({"dataclasses", "fairseq", "torch", "trunsum"})
