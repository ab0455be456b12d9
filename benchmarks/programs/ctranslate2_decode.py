"""`ctranslate2_decode SETTINGS_AS_JSON`: text to text through CTranslate2, without trunsum."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import ctranslate2
from sentencepiece import SentencePieceProcessor


def main(
    model: str,
    tokenizer: str,
    texts: str,
    prefix: list[int],
    source_limit: int,
    length_rule: list[float],
    batch_tokens: int | None,
    translator: dict[str, Any],
) -> None:
    engine = ctranslate2.Translator(model, **translator)
    pieces = SentencePieceProcessor(model_file=tokenizer)
    lines = Path(texts).read_text(encoding="utf-8").split("\n")[:-1]

    start = time.perf_counter()
    token_budget = source_limit - len(prefix) - 1  # CTranslate2 appends </s>
    sources = [list(map(str, prefix + ids[:token_budget])) for ids in pieces.encode(lines)]
    # The untuned variant makes one call, with the default batch size of translate_file.
    batches = batch_by_length(sources, batch_tokens) if batch_tokens else [range(len(sources))]
    max_len_a, max_len_b = length_rule
    pending = {}
    for batch in batches:
        results = engine.translate_batch(
            [sources[row_index] for row_index in batch],
            max_batch_size=0 if batch_tokens else 32,
            beam_size=5,
            max_decoding_length=int(
                max_len_a * max(len(sources[row_index]) + 1 for row_index in batch) + max_len_b
            ),
            asynchronous=True,
        )
        pending.update(zip(batch, results, strict=True))
    best = (pending[row_index].result().hypotheses[0] for row_index in range(len(sources)))
    ids = ([int(token) for token in tokens if token.isdigit()] for tokens in best)
    size = len(pieces)  # control tokens have higher ids
    outputs = [pieces.decode([index for index in row if index < size]) for row in ids]
    print(json.dumps({"outputs": outputs, "decoding_seconds": time.perf_counter() - start}))


def batch_by_length(sources: list[list[str]], tokens: int) -> list[list[int]]:
    """Group source indices into batches, longest first so that the workers finish together."""
    order = sorted(range(len(sources)), key=lambda row_index: -len(sources[row_index]))
    batches = []
    while order:
        size = max(1, tokens // len(sources[order[0]]))
        batches.append(order[:size])
        order = order[size:]
    return batches


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
