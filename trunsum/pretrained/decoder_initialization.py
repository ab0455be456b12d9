"""The decoder that `import` adds to an encoder-only model.

"cino-cum" is randomly initialized. "swcm" starts as a copy of the encoder, with a randomly
initialized layer after every `RANDOM_LAYER_INTERVAL` copied ones.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from trunsum.models.config import StackConfig
from trunsum.models.transformer import Stack

RANDOM_LAYER_INTERVAL = 3
INITIAL_STD = 0.02  # as in BERT; random layers then barely perturb the copied ones
# For each module of a copied decoder layer, the encoder module that initializes it.
_ENCODER_MODULE_NAMES = {
    "self_attn": "self_attn",
    "self_attn_layer_norm": "self_attn_layer_norm",
    "middle_fc1": "fc1",
    "middle_fc2": "fc2",
    "middle_layer_norm": "final_layer_norm",
    "encoder_attn": "self_attn",
    "encoder_attn_layer_norm": "self_attn_layer_norm",
    "fc1": "fc1",
    "fc2": "fc2",
    "final_layer_norm": "final_layer_norm",
}


def build_decoder_config(decoder_type: str, encoder: StackConfig) -> StackConfig:
    """Return the configuration of a "swcm" or "cino-cum" decoder for `encoder`."""
    if decoder_type == "cino-cum":
        return encoder
    copied_layers = tuple(index + index // RANDOM_LAYER_INTERVAL for index in range(encoder.layers))
    layer_count = encoder.layers + encoder.layers // RANDOM_LAYER_INTERVAL
    return replace(encoder, layers=layer_count, doubled_layers=copied_layers)


def seed_decoder_initialization(network: nn.Module) -> None:
    """Set the random generator so that every version of trunsum imports the same decoder.

    The first release drew the embeddings and biases of `network` before the decoder's weights.
    """
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Embedding):
            torch.randn(module.weight.shape)
        elif isinstance(module, nn.Linear):
            torch.rand(module.out_features)


def initialize_decoder(decoder: Stack, embedding: Tensor) -> None:
    """Initialize `decoder` randomly, and scale its output for the tied `embedding`."""
    for module in decoder.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=INITIAL_STD)
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)
    # XLM-R's embeddings have large norms. Unscaled, the loss is twice that of a uniform guess.
    logit_std = float(embedding.std(0).norm())
    last_norm_weight = f"layers.{len(decoder.layers) - 1}.final_layer_norm.weight"
    nn.init.constant_(decoder.get_parameter(last_norm_weight), min(1.0, 1 / logit_std))


def get_source_weight_name(name: str, decoder: StackConfig) -> str | None:
    """Return the encoder weight that initializes the weight `name`, or None if there is none."""
    match name.split("."):
        case ["decoder", "layers", index, module, *suffix] if int(index) in decoder.doubled_layers:
            source_index = str(decoder.doubled_layers.index(int(index)))
            source_module = _ENCODER_MODULE_NAMES[module]
            return ".".join(["encoder", "layers", source_index, source_module, *suffix])
        case ["decoder", "embed_positions" | "layernorm_embedding", _] if decoder.doubled_layers:
            return name.replace("decoder", "encoder")
    return None
