"""Beam search on CTranslate2. This module does not import torch."""

import ctypes
import math
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from trunsum.data.batching import batch_by_length
from trunsum.decode.ctranslate2_model import build_model_files
from trunsum.decode.engine import (
    NOT_FINITE,
    Hypothesis,
    SearchInput,
    SearchOptions,
    UnsupportedError,
)
from trunsum.errors import UserError
from trunsum.runtime.cpu import can_int8_overflow, enable_avx512, get_core_count
from trunsum.runtime.memory import run_with_oom_bisection
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import UNK

COMPUTE_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
# The maximum source tokens and beams in a batch. A core is fastest when a batch fits its cache.
BATCH_SIZES = {"cpu": (2048, 160), "cuda": (16384, 1280)}
NARROW_WIDTH, NARROW_BATCH_LIMITS = 256, (1024, 60)  # the weights fit in the cache too
WIDE_WIDTH, WIDE_BATCH_LIMITS = 768, (8192, 320)  # each step reads the weights from memory
MAX_LENGTH_RATIO = 1.3  # of a hypothesis to its input's `min_output_tokens`

# Takes inputs and the beam size, and returns the input indices of each batch. The inputs of one
# batch must have the same token limits and length of `forced_prefix`.
BuildBatches = Callable[[Sequence[SearchInput], int], Iterable[list[int]]]


@dataclass(frozen=True)
class CTranslate2Model:
    """A converted model, and the mapping between its token strings and ids."""

    path: str
    width: int
    banned_ids: Sequence[int] = ()
    files: dict[str, bytes] | None = field(default=None, repr=False)  # instead of those in `path`
    to_token: Callable[[int], str] = str
    to_id: Callable[[str], int] = int


class CTranslate2Engine:
    name = "ctranslate2"

    def __init__(
        self,
        convert_model: Callable[[int | None], CTranslate2Model],
        device: str | None,
        precision: str,
        build_batches: BuildBatches | None = None,
    ) -> None:
        """Load a model.

        Args:
            convert_model: Takes the number of bits that int8 weights may use on this device
                without overflow, or None if the precision is not int8.
            device: "cpu", "cuda" or "cuda:N"; by default a GPU if there is one.
            precision: One of `PRECISIONS`. "auto" is int8 on a CPU, and bf16 or fp32 on a GPU.
            build_batches: Replaces the default batching, which is tuned for trunsum's models.

        Raises:
            UnsupportedError: CTranslate2 cannot run the model on `device` in `precision`.
        """
        try:
            import ctranslate2
        except ImportError as error:
            raise UnsupportedError(f"CTranslate2 cannot be imported: {error}") from error
        enable_avx512()
        device = device or ("cuda" if ctranslate2.get_cuda_device_count() else "cpu")
        if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise UnsupportedError(f"CTranslate2 cannot use the device {device!r}")
        device_type, _, device_index = device.partition(":")
        on_cpu = device_type == "cpu"
        if precision == "auto":
            precision = "int8" if on_cpu else _select_gpu_precision(int(device_index or 0))
        self.precision = precision
        weight_bits = 7 if on_cpu and can_int8_overflow() else 8
        self._convert_model = partial(
            convert_model, weight_bits if self.precision == "int8" else None
        )
        self._device, self._device_type, self._device_index = device, device_type, device_index
        model = self._convert_model()
        self._to_token, self._to_id = model.to_token, model.to_id
        self._banned_sequences = [[model.to_token(token_id)] for token_id in model.banned_ids]
        self._build_custom_batches = build_batches
        self._worker_count = _get_thread_count() if on_cpu else 1
        self._batch_limits, self._threads_per_worker = BATCH_SIZES[device_type], 1
        if on_cpu and model.width <= NARROW_WIDTH:
            self._batch_limits = NARROW_BATCH_LIMITS
        elif on_cpu and model.width >= WIDE_WIDTH:
            self._batch_limits = WIDE_BATCH_LIMITS
            # A lone batch gets a second core. Oversubscribing all cores costs such a model little.
            if 1 < self._worker_count == get_core_count():
                self._threads_per_worker = 2
        self._translator = self._create_translator(model)
        _engines.add(self)

    def _create_translator(self, model: CTranslate2Model) -> Any:
        import ctranslate2

        try:
            translator = ctranslate2.Translator(
                model.path,
                self._device_type,
                device_index=int(self._device_index or 0),
                compute_type=COMPUTE_TYPES[self.precision],
                inter_threads=self._worker_count,  # a batch per core beats all cores per batch
                intra_threads=self._threads_per_worker,
                files=model.files,
            )
            if self._device_type != "cpu":  # it loads cuBLAS at the first matrix multiplication
                translator.translate_batch([[model.to_token(UNK)]], max_decoding_length=1)
        except (RuntimeError, ValueError) as error:
            message = f"CTranslate2 cannot run {self.precision} on {self._device}: {error}"
            raise UnsupportedError(message) from error
        return translator

    @classmethod
    def from_directory(cls, directory: ModelDirectory, device: str | None, precision: str) -> Self:
        def convert_model(weight_bits: int | None) -> CTranslate2Model:
            files = build_model_files(directory, weight_bits)
            banned_ids = directory.vocabulary.banned_ids
            return CTranslate2Model(str(directory.path), directory.config.width, banned_ids, files)

        return cls(convert_model, device, precision)

    def search_hypotheses(
        self, inputs: Sequence[SearchInput], options: SearchOptions, nbest: int = 1
    ) -> list[list[Hypothesis]]:
        if options.sampling or options.temperature != 1:
            raise UnsupportedError("sampling and temperature need the torch engine")

        if self._translator is None:
            self._translator = self._create_translator(self._convert_model())

        def submit_batch(indices: list[int]) -> list[Any]:
            return self._submit_batch([inputs[index] for index in indices], options, nbest)

        def collect_batch(indices: list[int]) -> list[Any]:
            futures = pending.pop(tuple(indices), None) or submit_batch(indices)
            return [future.result() for future in futures]

        build_batches = self._build_custom_batches or self._build_default_batches
        batches = list(build_batches(inputs, options.beam))
        pending = {tuple(indices): submit_batch(indices) for indices in batches}
        results: dict[int, Any] = {}
        for indices in batches:
            batch_results = run_with_oom_bisection(collect_batch, indices)
            results.update(zip(indices, batch_results, strict=True))
        return [
            self._to_hypotheses(results[index], item, options)[:nbest]
            for index, item in enumerate(inputs)
        ]

    def _build_default_batches(
        self, inputs: Sequence[SearchInput], beam: int
    ) -> Iterator[list[int]]:
        """Batch the inputs that share their length limits, as CTranslate2 has one for a batch."""
        groups = defaultdict(list)
        for index, item in enumerate(inputs):
            key = item.max_output_tokens, item.min_output_tokens, len(item.forced_prefix)
            groups[key].append(index)
        max_tokens, max_beams = self._batch_limits
        max_inputs = max(1, min(max_beams // beam, math.ceil(len(inputs) / self._worker_count)))
        # Longest first, so that the workers finish together.
        for _, indices in sorted(groups.items(), reverse=True):
            lengths = np.array([len(inputs[index].source_ids) for index in indices])
            for batch in reversed(batch_by_length(lengths, None, max_tokens, max_inputs)):
                yield [indices[position] for position in batch]

    def _submit_batch(
        self, inputs: list[SearchInput], options: SearchOptions, nbest: int
    ) -> list[Any]:
        limit, prefix_length = _get_step_limit(inputs[0]), len(inputs[0].forced_prefix)
        # Masking </s> would renormalize the scores. So a search with `min_output_tokens` continues
        # to its limit instead, and returns every hypothesis that ends on the way.
        patience = limit if inputs[0].min_output_tokens else 1
        return self._translator.translate_batch(
            [self._to_tokens(item.source_ids) for item in inputs],
            [self._to_tokens(item.forced_prefix) for item in inputs] if prefix_length else None,
            asynchronous=True,
            return_alternatives=bool(options.alternatives),
            beam_size=1 if options.alternatives else options.beam,
            patience=patience,
            num_hypotheses=options.beam * patience if patience > 1 else min(nbest, options.beam),
            # It would not normalize an alternative's first token, so `_to_hypotheses` does that.
            length_penalty=0 if options.alternatives else options.lenpen,
            no_repeat_ngram_size=options.no_repeat_ngram_size,
            min_decoding_length=min(max(options.min_len, 0), limit) + prefix_length,
            max_decoding_length=limit + prefix_length,
            max_input_length=0,  # disables CTranslate2's own truncation
            suppress_sequences=self._banned_sequences,
            return_scores=True,
        )

    def _to_tokens(self, token_ids: Iterable[int]) -> list[str]:
        return list(map(self._to_token, token_ids))

    def _to_hypotheses(
        self, result: Any, item: SearchInput, options: SearchOptions
    ) -> list[Hypothesis]:
        if not math.isfinite(result.scores[0]):
            raise UserError(NOT_FINITE)
        prefix_length = len(item.forced_prefix)
        lenpen = options.lenpen if options.alternatives else 0
        hypotheses = [
            Hypothesis(
                list(map(self._to_id, tokens[prefix_length:])), score / (len(tokens) + 1) ** lenpen
            )
            for tokens, score in zip(result.hypotheses, result.scores, strict=True)
        ]
        if item.min_output_tokens:
            lengths = range(item.min_output_tokens, _get_step_limit(item))
            hypotheses = [entry for entry in hypotheses if len(entry.token_ids) in lengths]
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)


def _get_step_limit(item: SearchInput) -> int:
    """Return the number of steps after the forced prefix at which the search stops."""
    if item.min_output_tokens:
        return min(item.max_output_tokens, math.ceil(MAX_LENGTH_RATIO * item.min_output_tokens) + 1)
    return item.max_output_tokens


def _reset_translators_after_fork() -> None:
    """In a forked child, make each engine create a new translator at its next search.

    The inherited one has lost its threads: a search would wait for them forever, and so would its
    destructor. An extra reference keeps that from ever running.
    """
    for engine in _engines:
        if engine._translator is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine._translator))
            engine._translator = None


_engines: weakref.WeakSet[CTranslate2Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_reset_translators_after_fork)


def _select_gpu_precision(device_index: int) -> str:
    import ctranslate2

    try:
        compute_types = ctranslate2.get_supported_compute_types("cuda", device_index)
    except (RuntimeError, ValueError):  # creating the translator will report the cause
        return "fp32"
    return "bf16" if "bfloat16" in compute_types else "fp32"


def _get_thread_count() -> int:
    """Return the number of threads that PyTorch would use: OMP_NUM_THREADS, or every core."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(requested):
        return int(requested)
    return get_core_count()
