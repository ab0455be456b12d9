"""State dicts with stock fairseq's keys and shapes, and with fp32 weights in half precision."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from trunsum.errors import UserError
from trunsum.models.config import ModelConfig

EMBEDDING = "embed_tokens.weight"
TARGET_EMBEDDING = "decoder.embed_tokens.weight"
OUTPUT_PROJECTION = "decoder.output_projection.weight"
EMBEDDING_COPIES = "encoder.embed_tokens.weight", TARGET_EMBEDDING, OUTPUT_PROJECTION
VERSIONS = ("encoder.version", "decoder.version")
MERGED_PROJECTIONS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "kv_proj": ("k_proj", "v_proj")}


@dataclass
class Fp32Weights:
    """The unrounded values of a half-precision model's parameters, which its state dict saves.

    Attributes:
        loaded: The values that were loaded. fairseq casts the model before it builds the
            optimizer, which takes its initial fp32 weights from here. Frozen parameters stay here.
        master: Views of the fp32 weights that the optimizer updates.
    """

    loaded: dict[nn.Parameter, Tensor] = field(default_factory=dict)
    master: dict[nn.Parameter, Tensor] = field(default_factory=dict)

    def get_weight(self, parameter: nn.Parameter, default: Tensor) -> Tensor:
        return (self.master if parameter.requires_grad else self.loaded).get(parameter, default)


def get_embedding_keys(config: ModelConfig) -> tuple[str, ...]:
    """Return the keys that hold the shared embedding. A model directory stores only the first."""
    return tuple(compress(EMBEDDING_COPIES, (True, config.tie_target, config.tie_output)))


def register_state_dict_hooks(model: nn.Module) -> None:
    """Convert the state dicts of `model`, which must have `config` and `fp32_weights`."""
    model.register_state_dict_post_hook(_convert_to_fairseq)
    model.register_load_state_dict_pre_hook(_convert_from_fairseq)


def _convert_to_fairseq(model: Any, state: dict[str, Tensor], prefix: str, _metadata: Any) -> None:
    for name, parameter in model.named_parameters():
        weight = model.fp32_weights.get_weight(parameter, default=state.pop(prefix + name))
        if name == EMBEDDING:
            state.update({prefix + key: weight for key in get_embedding_keys(model.config)})
        else:
            keys = get_fairseq_keys(prefix + name)
            state.update(zip(keys, weight.chunk(len(keys)), strict=True))
    state.update({prefix + key: torch.tensor([3.0]) for key in VERSIONS})


def _convert_from_fairseq(model: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in VERSIONS:
        state.pop(prefix + key, None)
    embedding_keys = get_embedding_keys(model.config)
    copies = [state.pop(prefix + key) for key in embedding_keys if prefix + key in state]
    if copies:
        if any(not copy.is_set_to(copies[0]) and not copy.equal(copies[0]) for copy in copies):
            raise UserError("these weights were trained without --share-all-embeddings")
        state[prefix + EMBEDDING] = copies[0]
    model.fp32_weights.loaded.clear()
    for name, parameter in model.named_parameters():
        keys = get_fairseq_keys(prefix + name)
        if all(key in state for key in keys):
            parts = [state.pop(key) for key in keys]
            state[prefix + name] = torch.cat(parts) if len(parts) > 1 else parts[0]
        if parameter.element_size() < 4 and prefix + name in state:
            model.fp32_weights.loaded[parameter] = state[prefix + name]


def get_fairseq_keys(name: str) -> tuple[str, ...]:
    """Return the keys under which fairseq stores the parameter `name`."""
    for merged_name, part_names in MERGED_PROJECTIONS.items():
        if name.endswith((f".{merged_name}.weight", f".{merged_name}.bias")):
            return tuple(name.replace(merged_name, part_name) for part_name in part_names)
    name = name.replace("embed_target.weight", TARGET_EMBEDDING)
    return (name.replace("embed_output.weight", OUTPUT_PROJECTION),)
