"""Selecting the pairs of a corpus that the teacher processes."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count

from trunsum.data.manifest import RawCorpus
from trunsum.data.readers import Pair
from trunsum.errors import ParameterError
from trunsum.text.normalize import normalize_text

from ..common.chunks import read_chunks
from ..common.held_out import OverlapIndex
from .settings import Settings

SelectedPair = tuple[str, Pair]  # with the name of its file


class PairSelection:
    """The usable pairs of `settings.split`, or a seeded sample of them, in input order.

    The constructor reads the split once to count it, so a malformed file fails before generation.

    Attributes:
        skipped_counts: The number of pairs skipped for each reason, as stored in pseudo.json.

    Raises:
        UserError: A file is malformed, or no pair is usable.
    """

    def __init__(self, corpus: RawCorpus, settings: Settings, held_out: OverlapIndex) -> None:
        self._files = corpus.splits[settings.split]
        self._is_usable = bytearray()  # one for each pair
        counts: Counter[str | None] = Counter()
        for chunk in read_chunks([corpus], [settings.split], "counting"):
            reasons = list(_get_skip_reasons(chunk.pairs, settings.min_source_characters, held_out))
            counts.update(reasons)
            self._is_usable.extend(reason is None for reason in reasons)
        usable_count = counts[None]
        if not usable_count:
            raise ParameterError(
                f"{settings.split}.{corpus.name} has no pairs to use ({counts['empty side']:,} "
                f"have an empty side, {counts['short source']:,} are under "
                f"`min_source_characters`, and {counts['held out']:,} are in a valid or test set)",
                "min_source_characters",
            )
        self._size = min(usable_count, settings.sample or usable_count)
        self._sampled_indices = None
        if self._size < usable_count:
            generator = random.Random(settings.seed)
            self._sampled_indices = set(generator.sample(range(usable_count), self._size))
        self.skipped_counts = {
            "empty side": counts["empty side"],
            "short source": counts["short source"],
            "held out": counts["held out"],
            "not sampled": usable_count - self._size,
        }

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[SelectedPair]:
        pairs = ((files.path.name, pair) for files in self._files for pair in files)
        usable_pairs = compress(pairs, self._is_usable)
        if not self._sampled_indices:
            return usable_pairs
        return compress(usable_pairs, map(self._sampled_indices.__contains__, count()))


def _get_skip_reasons(
    pairs: list[Pair], min_source_characters: int, held_out: OverlapIndex
) -> Iterator[str | None]:
    # `prepare` could not detect these overlaps once the teacher has replaced one side.
    overlaps = held_out.find_overlaps([texts for _, texts in pairs])
    for (_, texts), overlap in zip(pairs, overlaps, strict=True):
        source, target = map(str.strip, texts)
        if not normalize_text(source) or not normalize_text(target):
            yield "empty side"
        elif len(source) < min_source_characters:
            yield "short source"
        else:
            yield "held out" if overlap else None
