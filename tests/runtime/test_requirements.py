import importlib.metadata
import importlib.util
import re
import shlex
import sys
from pathlib import Path

import pytest

from trunsum.errors import UserError
from trunsum.runtime import requirements
from trunsum.runtime.requirements import (
    PackageMetadata,
    build_extra_install_command,
    import_optional,
)

ROOT = Path(__file__).parents[2]
METADATA = """\
Name: trunsum
Version: 9.1
Requires-Dist: numpy>=2
Requires-Dist: defusedxml; extra == "xlsx"
Requires-Dist: openpyxl>=3.1; extra == "xlsx"
Requires-Dist: triton>=3.6; sys_platform == "linux" and extra == "dev"
"""


def test_missing_library_error_gives_command_for_current_interpreter(monkeypatch):
    monkeypatch.setitem(sys.modules, "eflomal", None)
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "pip")
    with pytest.raises(UserError) as raised:
        import_optional("eflomal", "align")
    assert str(raised.value).endswith(" with: '/my env/bin/python' -m pip install 'eflomal>=2'")


def test_install_command_uses_uv_without_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    expected = ["uv", "pip", "install", "--python", sys.executable, "defusedxml", "openpyxl>=3.1"]
    assert shlex.split(build_extra_install_command("xlsx")) == expected


def test_unavailable_extra_error_gives_environment_marker(monkeypatch):
    metadata = PackageMetadata("9.1", [], {"old": ["relic>=1; python_version < '3'"]})
    monkeypatch.setattr(PackageMetadata, "read", lambda: metadata)
    with pytest.raises(UserError, match=r'relic has builds only for python_version < "3"$'):
        import_optional("relic", "old")


@pytest.fixture
def source_code():
    paths = (
        path for package in ("trunsum", "preprocess") for path in (ROOT / package).rglob("*.py")
    )
    return "".join(path.read_text("utf-8") for path in paths)


def test_source_has_no_hard_coded_pip_command(source_code):
    assert not re.findall(r"pip install .*", source_code)


def test_install_commands_do_not_name_trunsum(source_code):
    imported_extras = set(re.findall(r'import_optional\([^,()]+, "(\w+)"\)', source_code))
    assert (
        {"align", "fasttext", "report"} <= imported_extras <= PackageMetadata.read().extras.keys()
    )
    for extra in PackageMetadata.read().extras.keys() - {"dev"}:
        arguments = shlex.split(build_extra_install_command(extra))
        assert not any(argument.startswith("trunsum") for argument in arguments)


def test_pyproject_path_points_to_clone():
    assert requirements.PYPROJECT.samefile(ROOT / "pyproject.toml")


def test_wheel_requirements_are_read_from_metadata(tmp_path, monkeypatch):
    (tmp_path / "trunsum-9.1.dist-info").mkdir()
    (tmp_path / "trunsum-9.1.dist-info/METADATA").write_text(METADATA)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "left by another package"')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(requirements, "PYPROJECT", tmp_path / "pyproject.toml")
    extras = {
        "xlsx": ["defusedxml", "openpyxl>=3.1"],
        "dev": ['triton>=3.6; sys_platform == "linux"'],
    }
    assert PackageMetadata.read() == PackageMetadata("9.1", ["numpy>=2"], extras)


def test_uninstalled_copy_suggests_installing_from_clone(tmp_path, monkeypatch):
    def raise_missing_package(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(requirements, "PYPROJECT", tmp_path / "pyproject.toml")
    monkeypatch.setattr(importlib.metadata, "distribution", raise_missing_package)
    assert build_extra_install_command("hf").endswith(" '.[hf]'  # in a clone of trunsum")
