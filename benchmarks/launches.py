"""`python -m benchmarks.launches`: count the GPU kernels of one training update, without a GPU.

The update runs on the meta device, and each kernel is recorded instead of launched. Its bytes are
the sizes of its tensors, where one that is updated in place counts once. Caches are ignored.
"""

import argparse
from collections import Counter
from types import SimpleNamespace
from typing import Any

import torch
from tabulate import tabulate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import JITFunction

from trunsum.kernels import backend
from trunsum.kernels.packing import PackedBatch
from trunsum.models.config import ModelConfig, set_default_flags
from trunsum.plugin.criterion import TrunsumLoss
from trunsum.plugin.model import TrunsumModel
from trunsum.plugin.optimizers import TrunsumAdam, TrunsumMuon, TrunsumMuonConfig
from trunsum.training.shapes import build_graph_bucketing

VOCAB_SIZE = 32000
MATMULS = {"mm", "addmm", "addmm_", "bmm", "baddbmm"}
LOOKUPS = {"embedding", "index", "index_select"}  # these read only as much as they write


class LaunchCounter(TorchDispatchMode):
    """Counts launches and bytes by (kind, kernel name)."""

    def __init__(self) -> None:
        super().__init__()
        self.launch_counts, self.byte_counts = Counter(), Counter()

    def record_launch(self, kind: str, name: str, values: Any) -> None:
        tensors = {id(x): x for x in tree_leaves(values) if isinstance(x, torch.Tensor)}
        self.launch_counts[kind, name] += 1
        self.byte_counts[kind, name] += sum(x.nbytes for x in tensors.values())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name == "_local_scalar_dense":  # the gradient norm; a meta tensor has no value
            return 1.0
        result = op(*args, **(kwargs or {}))
        is_free = op.is_view or "empty" in name or name in ("_unsafe_view", "promote_types")
        if not is_free:
            kind = "matrix multiplication" if name in MATMULS else "other PyTorch"
            self.record_launch(
                kind,
                name,
                [result, torch.empty_like(result)] if name in LOOKUPS else [args, result],
            )
        return result


def count_launches(arguments: argparse.Namespace) -> LaunchCounter:
    flags = argparse.Namespace(copy=arguments.pointer, pointer_history=True)
    set_default_flags(arguments.arch, flags)
    model = TrunsumModel(ModelConfig.from_flags(flags, VOCAB_SIZE)).to("meta", torch.half)
    optimizer_type = TrunsumMuon if arguments.muon else TrunsumAdam
    optimizer = optimizer_type(
        TrunsumMuonConfig(lr=[1e-3]), model.parameters(), embeddings=[model.embed_tokens.weight]
    )
    pair_count = arguments.max_tokens // max(arguments.lengths)
    lengths = [[length] * pair_count for length in arguments.lengths]
    shape = build_graph_bucketing(arguments.max_tokens, arguments.pointer).compute_shape(*lengths)
    sides = ([[7] * length for length in side] for side in lengths)
    batch = PackedBatch.build(*sides, [0] * pair_count, shape)
    step = TrunsumLoss(SimpleNamespace(), 0.1).build_graph_step(model, corpus_count=1)

    counter = LaunchCounter()
    backend.select_backend("triton")
    JITFunction.__getitem__ = lambda kernel, _grid: (
        lambda *args, **_: counter.record_launch(
            "Triton", f"{kernel.module.rpartition('.')[2]}.{kernel.__name__}", args
        )
    )
    with counter:
        optimizer.zero_grad()
        step.accumulate_gradients(batch, 1.0)
        optimizer.clip_grad_norm(1.0)
        optimizer.step()
    return counter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="trunsum_base")
    parser.add_argument("--max-tokens", type=int, default=4096)
    parser.add_argument("--lengths", type=int, nargs=2, default=[29, 27], help="source and target")
    parser.add_argument("--muon", action="store_true")
    parser.add_argument("--pointer", action="store_true")
    counter = count_launches(parser.parse_args())
    launch_counts, byte_counts = counter.launch_counts, counter.byte_counts
    rows = [[*key, launch_counts[key], byte_counts[key] / 1e6] for key in sorted(launch_counts)]
    rows.append(["total", "", launch_counts.total(), byte_counts.total() / 1e6])
    print(tabulate(rows, ["kind", "kernel", "launches", "MB"], "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
