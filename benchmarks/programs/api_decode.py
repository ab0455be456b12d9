"""`api_decode MODEL TEXTS TASK LANGUAGE [NAME=VALUE...]`: time the Python API.

Each NAME=VALUE is a keyword argument of `trunsum.load`, or else of the task's method, in JSON.
"""

import json
import sys
import time
from pathlib import Path

import trunsum
from benchmarks.instrumentation import get_peak_memory

LOAD_KEYWORDS = {"device", "engine", "precision"}


def main(directory: str, file: str, task: str, language: str, *settings: str) -> None:
    launch_time = time.perf_counter()
    keywords = dict(setting.split("=") for setting in settings)
    load_keywords = {name: keywords.pop(name) for name in keywords.keys() & LOAD_KEYWORDS}
    model = trunsum.load(directory, **load_keywords)
    texts = Path(file).read_text(encoding="utf-8").split("\n")[:-1]
    options = {"split": False} if task == "translate" else {}
    options |= {name: json.loads(value) for name, value in keywords.items()}
    start = time.perf_counter()
    outputs = getattr(model, task)(texts, to=language, **options)
    times = {
        "decoding_seconds": time.perf_counter() - start,
        "loading_seconds": start - launch_time,
    }
    runtime = {"engine": model.engine, "precision": model.precision}
    print(json.dumps({"outputs": outputs, **runtime, **times, **get_peak_memory()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
