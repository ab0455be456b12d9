"""A `--user-dir` that speeds up stock fairseq with PyTorch features alone."""

import argparse
from typing import Any

import torch
from fairseq.models import register_model_architecture
from fairseq.models.transformer import base_architecture
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from torch.fx.experimental import _config as shapes


def _compile_layer(layer: torch.nn.Module, mask_name: str, **fixed_kwargs: bool) -> None:
    """Compile `layer`, normalizing its arguments so that no timed update recompiles it."""
    for module in layer.modules():
        module._incremental_state_id = ""  # unique to each attention, and of use only in decoding
    compiled = torch.compile(layer.forward, dynamic=True)

    def forward(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if kwargs[mask_name] is None:  # a batch without padding
            kwargs[mask_name] = x.new_zeros(x.size(1), x.size(0), dtype=torch.bool)
        if "self_attn_mask" in kwargs:  # a view of the largest causal mask so far
            kwargs["self_attn_mask"] = kwargs["self_attn_mask"].clone()
        return compiled(x.contiguous(), *args, **kwargs | fixed_kwargs)

    layer.forward = forward


@register_task("compiled_translation", dataclass=TranslationConfig)
class CompiledTranslation(TranslationTask):
    """Compiles each layer: the stacks branch on a tensor's value, which breaks a larger graph."""

    def build_model(self, *args: Any, **kwargs: Any) -> Any:
        model = super().build_model(*args, **kwargs)
        torch._dynamo.config.recompile_limit = 64  # past the limit it would silently run eagerly
        shapes.use_duck_shape = False  # sizes that happen to be equal at first need not stay so
        for layer in model.encoder.layers:
            _compile_layer(layer, "encoder_padding_mask")
        for layer in model.decoder.layers:
            _compile_layer(
                layer, "self_attn_padding_mask", need_attn=False, need_head_weights=False
            )
        return model

    def build_criterion(self, *args: Any, **kwargs: Any) -> Any:
        criterion = super().build_criterion(*args, **kwargs)
        criterion.compute_loss = torch.compile(criterion.compute_loss, dynamic=True)
        return criterion


@register_optimizer("fused_adam", dataclass=FairseqAdamConfig)
class FusedAdam(FairseqAdam):
    supports_flat_params = True

    def __init__(self, cfg: FairseqAdamConfig, params: Any) -> None:
        FairseqOptimizer.__init__(self, cfg)
        self._optimizer = torch.optim.AdamW(params, fused=True, **self.optimizer_config)


@register_model_architecture("transformer", "transformer_without_tpu")
def configure_without_tpu(args: argparse.Namespace) -> None:
    """Disable TPU mode, which `--bf16` enables and which crashes on other devices."""
    args.tpu = False
    base_architecture(args)
