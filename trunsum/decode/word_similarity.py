"""How closely each word of a summary matches its source, under a multilingual token encoder."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from trunsum.scoring.metrics.encoders import load_token_encoder
from trunsum.text.words import tokenize_words

_MAX_TOKENS = 128
_MAX_CHARACTERS = 16 * _MAX_TOKENS  # spares the tokenizer the rest of a long text
_lock = threading.Lock()  # a call changes its tokenizer's padding settings


def load_encoder(name: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model `name`, or raise a ParameterError for `encoder`."""
    with _lock:
        return load_token_encoder(name, "encoder")


def compute_word_similarities(
    encoder: str | None, text: str, outputs: Sequence[str]
) -> dict[str, float]:
    """Return each word of `outputs` with its mean BERTScore precision against `text`.

    A token's precision is its highest cosine similarity to any token of `text`. The result is
    empty if `encoder`, a hub name or a directory, is None.
    """
    if encoder is None:
        return {}
    outputs = list(dict.fromkeys(outputs))
    ((source_vectors, _),) = _encode_tokens(encoder, [text[:_MAX_CHARACTERS]])
    similarities = defaultdict(list)
    for output, (vectors, spans) in zip(outputs, _encode_tokens(encoder, outputs), strict=True):
        if not (len(vectors) and len(source_vectors)):
            continue
        precisions = (vectors @ source_vectors.T).max(axis=1)
        lowered, end = output.lower(), 0
        for word in tokenize_words(output):
            is_in_word = np.zeros(len(spans), bool)
            if (start := lowered.find(word, end)) >= 0:  # unless it had an invisible character
                end = start + len(word)
                is_in_word = (spans[:, 0] < end) & (spans[:, 1] > start)
            similarities[word].append(
                (precisions[is_in_word] if is_in_word.any() else precisions).mean()
            )
    return {word: fmean(values) for word, values in similarities.items()}


def _encode_tokens(encoder: str, texts: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each text's unit vectors, [tokens, width], and character spans, [tokens, 2]."""
    import torch

    tokenizer, model = load_encoder(encoder)
    with _lock:
        batch = tokenizer(
            texts,
            padding=True,
            truncation=True,
            max_length=min(_MAX_TOKENS, tokenizer.model_max_length),
            return_offsets_mapping=True,
            return_tensors="pt",
        )
    all_spans = batch.pop("offset_mapping").numpy()
    with torch.inference_mode():
        states = model(**batch.to(model.device)).last_hidden_state
        all_vectors = torch.nn.functional.normalize(states, dim=2).cpu().numpy()
    for vectors, spans in zip(all_vectors, all_spans, strict=True):
        is_text = spans[:, 1] > spans[:, 0]  # special tokens and padding have empty spans
        yield vectors[is_text], spans[is_text]
