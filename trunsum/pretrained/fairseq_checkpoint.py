"""The flags and weights in a checkpoint of any version of stock fairseq."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from trunsum.errors import UserError
from trunsum.pretrained.torch_file import Placeholder, open_torch_file
from trunsum.serialization.checkpoints import require_checkpoint

_OLD_NORM_NAMES = "self_attn_layer_norm", "final_layer_norm"  # an encoder's `layer_norms`
_UNUSED_WEIGHT_SUFFIXES = ".version", "._float_tensor"


@dataclass(frozen=True)
class FairseqCheckpoint:
    """The parts of a checkpoint that decoding needs.

    Attributes:
        flags: Those of the model and the task that are set, as in {"encoder_attention_heads": 8}.
        weights: In fp32, under the keys of fairseq's last version.
    """

    flags: dict[str, Any]
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raise UserError if `path` is missing, damaged or unsafe, or is not fairseq's."""
        require_checkpoint(path)
        with open_torch_file(path) as (state, read_tensor):
            if "model" not in state or ("args" not in state and "cfg" not in state):
                raise UserError(f"{path} is not a checkpoint of fairseq-train")
            weights = {key: read_tensor(value) for key, value in state["model"].items()}
            return cls(_collect_flags(state), dict(_upgrade_weights(weights)))


def _collect_flags(state: dict[str, Any]) -> dict[str, Any]:
    """Until version 0.10 a checkpoint has `args`, and later ones have groups of flags in `cfg`."""
    if state.get("args") is not None:
        flags = _unwrap_config(state["args"])
    else:
        groups = _unwrap_config(state["cfg"])
        task, model = (_unwrap_config(groups[name]) for name in ("task", "model"))
        flags = _select_set_flags(task) | _select_set_flags(model)
        flags |= {"task": task.get("_name"), "arch": model.get("_name")}
        for side in ("encoder", "decoder"):  # hydra nests these
            nested = _unwrap_config(model.get(side)) or {}
            flags = {f"{side}_{name}": value for name, value in nested.items()} | flags
    return _select_set_flags(flags)


def _select_set_flags(group: dict[str, Any]) -> dict[str, Any]:
    values = {name: _unwrap_config(value) for name, value in group.items()}
    return {name: value for name, value in values.items() if value is not None}


def _unwrap_config(value: Any) -> Any:
    """Return the fields of a Namespace, the content of an omegaconf node, or else `value`."""
    if not (isinstance(value, Placeholder) and isinstance(value.state, dict)):
        return value
    return value.state.get("_content", value.state.get("_val", value.state))


def _upgrade_weights(weights: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for key, weight in weights.items():
        key = key.replace("decoder.embed_out", "decoder.output_projection.weight")
        for index, name in enumerate(_OLD_NORM_NAMES):
            key = key.replace(f"layer_norms.{index}", name)
        if "in_proj_" in key:
            keys = (key.replace("in_proj_", f"{part}_proj.") for part in "qkv")
            yield from zip(keys, weight.float().chunk(3), strict=True)
        elif not key.endswith(_UNUSED_WEIGHT_SUFFIXES):
            yield key, weight.float()
