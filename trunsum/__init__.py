"""One Transformer for translation, summarization and cross-lingual summarization."""

import gc
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trunsum.errors import UserError
from trunsum.startup import limit_spin_wait, reject_windows

if TYPE_CHECKING:
    from trunsum.decode.api import Model

__all__ = ["UserError", "load", "register", "train"]


def load(
    directory: str | os.PathLike[str],
    device: str | None = None,
    *,
    engine: str = "auto",
    precision: str = "auto",
) -> "Model":
    """Load a model directory for generation.

    Args:
        directory: A directory from `trunsum export` or `trunsum import`, or the Hugging Face hub
            name of one. A transformers model is imported once, into the Hugging Face cache.
        device: "cpu", "cuda" or "cuda:N"; by default a GPU if there is one.
        engine: "ctranslate2" or "torch". By default, CTranslate2 if it supports the model and the
            request, except that an imported fairseq checkpoint uses torch.
        precision: "fp32", "fp16", "bf16" or "int8". By default, int8 on a CPU, or fp32 if `engine`
            is "torch", and bf16 on a GPU that supports it.

    Raises:
        UserError: The directory is missing or damaged, or cannot run with these settings.
    """
    from trunsum.decode.api import Model
    from trunsum.pretrained.resolve import resolve_model

    return Model(resolve_model(directory), device, engine, precision)


def train(
    manifest: str | os.PathLike[str], work_directory: str | os.PathLike[str], **options: Any
) -> "Model":
    """Prepare a manifest's corpora, train on them, and print the scores. Call it again to resume.

    Args:
        manifest: The YAML file that lists the corpora.
        work_directory: Receives `model`, `scores.txt`, the data, the checkpoints and the curves.
        options: Flags of `trunsum train` or fairseq-train, as in `max_update=2000` or `cpu=True`.
            They override the manifest's `training:` section. None selects the default.

    Returns:
        The trained model, as from `load`.

    Raises:
        UserError: An option or input is invalid, or differs from that of the run to resume.
    """
    from trunsum.workflow.run import train_model

    load_model = train_model(Path(manifest), Path(work_directory), options)
    return load_model()


def register() -> None:
    """Register trunsum's task, models, criterion and optimizers with fairseq. It is idempotent."""
    from trunsum.plugin.patches import apply_patches

    apply_patches()
    for module in ("task", "model", "criterion", "optimizers"):
        importlib.import_module(f"trunsum.plugin.{module}")


reject_windows()
limit_spin_wait()
if "fairseq" in sys.modules:  # as under --user-dir; otherwise importing trunsum stays fast
    if Path(sys.argv[0]).name.startswith("fairseq-"):
        # Importing fairseq creates a million objects, which every full collection would traverse.
        # This precedes Triton's import: Triton 3.9 reports its frozen objects as leaks at exit.
        gc.freeze()
    register()
