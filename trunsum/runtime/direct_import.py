"""Import single modules of nltk and rouge-score without running `nltk/__init__.py`.

That file imports all of nltk, and SciPy and scikit-learn if they are installed, which takes
several times as long as scoring a test set. The stemmers and ROUGE's matching use none of them.
"""

import builtins
import importlib
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGES = ("nltk", "rouge_score")


def import_directly(name: str) -> ModuleType:
    """Return a private copy of the module `name`, such as "nltk.stem.porter".

    `sys.modules` gets no entry for it, so an ordinary `import nltk` elsewhere is unaffected.
    """
    try:
        return _load_module(name)
    except Exception:  # a release of the package whose modules depend on its `__init__`
        return importlib.import_module(name)


@cache
def _load_module(name: str) -> ModuleType:
    package, *parts = name.split(".")
    package_spec = find_spec(package)
    if package_spec is None or package_spec.origin is None:
        raise ModuleNotFoundError(f"no module named {package!r}", name=package)
    path = Path(package_spec.origin).parent.joinpath(*parts)
    source_path = path.with_name(f"{path.name}.py")
    spec = spec_from_file_location(name, source_path) if source_path.is_file() else None
    if spec is None or spec.loader is None:
        # A package, or a name that only its `__init__` defines, such as `nltk.corpus.stopwords`.
        namespace = ModuleType(name)
        vars(namespace)["__getattr__"] = lambda child: _load_module(f"{name}.{child}")
        return namespace
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_dependency}
    spec.loader.exec_module(module)
    return module


def _import_dependency(
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """Act as `__import__` inside the private copies."""
    package = name.partition(".")[0]
    if package in _PACKAGES:
        return _load_module(name if fromlist else package)
    return builtins.__import__(name, globals, locals, fromlist or (), level)
