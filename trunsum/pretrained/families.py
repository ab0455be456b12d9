"""How each family of Hugging Face models maps onto trunsum's Transformer, in both directions."""

from dataclasses import dataclass, field
from typing import Literal

from trunsum.models.transformer import FIRST_POSITION

_BART_WEIGHT_NAMES = {
    "encoder.embed_tokens": "shared",
    "encoder.": "model.encoder.",
    "decoder.": "model.decoder.",
    "shared": "model.shared",
    "output_bias": "final_logits_bias",
}
_ROBERTA_WEIGHT_NAMES = {
    "encoder.embed_tokens": "embeddings.word_embeddings",
    "encoder.embed_positions": "embeddings.position_embeddings",
    "encoder.layernorm_embedding": "embeddings.LayerNorm",
    "encoder.layers": "encoder.layer",
    "self_attn.q_proj": "attention.self.query",
    "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value",
    "self_attn.out_proj": "attention.output.dense",
    "self_attn_layer_norm": "attention.output.LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "final_layer_norm": "output.LayerNorm",
}
_T5_WEIGHT_NAMES = {  # {ffn} is the feed-forward block's index in its layer
    "encoder.embed_tokens": "shared",
    "decoder.output_projection": "lm_head",
    "position_bias": "block.0.layer.0.SelfAttention.relative_attention_bias",
    "layers": "block",
    "self_attn_layer_norm": "layer.0.layer_norm",
    "self_attn": "layer.0.SelfAttention",
    "encoder_attn_layer_norm": "layer.1.layer_norm",
    "encoder_attn": "layer.1.EncDecAttention",
    "out_proj": "o",
    "_proj": "",
    "final_layer_norm": "layer.{ffn}.layer_norm",
    "fc1": "layer.{ffn}.DenseReluDense.wi",
    "fc2": "layer.{ffn}.DenseReluDense.wo",
    "coder.layer_norm": "coder.final_layer_norm",
}
_BART_CONFIG_KEYS = {
    "width": "d_model",
    "layers": "{side}_layers",
    "ffn_width": "{side}_ffn_dim",
    "heads": "{side}_attention_heads",
    "activation": "activation_function",
    "dropout": "dropout",
}
_ROBERTA_CONFIG_KEYS = {
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "ffn_width": "intermediate_size",
    "heads": "num_attention_heads",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
}
_T5_CONFIG_KEYS = {
    "width": "d_model",
    "layers": "num_{side}_layers",
    "ffn_width": "d_ff",
    "heads": "num_heads",
    "activation": "dense_act_fn",
    "dropout": "dropout_rate",
}
ACTIVATIONS = {  # from Hugging Face's names to trunsum's
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_accurate",
    "gelu_pytorch_tanh": "gelu_accurate",
    "swish": "swish",
    "silu": "swish",
}


@dataclass(frozen=True)
class ModelFamily:
    """The architecture that all models of one `model_type` share, and their names for its parts.

    Attributes:
        display_name: The family's name in messages.
        pre_norm: Whether LayerNorm precedes each block, instead of following it.
        layernorm_embedding: Whether LayerNorm follows the embeddings.
        positions: The type of position embedding.
        tasks: The tasks of a model whose configuration names none. Empty if it is encoder-only.
        hf_class: transformers' class for generation, which an export names. None if encoder-only.
        default_language: The language of a model that declares none, if pre-training fixes it.
        first_position: The row of the position embedding for a text's first token.
        weight_names: Ordered substring replacements from trunsum's weight names to Hugging Face's.
        config_keys: The Hugging Face configuration key for each trunsum hyperparameter.
    """

    display_name: str
    pre_norm: bool
    layernorm_embedding: bool
    positions: Literal["sinusoidal", "learned", "fixed", "relative"]
    tasks: tuple[str, ...]
    hf_class: str | None = None
    default_language: str | None = None
    first_position: int = FIRST_POSITION
    weight_names: dict[str, str] = field(default_factory=lambda: _BART_WEIGHT_NAMES)
    config_keys: dict[str, str] = field(default_factory=lambda: _BART_CONFIG_KEYS)

    @property
    def is_encoder_only(self) -> bool:
        return not self.tasks

    @property
    def is_t5(self) -> bool:
        return self.positions == "relative"

    def get_hf_config_key(self, name: str, side: str) -> str:
        """Return the key of the hyperparameter that trunsum calls `name`, for one of `SIDES`."""
        key = self.config_keys[name].format(side=side)
        return "num_layers" if key == "num_encoder_layers" else key  # T5's

    def get_hf_weight_names(self, name: str, is_gated: bool = False) -> list[str]:
        """Return the Hugging Face weights whose concatenation is the trunsum weight `name`."""
        for trunsum_part, hf_part in self.weight_names.items():
            name = name.replace(trunsum_part, hf_part)
        name = name.format(ffn=2 if name.startswith("decoder") else 1)
        if is_gated and ".wi." in name:
            return [name.replace(".wi.", f".wi_{half}.") for half in (0, 1)]
        return [name]


FAMILIES = {  # by `model_type`
    "bart": ModelFamily(
        "BART",
        pre_norm=False,
        layernorm_embedding=True,
        positions="learned",
        tasks=("summarize", "translate"),
        hf_class="BartForConditionalGeneration",
        default_language="en",
    ),
    "mbart": ModelFamily(
        "mBART-50",
        pre_norm=True,
        layernorm_embedding=True,
        positions="learned",
        tasks=("summarize", "translate"),
        hf_class="MBartForConditionalGeneration",
    ),
    "m2m_100": ModelFamily(
        "M2M-100, NLLB",
        pre_norm=True,
        layernorm_embedding=False,
        positions="sinusoidal",
        tasks=("translate",),
        hf_class="M2M100ForConditionalGeneration",
    ),
    "marian": ModelFamily(
        "Marian",
        pre_norm=False,
        layernorm_embedding=False,
        positions="fixed",
        tasks=("translate",),
        hf_class="MarianMTModel",
        first_position=0,
    ),
    **{
        model_type: ModelFamily(
            display_name,
            pre_norm=True,
            layernorm_embedding=False,
            positions="relative",
            tasks=("summarize", "translate"),
            hf_class=f"{model_type.upper()}ForConditionalGeneration",
            weight_names=_T5_WEIGHT_NAMES,
            config_keys=_T5_CONFIG_KEYS,
        )
        for model_type, display_name in (("t5", "T5, FLAN-T5"), ("mt5", "mT5"))
    },
    "xlm-roberta": ModelFamily(
        "XLM-R",
        pre_norm=False,
        layernorm_embedding=True,
        positions="learned",
        tasks=(),
        weight_names=_ROBERTA_WEIGHT_NAMES,
        config_keys=_ROBERTA_CONFIG_KEYS,
    ),
}
