"""`--optimizer trunsum_adam` and `trunsum_muon`, which work on flat buffers."""

import ast
import itertools
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq import optim
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.dynamic_loss_scaler import DynamicLossScaler
from omegaconf import II
from torch import Tensor, nn

from trunsum.errors import UserError
from trunsum.kernels.adam import AdamSettings, apply_adam_update
from trunsum.kernels.backend import uses_triton
from trunsum.kernels.muon import apply_muon_update
from trunsum.models.lora import TrainedRows
from trunsum.models.state_dict import Fp32Weights
from trunsum.models.transformer import Transformer
from trunsum.training.device_update import NORM_EPSILON, DeviceUpdate
from trunsum.training.flat import FlatParameters

logger = logging.getLogger(__name__)

MAX_SKIPS_IN_A_ROW = 10


def should_build_optimizer(cfg: Any) -> bool:
    """Return whether `cfg` selects one of trunsum's optimizers and none of fairseq's wrappers."""
    common, distributed = cfg.common, cfg.distributed_training
    return cfg.optimizer._name.startswith("trunsum_") and not (
        common.amp
        or common.memory_efficient_fp16
        or common.memory_efficient_bf16
        or cfg.optimization.use_bmuf
        or distributed.zero_sharding == "os"
        or distributed.ddp_backend == "fully_sharded"
    )


def build_optimizer(cfg: Any, model: nn.Module, criterion: nn.Module) -> "TrunsumAdam":
    """Build the optimizer of fairseq's full config `cfg`, with a loss scaler under --fp16.

    Unlike fairseq's, it passes on the model's embeddings and fp32 weights.
    """
    # Under other tasks Muon also updates the embeddings, and their checkpoints have that layout.
    modules = model.modules() if cfg.task._name == "trunsum" else ()
    optimizer = optim.build_optimizer(
        cfg.optimizer,
        [*model.parameters(), *criterion.parameters()],
        fp32_weights=model.fp32_weights if isinstance(model, Transformer) else None,
        embeddings=[m.weight for m in modules if isinstance(m, nn.Embedding | TrainedRows)],
    )
    # Another task may change the gradients between clipping and the step.
    if cfg.task._name == "trunsum" and uses_triton(optimizer.flat.master.device):
        optimizer.device_update = DeviceUpdate(optimizer.flat)
    if cfg.common.fp16:
        batches = cfg.distributed_training.distributed_world_size * cfg.optimization.update_freq[0]
        optimizer.scaler = DynamicLossScaler(
            init_scale=cfg.common.fp16_init_scale,
            scale_window=cfg.common.fp16_scale_window or max(1, 2**14 // batches),
            tolerance=cfg.common.fp16_scale_tolerance,
            threshold=cfg.common.threshold_loss_scale,
            min_loss_scale=cfg.common.min_loss_scale,
        )
    return optimizer


@dataclass
class TrunsumAdamConfig(FairseqDataclass):
    adam_betas: str = field(default="(0.9, 0.999)", metadata={"help": "Adam's betas"})
    adam_eps: float = field(default=1e-8, metadata={"help": "Adam's epsilon"})
    weight_decay: float = field(default=0.0, metadata={"help": "decoupled weight decay"})
    lr: list[float] = II("optimization.lr")


@register_optimizer("trunsum_adam", dataclass=TrunsumAdamConfig)
class TrunsumAdam(FairseqOptimizer):
    """fairseq's Adam in one pass. It holds the flat buffers, the fp32 weights and the loss scaler.

    fairseq's calls to rescale and clip the gradients only change `grad_factor`, which `step`
    applies. With a `device_update`, `clip_grad_norm` applies the update, and `step` counts it.

    Args:
        cfg: The optimizer's flags.
        params: The trainable parameters.
        fp32_weights: The model's; see `FlatParameters`.
        embeddings: The members of `params` that are embeddings. Adam treats them like the others.
    """

    def __init__(
        self,
        cfg: TrunsumAdamConfig,
        params: Iterable[nn.Parameter],
        fp32_weights: Fp32Weights | None = None,
        embeddings: Iterable[Tensor] = (),
    ) -> None:
        super().__init__(cfg)
        self.flat = FlatParameters(params, fp32_weights)
        self.moments = self.flat.master.new_zeros(2, len(self.flat.master))
        self.scaler: DynamicLossScaler | None = None  # `build_optimizer` sets it under --fp16
        self.device_update: DeviceUpdate | None = None
        self.step_count = self.consecutive_skips = 0
        self.grad_factor = 1.0
        # Learning-rate schedulers expect a torch optimizer. This one only holds the settings.
        self._optimizer = torch.optim.Optimizer(self.flat.parameters, self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "betas": _parse_betas(self.cfg.adam_betas),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }

    def zero_grad(self) -> None:
        self.flat.zero_grad()
        self.grad_factor = 1 / self.scaler.loss_scale if self.scaler else 1.0

    def backward(self, loss: Tensor) -> None:
        (self.scaler.scale(loss) if self.scaler else loss).backward()

    def all_reduce_grads(self, module: Any) -> None:
        """Average over ranks in place. fairseq would copy each gradient to a buffer and back."""
        if hasattr(module, "all_reduce_grads"):  # otherwise there is one rank, or hooks have run
            self.flat.grads.div_(module.world_size)  # first, or a sum in fp16 could overflow
            torch.distributed.all_reduce(self.flat.grads, group=module.process_group)

    def multiply_grads(self, c: float | Tensor) -> None:
        self.grad_factor *= float(c)

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        if self.device_update:
            norm = self.device_update.run(self._update_weights, self._build_settings(), max_norm)
        else:
            norm = float(self.flat.compute_grad_norm()) * self.grad_factor
        if not math.isfinite(norm):
            self._skip_step()
            return torch.zeros(())  # fairseq would treat a non-finite norm as fatal
        self.consecutive_skips = 0
        if max_norm > 0:
            self.grad_factor *= min(1.0, max_norm / (norm + NORM_EPSILON))
        return torch.tensor(norm)

    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        if self.consecutive_skips:
            return
        if not self.device_update:
            self._update_weights(self._build_settings(scale))
        self.step_count += 1
        if self.scaler:
            self.scaler.update()

    def _build_settings(self, scale: float = 1.0) -> AdamSettings:
        """Return the settings of the next update, whose gradient is also divided by `scale`."""
        group = self.param_groups[0]
        return AdamSettings(
            self.step_count + 1,
            group["lr"],
            group["betas"],
            group["eps"],
            group["weight_decay"],
            self.grad_factor / scale,
        )

    def _update_weights(self, settings: AdamSettings) -> None:
        apply_adam_update(
            self.flat.weights, self.flat.master, self.flat.grads, self.moments, settings
        )

    def state_dict(self) -> dict[str, Any]:
        state = {"steps": self.step_count, "moments": self.moments}
        if self.flat.master is not self.flat.weights:
            state["master"] = self.flat.master  # the model has rounded its own copy on loading
        if self.scaler:
            state["scaler"] = dict(vars(self.scaler))  # the keys are fairseq's attribute names
        return state

    def load_state_dict(
        self, state_dict: dict[str, Any], optimizer_overrides: dict[str, Any] | None = None
    ) -> None:
        self.step_count = state_dict["steps"]
        self.moments.copy_(state_dict["moments"])
        if "master" in state_dict:
            self.flat.master.copy_(state_dict["master"])
        if self.scaler:
            vars(self.scaler).update(state_dict.get("scaler", {}))
        self.param_groups[0].update(optimizer_overrides or {})

    def _skip_step(self) -> None:
        self.consecutive_skips += 1
        is_fatal = self.consecutive_skips >= MAX_SKIPS_IN_A_ROW
        detail = ""
        if self.scaler:  # overflow is routine in fp16, until the scale can fall no further
            try:
                self.scaler.check_overflow(math.inf)
            except OverflowError as overflow:
                is_fatal, detail = False, f"; {overflow}"
            except FloatingPointError:
                is_fatal = True
        if is_fatal:
            raise UserError(
                f"the gradient was not finite in {self.consecutive_skips} updates in a row; "
                "resume from the last checkpoint with a lower --lr"
            )
        logger.warning("skipping an update whose gradient is not finite%s", detail)


def _parse_betas(text: str) -> tuple[float, float]:
    try:
        beta1, beta2 = ast.literal_eval(text)
        if 0 <= beta1 < 1 and 0 <= beta2 < 1:
            return beta1, beta2
    except (SyntaxError, TypeError, ValueError):
        pass
    raise UserError(f"--adam-betas takes two numbers under 1, as in '(0.9, 0.98)'; got {text!r}")


@dataclass
class TrunsumMuonConfig(TrunsumAdamConfig):
    muon_momentum: float = field(default=0.95, metadata={"help": "Nesterov momentum for Muon"})


@register_optimizer("trunsum_muon", dataclass=TrunsumMuonConfig)
class TrunsumMuon(TrunsumAdam):
    """Muon for the layers' matrices, and Adam for vectors and `embeddings`.

    Muon (Jordan et al., 2024) replaces a matrix's momentum with the nearest orthogonal matrix, so
    that all singular directions get the same step. Updates are scaled to the size of Adam's, so
    one --lr serves both. An embedding is a table of independent rows, not a linear map.
    """

    def __init__(
        self,
        cfg: TrunsumMuonConfig,
        params: Iterable[nn.Parameter],
        fp32_weights: Fp32Weights | None = None,
        embeddings: Iterable[Tensor] = (),
    ) -> None:
        if not 0 <= cfg.muon_momentum < 1:
            raise UserError(f"--muon-momentum must be from 0 to under 1, got {cfg.muon_momentum}")
        embedding_ids = set(map(id, embeddings))

        def get_matrix_shape(parameter: nn.Parameter) -> tuple[int, ...]:
            """Return () for a parameter that Adam updates."""
            is_matrix = parameter.dim() == 2 and id(parameter) not in embedding_ids
            return tuple(parameter.shape) if is_matrix else ()

        # Adam's parameters come first; then matrices of one shape are adjacent, as one batch.
        super().__init__(cfg, sorted(params, key=get_matrix_shape), fp32_weights)
        self.shape_groups, start = {}, 0
        entries = zip(map(get_matrix_shape, self.flat.parameters), self.flat.sizes, strict=True)
        for shape, members in itertools.groupby(entries, lambda entry: entry[0]):
            sizes = [size for _, size in members]
            self.shape_groups[shape] = slice(start, start := start + sum(sizes)), len(sizes)

    def _update_weights(self, settings: AdamSettings) -> None:
        flat = self.flat
        for shape, (span, matrix_count) in self.shape_groups.items():
            weights, master, grads = flat.weights[span], flat.master[span], flat.grads[span]
            if not shape:
                apply_adam_update(weights, master, grads, self.moments[:, span], settings)
                continue
            weights, master, grads, momentum = (
                _view_matrices(buffer, matrix_count, shape)
                for buffer in (weights, master, grads, self.moments[0, span])
            )
            apply_muon_update(weights, master, grads, momentum, self.cfg.muon_momentum, settings)


def _view_matrices(buffer: Tensor, matrix_count: int, shape: tuple[int, ...]) -> Tensor:
    return buffer.view(matrix_count, -1)[:, : shape[0] * shape[1]].unflatten(1, shape)
