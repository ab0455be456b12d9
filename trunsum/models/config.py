"""A model's hyperparameters, and their stored forms: JSON and checkpoint flags. No torch here."""

import argparse
import json
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from trunsum.errors import UserError
from trunsum.io.stored import check_keys
from trunsum.tokenization.special_tokens import EOS
from trunsum.tokenization.vocabulary import MAX_TOKENS

# layers, width, feed-forward width, heads
ARCHITECTURES = {
    "trunsum_tiny": (2, 128, 512, 4),
    "trunsum_small": (3, 256, 1024, 4),
    "trunsum_base": (6, 512, 2048, 8),
    "trunsum_big": (6, 1024, 4096, 16),
}
SIDES = "encoder", "decoder"
SIZE_FLAGS = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
MASKED_TOKEN_BIAS = -100.0  # the output bias of a token that an imported model cannot generate

_REQUIRED_KEYS = (
    "vocab_size",
    "width",
    "encoder",
    "decoder",
    "activation",
    "scale_embedding",
    "layernorm_embedding",
    "dropout",
    "attention_dropout",
    "activation_dropout",
    "pointer",
)
_OPTIONAL_KEYS = "start_token", "output_bias", "norm_eps"
# Stored only if they differ from their defaults, so that older versions can read other models.
_VARIANT_KEYS = (
    "rms_norm",
    "linear_bias",
    "gated_activation",
    "head_width",
    "scale_attention",
    "tie_target",
    "tie_output",
    "scale_output",
    "pointer_history",
)
_STACK_VARIANT_KEYS = "position_buckets", "max_distance"


@dataclass(frozen=True)
class StackConfig:
    """The hyperparameters of the encoder or the decoder."""

    layers: int
    ffn_width: int
    heads: int
    pre_norm: bool
    # "fixed" embeddings are stored, but never trained. "relative" is T5's attention bias.
    positions: Literal["sinusoidal", "learned", "fixed", "relative", "none"]
    max_positions: int
    doubled_layers: tuple[int, ...] = ()  # indices of layers with a middle feed-forward, as in swcm
    position_buckets: int = 0  # of relative positions
    max_distance: int = 0  # the distance from which all relative positions share a bucket

    @property
    def has_position_weights(self) -> bool:
        return self.positions in ("learned", "fixed")

    def to_dict(self) -> dict[str, Any]:
        return {
            "layers": self.layers,
            "ffn_width": self.ffn_width,
            "heads": self.heads,
            "pre_norm": self.pre_norm,
            "positions": self.positions,
            "max_positions": self.max_positions,
            "doubled_layers": list(self.doubled_layers),
            **_get_changed_fields(self, _STACK_VARIANT_KEYS),
        }

    @classmethod
    def from_dict(cls, stored: object, location: str) -> Self:
        """Invert `to_dict`. Raise UserError, naming `location`, for a missing or unknown key."""
        required = "layers", "ffn_width", "heads", "pre_norm", "positions", "max_positions"
        fields = check_keys(stored, location, required, ["doubled_layers", *_STACK_VARIANT_KEYS])
        return cls(
            layers=fields["layers"],
            ffn_width=fields["ffn_width"],
            heads=fields["heads"],
            pre_norm=fields["pre_norm"],
            positions=fields["positions"],
            max_positions=fields["max_positions"],
            doubled_layers=tuple(fields.get("doubled_layers", ())),
            **{key: fields[key] for key in _STACK_VARIANT_KEYS if key in fields},
        )


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    width: int
    encoder: StackConfig
    decoder: StackConfig
    activation: str
    scale_embedding: bool
    layernorm_embedding: bool
    dropout: float
    attention_dropout: float
    activation_dropout: float
    pointer: bool
    pointer_history: bool = False  # whether the pointer sees which tokens it has copied
    # Only imported models have other values than these defaults.
    start_token: int = EOS  # the decoder's first input
    output_bias: bool = False
    norm_eps: float = 1e-5
    rms_norm: bool = False  # RMSNorm instead of LayerNorm
    linear_bias: bool = True  # whether the layers' projections have biases
    gated_activation: bool = False  # fc1 has twice the rows: the activated half scales the other
    head_width: int | None = None  # by default, the width divided by the heads
    scale_attention: bool = True  # whether scores are divided by sqrt(head width)
    tie_target: bool = True  # whether the decoder embeds its input with the encoder's matrix
    tie_output: bool = True  # whether the output projection is the embedding matrix
    scale_output: bool = False  # whether the decoder's output is divided by sqrt(width)

    @property
    def is_t5(self) -> bool:
        return self.encoder.positions == "relative"

    @property
    def supports_fp16(self) -> bool:
        """False for T5, which was pre-trained in bf16: its residual stream overflows fp16."""
        return not self.is_t5

    def check_precision(self, precision: str) -> None:
        """Raise a UserError if the model cannot run in `precision`, such as "fp16"."""
        if precision == "fp16" and not self.supports_fp16:
            raise UserError("a T5 model overflows in fp16; use bf16 or fp32")

    def get_head_width(self, stack: StackConfig) -> int:
        return self.head_width or self.width // stack.heads

    def copy_without_dropout(self) -> Self:
        return replace(self, dropout=0.0, attention_dropout=0.0, activation_dropout=0.0)

    def to_dict(self) -> dict[str, Any]:
        """Return "model" of config.json, which is also a checkpoint's `init_architecture`."""
        return {
            "vocab_size": self.vocab_size,
            "width": self.width,
            "encoder": self.encoder.to_dict(),
            "decoder": self.decoder.to_dict(),
            "activation": self.activation,
            "scale_embedding": self.scale_embedding,
            "layernorm_embedding": self.layernorm_embedding,
            "dropout": self.dropout,
            "attention_dropout": self.attention_dropout,
            "activation_dropout": self.activation_dropout,
            "pointer": self.pointer,
            "start_token": self.start_token,
            "output_bias": self.output_bias,
            "norm_eps": self.norm_eps,
            **_get_changed_fields(self, _VARIANT_KEYS),
        }

    @classmethod
    def from_dict(cls, stored: object, location: str) -> Self:
        """Invert `to_dict`.

        Args:
            stored: The value read from the file.
            location: The start of an error message, such as "model/config.json: model".

        Raises:
            UserError: A key is missing or unknown.
        """
        fields = check_keys(stored, location, _REQUIRED_KEYS, _OPTIONAL_KEYS + _VARIANT_KEYS)
        return cls(
            vocab_size=fields["vocab_size"],
            width=fields["width"],
            encoder=StackConfig.from_dict(fields["encoder"], f"{location}.encoder"),
            decoder=StackConfig.from_dict(fields["decoder"], f"{location}.decoder"),
            activation=fields["activation"],
            scale_embedding=fields["scale_embedding"],
            layernorm_embedding=fields["layernorm_embedding"],
            dropout=fields["dropout"],
            attention_dropout=fields["attention_dropout"],
            activation_dropout=fields["activation_dropout"],
            pointer=fields["pointer"],
            **{key: fields[key] for key in _OPTIONAL_KEYS + _VARIANT_KEYS if key in fields},
        )

    @classmethod
    def from_flags(cls, args: argparse.Namespace, vocab_size: int) -> Self:
        """Convert the model flags of fairseq-train, which are also what a checkpoint stores.

        Args:
            args: The flags, after `set_default_flags`.
            vocab_size: The number of ids.

        Raises:
            UserError: The widths or the head counts are inconsistent.
        """
        if args.decoder_embed_dim != args.encoder_embed_dim:
            raise UserError(
                "--decoder-embed-dim must equal --encoder-embed-dim: they share weights"
            )
        has_pointer = args.copy or args.lexicon is not None
        config = cls(
            vocab_size=vocab_size,
            width=args.encoder_embed_dim,
            encoder=_parse_stack_flags(vars(args), "encoder", args.max_source_positions),
            decoder=_parse_stack_flags(vars(args), "decoder", args.max_target_positions),
            activation=args.activation_fn,
            scale_embedding=not args.no_scale_embedding,
            layernorm_embedding=args.layernorm_embedding,
            dropout=args.dropout,
            attention_dropout=args.attention_dropout,
            activation_dropout=args.activation_dropout,
            pointer=has_pointer,
            # The checkpoints of version 0.1.0 lack this flag.
            pointer_history=has_pointer and getattr(args, "pointer_history", False),
        )
        # Flags cannot express every architecture, so a checkpoint stores that of --init-from.
        stored = getattr(args, "init_architecture", None)
        if not stored:
            return config
        return config._inherit_architecture(cls.from_dict(json.loads(stored), "init_architecture"))

    def _inherit_architecture(self, base: Self) -> Self:
        """Return `base` with this config's vocabulary, dropout, pointer and any higher limits."""
        encoder, decoder = (
            replace(stack, max_positions=max(stack.max_positions, override.max_positions))
            for stack, override in ((base.encoder, self.encoder), (base.decoder, self.decoder))
        )
        return replace(
            base,
            vocab_size=self.vocab_size,
            encoder=encoder,
            decoder=decoder,
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            activation_dropout=self.activation_dropout,
            pointer=self.pointer,
            pointer_history=self.pointer_history,
        )


def set_default_flags(architecture: str, args: argparse.Namespace) -> None:
    """Set each model flag that `args` lacks to its default for a key of `ARCHITECTURES`.

    The names are stock fairseq's, so that its `transformer` can be built from the same flags.
    """

    def set_default(name: str, value: object) -> None:
        if getattr(args, name, None) is None:
            setattr(args, name, value)

    for name, value in zip(SIZE_FLAGS, ARCHITECTURES[architecture], strict=True):
        set_default(f"encoder_{name}", value)
        # As in fairseq, the decoder's widths default to the encoder's, and its counts do not.
        set_default(f"decoder_{name}", getattr(args, f"encoder_{name}") if "dim" in name else value)
    for side in SIDES:
        set_default(f"{side}_normalize_before", True)
        set_default(f"{side}_learned_pos", False)
    for name in ("no_token_positional_embeddings", "no_scale_embedding", "layernorm_embedding"):
        set_default(name, False)
    set_default("copy", False)
    set_default("lexicon", None)
    set_default("activation_fn", "relu")
    set_default("dropout", 0.1)
    set_default("attention_dropout", 0.0)
    set_default("activation_dropout", 0.0)
    set_default("max_source_positions", MAX_TOKENS)
    set_default("max_target_positions", MAX_TOKENS)
    args.share_all_embeddings = args.share_decoder_input_output_embed = True


def _get_changed_fields(config: object, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return those of the fields `keys` whose values differ from their defaults."""
    values = {key: getattr(config, key) for key in keys}
    return {key: value for key, value in values.items() if value != getattr(type(config), key)}


def _parse_stack_flags(flags: dict[str, Any], side: str, max_positions: int) -> StackConfig:
    layers, width, ffn_width, heads = (flags[f"{side}_{name}"] for name in SIZE_FLAGS)
    if width % heads and not flags.get("init_architecture"):  # which may have a `head_width`
        raise UserError(f"--{side}-attention-heads {heads} does not divide the width, {width}")
    positions: Any = "learned" if flags[f"{side}_learned_pos"] else "sinusoidal"
    if flags["no_token_positional_embeddings"]:
        positions = "none"
    pre_norm = flags[f"{side}_normalize_before"]
    return StackConfig(layers, ffn_width, heads, pre_norm, positions, max_positions)
