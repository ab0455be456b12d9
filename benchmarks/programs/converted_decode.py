"""`converted_decode SETTINGS_AS_JSON`: a transformers model on CTranslate2, without trunsum."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import ctranslate2
from tokenizers import Tokenizer

from benchmarks.instrumentation import get_peak_memory


def main(
    model: str,
    texts: str,
    prompt: str,
    source_limit: int,
    forced_prefix: list[str],
    translator: dict[str, Any],
    search: dict[str, Any],
) -> None:
    launch_time = time.perf_counter()
    engine = ctranslate2.Translator(model, "cpu", **translator)
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.enable_truncation(source_limit)
    lines = Path(texts).read_text(encoding="utf-8").split("\n")[:-1]

    start = time.perf_counter()
    sources = [row.tokens for row in tokenizer.encode_batch([prompt + line for line in lines])]
    prefixes = [forced_prefix] * len(sources) if forced_prefix else None
    results = engine.translate_batch(sources, prefixes, max_input_length=0, **search)
    outputs = tokenizer.decode_batch(
        [list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in results]
    )
    times = {
        "decoding_seconds": time.perf_counter() - start,
        "loading_seconds": start - launch_time,
    }
    runtime = {"engine": f"ctranslate2 {ctranslate2.__version__}", "precision": "int8"}
    print(json.dumps({"outputs": outputs, **runtime, **times, **get_peak_memory()}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
