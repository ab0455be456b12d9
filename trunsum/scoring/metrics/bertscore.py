"""BERTScore (Zhang et al., 2020), without idf weights or rescaling, as bert-score's default is."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import batched

import numpy as np

from trunsum.errors import ParameterError
from trunsum.runtime.requirements import import_optional
from trunsum.scoring.metric import MetricOptions, Scores
from trunsum.scoring.metrics.encoders import EXTRA, load_token_encoder
from trunsum.text.languages import canonicalize_language, split_subtags

COMPONENTS = ("precision", "recall", "f")
# The models and the layers that BERTScore's authors chose.
_DEFAULT_MODEL = "google-bert/bert-base-multilingual-cased"
_MODELS_BY_LANGUAGE = {"en": "FacebookAI/roberta-large", "zh": "google-bert/bert-base-chinese"}
_LAYERS_BY_MODEL = {
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-uncased": 9,
    "roberta-base": 10,
    "roberta-large": 17,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
}
_MAX_TOKENS = 512
_BATCH_SIZE = 16  # texts

# Unit vectors of shape [tokens, width], and a mask that is False at special tokens.
Embeddings = tuple[np.ndarray, np.ndarray]


class BertScore:
    """The mean over segments of precision, recall and F, each from its best reference."""

    column_count = len(COMPONENTS)

    def __init__(self, options: MetricOptions) -> None:
        language = canonicalize_language(split_subtags(options.lang)[0])
        self._name = options.bertscore_model or _MODELS_BY_LANGUAGE.get(language, _DEFAULT_MODEL)
        self._tokenizer, self._encoder = load_token_encoder(self._name, "bertscore_model")
        layer_count = self._encoder.config.num_hidden_layers
        default_layer = _LAYERS_BY_MODEL.get(self._name.rpartition("/")[2], layer_count)
        self._layer = options.bertscore_layer or default_layer
        if not 1 <= self._layer <= layer_count:
            raise ParameterError(
                f"`bertscore_layer` must be from 1 to {layer_count}, got {self._layer}",
                "bertscore_layer",
            )

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list:
        texts = sorted({text for stream in (hypotheses, *references) for text in stream})
        embeddings: dict[str, Embeddings] = {}
        for batch in batched(sorted(texts, key=len), _BATCH_SIZE):
            embeddings.update(zip(batch, self._embed_tokens(batch), strict=True))
        return [
            np.max([_score_pair(embeddings[text], embeddings[t]) for t in targets if t], axis=0)
            for text, *targets in zip(hypotheses, *references, strict=True)
        ]

    def compute_scores(self, totals: np.ndarray, segment_count: float) -> Scores:
        means = (100 * totals / max(segment_count, 1)).tolist()
        return {"bertscore": dict(zip(COMPONENTS, means, strict=True))}

    def format_signature(self, reference_count: int | None) -> str:
        return (
            f"nrefs:{reference_count or 'var'}|model:{self._name}|layer:{self._layer}|idf:no"
            f"|rescale:no|transformers:{version('transformers')}"
        )

    def _embed_tokens(self, texts: Sequence[str]) -> list[Embeddings]:
        # RoBERTa's tokenizer marks a word's start by a space, which the first word needs too.
        prefix = " " if self._encoder.config.model_type in ("bart", "roberta") else ""
        inputs = self._tokenizer(
            [text and prefix + text for text in texts],
            padding=True,
            truncation=True,
            max_length=min(self._tokenizer.model_max_length, _MAX_TOKENS),
            return_special_tokens_mask=True,
            return_tensors="pt",
        )
        is_content = inputs.pop("special_tokens_mask").numpy() == 0
        is_token = inputs["attention_mask"].numpy() == 1
        with import_optional("torch", EXTRA).inference_mode():
            outputs = self._encoder(**inputs.to(self._encoder.device), output_hidden_states=True)
        vectors = outputs.hidden_states[self._layer].cpu().numpy()
        vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        return [(vectors[i, mask], is_content[i, mask]) for i, mask in enumerate(is_token)]


def _score_pair(hypothesis: Embeddings, reference: Embeddings) -> tuple[float, float, float]:
    """Match each token to its most similar one. A special token is a match, but is not scored."""
    (hypothesis_vectors, hypothesis_mask), (reference_vectors, reference_mask) = (
        hypothesis,
        reference,
    )
    if not hypothesis_mask.any() or not reference_mask.any():
        return 0, 0, 0
    similarities = hypothesis_vectors @ reference_vectors.T
    precision = similarities.max(axis=1)[hypothesis_mask].mean()
    recall = similarities.max(axis=0)[reference_mask].mean()
    return precision, recall, 2 * precision * recall / (precision + recall)
