"""A bounded, deterministic sample of the training text, weighted in favor of small languages."""

import zlib
from collections.abc import Collection, Iterable, Sequence

from trunsum.data.manifest import RawCorpus
from trunsum.text.normalize import normalize_text

from ..common.chunks import read_chunks

MAX_SEGMENT_CHARACTERS = 1000  # sentencepiece skips lines of over 4,192 bytes
_SAMPLE_CHARACTERS = 24_000_000  # over all languages
_MIN_WEIGHT = 4  # weights are integers, so a minimum above 1 reduces their rounding error

WeightedSegments = tuple[list[str], int]  # (segments, weight)
WeightedSample = Collection[WeightedSegments]  # one element for each language


def sample_training_text(corpora: Sequence[RawCorpus]) -> dict[str, WeightedSegments]:
    """Return, by language code, normalized segments of the training text and their weight.

    A language's fraction of the weighted text is proportional to the square root of its size, so
    a language with a hundredth of another's text has a tenth of its total weight.
    """
    training_corpora = [corpus for corpus in corpora if "train" in corpus.splits]
    languages = sorted(
        {code for corpus in training_corpora for code in (corpus.source_lang, corpus.target_lang)}
    )
    samplers = {code: SegmentSampler(_SAMPLE_CHARACTERS // len(languages)) for code in languages}
    for chunk in read_chunks(training_corpora, ["train"], "sampling for the vocabulary"):
        for side, code in enumerate([chunk.corpus.source_lang, chunk.corpus.target_lang]):
            samplers[code].add_texts(texts[side] for _, texts in chunk.pairs)
    weights = {
        code: sampler.total_characters**0.5 / sampler.sampled_characters
        for code, sampler in samplers.items()
        if sampler.segments
    }
    min_weight = min(weights.values(), default=1)
    return {
        code: (list(samplers[code].segments.values()), round(_MIN_WEIGHT * weight / min_weight))
        for code, weight in weights.items()
    }


class SegmentSampler:
    """Keeps the distinct segments with the lowest checksums: a uniform sample of any stream.

    Attributes:
        segments: The normalized segments in the sample, by checksum.
        sampled_characters: Their total length, which is at most `max_characters`.
        total_characters: The total length of all the texts that were added.
    """

    def __init__(self, max_characters: int) -> None:
        self.segments: dict[int, str] = {}
        self.sampled_characters = 0
        self.total_characters = 0
        self._max_characters = max_characters
        self._checksum_limit = 2**32

    def add_texts(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.total_characters += len(text)
            for start in range(0, len(text), MAX_SEGMENT_CHARACTERS):
                self._add_segment(text[start : start + MAX_SEGMENT_CHARACTERS])

    def _add_segment(self, segment: str) -> None:
        checksum = zlib.crc32(segment.encode(errors="replace"))
        if checksum >= self._checksum_limit or checksum in self.segments:
            return
        if segment := normalize_text(segment):
            self.segments[checksum] = segment
            self.sampled_characters += len(segment)
        while self.sampled_characters > self._max_characters:
            self._checksum_limit = limit = self._checksum_limit * 3 // 4
            self.segments = {key: text for key, text in self.segments.items() if key < limit}
            self.sampled_characters = sum(map(len, self.segments.values()))
