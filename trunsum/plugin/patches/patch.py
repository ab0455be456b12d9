"""The mechanism that wraps a function of fairseq's, and the conditions that limit a wrapper."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fairseq.trainer import Trainer

from trunsum.models.config import ARCHITECTURES

Wrapper = Callable[..., Any]  # receives the original function, then the arguments of the call


@dataclass(frozen=True)
class Patch:
    """A replacement for the function `owner.attribute`.

    Attributes:
        owner: The module or class that holds the function.
        attribute: The function's name.
        wrapper: The replacement.
        condition: Receives the arguments of each call, and returns whether to use `wrapper`
            instead of the original. None means always.
    """

    owner: Any
    attribute: str
    wrapper: Wrapper
    condition: Callable[..., bool] | None = None

    def install(self) -> None:
        """Replace the function. The original remains available as its `__wrapped__`."""
        original = getattr(self.owner, self.attribute)

        @functools.wraps(original)
        def dispatch_call(*args: Any, **kwargs: Any) -> Any:
            if self.condition is None or self.condition(*args, **kwargs):
                return self.wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        setattr(self.owner, self.attribute, dispatch_call)


def is_trunsum_config(cfg: Any, *_: Any, **__: Any) -> bool:
    """Return whether fairseq's root configuration `cfg` selects --task trunsum."""
    return getattr(cfg.task, "_name", None) == "trunsum"


def is_trunsum_trainer(trainer: Trainer, *_: Any, **__: Any) -> bool:
    """Return whether `trainer` runs --task trunsum."""
    return is_trunsum_config(trainer.cfg)


def uses_trunsum(cfg: Any) -> bool:
    """Return whether the root configuration `cfg` selects trunsum's task or architecture."""
    return is_trunsum_config(cfg) or getattr(cfg.model, "_name", None) in ARCHITECTURES


@contextmanager
def wrap_globals(module_globals: dict[str, Any], **wrappers: Wrapper) -> Iterator[None]:
    """Wrap functions of a command's module, by name, for the duration of the block.

    `Patch` cannot do this, because the module has no fixed name: under `python -m` and
    `torchrun -m` it is `__main__`.
    """
    originals = {name: module_globals[name] for name in wrappers}
    for name, wrapper in wrappers.items():
        module_globals[name] = functools.partial(wrapper, originals[name])
    try:
        yield
    finally:
        module_globals.update(originals)
