"""`graph_train SETTINGS`: time the same model in plain PyTorch, compiled and in one CUDA graph.

This is the best case for PyTorch: one static shape, random tokens, no padding and no data loader.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.instrumentation import TimingLock, get_peak_memory
from trunsum.models.config import ARCHITECTURES

DROPOUT_RATE, LABEL_SMOOTHING, CLIP_NORM = 0.1, 0.1, 1.0


class Attention(nn.Module):
    def __init__(self, width: int, head_count: int, is_cross: bool) -> None:
        super().__init__()
        self.head_count, self.norm = head_count, nn.LayerNorm(width)
        self.input_projection = nn.Linear(width, width if is_cross else 3 * width)
        self.memory_projection = nn.Linear(width, 2 * width) if is_cross else None
        self.output_projection = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor | None = None, is_causal: bool = False) -> Tensor:
        parts = self.input_projection(self.norm(x)).split(x.size(2), 2)
        if memory is not None:
            parts += self.memory_projection(memory).chunk(2, 2)
        q, k, v = (part.unflatten(2, (self.head_count, -1)).transpose(1, 2) for part in parts)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        return x + F.dropout(self.output_projection(heads.transpose(1, 2).flatten(2)), DROPOUT_RATE)


class Layer(nn.Module):
    def __init__(self, width: int, ffn_width: int, head_count: int, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = Attention(width, head_count, is_cross=False)
        self.cross_attention = Attention(width, head_count, is_cross=True) if is_decoder else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, ffn_width),
            nn.ReLU(),
            nn.Linear(ffn_width, width),
            nn.Dropout(DROPOUT_RATE),
        )

    def forward(self, x: Tensor, memory: Tensor | None) -> Tensor:
        x = self.self_attention(x, is_causal=memory is not None)
        if memory is not None:
            x = self.cross_attention(x, memory)
        return x + self.feed_forward(x)


class Model(nn.Module):
    """`trunsum_*`'s pre-norm Transformer. Its constant position table is random."""

    def __init__(self, arch: str, vocab_size: int, max_length: int) -> None:
        super().__init__()
        layer_count, width, *sizes = ARCHITECTURES[arch]
        self.embedding = nn.Embedding(vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.register_buffer("positions", torch.randn(max_length, width))
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(width, *sizes, is_decoder) for _ in range(layer_count))
            for is_decoder in (False, True)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, source: Tensor, decoder_input: Tensor, target: Tensor) -> Tensor:
        memory = self.encoder_norm(self._run_stack(self.encoder, source, None))
        return self.compute_loss(self._run_stack(self.decoder, decoder_input, memory), target)

    def compute_loss(self, x: Tensor, target: Tensor) -> Tensor:
        logits = F.linear(self.decoder_norm(x), self.embedding.weight).flatten(0, 1)
        return F.cross_entropy(logits, target.flatten(), label_smoothing=LABEL_SMOOTHING)

    def _run_stack(self, layers: nn.ModuleList, tokens: Tensor, memory: Tensor | None) -> Tensor:
        x = self.embedding(tokens) * self.positions.size(1) ** 0.5
        x = F.dropout(x + self.positions[: tokens.size(1)], DROPOUT_RATE)
        for layer in layers:
            x = layer(x, memory)
        return x


def capture_graph(update: Callable[[], None]) -> Callable[[], None]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiles, and allocates the optimizer's state
            update()
    with torch.cuda.graph(graph, stream=stream):
        update()
    return graph.replay


def main(settings: dict[str, Any]) -> None:
    timing_lock, on_gpu = TimingLock(), torch.cuda.is_available()
    device, vocab_size = "cuda" if on_gpu else "cpu", settings["vocab_size"]
    source_length, target_length = settings["lengths"]
    model = Model(settings["arch"], vocab_size, max(settings["lengths"])).to(device)
    for layer in (*model.encoder, *model.decoder):
        layer.compile(dynamic=False)
    model.compute_loss = torch.compile(model.compute_loss, dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=on_gpu)
    batch = [
        torch.randint(vocab_size, (settings["sequence_count"], length), device=device)
        for length in (source_length, target_length, target_length)
    ]

    def run_update() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            loss = model(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()

    def time_updates(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            update()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    update = capture_graph(run_update) if on_gpu else run_update
    time_updates(3)
    timing_lock.acquire_exclusive()
    record = {"seconds": time_updates(settings["timed_count"]), "memory": get_peak_memory()}
    Path(settings["record"]).write_text(json.dumps(record))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
