"""A new run's initial weights, embeddings and lexicon, and the freezing of parameters."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trunsum.data.embeddings import read_embeddings
from trunsum.data.lexicon import read_lexicon
from trunsum.errors import UserError
from trunsum.models.config import MASKED_TOKEN_BIAS, SIDES
from trunsum.models.lora import DEFAULT_ALPHA, add_adapters
from trunsum.models.state_dict import EMBEDDING_COPIES
from trunsum.models.transformer import Transformer
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# These determine which parameters are trained.
FREEZING_FLAGS = (
    "freeze_embeddings",
    "freeze_encoder_layers",
    "freeze_decoder_layers",
    "lora_rank",
    "lora_alpha",
)
# Noise makes new embeddings distinct. This is its standard deviation relative to the old ones'.
NOISE_SCALE = 0.5
# A new pointer attends at random, so it starts with 2% of a pretrained T5's probability.
INITIAL_GATE_BIAS = -4.0


@torch.no_grad()
def initialize_model(
    model: Any, vocabulary: Vocabulary, embeddings_file: str | None, flags: Any
) -> None:
    """Apply --init-from, --init-embeddings, --lexicon, freezing and LoRA to a new model.

    Args:
        model: A trunsum or stock fairseq model with random weights.
        vocabulary: That of the training data.
        embeddings_file: The value of --init-embeddings.
        flags: The model's flags, which for a stock model lack trunsum's.

    Raises:
        UserError: A file does not match `vocabulary` or the model, or the flags conflict.
    """
    if init_from := getattr(flags, "init_from", None):
        if embeddings_file:
            raise UserError(f"{init_from} brings its own embeddings; leave out --init-embeddings")
        logger.info("taking the architecture and the weights of %s", init_from)
        transfer_weights(ModelDirectory.read(Path(init_from)), model, vocabulary)
    if embeddings_file:
        for name, module in model.named_modules():
            if isinstance(module, nn.Embedding) and name.endswith("embed_tokens"):
                vectors = read_embeddings(Path(embeddings_file), vocabulary, module.embedding_dim)
                module.weight.copy_(torch.from_numpy(vectors))
    if lexicon := getattr(flags, "lexicon", None):
        model.pointer.set_lexicon(*map(torch.from_numpy, read_lexicon(Path(lexicon), vocabulary)))
    _freeze_parameters(model, flags)
    if rank := getattr(flags, "lora_rank", None):
        alpha = getattr(flags, "lora_alpha", None) or DEFAULT_ALPHA
        add_adapters(
            model, rank, alpha, _list_added_ids(vocabulary), getattr(flags, "lora_int8", False)
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("the --freeze flags leave nothing to train")
    if init_from:  # fairseq may cast the model to half precision before it builds the optimizer
        model.fp32_weights.loaded.update({p: p.data for p in model.parameters()})
    if getattr(flags, "freeze_embeddings", False) and any(
        e.characters for e in vocabulary.extensions
    ):
        logger.warning("--freeze-embeddings also freezes the pieces that `prepare` added")


def transfer_weights(
    base_model: ModelDirectory, model: Transformer, vocabulary: Vocabulary
) -> None:
    """Load `base_model`'s weights into `model`, whose `vocabulary` may be extended or trimmed.

    Weights that `base_model` lacks, such as a pointer's, keep their values.

    Raises:
        UserError: `vocabulary` is not derived from the tokenizer of `base_model`.
    """
    old = base_model.vocabulary
    if old.tokenizer_model != vocabulary.tokenizer_model:
        raise UserError(
            f"the data has another vocabulary than {base_model.path}; "
            f"run `trunsum-preprocess prepare` with --vocab {base_model.path}"
        )
    old_ids = _map_to_old_ids(old, vocabulary)
    weights = {name: torch.from_numpy(array) for name, array in base_model.read_weights().items()}
    for name in EMBEDDING_COPIES:
        if name in weights:
            weights[name] = _resize_embedding(weights[name], old_ids, old, vocabulary)
    if "output_bias" in weights:
        # The tokens that fairseq's target dictionary lacked may be targets from now on.
        bias, is_text = weights["output_bias"], torch.tensor(list(map(bool, old.token_bytes)))
        bias = bias.masked_fill(is_text & (bias == MASKED_TOKEN_BIAS), 0)
        weights["output_bias"] = torch.where(old_ids < 0, bias.median(), bias[old_ids])
    if "pointer.shares" in weights:  # its lexicon is for the old ids
        translations = weights.pop("pointer.translations")
        del weights["pointer.shares"]
        if not translations.equal(torch.arange(len(old))[:, None]):
            logger.warning(
                "the lexicon of %s is not transferred; pass one with --lexicon", base_model.path
            )
    if model.pointer and base_model.config.is_t5 and not base_model.config.pointer:
        weights["pointer.gate_bias"] = torch.tensor([INITIAL_GATE_BIAS])
    current_weights = {
        name: weight for name, weight in model.state_dict().items() if name not in EMBEDDING_COPIES
    }
    model.load_state_dict(current_weights | weights)


def _map_to_old_ids(old: Vocabulary, new: Vocabulary) -> Tensor:
    """Return, for each id of `new`, the id of the same token in `old`, or -1."""
    old_id_by_new_id = {index: index for index in range(UNK + 1)}
    old_id_by_new_id |= {
        new.controls[token]: old_id
        for token, old_id in old.controls.items()
        if token in new.controls
    }
    old_id_by_bytes = old.encoder.ids_by_bytes
    old_id_by_new_id |= {
        index: old_id_by_bytes[token]
        for index, token in enumerate(new.token_bytes)
        if token in old_id_by_bytes
    }
    # Two of a tokenizer's pieces may have the same bytes, so its own ids take precedence.
    old_id_by_new_id |= {
        new_id: old_id
        for new_id, old_id in zip(new.model_ids, old.model_ids, strict=True)
        if min(new_id, old_id) > UNK
    }
    return torch.tensor([old_id_by_new_id.get(index, -1) for index in range(len(new))])


def _resize_embedding(
    embedding: Tensor, old_ids: Tensor, old: Vocabulary, new: Vocabulary
) -> Tensor:
    """Start each added piece near the mean of the old pieces that encode it, or else of all."""
    added_ids = (old_ids < 0).nonzero().flatten().tolist()
    rows, mean, noise_std = embedding[old_ids], embedding.mean(0), NOISE_SCALE * embedding.std(0)
    texts = [new.token_bytes[index].decode(errors="ignore").strip(" ") for index in added_ids]
    space_id = old.encoder.ids_by_bytes.get(b" ")
    for index, ids in zip(added_ids, old.encode_normalized(texts), strict=True):
        piece_ids = [piece_id for piece_id in ids if piece_id != space_id]
        rows[index] = embedding[piece_ids].mean(0) if piece_ids and UNK not in piece_ids else mean
        rows[index] += noise_std * torch.randn(len(mean))
    logger.info("%d of %d ids are new", len(added_ids), len(new))
    return rows


def _list_added_ids(vocabulary: Vocabulary) -> list[int]:
    """Return the ids of the control tokens, and of the subwords that `prepare` added."""
    subword_ids = {index for extension in vocabulary.extensions for index in extension.model_ids}
    return sorted(subword_ids - {UNK, *vocabulary.model_ids} | {*vocabulary.control_ids})


def _freeze_parameters(model: nn.Module, flags: Any) -> None:
    if getattr(flags, "freeze_embeddings", False):
        for name, parameter in model.named_parameters():
            parameter.requires_grad &= "embed" not in name
    for side in SIDES:
        if layer_count := getattr(flags, f"freeze_{side}_layers", None):
            layers = getattr(model, side).layers
            if layer_count > len(layers):
                raise UserError(
                    f"--freeze-{side}-layers {layer_count}: the {side} has {len(layers)}"
                )
            layers[:layer_count].requires_grad_(False)
