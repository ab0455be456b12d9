"""The default flags of fairseq-train, for `trunsum train` and for the recipes."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from trunsum.data.prepared import Corpus, PreparedData
from trunsum.tokenization.vocabulary import MAX_TOKENS
from trunsum.workflow.options import Flags

if TYPE_CHECKING:
    import torch

PRECISIONS = "fp32", "fp16", "bf16"

PLUGIN_FLAGS: Flags = {"user_dir": Path(__file__).parents[1], "task": "trunsum"}
TRAINING_FLAGS: Flags = {
    "arch": "trunsum_small",
    "criterion": "trunsum_loss",
    "label_smoothing": 0.1,
    "optimizer": "trunsum_muon",
    "adam_betas": "(0.9, 0.98)",
    "clip_norm": 1,
    "lr": 4e-3,
    "max_tokens": 4096,
    # Validate by updates and not by epochs, which for a small corpus last only seconds.
    "validate_interval": 1_000_000,
    "save_interval": 1_000_000,
    "no_epoch_checkpoints": True,
    "keep_interval_updates": 1,
    "log_format": "simple",
}
# The schedule for a large corpus. `compute_schedule` shortens it.
SCHEDULE_FLAGS: Flags = {
    "lr_scheduler": "inverse_sqrt",
    "warmup_updates": 200,
    "max_update": 20_000,
    "patience": 5,
    "validate_interval_updates": 500,
    "save_interval_updates": 500,
}
# An update of a pretrained model takes seconds on a CPU.
CPU_FINE_TUNING_FLAGS: Flags = {
    "max_tokens": 1024,
    "max_update": 2000,
    "validate_interval_updates": 200,
}

_INTERVAL_STEP = 50  # updates; validation intervals are multiples of it
# The limit on validation's tokens, as a fraction of those trained on in one interval. Without a
# backward pass, a token costs a third as much.
_VALIDATION_TOKEN_FRACTION = 0.2
_MIN_VALID_ITEMS, _MAX_VALID_ITEMS = 32, 3000


def select_training_precision(device: "torch.device", allow_fp16: bool = True) -> str:
    """Return the fastest of `PRECISIONS` for training on `device`."""
    import torch

    if device.type == "cuda" and allow_fp16:
        return "fp16"
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if has_bf16 else "fp32"


def compute_schedule(data: PreparedData, flags: Flags, user_flags: Flags, gpu_count: int) -> Flags:
    """Return the length of the run and its validation, scaled to the size of `data`.

    Args:
        data: The prepared corpora.
        flags: The defaults for a large corpus. No returned value exceeds its counterpart here.
        user_flags: The flags that override those, and that will override the result.
        gpu_count: The number of GPUs that train, or 0.
    """
    flags = {name: value for name, value in (flags | user_flags).items() if value is not False}
    is_fine_tuning = "init_from" in flags
    max_length = max(1, int(flags.get("max_source_positions", MAX_TOKENS)))

    def measure_subset(name: str) -> list[tuple[Corpus, int, float]]:
        """Return each corpus with its pair count, and the mean token count of its sources."""
        split, corpora = data.resolve_subset(flags.get(f"{name}_subset", name).split(",")[0])
        lengths = (data.split(corpus.name, split).source.lengths for corpus in corpora)
        return [
            (corpus, len(counts), float((counts + 3).clip(max=max_length).mean()))
            for corpus, counts in zip(corpora, lengths, strict=True)
        ]

    train, valid = measure_subset("train"), measure_subset("valid")
    pair_count = sum(corpus.weight * count for corpus, count, _ in train) or 1
    token_count = sum(corpus.weight * count * length for corpus, count, length in train) or 1
    batch_tokens = min(
        float(flags.get("max_tokens", math.inf)),
        float(flags.get("batch_size", math.inf)) * token_count / pair_count,
    )
    update_freq = re.search(r"\d+", str(flags.get("update_freq", 1)))
    process_count = int(flags.get("distributed_world_size", gpu_count)) or 1
    update_tokens = batch_tokens * process_count * (int(update_freq[0]) if update_freq else 1)
    update_tokens = min(max(update_tokens, 1), token_count)
    epoch_updates = token_count / update_tokens

    # With validation, early stopping usually ends the run before this many epochs.
    has_validation = bool(valid) and "disable_validation" not in flags
    epoch_count = (5 if is_fine_tuning else 40) * (2 if has_validation else 1)
    min_updates = 100 if is_fine_tuning else 500
    default_updates = max(_round_up(epoch_count * epoch_updates), min_updates)
    default_updates = min(default_updates, int(flags.get("max_update", 0)) or default_updates)
    max_update = int(user_flags.get("max_update", 0)) or default_updates

    interval = int(flags.get("validate_interval_updates", 0))
    if "validate_interval_updates" not in user_flags:
        interval = min(interval, _round_up(min(epoch_updates, max_update / 4)))
    schedule = {
        "warmup_updates": min(int(flags.get("warmup_updates", 0)), max(1, max_update // 10)),
        "validate_interval_updates": interval,
        "save_interval_updates": interval or SCHEDULE_FLAGS["save_interval_updates"],
        "log_interval": min(50 if gpu_count else 1 if is_fine_tuning else 10, max_update // 20 + 1),
    }
    if "max_update" not in user_flags:
        schedule["max_update"] = default_updates
    if has_validation:
        token_budget = _VALIDATION_TOKEN_FRACTION * update_tokens * min(interval or 1e9, max_update)
        item_count = int(token_budget / sum(length for _, _, length in valid))
        item_count = min(max(item_count, _MIN_VALID_ITEMS), _MAX_VALID_ITEMS)
        if any(count > item_count for _, count, _ in valid):
            schedule["max_valid_items"] = item_count
        needs_outputs = flags.get("best_checkpoint_metric", "").startswith(("bleu", "rouge"))
        if is_fine_tuning and not gpu_count and not needs_outputs:
            schedule["valid_beam"] = 0
    return schedule


def _round_up(update_count: float) -> int:
    return _INTERVAL_STEP * math.ceil(update_count / _INTERVAL_STEP)
