"""Reading the files of `torch.save` without importing or calling anything that they name.

`torch.load` is safe only with `weights_only`, which refuses the format from before torch 1.6, and
the objects of fairseq, omegaconf and NumPy. Most published fairseq checkpoints have both.
"""

import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from trunsum.errors import UserError
from trunsum.io.lines import open_seekable_file

# No name is resolved, so this only tells a checkpoint from a file that was made to run code.
_EXPECTED_NAMES = re.compile(
    r"(fairseq|omegaconf|numpy|torch|argparse|collections|typing|pathlib|copy_?reg)\b.*"
    r"|_codecs\.encode|_?operator\.getitem"
    r"|(builtins|__builtin__)\.(dict|list|set|tuple|str|unicode|bytes|int|long|float|bool|object)"
)
_STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
}
_LEGACY_HEADER_COUNT = 3  # pickles of a magic number, a version and the writer's platform

ReadStorage = Callable[[str], bytes]  # from a storage's key


class Placeholder(dict[Any, Any]):
    """Stands for an object of any class, and keeps its items, its arguments and its state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _PlaceholderUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if not _EXPECTED_NAMES.fullmatch(full_name := f"{module}.{name}"):
            raise pickle.UnpicklingError(f"loading it would run {full_name!r}")
        return _STORAGE_DTYPES.get(name, Placeholder)

    def persistent_load(self, storage_id: tuple[Any, ...]) -> tuple[str, torch.dtype]:
        _, dtype, key, *_ = storage_id
        self.storage_dtypes[key] = dtype
        return key, dtype


@contextmanager
def open_torch_file(path: Path) -> Iterator[tuple[Any, Callable[[Placeholder], Tensor]]]:
    """Yield the saved object, and a function that reads the tensor that a placeholder stands for.

    Raises:
        UserError: The file is damaged or would run code, or the block raised any exception.
    """
    with open_seekable_file(path, "a checkpoint that is safe to load") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        state, read_storage = _read_zip_format(file) if is_zip else _read_legacy_format(file)

        @cache
        def load_storage(key: str, dtype: torch.dtype) -> Tensor:
            return torch.frombuffer(bytearray(read_storage(key)), dtype=dtype)

        def read_tensor(placeholder: Placeholder) -> Tensor:
            if isinstance(placeholder.arguments[0], Placeholder):  # an `nn.Parameter`
                placeholder = placeholder.arguments[0]
            storage_id, offset, shape, strides, *_ = placeholder.arguments
            storage = load_storage(*storage_id)
            if math.prod(shape) > len(storage):
                raise UserError(f"{path} is damaged: a tensor is larger than its storage")
            return storage.as_strided(shape, strides, offset)

        yield state, read_tensor


def _read_zip_format(file: IO[bytes]) -> tuple[Any, ReadStorage]:
    archive = zipfile.ZipFile(file)
    directory = archive.namelist()[0].partition("/")[0]
    state = _PlaceholderUnpickler(archive.open(f"{directory}/data.pkl")).load()
    return state, lambda key: archive.read(f"{directory}/data/{key}")


def _read_legacy_format(file: IO[bytes]) -> tuple[Any, ReadStorage]:
    """After the object's pickle come its storages' keys, and then each one's length and data."""
    for _ in range(_LEGACY_HEADER_COUNT):
        _PlaceholderUnpickler(file).load()
    unpickler = _PlaceholderUnpickler(file)
    state, spans = unpickler.load(), {}
    for key in _PlaceholderUnpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.storage_dtypes[key].itemsize
        spans[key] = file.tell(), size
        file.seek(size, 1)

    def read_storage(key: str) -> bytes:
        offset, size = spans[key]
        file.seek(offset)
        return file.read(size)

    return state, read_storage
