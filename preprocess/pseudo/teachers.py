"""The `Teacher` protocol, the choice of an implementation, and trunsum models as teachers."""

import importlib.util
import json
import re
from pathlib import Path
from typing import Protocol

import trunsum
from trunsum.decode.request import GenerationResult, resolve_direction
from trunsum.errors import ParameterError, UserError
from trunsum.prompting.client import load_language_model
from trunsum.prompting.types import ClientConfig
from trunsum.runtime.requirements import format_install_hint
from trunsum.serialization.model_directory import MODEL_DIRECTORY

from .direction import TeacherJob
from .prompted_teacher import PromptedTeacher
from .settings import Settings


class Teacher(Protocol):
    """A model that is loaded for one `TeacherJob`.

    Attributes:
        runtime_info: What determines the outputs and is known only after loading.
            pseudo.json stores it. "device" is a device type, such as "cuda", so that shards may
            use different GPUs, and is None for an endpoint.
    """

    runtime_info: dict[str, str | None]

    def generate_results(self, texts: list[str]) -> list[GenerationResult]:
        """Return a result for each text, in order. Only a translation has paragraph breaks."""


def load_teacher(
    name: str,
    job: TeacherJob,
    settings: Settings,
    device: str | None,
    client_config: ClientConfig | None = None,
) -> Teacher:
    """Load the teacher `name` for `job`.

    Args:
        name: A model on `client_config.endpoint` if that is set. Otherwise a trunsum model
            directory, or a Hugging Face name or directory.
        job: The task, languages and prompt.
        settings: The search options, precision and limits.
        device: The device of a local model. The default is a GPU if there is one.
        client_config: The endpoint and cache of a causal language model.

    Raises:
        UserError: The model cannot be loaded, or does not support `job` or `settings`.
    """
    client_config = client_config or ClientConfig()
    if client_config.endpoint is not None:
        model = load_language_model(name, client_config, device, settings.precision)
        return PromptedTeacher(model, job, settings, client_config)
    if _is_trunsum_model(Path(name)):
        return TrunsumTeacher(Path(name), job, settings, device)
    if not importlib.util.find_spec("transformers"):
        raise UserError(
            f"{name} is not a trunsum model, and a Hugging Face teacher needs transformers; "
            + format_install_hint("hf")
        )
    from trunsum.pretrained.hub import HubModel, wrap_load_errors  # these are slow to import
    from trunsum.prompting.local import LocalModel

    from .huggingface_teacher import HuggingFaceTeacher

    with wrap_load_errors(f"the teacher {name}"):
        hub_model = HubModel.from_name(name)
        if hub_model.config.is_encoder_decoder:
            return HuggingFaceTeacher(hub_model, job, settings, device)
        model = LocalModel(hub_model, device, settings.precision)
    return PromptedTeacher(model, job, settings, client_config)


class TrunsumTeacher:
    """A model directory from `trunsum export` or `trunsum import`."""

    def __init__(
        self, directory: Path, job: TeacherJob, settings: Settings, device: str | None
    ) -> None:
        if job.prompt is not None:
            raise UserError(f"{directory} is a trunsum model, which takes no prompt")
        if job.task == "summarize" and settings.max_summary_tokens:
            message = f"{directory} has a stored length limit; omit `max_summary_tokens`"
            raise ParameterError(message, "max_summary_tokens")
        self._model = model = trunsum.load(directory, device, precision=settings.precision)
        self._direction = resolve_direction(
            model.metadata, job.task, job.target_lang, job.source_lang
        )
        self._search_options = settings.search_options
        self.runtime_info: dict[str, str | None] = {
            "engine": model.engine,
            "precision": model.precision,
            "device": device.partition(":")[0] if device else _get_default_device(model.engine),
        }

    def generate_results(self, texts: list[str]) -> list[GenerationResult]:
        return self._model.generate_results(texts, self._direction, self._search_options)


def _is_trunsum_model(path: Path) -> bool:
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(path)):
            raise UserError(f"the teacher {path} is neither a directory nor a Hugging Face name")
        return False
    try:
        config = json.loads((path / MODEL_DIRECTORY.index_file).read_bytes())
        return config.get("format") == MODEL_DIRECTORY.name
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(
            f"the teacher {path} is not a model directory (no valid {MODEL_DIRECTORY.index_file}); "
            f"`{MODEL_DIRECTORY.writer_command}` makes one"
        ) from error


def _get_default_device(engine: str) -> str:
    """Query the engine's library, which is loaded. The other one is slow to import, or absent."""
    if engine == "ctranslate2":
        import ctranslate2

        return "cuda" if ctranslate2.get_cuda_device_count() else "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
