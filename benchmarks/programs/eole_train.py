"""`eole_train SETTINGS`: time Eole's trainer on the given batches.

It runs in Eole's own environment, without trunsum. Batches are padded before the timing starts.
"""

import json
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from eole import train_single
from eole.config.run import TrainConfig
from eole.constants import CorpusTask
from eole.inputters.text_utils import tensorify
from eole.trainer import Trainer

from benchmarks.instrumentation import get_peak_memory

SPECIAL_TOKENS = ["<s>", "<blank>", "</s>", "<unk>"]  # Eole's names, in fairseq's order


def build_config(settings: dict[str, Any], directory: Path, update_count: int) -> TrainConfig:
    """Return the configuration of a pre-norm Transformer with one embedding matrix."""
    vocab_path, (layers, width, ffn_width, heads) = directory / "vocab.txt", settings["sizes"]
    tokens = range(len(SPECIAL_TOKENS), settings["vocab_size"])
    vocab_path.write_text("".join(f"id{index}\n" for index in tokens))
    return TrainConfig(
        data={"unread": {"path_src": str(vocab_path), "path_tgt": str(vocab_path)}},
        src_vocab=str(vocab_path),
        src_vocab_size=settings["vocab_size"],
        share_vocab=True,
        report_every=update_count + 1,
        model={
            "architecture": "transformer",
            "layers": layers,
            "hidden_size": width,
            "transformer_ff": ffn_width,
            "heads": heads,
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": width},
        },
        training={
            "model_path": str(directory / "model"),
            "train_steps": update_count,
            "save_checkpoint_steps": 0,
            "optim": "adam",
            "learning_rate": 1e-4,
            "adam_beta2": 0.98,
            "max_grad_norm": 1,
            "label_smoothing": 0.1,
            "dropout": [0.1],
            "attention_dropout": [0.0],
            "normalization": "tokens",
            "param_init_method": "xavier_uniform",
            "self_attn_backend": "pytorch",
            "torch_compile": settings["compiled"],
        },
    )


def collate_batch(vocabs: Any, batch: dict[str, Any]) -> dict[str, Any]:
    special_ids = dict(enumerate(vocabs["src"](SPECIAL_TOKENS)))  # Eole orders them differently

    def convert_ids(ids: list[int]) -> list[int]:
        return [special_ids.get(index, index) for index in ids]

    examples = [
        {"src": {"src_ids": convert_ids(source)}, "tgt": {"tgt_ids": convert_ids([0, *target])}}
        | {"cid": "unread", "cid_line_number": 0, "sco": 1.0}
        for source, target in zip(batch["sources"], batch["targets"], strict=True)
    ]
    return tensorify(vocabs, [(x, index) for index, x in enumerate(examples)], torch.device("cpu"))


def main(settings: dict[str, Any]) -> None:
    batches, record_path = (
        json.loads(Path(settings["batches"]).read_text()),
        Path(settings["record"]),
    )
    updates, train_step = [], Trainer._train_step

    def build_iterator(_config: Any, _transforms: Any, vocabs: Any, task: Any, **_: Any) -> Any:
        is_training = task == CorpusTask.TRAIN
        return [(collate_batch(vocabs, batch), 0) for batch in batches] if is_training else None

    def record_train_step(trainer: Trainer, *arguments: Any, **options: Any) -> None:
        start, step = time.perf_counter(), trainer.optim.training_step
        train_step(trainer, *arguments, **options)
        end, skipped = time.perf_counter(), trainer.optim.training_step == step
        times = {"start": start, "end": end, "resumed": end, "waited": 0}
        times["cpu_time"] = time.process_time()
        updates.append({**times, "skipped": skipped, "items": batches[len(updates)]["items"]})

    train_single.build_dynamic_dataset_iter = build_iterator
    train_single.build_model_saver = lambda *_: None
    Trainer._train_step = record_train_step
    train_single.main(build_config(settings, record_path.parent, len(batches)), device_id=-1)
    versions = {name: metadata.version(name) for name in ("eole", "torch")}
    record = {"updates": updates, "memory": get_peak_memory(), "versions": versions}
    record_path.write_text(json.dumps(record))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
