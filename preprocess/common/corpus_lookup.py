"""Finding the corpus that a command names."""

from pathlib import Path

from trunsum.data.manifest import RawCorpus
from trunsum.errors import UserError


def find_corpus(manifest: Path, corpora: list[RawCorpus], name: str, split: str) -> RawCorpus:
    """Return the corpus `name` of `manifest`. Raise UserError if it is absent or lacks `split`."""
    corpora_by_name = {corpus.name: corpus for corpus in corpora}
    if name not in corpora_by_name:
        raise UserError(f"{manifest} has no corpus {name!r}, only {', '.join(corpora_by_name)}")
    corpus = corpora_by_name[name]
    if split not in corpus.splits:
        raise UserError(f"{name} has no {split} split, only {', '.join(corpus.splits)}")
    return corpus
