"""`warm_decode SYSTEM MODEL TEXTS BATCH`: time summarizing in a process that has already done so.

SYSTEM is `trunsum`, `generate-bf16` or `generate-compiled`. Each call gets BATCH texts.
"""

import functools
import json
import sys
import time
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any

import torch

import trunsum
from benchmarks.instrumentation import TimingLock, get_peak_memory

TIMED_PASSES = 2

Summarize = Callable[[list[str]], list[str]]


def load_generate(name: str, texts: list[str], is_compiled: bool) -> Summarize:
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype="bfloat16").to(device)
    padding: dict[str, Any] = {"padding": "longest"}
    if is_compiled:  # one source length, so that it compiles once
        length = max(map(len, tokenizer(texts, truncation=True).input_ids))
        padding = {"padding": "max_length", "max_length": length}
        compile_beam_search(network)

    def summarize(batch: list[str]) -> list[str]:
        inputs = tokenizer(batch, truncation=True, return_tensors="pt", **padding).to(device)
        return tokenizer.batch_decode(network.generate(**inputs).tolist(), skip_special_tokens=True)

    return summarize


def compile_beam_search(network: Any) -> None:
    """Compile all steps but the first into CUDA graphs, as `generate` does only without beams."""
    from transformers import EncoderDecoderCache

    def reorder_in_place(cache: Any, beam_indices: torch.Tensor) -> None:
        """Keep the addresses that a graph reads. All beams have the same source cache."""
        for layer in cache.self_attention_cache.layers:
            for tensor in (layer.keys, layer.values):
                tensor.copy_(tensor.index_select(0, beam_indices))

    create_cache, caches = network._prepare_static_cache, []

    def reuse_cache(*args: Any, **kwargs: Any) -> Any:
        """A new cache's addresses would have the graphs recorded again in each call."""
        if not caches:
            caches.append(create_cache(*args, **kwargs))
        caches[0].reset()
        return caches[0]

    eager_forward, has_new_source = network.forward, False
    compiled_forward = torch.compile(eager_forward, mode="reduce-overhead", dynamic=False)

    def record_new_source(*_: Any) -> None:
        nonlocal has_new_source
        has_new_source = True

    @functools.wraps(eager_forward)
    def run_step(**inputs: Any) -> Any:
        nonlocal has_new_source
        forward, has_new_source = eager_forward if has_new_source else compiled_forward, False
        torch.compiler.cudagraph_mark_step_begin()
        return forward(**inputs)

    EncoderDecoderCache.reorder_cache, network.forward = reorder_in_place, run_step
    network._prepare_static_cache = reuse_cache
    network.get_encoder().register_forward_hook(record_new_source)
    network.generation_config.cache_implementation = "static"


def main(system: str, name: str, file: str, batch_size: str) -> None:
    timing_lock = TimingLock()
    texts = Path(file).read_text(encoding="utf-8").split("\n")[:-1]  # sorted by length
    if system == "trunsum":
        summarize = trunsum.load(name).summarize
    else:
        summarize = load_generate(name, texts, system == "generate-compiled")

    seconds = []
    for index in range(1 + TIMED_PASSES):
        if index == 1:
            torch.cuda.empty_cache()  # for the processes that are timed before this one
            timing_lock.acquire_exclusive()
        start = time.perf_counter()
        batches = batched(texts, int(batch_size))
        outputs = [output for batch in batches for output in summarize(list(batch))]
        seconds.append(time.perf_counter() - start)
    times = {"decoding_seconds": min(seconds[1:]), "first_pass_seconds": seconds[0]}
    print(json.dumps({"outputs": outputs, **times, **get_peak_memory()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
