"""Decoding trunsum's architectures with a stock task, and so with fairseq's own search."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from trunsum.decode.incremental import CachedDecoder
from trunsum.errors import UserError
from trunsum.models.transformer import Transformer


def build_stock_generator(
    original: Any, task: Any, models: Sequence[Any], args: Any, *others: Any, **kwargs: Any
) -> Any:
    """Adapt trunsum's models to `SequenceGenerator`, and repair --no-repeat-ngram-size for them."""
    if not any(isinstance(model, Transformer) for model in models):
        return original(task, models, args, *others, **kwargs)
    if getattr(args, "print_alignment", None):
        raise UserError("trunsum's architectures do not support --print-alignment")
    vocab_size = len(task.target_dictionary)
    adapters = [
        SearchAdapter(model, vocab_size) if isinstance(model, Transformer) else model
        for model in models
    ]
    generator = original(task, adapters, args, *others, **kwargs)
    if blocker := getattr(generator, "repeat_ngram_blocker", None):
        generator.repeat_ngram_blocker = NgramBlocker(blocker.no_repeat_ngram_size)
    return generator


class SearchAdapter(nn.Module):
    """The model interface that `SequenceGenerator` calls.

    The generator reorders the encoder's output after every step, so that output is the whole
    incremental state: a `CachedDecoder` with a sequence for each of the generator's beams.
    """

    def __init__(self, model: Any, vocab_size: int) -> None:
        super().__init__()
        self.model, self.vocab_size = model, vocab_size

    @property
    def encoder(self) -> "SearchAdapter":
        return self

    decoder = encoder

    def forward_torchscript(self, net_input: dict[str, Tensor]) -> CachedDecoder:
        return CachedDecoder(self.model, net_input["src_tokens"])

    def reorder_encoder_out(self, encoder_out: CachedDecoder, order: Tensor) -> CachedDecoder:
        encoder_out.select_sequences(order)
        return encoder_out

    def forward(self, tokens: Tensor, encoder_out: CachedDecoder) -> tuple[Tensor, None]:
        """[beams, steps so far] -> [beams, 1, target vocabulary], and no attention."""
        return encoder_out.compute_logits(tokens[:, None])[:, :, : self.vocab_size], None

    def get_normalized_probs(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.model.get_normalized_probs(*args, **kwargs)

    def max_decoder_positions(self) -> int:
        return self.model.config.decoder.max_positions


class NgramBlocker(nn.Module):
    """fairseq's own blocker compares the padding after each hypothesis, and so blocks nothing."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(
        self, tokens: Tensor, log_probs: Tensor, _batch_size: int, _beam_size: int, step: int
    ) -> Tensor:
        if self.size > step:
            return log_probs
        ngrams = tokens[:, 1 : step + 1].unfold(1, self.size, 1)
        is_repeat = (ngrams[..., :-1] == tokens[:, None, step + 2 - self.size : step + 1]).all(2)
        penalties = log_probs.new_zeros(is_repeat.shape).masked_fill_(is_repeat, -math.inf)
        return log_probs.scatter_add_(1, ngrams[..., -1], penalties)
