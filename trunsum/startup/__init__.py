"""The start-up hook, which makes fairseq importable on Python 3.14 and 3.15 and on torch 2.16.

fairseq's commands import it before they parse --user-dir, so `trunsum.plugin.patches` runs too
late for these fixes. setup.py installs this directory as the top-level package `trunsum_startup`,
and trunsum_startup.pth makes every interpreter call `install_import_hook` as it starts. So this
module must not import trunsum or anything slow. It has no effect until fairseq is imported.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, NoneType, UnionType


def install_import_hook() -> None:
    """Make later imports of the modules in `_LOADERS` use those loaders."""
    sys.meta_path.insert(0, _FairseqFinder())


def reject_windows() -> None:
    """On Windows, exit one of trunsum's commands with one line, and fail any other import."""
    if sys.platform == "win32":
        message = "trunsum does not support Windows; use WSL 2"
        is_command = os.path.basename(sys.argv[0]).startswith("trunsum")  # noqa: PTH119
        raise SystemExit(message) if is_command else ImportError(message)


def limit_spin_wait() -> None:
    """Make idle OpenMP threads sleep, unless the user has chosen a policy.

    By default they spin for milliseconds at every barrier. Beside one other busy process, that
    starves the thread that they wait for, and training slows about 60 times. OpenMP reads this
    variable when torch is imported.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


class _FairseqFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in ("fairseq", "fairseq_cli"):  # the commands import torch before fairseq
            limit_spin_wait()
        if name in _LOADERS and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _LOADERS[name](name, spec.origin)
            return spec
        return None


class _RemovedAttributesLoader(SourceFileLoader):
    """Defines the attributes that fairseq needs and that newer Python and torch have removed."""

    def exec_module(self, module: ModuleType) -> None:
        """Define them only during the import, so that other code sees unmodified libraries."""
        import dataclasses

        import torch

        substitutes = {
            (dataclasses, "_MISSING_TYPE"): type(dataclasses.MISSING),
            # The five functions that fairseq decorates with it run uncompiled.
            (torch.jit, "script"): lambda function: function,
        }
        missing = [(owner, name) for owner, name in substitutes if not hasattr(owner, name)]
        for owner, name in missing:
            setattr(owner, name, substitutes[owner, name])
        try:
            super().exec_module(module)
        finally:
            for owner, name in missing:
                delattr(owner, name)


class _UnionTypeLoader(SourceFileLoader):
    """fairseq detects `Optional[T]` by its repr, which is `T | None` since Python 3.14."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        original = module.interpret_dc_type

        def interpret_dc_type(field_type: object) -> object:
            if isinstance(field_type, UnionType) and NoneType in field_type.__args__:
                return field_type.__args__[0]
            return original(field_type)

        vars(module)["interpret_dc_type"] = interpret_dc_type


_LOADERS = {"fairseq": _RemovedAttributesLoader, "fairseq.dataclass.utils": _UnionTypeLoader}
