"""Loading a transformers model by hub name or directory, without executing its custom code."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from trunsum.errors import ParameterError, UserError
from trunsum.pretrained.families import FAMILIES, ModelFamily
from trunsum.runtime.requirements import import_optional
from trunsum.serialization.model_card import ModelCard, Provenance
from trunsum.serialization.model_directory import CARD_FILE
from trunsum.text.languages import is_known_language
from trunsum.tokenization.tokenizers import pack_files

transformers = import_optional("transformers", "hf")


@dataclass(frozen=True)
class HubModel:
    """The configuration and tokenizer of any transformers model. Weights are loaded on request."""

    name: str
    revision: str | None  # the commit that a hub name resolved to, or None for a directory
    config: Any
    tokenizer: Any

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Load the configuration and tokenizer from the hub name or directory `name`."""
        revision = None
        if not Path(name).is_dir():  # the cache names each snapshot directory after its commit
            revision = Path(transformers.utils.cached_file(name, "config.json")).parent.name
        options = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        return cls(name, revision, config, tokenizer)

    def load_network(self, auto_class: Any, dtype: torch.dtype, **options: Any) -> Any:
        """Load the weights with `auto_class.from_pretrained`, which receives `options`.

        Raises:
            UserError: A weight is missing. transformers would initialize it randomly.
        """
        options |= {"revision": self.revision, "dtype": dtype, "trust_remote_code": False}
        network, loading_info = auto_class.from_pretrained(
            self.name, output_loading_info=True, **options
        )
        if missing_keys := loading_info["missing_keys"]:
            raise UserError(f"its weights lack {min(missing_keys)}")
        return network

    @cached_property
    def card(self) -> ModelCard:
        """Its README.md; empty if that is missing or invalid."""
        try:
            path = transformers.utils.cached_file(self.name, CARD_FILE, revision=self.revision)
            return ModelCard.read(Path(path).parent)
        except (OSError, ValueError):
            return ModelCard({}, "")

    def read_card_title(self) -> str:
        """Return the first top-level heading of its README.md; empty if there is none."""
        match = re.search(r"^# (.*)", self.card.body, re.MULTILINE)
        return match[1] if match else ""

    def read_card_languages(self) -> list[str]:
        """Return the `language` of its README.md; empty if that is missing or "multilingual"."""
        value = self.card.front_matter.get("language") or []
        entries = value if isinstance(value, list) else [value]
        codes = ["no" if entry is False else str(entry) for entry in entries]  # YAML 1.1's `no`
        return codes if all(map(is_known_language, codes)) else []

    @property
    def max_positions(self) -> int | None:
        """The input limit in tokens, or None. A tokenizer without a limit reports a huge one."""
        text_config = self.config.get_text_config()
        limits = (
            getattr(text_config, "max_position_embeddings", None),
            self.tokenizer.model_max_length,
        )
        return min((limit for limit in limits if limit and 0 < limit < 10**6), default=None)


@dataclass(frozen=True)
class HuggingFaceModel:
    """A model of an importable family, with its weights in fp32."""

    family: ModelFamily
    config: Any
    generation_config: Any  # None for an encoder-only model
    tokenizer: Any
    weights: dict[str, Tensor]
    card_languages: list[str]
    card_title: str
    provenance: Provenance

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Load the model from the hub name or directory `name`.

        Raises:
            UserError: Its `model_type` is not in `FAMILIES`, or a weight is missing.
        """
        transformers.logging.set_verbosity_error()  # it would list the weights of an unused head
        warnings.filterwarnings("ignore", "Recommended: .* sacremoses")  # which is never called
        hub_model = HubModel.from_name(name)
        config = hub_model.config
        if not (family := FAMILIES.get(config.model_type)):
            supported = ", ".join(family.display_name for family in FAMILIES.values())
            raise UserError(f"it is a {config.model_type} model, and not one of: {supported}")
        if family.is_encoder_only:
            network = hub_model.load_network(
                transformers.AutoModel, torch.float32, add_pooling_layer=False
            )
            generation_config = None
        else:
            network = hub_model.load_network(transformers.AutoModelForSeq2SeqLM, torch.float32)
            generation_config = network.generation_config
        weights, languages = network.state_dict(), hub_model.read_card_languages()
        hub_name = name if hub_model.revision else None
        provenance = Provenance(hub_name, hub_model.card.front_matter.get("license"))
        tokenizer, title = hub_model.tokenizer, hub_model.read_card_title()
        return cls(
            family, config, generation_config, tokenizer, weights, languages, title, provenance
        )

    def get_config_value(self, name: str, side: str = "encoder") -> Any:
        """Return the hyperparameter that trunsum calls `name`, for the encoder or the decoder."""
        return getattr(self.config, self.family.get_hf_config_key(name, side))

    def build_tokenizer_archive(self) -> bytes:
        """Pack the tokenizer's files and config.json into one archive."""
        with tempfile.TemporaryDirectory() as directory:
            self.tokenizer.save_pretrained(directory)
            self.config.save_pretrained(directory)
            return pack_files({path.name: path.read_bytes() for path in Path(directory).iterdir()})


@contextmanager
def wrap_load_errors(description: str) -> Iterator[None]:
    """Convert any exception to a one-line `UserError`: "cannot load {description}: ..."."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, file formats and models raise unrelated types
        cause = next(iter(str(error).strip().splitlines()), repr(error))
        message = f"cannot load {description}: {cause}"
        if isinstance(error, ParameterError):
            raise ParameterError(message, **error.flags) from error
        raise UserError(message) from error


def get_fastest_precision(device: torch.device) -> str:
    """Return "bf16" if `device` has it natively, else "fp32". T5 and Gemma overflow in fp16."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def get_language_token_ids(tokenizer: Any) -> dict[str, int]:
    """Map the language codes of mBART, M2M-100 or NLLB to the ids that start a source or output.

    The result is empty for other tokenizers.
    """
    if not hasattr(tokenizer, "src_lang"):
        return {}
    return getattr(tokenizer, "lang_code_to_id", None) or {
        token: token_id
        for token, token_id in tokenizer.get_added_vocab().items()
        if re.fullmatch(r"[a-z]{3}_[A-Z][a-z]{3}", token)
    }


def get_marian_token_ids(tokenizer: Any) -> dict[str, int]:
    """Map codes to the ids of tokens such as >>deu<<, which select Marian's output language."""
    tokens = getattr(tokenizer, "supported_language_codes", [])
    return {token.strip("<>"): tokenizer.convert_tokens_to_ids(token) for token in tokens}
