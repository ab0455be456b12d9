"""Comparing prepared data with a manifest by their texts, where no checksums were recorded.

Preparing again cannot be used for this, since a later version may normalize and filter differently.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

from trunsum.data.manifest import Manifest, RawCorpus
from trunsum.data.prepared import PreparedData
from trunsum.text.normalize import normalize_text

_REMOVALS_FILE = "removed.txt"  # one line for each training pair that `prepare` removed


def describe_data_changes(manifest: Manifest, data: PreparedData, is_shard: bool) -> list[str]:
    """Describe how `manifest` differs from the one that `data` was prepared from.

    With `is_shard`, `data` may lack any number of training pairs.
    """
    names = [corpus.name for corpus in manifest.corpora]
    if names != list(data.corpora):
        return [f"corpora ({list(data.corpora)} -> {names})"]
    removals_path = data.directory / _REMOVALS_FILE
    removals = removals_path.read_text("utf-8").split("\n") if removals_path.exists() else []
    changes = []
    for corpus in manifest.corpora:
        stored = data.corpora[corpus.name]
        changes += [
            f"{corpus.name}.{key} ({getattr(stored, key)} -> {getattr(corpus, key)})"
            for key in ("task", "source_lang", "target_lang", "weight")
            if getattr(stored, key) != getattr(corpus, key)
        ]
        if stored.sizes.keys() != corpus.splits.keys():
            changes.append(
                f"{corpus.name}'s splits ({list(stored.sizes)} -> {list(corpus.splits)})"
            )
            continue
        for split, readers in corpus.splits.items():
            removed_count = sum(line.startswith(f"{split}.{corpus.name} ") for line in removals)
            missing_count = _count_missing_pairs(corpus, split, data)
            if missing_count is None or (
                missing_count > removed_count and not (is_shard and split == "train")
            ):
                paths = " or ".join(str(reader.path) for reader in readers)
                changes.append(f"the pairs of {paths}")
    return changes


def _count_missing_pairs(corpus: RawCorpus, split: str, data: PreparedData) -> int | None:
    """Count the input pairs that `data` lacks. Return None unless it is a subsequence of them."""
    stored_split, decode = data.split(corpus.name, split), data.vocabulary.decode
    stored_pairs = (
        (decode(stored_split.source[index].tolist()), decode(stored_split.target[index].tolist()))
        for index in range(len(stored_split))
    )
    input_pairs = (
        ("".join([*drafts, source]), target)
        for _, (source, target, *drafts) in chain.from_iterable(corpus.splits[split])
    )
    stored_keys = _compute_keys(stored_pairs)
    pending: list[tuple[str, str]] = []  # read from `stored_keys`, and not yet matched
    missing_count = 0
    for key in _compute_keys(input_pairs):
        # A text to denoise is stored as several passages.
        source, target, used_count = "", "", 0
        while len(source) < len(key[0]) and key[0].startswith(source):
            if used_count == len(pending):
                if (stored_key := next(stored_keys, None)) is None:
                    break
                pending.append(stored_key)
            source, target = source + pending[used_count][0], target + pending[used_count][1]
            used_count += 1
        if (source, target) == key:
            del pending[:used_count]
        else:
            missing_count += 1
    pending += stored_keys
    return None if pending else missing_count


def _compute_keys(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Reduce both sides to their letters and digits, and skip pairs with an empty side."""
    for pair in pairs:
        source, target = (
            "".join(filter(str.isalnum, unicodedata.normalize("NFKC", normalize_text(text))))
            for text in pair
        )
        if source and target:
            yield source, target
