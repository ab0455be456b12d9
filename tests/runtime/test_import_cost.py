import subprocess
import sys

PROGRAM = """
import importlib, pkgutil, sys
before = set(sys.modules)
for package in map(importlib.import_module, ["trunsum.runtime", "trunsum.io"]):
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
import trunsum.text.languages, trunsum.text.writing
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


def test_base_layers_import_only_standard_library():
    packages = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()
    assert [name for name in packages if not name.startswith("_")] == ["trunsum"]
