"""The vocabulary as a fairseq dictionary."""

from collections.abc import Iterable
from typing import Any

import torch
from fairseq.data import Dictionary

from trunsum.plugin.metrics import GenerateScorer
from trunsum.tokenization.special_tokens import BOS, EOS, PAD, UNK
from trunsum.tokenization.vocabulary import TASK_TOKENS, Vocabulary


class TextDictionary(Dictionary):
    """Has the vocabulary's ids, and prints plain text, so fairseq's commands need no --bpe.

    It carries the task's `scorer`, because fairseq-generate builds one from the dictionary alone.
    """

    def __init__(self, vocabulary: Vocabulary, scorer: GenerateScorer | None = None) -> None:
        super().__init__(add_special_symbols=False)
        self.vocabulary, self.scorer = vocabulary, scorer
        self.symbols = list(vocabulary.symbols)
        self.indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        self.count = [1] * len(self.symbols)
        self.bos_index, self.pad_index, self.eos_index, self.unk_index = BOS, PAD, EOS, UNK
        self.nspecial = UNK + 1
        self._control_ids = set(vocabulary.control_ids)
        self._task_ids = {vocabulary.controls.get(token) for token in TASK_TOKENS.values()}

    def string(self, tensor: Iterable[int], *_: Any, **__: Any) -> str:
        """Decode ids. A source keeps its control tokens, so that an S- line shows its task."""
        ids = torch.as_tensor(tensor).tolist()
        is_source = not self._task_ids.isdisjoint(ids)  # a target may start with a language token
        controls = [self.symbols[i] for i in ids if is_source and i in self._control_ids]
        return " ".join([*controls, self.vocabulary.decode(ids)])
