"""LoRA (Hu et al., 2021): train low-rank updates of frozen matrices, and a few embedding rows.

A projection computes `x @ (W + scale * B @ A).T`. A merged projection, such as q, k and v, has one
A and a block of B for each part, so each part's update has the full rank.

A checkpoint stores W, A and B, so that saving computes nothing and resuming is exact. Everything
else that reads one calls `merge_adapters`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trunsum.kernels.int8 import Int8Matrix, supports_int8
from trunsum.kernels.linear import apply_linear
from trunsum.models.layers import Linear
from trunsum.models.state_dict import EMBEDDING_COPIES, get_fairseq_keys
from trunsum.models.transformer import Transformer

DEFAULT_ALPHA = 32  # with a constant alpha, the best learning rate hardly depends on the rank
_SCALE_KEY = "lora_scale"
_ADAPTER_SUFFIXES = ".lora_a", ".lora_b", _SCALE_KEY
_SCALE_SAMPLE_ROWS = 1024


class FrozenMatrix:
    """Multiplies by `weight`, or by int8 copies of it that are made on first use."""

    def __init__(self, weight: Tensor, int8_forward: bool, int8_backward: bool) -> None:
        self.weight, self.int8_forward, self.int8_backward = weight, int8_forward, int8_backward

    def project(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.int8_forward:
            return self._quantized.multiply(x, bias)
        return apply_linear(x, self.weight, bias)

    def compute_input_gradient(self, grad: Tensor) -> Tensor:
        if self.int8_backward:
            return self._quantized_transpose.multiply(grad)
        return apply_linear(grad, self.weight.T)

    @cached_property
    def _quantized(self) -> Int8Matrix:
        return Int8Matrix(self.weight, balances_columns=True)

    @cached_property
    def _quantized_transpose(self) -> Int8Matrix:
        return Int8Matrix(self.weight.T, balances_columns=True)


class LoraLinear(Linear):
    """A `Linear` with the frozen parameters of `base`, and an update that starts at zero.

    `int8_forward` and `int8_backward` apply only to training in fp32 on a CPU, so validation
    measures the model that is exported.
    """

    def __init__(
        self,
        base: nn.Linear,
        rank: int,
        scale: float,
        int8_forward: bool = False,
        int8_backward: bool = False,
    ) -> None:
        super().__init__(base.in_features, base.out_features, device="meta")
        self.weight, self.bias, self.scale = base.weight, base.bias, scale
        bound = base.in_features**-0.5
        self.lora_a = nn.Parameter(torch.empty(rank, base.in_features).uniform_(-bound, bound))
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, rank))
        self.int8_passes = int8_forward, int8_backward
        self.int8_matrix: FrozenMatrix | None = None

    def forward(self, x: Tensor, add_bias: bool = True) -> Tensor:
        bias = self.bias if add_bias else None
        if self.training and x.is_cpu and x.dtype == torch.float32:
            matrix = self.int8_matrix = self.int8_matrix or FrozenMatrix(
                self.weight, *self.int8_passes
            )
        else:
            matrix = FrozenMatrix(self.weight, False, False)
        return _LoraProjection.apply(x, matrix, bias, self.lora_a, self.lora_b, self.scale)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self.int8_matrix = None  # its copies are of the previous weight
        super()._load_from_state_dict(*arguments)


# With h = scale * x @ A.T and d h = scale * grad @ B:
#   d x = grad @ W + d h @ A,  d A = (d h).T @ x,  d B = grad.T @ h
# Both sums are made in place by `addmm_`, where autograd would need another pass over each.
class _LoraProjection(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        matrix: FrozenMatrix,
        bias: Tensor | None,
        a: Tensor,
        b: Tensor,
        scale: float,
    ) -> Tensor:
        hidden = apply_linear(x, a).mul_(scale)
        ctx.save_for_backward(x, a, b, hidden)
        ctx.matrix, ctx.scale = matrix, scale
        return matrix.project(x, bias).addmm_(hidden, b.T)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, a, b, hidden), grad = ctx.saved_tensors, grads[0].contiguous()
        grad_hidden, grad_x = apply_linear(grad, b.T).mul_(ctx.scale), None
        if ctx.needs_input_grad[0]:
            grad_x = ctx.matrix.compute_input_gradient(grad).addmm_(grad_hidden, a)
        return grad_x, None, None, grad_hidden.T @ x, (hidden.T @ grad).T, None


class TrainedRows(nn.Module):
    """The rows `ids` of a frozen [vocabulary, width] matrix, as a parameter of their own.

    The parameter is the rows divided by `scale`, a power of two near the size of the other rows if
    that is above 1. T5's are about 16, and a learning rate that suits LoRA would not move them.

    Args:
        matrix: The frozen matrix, which `update_matrix` keeps current.
        key: The matrix's key in a state dict.
        ids: The indices of the trained rows.
    """

    ids: Tensor
    index_by_id: Tensor  # [vocabulary]: the index in `ids`, or -1

    def __init__(self, matrix: Tensor, key: str, ids: Sequence[int]) -> None:
        super().__init__()
        self.unregistered, self.key = (matrix,), key  # the matrix has its own module
        self.register_buffer("ids", torch.tensor(ids), persistent=False)
        index_by_id = torch.full((len(matrix),), -1).index_copy(0, self.ids, torch.arange(len(ids)))
        self.register_buffer("index_by_id", index_by_id, persistent=False)
        self.weight = nn.Parameter(self.extract_weight(matrix.data))

    def extract_weight(self, matrix: Tensor) -> Tensor:
        """Set `scale` from the frozen rows of `matrix`, and return the parameter's value for it."""
        frozen_ids = (self.index_by_id.cpu() < 0).nonzero().flatten()[:_SCALE_SAMPLE_ROWS]
        self.scale = 2.0 ** round(math.log2(max(1.0, float(matrix[frozen_ids].float().std()))))
        return matrix[self.ids.to(matrix.device)] / self.scale

    def compute_rows(self) -> tuple[Tensor, Tensor]:
        """Return `ids` and their rows, through which gradients reach the parameter."""
        return self.ids, self.weight * self.scale

    def update_matrix(self, *_hook_arguments: Any) -> None:
        self.unregistered[0].data.index_copy_(0, self.ids, self.weight.detach() * self.scale)

    def replace_embeddings(self, _module: Any, inputs: tuple[Tensor], embedded: Tensor) -> Tensor:
        """The forward hook of the embedding module."""
        indices = self.index_by_id[inputs[0]]
        rows = F.embedding(indices.clamp(min=0), self.weight) * self.scale
        return torch.where(indices[..., None] < 0, embedded, rows)


def add_adapters(
    model: Transformer, rank: int, alpha: float, token_ids: Sequence[int], int8: bool = False
) -> None:
    """Freeze `model` except for its pointer, and add the parameters that LoRA trains.

    Matrices that are already frozen get none.

    Args:
        model: In fp32 on the CPU, with its initial weights.
        rank: The rank of the update of each `Linear` in a layer.
        alpha: Updates are multiplied by `alpha / rank`.
        token_ids: The rows to train in each embedding matrix, including an untied output matrix.
        int8: Whether to multiply by the frozen matrices in int8, where PyTorch can.
    """
    projections = {
        name: module
        for name, module in model.named_modules()
        if ".layers." in name and isinstance(module, Linear) and module.weight.requires_grad
    }
    embeddings = model.embed_tokens, model.embed_target, model.embed_output
    rows_by_embedding = {
        embedding: TrainedRows(embedding.weight, key, token_ids)
        for embedding, key in zip(embeddings, EMBEDDING_COPIES, strict=True)
        if embedding is not None and embedding.weight.requires_grad
    }
    for name, parameter in model.named_parameters():
        parameter.requires_grad &= name.startswith("pointer.")
    int8 = int8 and supports_int8()
    for name, projection in projections.items():
        # The input of fc2 has outliers, which in int8 cause most of flan-t5-base's error.
        passes = int8 and not name.endswith("fc2"), int8
        model.set_submodule(name, LoraLinear(projection, rank, alpha / rank, *passes))
    model.trained_rows = nn.ModuleList(rows_by_embedding.values())
    for embedding, rows in rows_by_embedding.items():
        embedding.register_forward_hook(rows.replace_embeddings)
        model.encoder.register_forward_pre_hook(rows.update_matrix)  # it runs before any logits
    model.register_state_dict_post_hook(_complete_state_dict)


def compute_trained_output_rows(model: nn.Module) -> tuple[Tensor, Tensor] | None:
    """Return the ids and values of the output matrix's trained rows, if it has any."""
    rows = getattr(model, "trained_rows", None)
    return rows[-1].compute_rows() if rows else None


def merge_adapters(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict `state` with any adapters added to their matrices, and removed."""
    merged = {key: value for key, value in state.items() if not key.endswith(_ADAPTER_SUFFIXES)}
    for name in (key.removesuffix(".lora_a") for key in state if key.endswith(".lora_a")):
        keys, a = get_fairseq_keys(f"{name}.weight"), state[f"{name}.lora_a"].float()
        for key, b in zip(keys, state[f"{name}.lora_b"].float().chunk(len(keys)), strict=True):
            merged[key] = torch.addmm(state[key].float(), b, a, alpha=float(state[_SCALE_KEY]))
    return merged


def convert_state_dict(state: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Return what `model` must load to compute the same function as the state dict `state`.

    Unless the adapters of the two match, those of `state` are merged, and `model` keeps its own.
    """
    has_adapters = any(isinstance(module, LoraLinear) for module in model.modules())
    current = _select_adapters(model.state_dict()) if has_adapters else {}
    if _describe_adapters(current) != _describe_adapters(_select_adapters(state)):
        state = merge_adapters(state) | current
    state = {key: value for key, value in state.items() if key != _SCALE_KEY}
    for index, rows in enumerate(getattr(model, "trained_rows", ())):
        state[f"trained_rows.{index}.weight"] = rows.extract_weight(state[rows.key])
    return state


def _complete_state_dict(model: Any, state: dict[str, Tensor], prefix: str, _metadata: Any) -> None:
    """Move the trained rows into their matrices, and add the adapters' scale."""
    for index, rows in enumerate(getattr(model, "trained_rows", ())):
        matrix, weight = state[prefix + rows.key], state.pop(f"{prefix}trained_rows.{index}.weight")
        matrix.data.index_copy_(0, rows.ids.to(matrix.device), weight.to(matrix) * rows.scale)
    if projection := next((m for m in model.modules() if isinstance(m, LoraLinear)), None):
        state[prefix + _SCALE_KEY] = torch.tensor(projection.scale, dtype=torch.float64)


def _select_adapters(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if key.endswith(_ADAPTER_SUFFIXES)}


def _describe_adapters(adapters: Mapping[str, Tensor]) -> dict[str, Any]:
    return {key: float(x) if key == _SCALE_KEY else x.shape for key, x in adapters.items()}
