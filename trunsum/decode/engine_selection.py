"""Choosing the engine that runs a model directory."""

import logging
from collections.abc import Sequence
from functools import cached_property

from trunsum.decode.ctranslate2_engine import CTranslate2Engine
from trunsum.decode.engine import Engine, Hypothesis, SearchInput, SearchOptions, UnsupportedError
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.vocabulary import FAIRSEQ

logger = logging.getLogger(__name__)

MIN_INT8_WIDTH = 256  # int8 gains little on a narrower model


def load_engine(
    directory: ModelDirectory, device: str | None, engine: str, precision: str
) -> Engine:
    """Load `directory` on the engine that `engine`, one of `ENGINES`, selects."""
    directory.config.check_precision(precision)
    if engine == precision == "auto" and _keeps_exact_outputs(directory):
        return _load_torch_engine(directory, device, "fp32")
    if engine == "torch":
        return _load_torch_engine(directory, device, precision)
    if engine == "ctranslate2":
        return CTranslate2Engine.from_directory(directory, device, precision)
    return FallbackEngine(directory, device, precision)


def _keeps_exact_outputs(directory: ModelDirectory) -> bool:
    """Return whether `directory` is an import that by default reproduces its original's outputs."""
    return directory.metadata.is_imported and (
        directory.vocabulary.tokenizer_type == FAIRSEQ or directory.config.width < MIN_INT8_WIDTH
    )


class FallbackEngine:
    """CTranslate2, with the torch engine for the models and options that it lacks."""

    def __init__(self, directory: ModelDirectory, device: str | None, precision: str) -> None:
        self._arguments = directory, device, precision
        try:
            self._primary: Engine = CTranslate2Engine.from_directory(*self._arguments)
        except UnsupportedError as error:
            logger.info("using the torch engine: %s", error)
            try:
                self._primary = _load_torch_engine(*self._arguments, prefers_int8=True)
            except UnsupportedError as torch_error:
                raise UnsupportedError(f"{error}, and {torch_error}") from error
        self.name, self.precision = self._primary.name, self._primary.precision

    def search_hypotheses(
        self, inputs: Sequence[SearchInput], options: SearchOptions, nbest: int = 1
    ) -> list[list[Hypothesis]]:
        try:
            return self._primary.search_hypotheses(inputs, options, nbest)
        except UnsupportedError as error:
            logger.info("using the torch engine: %s", error)
            return self._fallback.search_hypotheses(inputs, options, nbest)

    @cached_property
    def _fallback(self) -> Engine:
        return _load_torch_engine(*self._arguments)


def _load_torch_engine(
    directory: ModelDirectory, device: str | None, precision: str, prefers_int8: bool = False
) -> Engine:
    from trunsum.decode.torch_engine import TorchEngine  # importing torch takes seconds

    return TorchEngine.from_directory(directory, device, precision, prefers_int8)
