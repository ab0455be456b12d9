"""Beam search and sampling on PyTorch."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from trunsum.data.batching import batch_by_length, pad_sequences
from trunsum.decode.engine import Hypothesis, SearchInput, SearchOptions, UnsupportedError
from trunsum.decode.incremental import CachedDecoder, IncrementalDecoder
from trunsum.decode.quantization import quantize_network
from trunsum.decode.search import run_search
from trunsum.decode.static_cache import StaticDecoder, StepCache
from trunsum.errors import UserError
from trunsum.kernels.int8 import supports_int8
from trunsum.runtime.memory import run_with_oom_bisection
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.vocabulary import HUGGINGFACE, Vocabulary

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
BATCH_TOKENS, BATCH_BEAMS = (
    8192,
    640,
)  # the maximum source tokens and beams in a batch, before scaling
CPU_BATCH_BEAMS = 320  # so that a step's logits stay in the cache
MIN_INT8_WEIGHTS = 2**17  # a smaller matrix saves less time than quantizing its input takes
MIN_WORKER_BEAMS = 160  # smaller batches would contend for the GIL, and each reads all weights
USES_GRAPH = os.environ.get("TRUNSUM_DECODING_GRAPH") == "1"


# OpenMP's threads do not survive a fork, and a child that used them would wait forever.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@dataclass(frozen=True)
class TorchEngine:
    """One model or an ensemble.

    Attributes:
        models: In evaluation mode, and all on one device.
        vocabulary: The models' vocabulary.
        create_decoder: Encodes a padded batch of sources with one of `models`.
        rebatch: Whether to batch the inputs by length. Otherwise they form one batch.
        inference_only: Whether the models will never train, which allows `torch.inference_mode`.
        free_forced_eos: See `run_search`.
        is_quantized: Whether the models have int8 layers.
        step_cache: For a single model, replaces `create_decoder` with steps that a GPU replays.
    """

    models: Sequence[nn.Module]
    vocabulary: Vocabulary
    create_decoder: Callable[[Any, Tensor], IncrementalDecoder] = CachedDecoder
    rebatch: bool = True
    inference_only: bool = False
    free_forced_eos: bool = False
    is_quantized: bool = False
    step_cache: StepCache | None = None
    name = "torch"

    @classmethod
    def from_directory(
        cls,
        directory: ModelDirectory,
        device: str | None,
        precision: str,
        prefers_int8: bool = False,
    ) -> Self:
        """With `prefers_int8`, the `precision` "auto" is int8 for large matrices on a CPU.

        Otherwise it is bf16 on a GPU that supports it, and fp32 elsewhere.
        """
        torch_device = resolve_device(device)
        uses_int8 = precision == "int8" or (precision == "auto" and prefers_int8)
        uses_int8 = uses_int8 and torch_device.type == "cpu" and supports_int8()
        if precision == "int8" and not uses_int8:
            raise UnsupportedError(f"the torch engine has no int8 on this {torch_device.type}")
        default_dtype = torch.bfloat16 if supports_gpu_bf16(torch_device) else torch.float32
        network = load_network(directory).to(torch_device, DTYPES.get(precision, default_dtype))
        with torch.cuda.device_of(network.output_weight):
            step_cache = StepCache(network) if USES_GRAPH else None
        return cls(
            [network],
            directory.vocabulary,
            inference_only=True,
            free_forced_eos=directory.metadata.is_imported
            and directory.vocabulary.tokenizer_type == HUGGINGFACE,
            is_quantized=uses_int8
            and quantize_network(network, MIN_INT8_WEIGHTS if precision == "auto" else 0),
            step_cache=step_cache,
        )

    @property
    def precision(self) -> str:
        if self.is_quantized:
            return "int8"
        return next(name for name, dtype in DTYPES.items() if dtype == self._parameter.dtype)

    def search_hypotheses(
        self, inputs: Sequence[SearchInput], options: SearchOptions, nbest: int = 1
    ) -> list[list[Hypothesis]]:
        def search_batch(indices: list[int]) -> list[list[Hypothesis]]:
            with torch.inference_mode(self.inference_only), torch.no_grad():
                return self._search_batch([inputs[index] for index in indices], options)

        # Threads would draw from torch's global generator in a different order each time.
        uses_global_generator = options.sampling and options.seed is None
        is_parallel = self._parameter.is_cpu and not uses_global_generator
        worker_count = torch.get_num_threads() if is_parallel else 1
        batches = self._build_batches(inputs, options.beam, worker_count)
        search = partial(run_with_oom_bisection, search_batch)
        results: dict[int, list[Hypothesis]] = {}
        for indices, hypotheses in zip(
            batches, _map_batches(search, batches, worker_count), strict=True
        ):
            results.update(zip(indices, hypotheses, strict=True))
        return [results[index][:nbest] for index in range(len(inputs))]

    def _build_batches(
        self, inputs: Sequence[SearchInput], beam: int, worker_count: int
    ) -> list[list[int]]:
        """Return the input indices of each batch, longest first so that workers finish together."""
        if not self.rebatch:
            return [list(range(len(inputs)))] if inputs else []
        scale = get_batch_scale(self._parameter.device)
        lengths = np.array([len(item.source_ids) for item in inputs], dtype=np.int64)
        worker_beams = max(math.ceil(len(inputs) / worker_count) * beam, MIN_WORKER_BEAMS)
        max_beams = CPU_BATCH_BEAMS if self._parameter.is_cpu else scale * BATCH_BEAMS
        max_inputs = max(1, min(max_beams, worker_beams) // beam)
        batches = batch_by_length(lengths, None, scale * BATCH_TOKENS, max_inputs)
        return [batch.tolist() for batch in reversed(batches)]

    def _search_batch(
        self, inputs: list[SearchInput], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        source_ids, max_output_tokens, forced_prefixes, min_output_tokens = zip(
            *inputs, strict=True
        )
        source = pad_sequences(source_ids).to(self._parameter.device)
        # Triton launches kernels on the current device.
        with torch.cuda.device_of(source), self._open_decoders(source, options.beam) as decoders:
            return run_search(
                decoders,
                max_output_tokens,
                self._banned_ids,
                options,
                source.new_tensor(forced_prefixes),
                self.free_forced_eos,
                _create_random_generators(source_ids, options, source.device),
                min_output_tokens=min_output_tokens,
                is_normalized=all(getattr(model, "pointer", None) for model in self.models),
                drop_ended_beams=source.is_cpu,
            )

    @contextmanager
    def _open_decoders(self, source: Tensor, beam: int) -> Iterator[list[IncrementalDecoder]]:
        if self.step_cache is None:
            yield [self.create_decoder(model, source) for model in self.models]
            return
        with self.step_cache.lock:
            yield [StaticDecoder(self.step_cache, source, beam)]

    @cached_property
    def _parameter(self) -> Tensor:
        """Any one parameter, for its device and dtype."""
        return next(self.models[0].parameters())

    @cached_property
    def _banned_ids(self) -> Tensor:
        return torch.tensor(self.vocabulary.banned_ids, device=self._parameter.device)


def _map_batches[Result](
    search: Callable[[list[int]], Result], batches: list[list[int]], worker_count: int
) -> list[Result]:
    """Give each core its own batch: a step's operators are too small to share among cores."""
    if not 1 < worker_count <= len(batches):
        return list(map(search, batches))
    try:
        with ThreadPoolExecutor(worker_count, "search", torch.set_num_threads, (1,)) as executor:
            return list(executor.map(search, batches))
    finally:
        torch.set_num_threads(worker_count)  # a worker's setting is also new threads' default


def _create_random_generators(
    sources: Sequence[list[int]], options: SearchOptions, device: torch.device
) -> list[torch.Generator]:
    """Seed a generator from `options.seed` and each source, so that batching changes no sample."""
    if options.seed is None or not options.sampling:
        return []
    states = (np.random.SeedSequence([options.seed, *ids]).generate_state(1) for ids in sources)
    return [torch.Generator(device).manual_seed(int(state[0])) for state in states]


def get_batch_scale(device: torch.device) -> int:
    """Return the multiplier of the batch limits: 1 on a CPU, and 1 for each 6 GiB of a GPU.

    GPU decoding is bound by Python's overhead at each step, so larger batches are nearly free.
    """
    if device.type != "cuda":
        return 1
    return max(1, torch.cuda.get_device_properties(device).total_memory // (6 * 2**30))


def supports_gpu_bf16(device: torch.device) -> bool:
    """Return whether `device` is a GPU that multiplies bf16 matrices without emulation."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`, by default a GPU if there is one. Raise if it is unusable."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UserError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
    return device
