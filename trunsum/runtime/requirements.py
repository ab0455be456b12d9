"""trunsum's declared dependencies: importing optional ones, and the commands that install them."""

import importlib.util
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from trunsum.errors import UserError

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, which trunsum's optional-dependency group `extra` provides.

    Raises:
        UserError: The import failed. The message gives the command that installs `extra`.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{error}; {format_install_hint(extra)}") from error


def format_install_hint(extra: str) -> str:
    """Return the part of an error message that says how to install `extra`, or why it cannot be."""
    if reason := get_extra_unavailable_reason(extra):
        return f"trunsum[{extra}] needs another environment: {reason}"
    return f"add the libraries of trunsum[{extra}] with: {build_extra_install_command(extra)}"


def get_extra_unavailable_reason(extra: str) -> str | None:
    """Return why `extra` cannot be installed in this environment, or None if it can."""
    from packaging.requirements import Requirement

    for requirement in map(Requirement, PackageMetadata.read().extras.get(extra, [])):
        if requirement.marker and not requirement.marker.evaluate():
            return f"{requirement.name} has builds only for {requirement.marker}"
    return None


def build_extra_install_command(extra: str) -> str:
    """Return the shell command that installs the libraries of `extra`.

    It names the libraries and not trunsum, because anyone could register that name on an index.
    """
    if requirements := PackageMetadata.read().extras.get(extra):
        return build_pip_command("install", *requirements)
    return f"{build_pip_command('install', f'.[{extra}]')}  # in a clone of trunsum"


def build_pip_command(action: str, *arguments: str) -> str:
    """Return a shell command for this interpreter, whichever environment the user has activated.

    It uses uv if pip is absent, as it is from the environments that uv creates.
    """
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", action, *arguments])
    return shlex.join(["uv", "pip", action, "--python", sys.executable, *arguments])


@dataclass(frozen=True)
class PackageMetadata:
    """trunsum's version and requirement strings, such as "numpy>=2"."""

    version: str
    required: list[str]
    extras: dict[str, list[str]]

    @classmethod
    def read(cls) -> Self:
        """Prefer a clone's pyproject.toml, because an editable install's metadata goes stale."""
        import importlib.metadata
        import tomllib

        if PYPROJECT.is_file():
            project = tomllib.loads(PYPROJECT.read_text("utf-8")).get("project", {})
            if project.get("name") == "trunsum":
                extras = project["optional-dependencies"]
                return cls(project["version"], project["dependencies"], extras)
        try:
            distribution = importlib.metadata.distribution("trunsum")
        except importlib.metadata.PackageNotFoundError:  # an uninstalled copy, used as --user-dir
            return cls("unknown", [], {})
        metadata = cls(distribution.version, [], {})
        for requirement in distribution.requires or []:
            if match := re.fullmatch(r"(.+?)(?:;| and) extra == ['\"](.+)['\"]", requirement):
                metadata.extras.setdefault(match[2], []).append(match[1])
            else:
                metadata.required.append(requirement)
        return metadata
