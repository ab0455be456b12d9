"""A causal language model run by transformers, decoded greedily to the end of a line."""

import re
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trunsum.data.batching import batch_by_length
from trunsum.decode.torch_engine import DTYPES, get_batch_scale, resolve_device
from trunsum.errors import ParameterError, UserError
from trunsum.pretrained.hub import HubModel, get_fastest_precision, transformers
from trunsum.prompting.postprocess import has_complete_line
from trunsum.prompting.types import Completion, CompletionRequest, ResultCallback
from trunsum.runtime.cpu import tune_cpu_memory
from trunsum.runtime.memory import run_with_oom_bisection

# On a GPU, `get_batch_scale` multiplies these limits.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, MAX_BATCH_SIZE = 32768, 4096, 32
# CPU attention also computes the masked positions. A chunked prefill avoids most of them.
PREFILL_CHUNK_SIZE = 128
# The values of `model_type` for which tests show that a chunked prefill preserves the output.
CHUNKED_PREFILL_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
# The suffixes of a model's files, as opposed to a cache or an output in the same directory.
_MODEL_FILE_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model")


class LocalModel:
    """A `LanguageModel` in this process.

    Raises:
        UserError: `hub_model` is not a causal language model, or `precision` is unsupported.
    """

    def __init__(self, hub_model: HubModel, device: str | None, precision: str) -> None:
        self._device = resolve_device(device)
        precision = get_fastest_precision(self._device) if precision == "auto" else precision
        if precision not in DTYPES:
            raise ParameterError(
                f"`precision` must be one of {', '.join(DTYPES)} for a language model, "
                f"not {precision}",
                "precision",
            )
        is_cpu = self._device.type == "cpu"
        if is_cpu:
            tune_cpu_memory()
        self._tokenizer = hub_model.tokenizer
        self._network = _load_causal_network(hub_model, DTYPES[precision]).to(self._device)
        configured_eos = self._network.generation_config.eos_token_id
        eos_ids = configured_eos if isinstance(configured_eos, list) else [configured_eos]
        self._eos_ids = [
            token_id
            for token_id in [*eos_ids, self._tokenizer.eos_token_id]
            if token_id is not None
        ]
        self._pad_id = self._eos_ids[0] if self._eos_ids else 0
        is_chunked = is_cpu and hub_model.config.model_type in CHUNKED_PREFILL_MODEL_TYPES
        # The model's generation config might sample, or penalize copying from the article.
        self._network.generation_config = transformers.GenerationConfig(
            eos_token_id=self._eos_ids or None,
            pad_token_id=self._pad_id,
            prefill_chunk_size=PREFILL_CHUNK_SIZE if is_chunked else None,
        )
        added_tokens = self._tokenizer.added_tokens_decoder.values()
        special_tokens = [re.escape(token.content) for token in added_tokens if token.special]
        self._special_token_pattern = re.compile("|".join(special_tokens) or "(?!)")
        # Some chat templates open the reasoning block, so the completion lacks the start tag.
        opens_reasoning = self._apply_chat_template("?").rstrip().endswith("<think>")
        self._completion_prefix = "<think>" if opens_reasoning else ""

        self.context_length = hub_model.max_positions
        self.cache_identity = {"weights": _compute_fingerprint(hub_model), "precision": precision}
        self.runtime_info = {
            "engine": "transformers",
            "precision": precision,
            "device": self._device.type,
            "revision": hub_model.revision,
        }

    def fits_context(self, prompt: str, max_new_tokens: int) -> bool:
        limit = self.context_length
        return not limit or len(self.encode_prompt(prompt)) + max_new_tokens <= limit

    def is_reusable(self, completion: Completion) -> bool:
        return True

    def encode_prompt(self, prompt: str) -> list[int]:
        """Return the token ids of `prompt` inside the chat template, if the model has one."""
        # An inserted space stops "<|im_end|>" in an article from ending the user's turn.
        escaped = self._special_token_pattern.sub(
            lambda match: f"{match[0][0]} {match[0][1:]}", prompt
        )
        options = {"add_special_tokens": not self._tokenizer.chat_template, "verbose": False}
        return self._tokenizer(self._apply_chat_template(escaped), **options).input_ids

    def generate_completions(
        self, requests: list[CompletionRequest], on_result: ResultCallback
    ) -> None:
        """Decode `requests` in batches of equal `max_new_tokens` and similar length."""
        scale = get_batch_scale(self._device)
        max_tokens = CPU_BATCH_TOKENS if self._device.type == "cpu" else scale * GPU_BATCH_TOKENS
        sorted_requests = sorted(requests, key=lambda request: -request.max_new_tokens)
        for max_new_tokens, group in groupby(
            sorted_requests, lambda request: request.max_new_tokens
        ):
            group_requests = list(group)
            prompts = [self.encode_prompt(request.prompt) for request in group_requests]
            lengths = np.array([len(ids) + max_new_tokens for ids in prompts])
            batches = batch_by_length(lengths, None, max_tokens, scale * MAX_BATCH_SIZE)
            for batch in reversed(batches):  # longest first, so an out-of-memory error is early
                completions = run_with_oom_bisection(
                    partial(self._generate_batch, prompts, max_new_tokens), batch.tolist()
                )
                for index, completion in zip(batch, completions, strict=True):
                    on_result(group_requests[index], completion)

    def _apply_chat_template(self, prompt: str) -> str:
        if not self._tokenizer.chat_template:
            return prompt
        return self._tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )

    def _generate_batch(
        self, prompts: list[list[int]], max_new_tokens: int, indices: list[int]
    ) -> list[Completion]:
        batch = [prompts[index] for index in indices]
        width = max(map(len, batch))
        to_tensor = partial(torch.tensor, device=self._device)

        def is_line_complete(sequences: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            texts = map(self._decode_completion, sequences[:, width:].tolist())
            return to_tensor([has_complete_line(text) for text in texts])

        sequences = self._network.generate(
            input_ids=to_tensor([[self._pad_id] * (width - len(ids)) + ids for ids in batch]),
            attention_mask=to_tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in batch]),
            max_new_tokens=max_new_tokens,
            stopping_criteria=[is_line_complete],
        )
        completions = []
        for ids in sequences[:, width:].tolist():
            text = self._decode_completion(ids)
            is_truncated = ids[-1] not in self._eos_ids and not has_complete_line(text)
            completions.append(Completion(text, is_truncated))
        return completions

    def _decode_completion(self, ids: list[int]) -> str:
        eos_indices = (index for index, token_id in enumerate(ids) if token_id in self._eos_ids)
        end = next(eos_indices, len(ids))
        return self._completion_prefix + self._tokenizer.decode(ids[:end], skip_special_tokens=True)


def _load_causal_network(hub_model: HubModel, dtype: torch.dtype) -> Any:
    """Load the weights. transformers would run BERT as a decoder, so masked models are refused."""
    config = hub_model.config
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or (is_masked and not getattr(config, "is_decoder", False)):
        raise UserError(
            f"{hub_model.name} is a {config.model_type} model, not a causal language model"
        )
    return hub_model.load_network(transformers.AutoModelForCausalLM, dtype)


def _compute_fingerprint(hub_model: HubModel) -> list[Any]:
    """Identify a directory by file sizes and mtimes, since hashing 100 GB would take minutes."""
    if hub_model.revision:
        return [hub_model.name, hub_model.revision]
    directory = Path(hub_model.name).resolve()
    paths = sorted(path for path in directory.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES)
    file_stats = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in paths]
    return [str(directory), *file_stats]
