"""`trainer_train SETTINGS`: time transformers' Seq2SeqTrainer on the given batches."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.instrumentation import TimingLock, get_peak_memory

IGNORE_INDEX = -100  # the label of padding


class TimingCallback(transformers.TrainerCallback):
    """Records the same fields for each update as `observed_train`."""

    def __init__(self, batches: list[dict[str, Any]], warmup_count: int, lock: TimingLock) -> None:
        self.batches, self.warmup_count, self.timing_lock = batches, warmup_count, lock
        self.updates: list[dict[str, Any]] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        now = time.perf_counter()
        start = self.updates[-1]["resumed"] if self.updates else now
        items = self.batches[len(self.updates)]["items"]
        self.updates.append({"start": start, "waited": now - start, "items": items})

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available() and len(self.updates) in (
            self.warmup_count,
            len(self.batches),
        ):
            torch.cuda.synchronize()
        now = time.perf_counter()
        self.updates[-1] |= {"end": now, "resumed": now, "skipped": False}
        self.updates[-1]["cpu_time"] = time.process_time()
        if len(self.updates) == self.warmup_count:
            self.timing_lock.acquire_exclusive()
            self.updates[-1]["resumed"] = time.perf_counter()


def collate_batch(batch: dict[str, Any], network: Any) -> dict[str, torch.Tensor]:
    def pad_side(side: str, padding_id: int) -> torch.Tensor:
        return pad_sequence(list(map(torch.tensor, batch[side])), True, padding_id)

    pad = network.config.pad_token_id
    sources, labels = pad_side("sources", pad), pad_side("targets", IGNORE_INDEX)
    return {
        "input_ids": sources,
        "attention_mask": (sources != pad).long(),
        "decoder_input_ids": network.prepare_decoder_input_ids_from_labels(labels),
        "labels": labels,
    }


def resize_embedding(network: Any, vocab_size: int, embedding_path: str | None) -> None:
    """`prepare` adds control tokens, and pads the vocabulary for matmul efficiency."""
    original_size = network.config.vocab_size
    embedding = network.resize_token_embeddings(vocab_size, mean_resizing=False)
    if embedding_path:  # trunsum drew the new rows at random
        embedding.weight.data[original_size:] = torch.load(embedding_path)[original_size:]


@torch.no_grad()
def compute_validation_loss(network: Any, batches: list[dict[str, Any]]) -> float:
    """Return the mean over tokens, as fairseq does. The trainer's own is a mean over batches."""
    counts = [sum(map(len, batch["targets"])) for batch in batches]
    losses = [float(network.eval()(**collate_batch(batch, network)).loss) for batch in batches]
    return statistics.fmean(losses, counts)


def main(settings: dict[str, Any]) -> None:
    timing_lock = TimingLock()
    batches = json.loads(Path(settings["batches"]).read_text())
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        settings["model"], dtype="float32", **settings["config"]
    )
    if "vocab_size" in settings:
        resize_embedding(network, settings["vocab_size"], settings["embedding"])
    if "lora" in settings:
        import peft

        config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", **settings["lora"])
        network = peft.get_peft_model(network, config)
    on_gpu = torch.cuda.is_available()
    arguments = transformers.Seq2SeqTrainingArguments(
        str(Path(settings["record"]).parent),
        num_train_epochs=1,
        per_device_train_batch_size=1,  # an item is a batch, padded before the timing starts
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        optim="adamw_torch_fused",
        use_cpu=not on_gpu,
        dataloader_pin_memory=on_gpu,
        logging_nan_inf_filter=False,  # the filter synchronizes with the GPU in every update
        save_strategy="no",
        disable_tqdm=True,
        **settings["arguments"],
    )
    timing_callback = TimingCallback(batches, settings["warm_up"], timing_lock)
    trainer = transformers.Seq2SeqTrainer(
        network,
        arguments,
        data_collator=lambda items: dict(items[0]),
        train_dataset=[collate_batch(batch, network) for batch in batches],
        callbacks=[timing_callback],
    )
    trainer.train()
    log = [entry for entry in trainer.state.log_history if "loss" in entry]
    record = {"updates": timing_callback.updates, "memory": get_peak_memory(), "log": log}
    if (path := settings.get("validation")) and (validation := json.loads(Path(path).read_text())):
        record["validation_loss"] = compute_validation_loss(network, validation)
    Path(settings["record"]).write_text(json.dumps(record))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
