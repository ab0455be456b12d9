import subprocess
import sys
from pathlib import Path

import trunsum
from trunsum.cli.main import main


def test_path_prints_plugin_directory(capsys):
    assert main(["path"]) == 0
    assert capsys.readouterr().out == f"{Path(trunsum.__file__).parent}\n"


def test_help_and_path_import_no_slow_library():
    program = """
import contextlib, sys
from trunsum.cli.main import main
main(["path"])
with contextlib.suppress(SystemExit):
    main(["--help"])
imported = {"torch", "fairseq", "numpy", "sacrebleu", "tabulate", "tqdm"} & set(sys.modules)
assert not imported, imported
"""
    assert "summarize" in subprocess.check_output([sys.executable, "-c", program], text=True)
