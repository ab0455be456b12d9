"""Checks of the installed libraries against trunsum's requirements."""

import importlib
import importlib.metadata
import platform
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

import trunsum
from trunsum.doctor.finding import Finding
from trunsum.runtime.requirements import (
    PackageMetadata,
    build_extra_install_command,
    build_pip_command,
    get_extra_unavailable_reason,
)

# These contain compiled code, which can be installed and still fail to load.
COMPILED_LIBRARIES = ("numpy", "torch", "ctranslate2", "sentencepiece", "safetensors")
FAIRSEQ = "fairseq-fixed"
DEVELOPER_EXTRAS = ("bench", "dev")


def check_versions() -> Iterator[Finding]:
    metadata = PackageMetadata.read()
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("Python", f"{platform.python_version()} on {system}, {sys.executable}")
    yield Finding("trunsum", f"{metadata.version}, {Path(trunsum.__file__).parent}")
    required = {Requirement(specifier).name: specifier for specifier in metadata.required}
    for name in COMPILED_LIBRARIES:
        yield _check_requirement(required.pop(name, name)) or _check_import(name)
    yield (
        _check_import("triton")
        if _get_installed_version("triton")
        else Finding("triton", "not installed")
    )
    yield _check_fairseq(required.pop(FAIRSEQ, FAIRSEQ))
    yield from filter(None, map(_check_requirement, required.values()))


def check_extras() -> Iterator[Finding]:
    for extra, specifiers in PackageMetadata.read().extras.items():
        if extra in DEVELOPER_EXTRAS:
            continue
        if reason := get_extra_unavailable_reason(extra):
            yield Finding(extra, f"unavailable: {reason}")
        elif any(map(_check_requirement, specifiers)):
            yield Finding(extra, f"missing; add it with: {build_extra_install_command(extra)}")
        else:
            names = (Requirement(specifier).name for specifier in specifiers)
            yield Finding(
                extra, ", ".join(f"{name} {_get_installed_version(name)}" for name in names)
            )


def _check_fairseq(requirement: str) -> Finding:
    if official_version := _get_installed_version("fairseq"):  # both install to one directory
        uninstall_command = build_pip_command("uninstall", "fairseq", FAIRSEQ)
        remedy = f"{uninstall_command} && {build_pip_command('install', requirement)}"
        return Finding(
            "fairseq", f"{official_version} is installed, where {FAIRSEQ} belongs: {remedy}", True
        )
    if fault := _check_requirement(requirement):
        return fault
    try:
        with warnings.catch_warnings(action="ignore"):  # fairseq's deprecation warnings
            importlib.import_module("fairseq.data.data_utils_fast")  # a compiled extension
            trunsum.register()
    except Exception as error:
        return Finding.from_error(FAIRSEQ, error)
    return Finding(FAIRSEQ, str(_get_installed_version(FAIRSEQ)))


def _check_import(name: str) -> Finding:
    try:
        return Finding(name, importlib.import_module(name).__version__)
    except Exception as error:
        return Finding.from_error(name, error)


def _check_requirement(specifier: str) -> Finding | None:
    """Return a fault if `specifier`, such as "torch>=2.6", applies and is not satisfied."""
    requirement = Requirement(specifier)
    if requirement.marker and not requirement.marker.evaluate():
        return None
    installed_version = _get_installed_version(requirement.name)
    if installed_version and requirement.specifier.contains(installed_version, prereleases=True):
        return None
    state = f"{installed_version} is not supported" if installed_version else "not installed"
    return Finding(requirement.name, f"{state}: {build_pip_command('install', specifier)}", True)


def _get_installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
