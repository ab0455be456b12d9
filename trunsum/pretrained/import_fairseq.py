"""Converting a checkpoint of stock fairseq's `transformer` to a model directory.

Separate dictionaries become one vocabulary. A token that the source dictionary lacks gets the
embedding of <unk>, and one that the target dictionary lacks is masked by the output bias.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trunsum.data.data_bin import list_language_pairs
from trunsum.errors import ParameterError, UserError
from trunsum.kernels.bias_activation import ACTIVATIONS
from trunsum.models.config import MASKED_TOKEN_BIAS, SIDES, ModelConfig, StackConfig
from trunsum.models.state_dict import EMBEDDING_COPIES, VERSIONS
from trunsum.models.transformer import FIRST_POSITION, Transformer
from trunsum.pretrained.fairseq_checkpoint import FairseqCheckpoint
from trunsum.pretrained.fairseq_vocabulary import build_vocabulary
from trunsum.pretrained.import_model import create_import_directory
from trunsum.serialization.checkpoints import LoadedModel, write_model
from trunsum.serialization.metadata import INFERENCE_TASKS, UNKNOWN_LANGUAGE, ModelMetadata
from trunsum.serialization.model_card import Provenance, write_model_card
from trunsum.text.languages import is_known_language
from trunsum.tokenization.fairseq_tokenizer import read_dictionary
from trunsum.tokenization.special_tokens import BOS, SPECIAL_TOKENS, UNK
from trunsum.tokenization.vocabulary import Vocabulary

# fairseq's defaults.
_DEFAULT_POSITIONS, _DEFAULT_HEADS, _MAX_OUTPUT_TOKENS = 1024, 8, 200
_MAX_SINUSOIDAL_POSITIONS = 8192  # users set huge limits to avoid fairseq's length check
_FILE_SUFFIXES = {"trg", "doc", "sum", "art", "abs"}  # which are also codes of rare languages


def import_checkpoint(
    checkpoint: Path,
    data: Path,
    destination: Path,
    *,
    sentencepiece_model: Sequence[Path] = (),
    bpe_codes: Sequence[Path] = (),
    task: str | None = None,
    to: str | None = None,
) -> LoadedModel:
    """Convert a stock checkpoint, write it as a model directory, and return it.

    Args:
        checkpoint: Of fairseq-train with --task translation.
        data: The directory with its dictionaries.
        destination: The model directory to write.
        sentencepiece_model: The file that segmented its text, or the source's and the target's.
        bpe_codes: Likewise, from subword-nmt or fastBPE. Without either, text is pre-tokenized.
        task: "summarize" or "translate". By default the latter, or both for unknown languages.
        to: Overrides its output language.

    Raises:
        UserError: A file is unreadable or does not match the others, the model is unsupported, or
            `destination` holds a trained model.
    """
    with create_import_directory(destination) as directory:
        original = FairseqCheckpoint.read(checkpoint)
        try:
            _check_flags(original.flags)
            languages = _find_languages(original.flags, data, to)
            dictionaries = [read_dictionary(data / f"dict.{code}.txt") for code in languages]
            vocabulary = build_vocabulary(dictionaries, data, sentencepiece_model, bpe_codes)
            weights = original.weights | _convert_embeddings(original, dictionaries, vocabulary)
            network = _build_network(_build_config(original.flags, weights), weights)
        except ParameterError:
            raise
        except UserError as error:
            raise UserError(f"cannot import {checkpoint}: {error}") from error
        except KeyError as error:
            raise UserError(f"cannot import {checkpoint}: it has no {error}") from error
        model = LoadedModel(
            network, _build_metadata(network.config, vocabulary, languages, task, to)
        )
        write_model(model, vocabulary, directory)
        write_model_card(directory, model.metadata, Provenance())
    return model


def _check_flags(flags: dict[str, Any]) -> None:
    if (task := flags.get("task", "translation")) != "translation":
        hint = "use `trunsum export`" if task == "trunsum" else "only translation is supported"
        raise UserError(f"it was trained with --task {task}; {hint}")
    if not str(architecture := flags.get("arch")).startswith(("transformer", "trunsum")):
        raise UserError(f"it has --arch {architecture}; only transformer is supported")
    if flags.get("cross_self_attention"):  # unlike other variants, it has the usual weights
        raise UserError("--cross-self-attention is not supported")


def _find_languages(flags: dict[str, Any], data: Path, to: str | None) -> tuple[str, str]:
    """fairseq-train infers the languages from `data` unless they are given."""
    if not data.is_dir():
        raise ParameterError(f"`data` {data} is not a directory", "data")
    if "source_lang" in flags and "target_lang" in flags:
        languages = str(flags["source_lang"]), str(flags["target_lang"])
        if all(re.fullmatch(r"[\w.+-]+", code) for code in languages):
            return languages
    codes = [path.name.split(".")[1] for path in data.glob("dict.*.txt")]
    if len(codes) < 2:
        raise UserError(f"{data} has no dict.SOURCE.txt and dict.TARGET.txt")
    pairs = list_language_pairs(data) or list(permutations(codes, 2))
    if len(pairs := [pair for pair in pairs if pair[1] == to] or pairs) > 1:
        message = f"neither the checkpoint nor {data} gives its direction; name its target as `to`"
        raise ParameterError(message, "to")
    return pairs[0]


def _convert_embeddings(
    original: FairseqCheckpoint, dictionaries: list[list[str]], vocabulary: Vocabulary
) -> dict[str, Tensor]:
    """Return the three matrices, and any output bias, with a row for each id of `vocabulary`."""
    source_key, target_key, output_key = EMBEDDING_COPIES
    source, target = original.weights[source_key], original.weights[target_key]
    output = original.weights.get(output_key, target)  # old versions do not store a tied one
    source_tokens, target_tokens = dictionaries
    for side, matrix, tokens in (
        ("source", source, source_tokens),
        ("target", output, target_tokens),
    ):
        if len(matrix) != len(tokens):
            raise UserError(
                f"it has {len(matrix):,} {side} tokens, but the dictionary has {len(tokens):,}"
            )
    is_joined = source_tokens == target_tokens
    added_tokens = vocabulary.encoder.parts[0][0].names[len(target_tokens) :]
    source_ids = {token: index for index, token in enumerate(source_tokens)}
    source_ids |= {token: index for index, token in enumerate(SPECIAL_TOKENS)}
    source_rows = [source_ids.get(token, UNK) for token in (*target_tokens, *added_tokens)]
    # <s> is never a target, so a copy of its row gives a token that fine-tuning can start from.
    is_shared = is_joined and source.equal(target)
    target_rows = [*range(len(target_tokens)), *[UNK if is_shared else BOS] * len(added_tokens)]
    converted = {
        source_key: source[target_rows if is_shared else source_rows],
        target_key: target[target_rows],
        output_key: output[target_rows],
    }
    if added_tokens:
        is_added = torch.arange(len(vocabulary)) >= len(target_tokens)
        converted["output_bias"] = torch.where(is_added, MASKED_TOKEN_BIAS, 0.0)
    return converted


def _build_config(flags: dict[str, Any], weights: dict[str, Tensor]) -> ModelConfig:
    """Take what the weights show from them, since old checkpoints lack many flags."""
    source, target, output = (weights[key] for key in EMBEDDING_COPIES)
    if source.size(1) != target.size(1):
        raise UserError(
            f"its encoder is {source.size(1)} wide and its decoder {target.size(1)}; "
            "only equal widths are supported"
        )
    activation = str(flags.get("activation_fn", "relu")).replace("gelu_fast", "gelu_accurate")
    if activation not in ACTIVATIONS:
        raise UserError(f"--activation-fn {activation} is not supported")
    encoder, decoder = (_build_stack_config(flags, weights, side) for side in SIDES)
    tie_target = source.equal(target)
    return ModelConfig(
        vocab_size=source.size(0),
        width=source.size(1),
        encoder=encoder,
        decoder=decoder,
        activation=activation,
        scale_embedding=not flags.get("no_scale_embedding"),
        layernorm_embedding="encoder.layernorm_embedding.weight" in weights,
        dropout=float(flags.get("dropout", 0.1)),
        attention_dropout=0.0,  # any other value disables flash attention
        activation_dropout=0.0,
        pointer=False,
        output_bias="output_bias" in weights,
        tie_target=tie_target,
        tie_output=tie_target and output.equal(target),
    )


def _build_stack_config(
    flags: dict[str, Any], weights: dict[str, Tensor], side: str
) -> StackConfig:
    limit_flag = "max_source_positions" if side == "encoder" else "max_target_positions"
    limit = flags.get(limit_flag, flags.get("max_positions", _DEFAULT_POSITIONS))
    stack = StackConfig(
        layers=sum(
            bool(re.fullmatch(rf"{side}\.layers\.\d+\.fc1\.weight", key)) for key in weights
        ),
        ffn_width=len(weights[f"{side}.layers.0.fc1.weight"]),
        heads=int(flags.get(f"{side}_attention_heads", _DEFAULT_HEADS)),
        pre_norm=bool(flags.get(f"{side}_normalize_before")),
        positions="none" if flags.get("no_token_positional_embeddings") else "sinusoidal",
        max_positions=min(int(limit), _MAX_SINUSOIDAL_POSITIONS),
    )
    if (table := weights.get(f"{side}.embed_positions.weight")) is not None:
        return replace(stack, positions="learned", max_positions=len(table) - FIRST_POSITION)
    return stack


def _build_network(config: ModelConfig, weights: dict[str, Tensor]) -> Transformer:
    network = Transformer.allocate(config)
    state = {key: x for key, x in network.state_dict().items() if key not in VERSIONS}
    for key in sorted(weights.keys() | state.keys()):
        if key not in state or state[key].shape != weights[key].shape:
            raise UserError(f"its weight {key} belongs to an unsupported variant of transformer")
        state[key].copy_(weights[key])
    return network.eval()


def _build_metadata(
    config: ModelConfig,
    vocabulary: Vocabulary,
    languages: tuple[str, str],
    task: str | None,
    to: str | None,
) -> ModelMetadata:
    """`languages` are file suffixes, which may be names such as `src` and `title`."""
    is_known = all(map(is_known_language, languages)) and _FILE_SUFFIXES.isdisjoint(languages)
    tasks = [task] if task else ["translate"] if is_known else list(INFERENCE_TASKS)
    source, target = languages
    return ModelMetadata(
        vocabulary_fingerprint=vocabulary.fingerprint,
        languages_by_task={n: [to or (target if is_known else UNKNOWN_LANGUAGE)] for n in tasks},
        output_limits={name: [0, _MAX_OUTPUT_TOKENS] for name in tasks},
        max_source_tokens=config.encoder.max_positions,
        max_target_tokens=config.decoder.max_positions,
        input_languages={name: [source] if is_known else [] for name in tasks},
        is_imported=True,
        defaults={"search": {}},  # trunsum's are fairseq's
    )
