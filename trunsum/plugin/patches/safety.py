"""Loading untrusted checkpoints.

fairseq would let one run code in three ways: by unpickling, by naming a component that passes its
flags to `eval`, and through two flags of the stock transformer.
"""

import argparse
import ast
import re
from functools import partial
from typing import Any

from fairseq.models import ARCH_MODEL_NAME_REGISTRY

import trunsum
from trunsum.errors import UserError
from trunsum.plugin.arguments import Command, detect_command
from trunsum.serialization.checkpoints import allow_checkpoint_loading, read_checkpoint

# Component -> the flag that selects it, and a pattern of the types that never call `eval`.
_SAFE_COMPONENTS = {
    "task": ("task", "trunsum"),
    "model": ("arch", "trunsum|transformer"),
    "criterion": ("criterion", "trunsum_loss|(label_smoothed_)?cross_entropy"),
}
_should_check_components = False


def record_command(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Enable the check of components for every command of --task trunsum except training.

    Training builds its components from its own flags. The other commands build those that the
    checkpoint names.
    """
    global _should_check_components
    result = original(*args, **kwargs)
    parsed_args = result[0] if isinstance(result, tuple) else result  # a tuple with `parse_known`
    _should_check_components = (
        getattr(parsed_args, "task", None) == "trunsum"
        and detect_command(parsed_args) is not Command.TRAIN
    )
    return result


def propagate_component_check(original: Any, cfg: Any, main: Any, **kwargs: Any) -> None:
    """Enable the check in the ranks that fairseq spawns too, since they parse no flags."""
    if _should_check_components:
        main = partial(_run_with_component_check, main)
    return original(cfg, main, **kwargs)


def load_checkpoint_safely(original: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    """Load a checkpoint with `weights_only`, which by default refuses its `argparse.Namespace`.

    Without this patch no checkpoint loads on torch 2.6 or later.
    """
    if _should_check_components:
        _check_components(path)
    with allow_checkpoint_loading(path):
        return original(path, *args, **kwargs)


def parse_literal(original: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Parse a string `value` as a Python literal, so that `original` never passes it to `eval`.

    The stock transformer reads two of its flags through the patched functions.
    """
    while isinstance(value, str):
        value = ast.literal_eval(value)
    return original(value, *args, **kwargs)


def _run_with_component_check(main: Any, cfg: Any, **kwargs: Any) -> None:
    global _should_check_components
    trunsum.register()
    _should_check_components = True
    return main(cfg, **kwargs)


def _check_components(path: str) -> None:
    """Raise UserError unless the checkpoint's task, model and criterion are known to be safe."""
    state = read_checkpoint(path)
    for component, (flag, safe_pattern) in _SAFE_COMPONENTS.items():
        # fairseq prefers the legacy `args` to `cfg`, so with `args` the component is unknown.
        config = state["cfg"].get(component) if state.get("args") is None else None
        config = vars(config) if isinstance(config, argparse.Namespace) else config or {}
        names = {str(config[key]) for key in ("_name", flag) if config.get(key)} or {"unknown"}
        for name in names:
            type_name = ARCH_MODEL_NAME_REGISTRY.get(name, name) if component == "model" else name
            if not re.fullmatch(safe_pattern, type_name):
                raise UserError(
                    f"{path} is not safe to load for --task trunsum: its {component} is {name}"
                )
