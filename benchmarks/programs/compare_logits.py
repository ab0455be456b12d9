"""`compare_logits HF_MODEL IMPORTED TEXTS`: the fp32 logit error of an imported summarizer.

Each system does its own tokenization. The source is a text, and the target is its first words.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

from trunsum.data.batching import pad_sequences
from trunsum.decode.request import GenerationRequest, resolve_direction
from trunsum.decode.source_builder import SourceBuilder
from trunsum.kernels.packing import Packed
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import EOS

TEXT_COUNT, TARGET_WORDS = 2, 50  # two, so that one of them is padded


def compute_transformers_logits(name: str, texts: list[str], leads: list[str]) -> torch.Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype="float32")
    batch = tokenizer(texts, text_target=leads, padding=True, truncation=True, return_tensors="pt")
    return network(**batch).logits[batch.labels != tokenizer.pad_token_id]


def compute_trunsum_logits(path: str, texts: list[str], leads: list[str]) -> torch.Tensor:
    model_directory = ModelDirectory.read(Path(path))
    vocabulary, network = model_directory.vocabulary, load_network(model_directory)
    direction = resolve_direction(model_directory.metadata, "summarize", None)
    builder = SourceBuilder(vocabulary, model_directory.metadata)
    requests = [GenerationRequest(ids, direction) for ids in vocabulary.encode(texts)]
    sources = list(map(builder.build_source, requests))
    start = [EOS, *vocabulary.get_forced_prefix_ids(direction.language)]
    targets = [start + ids for ids in vocabulary.encode_normalized(leads, as_target=True)]
    source, previous = (Packed.from_padded(pad_sequences(ids)) for ids in (sources, targets))
    logits = network.compute_logits(network.decode(source, network.encode(source), previous))
    return logits[:, vocabulary.model_ids]


@torch.inference_mode()
def main(hf_name: str, imported_path: str, file: str) -> None:
    texts = Path(file).read_text(encoding="utf-8").split("\n")[:-1][:TEXT_COUNT]
    leads = [" ".join(text.split()[:TARGET_WORDS]) for text in texts]
    expected = compute_transformers_logits(hf_name, texts, leads)
    differences = (
        compute_trunsum_logits(imported_path, texts, leads)[:, : expected.size(1)] - expected
    ).abs()
    metrics = {"largest": differences.max(), "mean": differences.mean()}
    metrics["largest_logit"] = expected.abs().max()
    print(
        json.dumps(
            {name: float(value) for name, value in metrics.items()} | {"tokens": len(expected)}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
