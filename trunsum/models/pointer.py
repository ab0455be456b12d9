"""The pointer of Zhu et al. (2020), which translates the source token that it attends to:

    p = g * (attention @ lexicon) + (1 - g) * softmax(logits),  with the gate g = sigmoid(log_odds)

The default lexicon is the identity, which makes it the ordinary copy mechanism.

A Transformer needs far more data to learn to copy tokens in order than a small corpus has. So by
default the attention scores also get the `History` features, with weights that the decoder
predicts, and `log_odds` gets the log of the mean exponentiated score: the gate opens if there is a
span to continue.
"""

import functools
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trunsum.kernels.packing import Packed
from trunsum.kernels.vocabulary_loss import PointerOutput
from trunsum.models.config import ModelConfig
from trunsum.models.layers import Linear

KEY_WIDTH = 128
NEARBY_TOKEN_COUNT = 8
_INITIAL_HISTORY_BIAS = 2.0, 2.0, 0.5, -1.0  # for the fields of `History`
EPSILON = 1e-20  # keeps the logarithm of a zero probability, and its gradient, finite
# The state-dict key of each buffer, which is fixed by the stored formats.
_STORED_KEYS = {"lexicon_ids": "translations", "lexicon_probabilities": "shares"}


class History(NamedTuple):
    """How each source token relates to the output so far, from 0 to 1."""

    follows_last: Tensor  # the source token before it matches the last output token
    follows_last_two: Tensor  # the two before it match the last two
    is_near_last: Tensor  # one of the NEARBY_TOKEN_COUNT before it matches the last
    is_emitted: Tensor  # it matches some output token


class PointerSource(NamedTuple):
    """The pointer's view of a batch of sources, padded to [sequences, max_seqlen, ...]."""

    keys: Tensor
    padding_bias: Tensor  # 0 for a real token, and -inf for padding
    lexicon_ids: Tensor  # [sequences, max_seqlen, entries]
    lexicon_probabilities: Tensor  # the same shape

    def match_tokens(self, tokens: Tensor) -> Tensor:
        """Return the probability that each source token translates to each of `tokens`.

        [sequences, count] -> [sequences, count, source tokens]
        """
        entries = zip(self.lexicon_ids.unbind(2), self.lexicon_probabilities.unbind(2), strict=True)
        matches = (
            torch.where(ids[:, None] == tokens[:, :, None], probabilities[:, None], 0)
            for ids, probabilities in entries
        )
        return functools.reduce(torch.add, matches)

    def sum_by_id(self, ids: Tensor, values: Tensor, vocab_size: int) -> Tensor:
        """For each lexicon entry, return the sum of the `values` whose `ids` equal the entry's.

        [sequences, queries, count] -> [sequences, queries, source tokens * entries]
        """
        entry_ids = self.lexicon_ids.flatten(1)
        entry_count = entry_ids.size(1)
        # An id's bin is the index of any one entry that has it. Other ids share the last bin.
        indices = torch.arange(entry_count, device=ids.device).expand_as(entry_ids)
        bins = ids.new_full((len(ids), vocab_size), entry_count).scatter_(1, entry_ids, indices)
        sums = values.new_zeros(*values.shape[:2], entry_count + 1)
        sums.scatter_add_(2, bins.gather(1, ids.flatten(1)).view_as(ids).expand_as(values), values)
        return sums.gather(2, bins.gather(1, entry_ids)[:, None].expand_as(sums[..., 1:]))

    def select_sequences(self, indices: Tensor) -> "PointerSource":
        """Return the sequences at `indices`."""
        return PointerSource(*(tensor[indices] for tensor in self))


class Pointer(nn.Module):
    lexicon_ids: Tensor  # [vocabulary, entries]: the translations of each id
    lexicon_probabilities: Tensor  # the same shape

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        vocab_size, width = config.vocab_size, config.width
        self.q_proj = Linear(width, KEY_WIDTH)
        self.k_proj = Linear(width, KEY_WIDTH, bias=False)
        self.gate_weight = nn.Parameter(torch.zeros(width))
        self.gate_bias = nn.Parameter(torch.zeros(1))
        self.uses_history = config.pointer_history
        if self.uses_history:
            self.history_weight = nn.Parameter(torch.zeros(width, len(History._fields)))
            self.history_bias = nn.Parameter(torch.tensor(_INITIAL_HISTORY_BIAS))
        identity = torch.arange(vocab_size, device="cpu")[:, None]
        self.set_lexicon(identity, torch.ones(vocab_size, 1))

    def set_lexicon(self, ids: Tensor, probabilities: Tensor) -> None:
        """Replace the lexicon. Both arguments are [vocabulary, entries], for any entry count."""
        self.register_buffer("lexicon_ids", ids.to(self.gate_bias.device, torch.int64))
        self.register_buffer("lexicon_probabilities", probabilities.to(self.gate_bias))

    def encode_source(self, source: Packed, memory: Tensor) -> PointerSource:
        """Compute the keys, and look up the lexicon entries, of the source tokens."""
        keys, tokens = source.pad(self.k_proj(memory)), source.pad(source.tokens)
        is_real = torch.ones_like(tokens) if source.key_mask is None else source.key_mask.flatten(1)
        lexicon = self.lexicon_ids[tokens], self.lexicon_probabilities[tokens]
        return PointerSource(keys, is_real.float().log(), *lexicon)

    def forward(
        self, source: PointerSource, features: Tensor, decoder_input: Packed, targets: Tensor
    ) -> PointerOutput:
        """Score the packed `targets` for the loss, with no distribution over the vocabulary."""
        pad, unpad = decoder_input.pad, decoder_input.unpad
        projections = list(map(pad, self._project_features(features)))  # narrower than `features`
        attention, log_odds = self._attend(source, projections, pad(decoder_input.tokens)[:, None])
        copy_probabilities = unpad((attention * source.match_tokens(pad(targets))).sum(2))
        return PointerOutput(unpad(log_odds), (copy_probabilities + EPSILON).log())

    def compute_log_probs(
        self, source: PointerSource, features: Tensor, logits: Tensor, decoder_input: Tensor
    ) -> Tensor:
        """Return the log of p, for `features` and `logits` of [sequences, queries, ...].

        `decoder_input` is [sequences, beams, steps]. The queries are each beam's last step, or
        all steps of a single beam.
        """
        attention, log_odds = self._attend(source, self._project_features(features), decoder_input)
        log_odds = log_odds[:, :, None]
        attention = attention * log_odds.sigmoid()
        copied = (attention[..., None] * source.lexicon_probabilities[:, None]).flatten(2)
        ids = source.lexicon_ids.flatten(1)[:, None]
        copied, ids = source.sum_by_id(ids, copied, logits.size(2)), ids.expand_as(copied)
        # Only the source's ids leave log space, which saves passes over the vocabulary.
        log_probs = logits.log_softmax(2, dtype=torch.float32).add_(F.logsigmoid(-log_odds))
        mixed = (log_probs.gather(2, ids).exp() + copied + EPSILON).log()
        return log_probs.scatter_(2, ids, mixed)

    def _project_features(self, features: Tensor) -> list[Tensor]:
        """Return the queries, the gate's log-odds and, if there is a `History`, its weights."""
        queries = self.q_proj(features) * KEY_WIDTH**-0.5
        log_odds = F.linear(features, self.gate_weight[None], self.gate_bias).squeeze(-1).float()
        if not self.uses_history:
            return [queries, log_odds]
        return [queries, log_odds, features @ self.history_weight + self.history_bias]

    def _attend(
        self, source: PointerSource, projections: list[Tensor], decoder_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the attention, [sequences, queries, source tokens], and the gate's log-odds."""
        queries, log_odds = projections[:2]
        scores = queries @ source.keys.mT + source.padding_bias[:, None]
        if self.uses_history:
            history = _compute_history(
                source, decoder_input, queries.size(1), len(self.lexicon_ids)
            )
            for feature, weight in zip(history, projections[2].unbind(2), strict=True):
                scores = scores.addcmul(feature.to(scores), weight[:, :, None].to(scores))
            log_odds = log_odds + scores.logsumexp(2) - source.padding_bias.logsumexp(1, True)
        return scores.softmax(2), log_odds

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name, stored_key in _STORED_KEYS.items():
            state[prefix + stored_key] = state.pop(prefix + name)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, stored_key in _STORED_KEYS.items():
            if prefix + stored_key in state:
                state[prefix + name] = state.pop(prefix + stored_key)
        if prefix + "lexicon_probabilities" in state:  # its entry count may differ from this one's
            self.set_lexicon(state[prefix + "lexicon_ids"], state[prefix + "lexicon_probabilities"])
        super()._load_from_state_dict(state, prefix, *args)


def _compute_history(
    source: PointerSource, decoder_input: Tensor, query_count: int, vocab_size: int
) -> History:
    """Return features of [sequences, queries, source tokens], as in `compute_log_probs`."""
    step_count = query_count // decoder_input.size(1)  # of each beam, that are queries
    earlier, recent = decoder_input[:, :, : -step_count - 1], decoder_input[:, :, -step_count - 1 :]
    matches = source.match_tokens(recent.flatten(1)).unflatten(1, recent.shape[1:])
    last, second_last, emitted_counts = (
        tensor[:, :, -step_count:].flatten(1, 2)
        for tensor in (matches, F.pad(matches, (0, 0, 1, -1)), matches.cumsum(2))
    )
    if earlier.numel():  # in a search, matching all of them at each step would be quadratic
        probabilities = source.lexicon_probabilities[:, None]
        counts = source.sum_by_id(earlier, matches.new_ones(earlier.shape), vocab_size)
        emitted_counts += (counts.unflatten(2, probabilities.shape[2:]) * probabilities).sum(3)
    follows_last = _shift_right(last, 1)
    totals = follows_last.cumsum(2)
    return History(
        follows_last,
        follows_last * _shift_right(second_last, 2),
        (totals - _shift_right(totals, NEARBY_TOKEN_COUNT)).clamp(max=1),
        emitted_counts.clamp(max=1),
    )


def _shift_right(tensor: Tensor, count: int) -> Tensor:
    """Shift the last dimension by `count`, and fill with zeros."""
    return F.pad(tensor, (count, 0))[..., :-count]
