"""Running a Hugging Face sequence-to-sequence model behind the `Engine` protocol, unimported.

Token ids are the Hugging Face tokenizer's. The search follows `SearchOptions`, and ignores the
model's generation config.
"""

import logging
import tempfile
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trunsum.decode.ctranslate2_engine import BuildBatches, CTranslate2Engine, CTranslate2Model
from trunsum.decode.engine import Engine, Hypothesis, SearchInput, SearchOptions, UnsupportedError
from trunsum.decode.torch_engine import DTYPES
from trunsum.errors import UserError
from trunsum.pretrained.hub import HubModel, get_fastest_precision, transformers
from trunsum.runtime.memory import run_with_oom_bisection

logger = logging.getLogger(__name__)

# The values of `model_type` for which tests show that CTranslate2's converter preserves outputs.
CONVERTIBLE_MODEL_TYPES = {"t5", "mt5", "marian", "m2m_100"}
# Other keys, such as a `min_length` of 56, would be wrong for a headline.
_RETAINED_GENERATION_KEYS = (
    "decoder_start_token_id",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "bad_words_ids",
)

# The converter triggers this warning, and a user cannot act on it.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda record: "`torch_dtype` is deprecated" not in record.getMessage()
)
# FLAN-T5's configuration ties two weights that differ. Leaving them untied is correct.
logging.getLogger("transformers.modeling_utils").addFilter(
    lambda record: "so we will NOT tie them" not in record.getMessage()
)


def load_hub_engine(
    hub_model: HubModel, device: torch.device, precision: str, build_batches: BuildBatches
) -> Engine:
    """Load the model on CTranslate2 if `device` is a CPU and it converts, else on transformers.

    Args:
        hub_model: An encoder-decoder model.
        device: The device to run on.
        precision: One of `PRECISIONS`. "auto" is int8 on CTranslate2, else `get_fastest_precision`.
        build_batches: Groups the inputs of each search into batches.

    Raises:
        UserError: No engine can run the model in `precision`.
    """
    if device.type == "cpu":
        try:
            return _load_ctranslate2_engine(hub_model, precision, build_batches)
        except UnsupportedError as error:
            if precision == "int8":
                raise UserError(f"int8 needs CTranslate2, but {error}") from error
            logger.info("using transformers: %s", error)
    return TransformersEngine(hub_model, device, precision, build_batches)


def uses_language_as_start_token(tokenizer: Any) -> bool:
    """Return whether the language token is the decoder's start token, as in the first mBART."""
    return type(tokenizer).__name__ == "MBartTokenizer"


def _load_ctranslate2_engine(
    hub_model: HubModel, precision: str, build_batches: BuildBatches
) -> CTranslate2Engine:
    config, tokenizer = hub_model.config, hub_model.tokenizer
    if config.model_type not in CONVERTIBLE_MODEL_TYPES:
        raise UnsupportedError(f"CTranslate2 is not used for {config.model_type} models")

    def convert_model(weight_bits: int | None) -> CTranslate2Model:
        _convert_to_ctranslate2(hub_model, directory, weight_bits)
        return CTranslate2Model(
            directory,
            config.d_model,
            to_token=tokenizer.convert_ids_to_tokens,
            to_id=tokenizer.convert_tokens_to_ids,
        )

    try:
        with tempfile.TemporaryDirectory() as directory:
            return CTranslate2Engine(convert_model, "cpu", precision, build_batches)
    except UnsupportedError:
        raise
    except Exception as error:  # the converter lags behind transformers, and fails in many ways
        raise UnsupportedError(f"CTranslate2 cannot run it: {error!r}") from error


def _convert_to_ctranslate2(hub_model: HubModel, directory: str, weight_bits: int | None) -> None:
    """Write the model to `directory`. CTranslate2 itself quantizes to 8 bits when it loads."""
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):
        def _load(self) -> Any:
            spec = super()._load()
            if weight_bits and weight_bits < 8:
                _quantize_spec(spec, weight_bits)
            return spec

    converter = Converter(hub_model.name, revision=hub_model.revision, trust_remote_code=False)
    converter.convert(directory, force=True)


def _quantize_spec(spec: Any, weight_bits: int) -> None:
    """Quantize each row of each matrix in a CTranslate2 model spec to `weight_bits` of an int8."""
    from ctranslate2.specs.model_spec import visit_spec

    def quantize_variable(layer: Any, path: str, value: Any) -> None:
        if path.endswith("/weight") and hasattr(layer, "weight_scale"):
            weight = torch.as_tensor(value).detach().float()
            row_max = weight.abs().amax(1)
            scale = torch.where(row_max > 0, (2 ** (weight_bits - 1) - 1) / row_max, 1.0)
            layer.weight = (weight * scale[:, None]).round_().to(torch.int8).numpy()
            layer.weight_scale = scale.numpy()

    visit_spec(spec, quantize_variable)


class TransformersEngine:
    """An `Engine` on `generate` from transformers. A forced prefix has at most one token."""

    name = "transformers"

    def __init__(
        self, hub_model: HubModel, device: torch.device, precision: str, build_batches: BuildBatches
    ) -> None:
        self.precision = get_fastest_precision(device) if precision == "auto" else precision
        if self.precision not in DTYPES:
            raise UnsupportedError(f"transformers has no {precision}")
        self._tokenizer, self._build_batches = hub_model.tokenizer, build_batches
        self._network = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            hub_model.name,
            revision=hub_model.revision,
            dtype=DTYPES[self.precision],
            trust_remote_code=False,
        ).to(device)
        original_config = self._network.generation_config
        self._network.generation_config = transformers.GenerationConfig(
            **{key: getattr(original_config, key) for key in _RETAINED_GENERATION_KEYS}
        )
        eos_id = original_config.eos_token_id
        self._eos_ids = [eos_id] if isinstance(eos_id, int) else list(eos_id or ())

    def search_hypotheses(
        self, inputs: Sequence[SearchInput], options: SearchOptions, nbest: int = 1
    ) -> list[list[Hypothesis]]:
        if options.sampling or options.temperature != 1:
            raise UnsupportedError("the transformers engine has no sampling or temperature")

        def search_batch(indices: list[int]) -> list[list[Hypothesis]]:
            batch = [inputs[index] for index in indices]
            return self._search_batch(batch, options, min(nbest, options.beam))

        results: dict[int, list[Hypothesis]] = {}
        for indices in self._build_batches(inputs, options.beam):
            results.update(zip(indices, run_with_oom_bisection(search_batch, indices), strict=True))
        return [results[index] for index in range(len(inputs))]

    def _search_batch(
        self, inputs: list[SearchInput], options: SearchOptions, nbest: int
    ) -> list[list[Hypothesis]]:
        keywords: dict[str, Any] = {"no_repeat_ngram_size": options.no_repeat_ngram_size}
        if options.beam > 1:
            keywords |= {
                "num_beams": options.beam,
                "num_return_sequences": nbest,
                "length_penalty": options.lenpen,
                "early_stopping": True,
            }
        forced_count = 0  # transformers counts a forced token as a new one
        if inputs[0].forced_prefix:
            (forced_id,) = inputs[0].forced_prefix
            if uses_language_as_start_token(self._tokenizer):
                keywords["decoder_start_token_id"] = forced_id
            else:
                keywords["forced_bos_token_id"], forced_count = forced_id, 1
        limit = inputs[0].max_output_tokens
        if options.min_len > 0:
            keywords["min_new_tokens"] = min(options.min_len, limit) + forced_count
        sources = {"input_ids": [item.source_ids for item in inputs]}
        recorder = _ScoreRecorder(options.beam, self._eos_ids)
        sequences = self._network.generate(
            **self._tokenizer.pad(sources, return_tensors="pt").to(self._network.device),
            max_new_tokens=limit + forced_count,
            logits_processor=[recorder],
            **keywords,
        ).view(len(inputs), nbest, -1)

        def build_hypothesis(ids: list[int], log_probability: float) -> Hypothesis:
            eos_indices = (index for index, token_id in enumerate(ids) if token_id in self._eos_ids)
            end = next(eos_indices, len(ids))
            scored_length = min(end + 1, len(ids))  # includes </s>
            score = log_probability / scored_length**options.lenpen
            return Hypothesis(ids[forced_count:end], score)

        log_probabilities = recorder.compute_log_probabilities(sequences).tolist()
        return [
            list(map(build_hypothesis, input_sequences, input_log_probabilities))
            for input_sequences, input_log_probabilities in zip(
                sequences[:, :, 1:].tolist(), log_probabilities, strict=True
            )
        ]


class _ScoreRecorder:
    """A logits processor that tracks each beam's log-probability and changes nothing.

    `generate` returns scores only with `output_scores`, which keeps every step's distribution:
    gigabytes for one batch with NLLB's vocabulary.
    """

    def __init__(self, beam: int, eos_ids: list[int]) -> None:
        self._beam, self._eos_ids = beam, eos_ids
        # For each step: the prefixes (batch, beam, step), and their totals if they end there.
        self._endings: list[tuple[Tensor, Tensor]] = []
        # Of the last step, with the shapes (batch, beam) and (batch, beam, vocabulary).
        self._totals = self._next_log_probabilities = torch.empty(0)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        prefixes = input_ids.unflatten(0, (-1, self._beam)).clone()
        # Beam search passes log-probabilities, and greedy search passes logits.
        log_probabilities = scores if self._beam > 1 else scores.log_softmax(-1)
        if self._endings:
            self._totals = self._extend_totals(prefixes)
        else:
            self._totals = scores.new_zeros(prefixes.shape[:2])
        self._next_log_probabilities = log_probabilities.unflatten(0, (-1, self._beam))
        eos_log_probabilities = self._next_log_probabilities[:, :, self._eos_ids].logsumexp(-1)
        self._endings.append((prefixes, self._totals + eos_log_probabilities))
        return scores

    def compute_log_probabilities(self, sequences: Tensor) -> Tensor:
        """Return the total of each of the padded `sequences` (batch, nbest, length)."""
        is_eos = torch.isin(sequences[:, :, 1:], sequences.new_tensor(self._eos_ids))
        totals = self._totals.new_zeros(sequences.shape[:2])
        if is_eos.size(2) == len(self._endings):  # a sequence may end at the limit, without </s>
            totals = self._extend_totals(sequences)
        for step in reversed(range(is_eos.size(2))):  # so that the first </s> is applied last
            prefixes, ending_totals = self._endings[step]
            beam_indices = _find_beam_indices(sequences[:, :, : step + 1], prefixes)
            totals = torch.where(is_eos[:, :, step], ending_totals.gather(1, beam_indices), totals)
        return totals

    def _extend_totals(self, sequences: Tensor) -> Tensor:
        """Return the totals of `sequences`, which extend the last step's prefixes by one token."""
        parents = _find_beam_indices(sequences[:, :, :-1], self._endings[-1][0])
        rows = torch.arange(len(sequences), device=sequences.device)[:, None]
        last_token_scores = self._next_log_probabilities[rows, parents, sequences[:, :, -1]]
        return self._totals.gather(1, parents) + last_token_scores


def _find_beam_indices(sequences: Tensor, prefixes: Tensor) -> Tensor:
    """For each of `sequences` (batch, count, length), find the beam in `prefixes` equal to it."""
    return (sequences[:, :, None] == prefixes[:, None]).all(-1).int().argmax(-1)
