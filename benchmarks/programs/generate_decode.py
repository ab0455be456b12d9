"""`generate_decode MODEL TEXTS PRECISION BATCH`: transformers' `generate`, on batches by length.

A T5 gets its own prefix for summaries, and the output limit of its import.
"""

import json
import sys
import time
from itertools import islice
from pathlib import Path

from benchmarks.instrumentation import get_peak_memory

DTYPES = {"fp32": "float32", "bf16": "bfloat16"}
T5_PROMPT, T5_SOURCE_LIMIT, T5_OUTPUT_LIMIT = "summarize: ", 512, 128


def main(name: str, file: str, precision: str, batch_size: str) -> None:
    launch_time = time.perf_counter()  # loading includes the imports, as it does for `trunsum.load`
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=DTYPES[precision])
    network.to(device)
    texts = Path(file).read_text(encoding="utf-8").split("\n")[:-1]

    start = time.perf_counter()
    max_positions = getattr(network.config, "max_position_embeddings", T5_SOURCE_LIMIT)
    if network.config.model_type == "t5":
        texts = [T5_PROMPT + text for text in texts]
        network.generation_config.max_new_tokens = T5_OUTPUT_LIMIT
    sources = tokenizer(texts, truncation=True, max_length=max_positions).input_ids
    order = iter(sorted(range(len(texts)), key=lambda row: -len(sources[row])))
    outputs = {}
    while rows := list(islice(order, int(batch_size))):
        batch = tokenizer.pad({"input_ids": [sources[row] for row in rows]}, return_tensors="pt")
        with torch.inference_mode():
            output_ids = network.generate(**batch.to(device))
        decoded = tokenizer.batch_decode(output_ids.tolist(), skip_special_tokens=True)
        outputs.update(zip(rows, decoded, strict=True))
    times = {
        "decoding_seconds": time.perf_counter() - start,
        "loading_seconds": start - launch_time,
    }
    runtime = {"engine": f"transformers {transformers.__version__}", "precision": precision}
    ordered_outputs = [outputs[row] for row in range(len(texts))]
    print(json.dumps({"outputs": ordered_outputs, **runtime, **times, **get_peak_memory()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
