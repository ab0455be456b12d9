"""Finding the model directory for a path or a hub name. A model directory costs no slow import."""

import hashlib
import json
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.runtime.requirements import import_optional
from trunsum.serialization.model_directory import CARD_FILE, MODEL_DIRECTORY

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# The hub's oldest models are still best known without their owners' names.
_OWNERLESS_NAMES = {f"t5-{size}": f"google-t5/t5-{size}" for size in ("small", "base", "large")}


def resolve_model(name: str | os.PathLike[str]) -> Path:
    """Return the trunsum model directory for `name`.

    Args:
        name: A directory or a hub name, of a trunsum model or of a transformers model. The latter
            is imported once, into the Hugging Face cache. Anything else is returned unchanged,
            for its reader to reject.

    Raises:
        UserError: The hub has no such model, or it cannot be imported.
    """
    path = Path(name)
    if os.fspath(name) in _OWNERLESS_NAMES and not path.exists():
        return _resolve_hub_name(_OWNERLESS_NAMES[os.fspath(name)])
    # `work/modle` is a mistyped path if `work` exists.
    if _HUB_NAME.fullmatch(os.fspath(name)) and not path.exists() and not path.parent.is_dir():
        return _resolve_hub_name(os.fspath(name))
    if "model_type" not in _read_config(path):
        return path
    files = sorted((file.name, file.stat()) for file in path.iterdir() if file.is_file())
    state = [str(path.resolve()), *((n, stat.st_size, stat.st_mtime_ns) for n, stat in files)]
    version = hashlib.sha256(json.dumps(state).encode()).hexdigest()[:40]
    return _import_into_cache(str(path), "directories", version)


def _resolve_hub_name(name: str) -> Path:
    try:
        hub = import_optional("huggingface_hub", "hf")
        snapshot = Path(hub.hf_hub_download(name, MODEL_DIRECTORY.index_file)).parent
        index = _read_config(snapshot)
        if index.get("format") == MODEL_DIRECTORY.name:
            for file in index["files"]:
                hub.hf_hub_download(name, file, revision=snapshot.name)  # the commit
            with suppress(hub.errors.EntryNotFoundError):  # earlier versions wrote no card
                hub.hf_hub_download(name, CARD_FILE, revision=snapshot.name)
            return snapshot
    except Exception as error:  # the hub and its HTTP client raise unrelated types
        cause = next(iter(str(error).strip().splitlines()), repr(error))
        raise UserError(
            f"{name}: no such directory, and no such model could be loaded from the "
            f"Hugging Face hub: {cause}"
        ) from error
    return _import_into_cache(name, name, snapshot.name)


def _import_into_cache(name: str, namespace: str, version: str) -> Path:
    from filelock import FileLock

    cache = import_optional("huggingface_hub", "hf").cached_assets_path(
        "trunsum", namespace, version
    )
    destination = cache / "model"
    if not destination.exists():
        from trunsum.pretrained.import_model import import_model

        with FileLock(cache / "lock"):  # every process of a distributed run gets here
            if not destination.exists():
                logger.warning("importing %s into %s", name, destination)
                import_model(name, destination)
    return destination


def _read_config(directory: Path) -> dict[str, Any]:
    """Return config.json, a name that trunsum and transformers share; empty if it is invalid."""
    try:
        config = json.loads((directory / MODEL_DIRECTORY.index_file).read_bytes())
    except (OSError, ValueError):
        return {}
    return config if isinstance(config, dict) else {}
