"""The fairseq model and its flags: `--arch trunsum_tiny`, `_small`, `_base` and `_big`."""

import argparse
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor, nn

from trunsum.errors import UserError
from trunsum.kernels.bias_activation import ACTIVATIONS
from trunsum.kernels.packing import BatchTensors, Packed
from trunsum.kernels.vocabulary_loss import PointerOutput
from trunsum.models.config import (
    ARCHITECTURES,
    SIDES,
    SIZE_FLAGS,
    ModelConfig,
    set_default_flags,
)
from trunsum.models.lora import DEFAULT_ALPHA, compute_trained_output_rows, convert_state_dict
from trunsum.models.pointer import Pointer
from trunsum.models.transformer import Transformer
from trunsum.pretrained.resolve import resolve_model
from trunsum.runtime.flags import parse_positive_int, parse_rate
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import PAD
from trunsum.tokenization.vocabulary import MAX_TOKENS


@register_model("trunsum")
class TrunsumModel(Transformer, BaseFairseqModel):
    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        _add_model_flags(parser)

    @classmethod
    def build_model(cls, args: argparse.Namespace, task: Any) -> Self:
        """With a stock task's separate dictionaries, each embedding serves a token of either."""
        source, target = task.source_dictionary, task.target_dictionary
        config = ModelConfig.from_flags(args, max(len(source), len(target)))
        if config.pointer and source is not target and source != target:
            raise UserError(
                "--copy needs one dictionary: pass --joined-dictionary to fairseq-preprocess"
            )
        if not config.is_t5 or not hasattr(task, "vocabulary"):
            return cls(config)
        # --init-from or a checkpoint has the weights, and drawing random ones takes seconds.
        # Other families still draw them, so that a --seed gives the run that it always has.
        model = cls.allocate(config)
        model.pointer = Pointer(config) if config.pointer else None
        return model

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False, **_: Any
    ) -> Any:
        """Load weights with or without LoRA's adapters. fairseq's other arguments do not apply."""
        return nn.Module.load_state_dict(self, convert_state_dict(state_dict, self), strict, assign)

    def forward(
        self,
        src_tokens: Tensor | None = None,
        src_lengths: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
        packed: BatchTensors | None = None,
        features_only: bool = False,
    ) -> Any:
        """Return features for a `packed` batch, or else padded logits as stock criterions expect.

        Both go through `forward`, because data-parallel wrappers intercept that call.
        """
        if packed is not None:
            return self._forward_packed(packed)
        assert src_tokens is not None and prev_output_tokens is not None
        source, decoder_input = map(Packed.from_padded, (src_tokens, prev_output_tokens))
        memory = self.encode(source)
        features = memory.new_zeros(*prev_output_tokens.shape, self.config.width)
        features[prev_output_tokens != PAD] = self.decode(source, memory, decoder_input)
        if features_only:
            return features, {"attn": [None]}
        logits = self.compute_logits(features)
        if trained_rows := compute_trained_output_rows(self):  # add zero, for its gradient
            ids, rows = trained_rows
            logits = logits.index_add(-1, ids, features @ (rows - rows.detach()).T)
        if self.pointer:
            logits = self.pointer.compute_log_probs(
                self.pointer.encode_source(source, memory),
                features,
                logits,
                prev_output_tokens[:, None],
            )
        return logits, {"attn": [None]}

    def _forward_packed(self, batch: BatchTensors) -> tuple[Tensor, PointerOutput | None]:
        memory = self.encode(batch.source)
        features = self.decode(batch.source, memory, batch.decoder_input)
        if not self.pointer:
            return features, None
        source = self.pointer.encode_source(batch.source, memory)
        return features, self.pointer(source, features, batch.decoder_input, batch.targets)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)

    def max_positions(self) -> tuple[int, int]:
        return self.config.encoder.max_positions, self.config.decoder.max_positions

    def train(self, mode: bool = True) -> Self:
        """fairseq calls this at every step, and a GPU would idle while it visits each module."""
        return self if mode == self.training else super().train(mode)

    def set_num_updates(self, num_updates: int) -> None:
        """Do nothing: no module needs the count, and fairseq would visit all at every step."""


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add trunsum's flags, and those of fairseq's `transformer` that it supports."""
    add = parser.add_argument
    for side in SIDES:
        for name in SIZE_FLAGS:
            add(f"--{side}-{name.replace('_', '-')}", type=parse_positive_int, metavar="N")
        add(f"--{side}-normalize-before", action=argparse.BooleanOptionalAction, help="pre-norm")
        add(f"--{side}-learned-pos", action="store_true", help="learn the position embeddings")
    add("--activation-fn", choices=list(ACTIVATIONS))
    add("--dropout", type=parse_rate)
    add("--attention-dropout", type=parse_rate)
    add("--activation-dropout", "--relu-dropout", type=parse_rate)
    add("--no-token-positional-embeddings", action="store_true")
    add("--no-scale-embedding", action="store_true")
    add("--layernorm-embedding", action="store_true")
    add("--copy", action="store_true", help="add a pointer that copies source tokens")
    add("--lexicon", metavar="FILE", help="add a pointer that translates them with this lexicon")
    add(
        "--no-pointer-history",
        dest="pointer_history",
        action="store_false",
        default=True,
        help="do not bias a new pointer toward continuing the span that it is copying",
    )
    add("--init-from", metavar="MODEL", help="start from a model directory, which overrides --arch")
    add("--freeze-embeddings", action="store_true", help="freeze token and position embeddings")
    for side in SIDES:
        add(f"--freeze-{side}-layers", type=parse_positive_int, metavar="N", help="the lowest N")
    add("--lora-rank", type=parse_positive_int, metavar="R", help="fine-tune with LoRA")
    add("--lora-alpha", type=parse_positive_int, metavar="A", help=f"default: {DEFAULT_ALPHA}")
    add("--lora-int8", action=argparse.BooleanOptionalAction, help="on a CPU, multiply in int8")
    add("--share-all-embeddings", action="store_true", help="always on")
    add("--share-decoder-input-output-embed", action="store_true", help="always on")


def _resolve_model_flags(architecture: str, args: argparse.Namespace) -> None:
    """The architecture function, which fairseq calls after parsing and on a checkpoint's flags."""
    # A checkpoint's flags already have `init_architecture`, so the directory need not exist.
    if getattr(args, "init_from", None) and not hasattr(args, "init_architecture"):
        _inherit_flags(args)
    set_default_flags(architecture, args)


def _inherit_flags(args: argparse.Namespace) -> None:
    """Set the flags that the model in --init-from determines, and reject conflicting values."""
    if (path := resolve_model(args.init_from)) != Path(args.init_from):
        args.init_from = str(path)
    base_model = ModelDirectory.read(path)
    config = base_model.config
    if getattr(args, "fp16", False) or getattr(args, "memory_efficient_fp16", False):
        config.check_precision("fp16")
    for name, value in _convert_to_flags(config).items():
        if getattr(args, name, None) not in (None, value):
            raise UserError(
                f"{args.init_from} has its own --{name.replace('_', '-')}, {value}; "
                "leave that flag out"
            )
        setattr(args, name, value)
    if getattr(args, "dropout", None) is None:
        args.dropout = config.dropout
    if config.pointer and not getattr(args, "lexicon", None):
        args.copy = True
    if config.pointer:
        args.pointer_history = config.pointer_history
    for stack, side in ((config.encoder, "source"), (config.decoder, "target")):
        if stack.has_position_weights:
            limit = getattr(args, f"max_{side}_positions", None)
            if limit and limit > stack.max_positions:
                raise UserError(
                    f"--max-{side}-positions {limit} is more than the {stack.max_positions} "
                    f"that {args.init_from} has"
                )
            setattr(args, f"max_{side}_positions", limit or min(MAX_TOKENS, stack.max_positions))
    args.init_architecture = json.dumps(config.to_dict())
    args.init_checksum = base_model.compute_checksum()


def _convert_to_flags(config: ModelConfig) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "activation_fn": config.activation,
        "no_scale_embedding": not config.scale_embedding,
        "layernorm_embedding": config.layernorm_embedding,
        "no_token_positional_embeddings": config.encoder.positions == "none",
    }
    for side, stack in (("encoder", config.encoder), ("decoder", config.decoder)):
        sizes = stack.layers, config.width, stack.ffn_width, stack.heads
        flags |= {f"{side}_{name}": size for name, size in zip(SIZE_FLAGS, sizes, strict=True)}
        flags[f"{side}_normalize_before"] = stack.pre_norm
        flags[f"{side}_learned_pos"] = stack.has_position_weights
    return flags


for _name in ARCHITECTURES:
    register_model_architecture("trunsum", _name)(partial(_resolve_model_flags, _name))
