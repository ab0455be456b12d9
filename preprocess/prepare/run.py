"""The `prepare` pipeline, from a manifest to a prepared-data directory."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from trunsum.data.manifest import RawCorpus, read_manifest
from trunsum.data.prepared import PREPARED_DATA, SPLITS, Corpus, SplitWriter, write_prepared_index
from trunsum.errors import ParameterError, UserError
from trunsum.pretrained.resolve import resolve_model
from trunsum.runtime.parallel import parallel_map

from ..common.chunks import read_chunks, select_shard
from ..common.held_out import OverlapIndex
from .encode import EncodedChunk, encode_chunk
from .extend_vocabulary import adapt_vocabulary, has_languages, read_vocabulary
from .report import REMOVALS_FILE, CountsBySplit, PrepareReport, SplitCounts
from .train_vocabulary import train_vocabulary

_MAX_REPORTED_REMOVALS = 3  # for each corpus


def prepare(
    manifest: str | Path,
    destination: str | Path,
    vocab: str | Path | None = None,
    workers: int | None = None,
    shard: tuple[int, int] = (1, 1),
    new_pieces: int | None = None,
    trim: bool = False,
    vocab_size: int | None = None,
) -> PrepareReport:
    """Encode the corpora of `manifest`, and write them atomically to the directory `destination`.

    Args:
        manifest: The YAML file that lists the corpora.
        destination: A new or empty directory, or earlier prepared data to replace.
        vocab: A sentencepiece model, prepared data or a model whose vocabulary to reuse.
            A model may be a hub name. If None, a vocabulary is trained.
        workers: The number of worker processes. If None, one for each core.
        shard: (I, N) keeps every Nth training pair of each corpus, starting at the Ith. The
            vocabulary is learned from all the text, so it is identical for every shard.
        new_pieces: The maximum number of pieces to add to `vocab`, for scripts that it encodes
            inefficiently. If None, 4,000, but only for scripts that are new to a trained
            vocabulary, and none if `vocab` is prepared data that has every output language.
        trim: Whether to remove the pieces of `vocab` that the training text does not use.
        vocab_size: The size of a trained vocabulary. If None, the manifest's.

    Returns:
        The counts of kept and dropped pairs. `str()` formats them as the command's table.

    Raises:
        UserError: An argument or input file is invalid, or a split has no pairs left.
    """
    if not vocab and (new_pieces or trim):
        raise ParameterError(
            "`new_pieces` and `trim` modify an existing vocabulary, so they need `vocab`",
            "new_pieces",
            "trim",
            "vocab",
        )
    parsed_manifest, destination = read_manifest(Path(manifest)), Path(destination)
    corpora = parsed_manifest.corpora
    with PREPARED_DATA.create(destination) as directory:
        held_out = OverlapIndex(read_chunks(corpora, ["valid", "test"], "reading valid and test"))
        if vocab:
            vocabulary = read_vocabulary(resolve_model(vocab))
            is_prepared_data = Path(vocab, PREPARED_DATA.index_file).is_file()
            if new_pieces is None and is_prepared_data and has_languages(vocabulary, corpora):
                new_pieces = 0  # so that the checkpoints of that data open this data too
            vocabulary = adapt_vocabulary(vocabulary, corpora, new_pieces, trim)
        else:
            vocabulary = train_vocabulary(corpora, vocab_size or parsed_manifest.vocab_size)
        encode = partial(encode_chunk, vocabulary, held_out)
        chunks = select_shard(read_chunks(corpora, SPLITS, "encoding"), shard)
        with closing(parallel_map(encode, chunks, workers)) as encoded_chunks:
            counts, first_removals = _write_chunks(directory, corpora, encoded_chunks)
        for corpus in corpora:
            _check_splits_not_empty(corpus, counts, shard)
        entries = [_build_index_entry(corpus, counts) for corpus in corpora]
        write_prepared_index(directory, vocabulary, entries)
    return PrepareReport(destination, len(vocabulary), counts, first_removals)


def _write_chunks(
    directory: Path, corpora: Sequence[RawCorpus], chunks: Iterable[EncodedChunk]
) -> tuple[CountsBySplit, list[str]]:
    """Store `chunks`. Return their total counts, and the first removals from each corpus."""
    counts = {(corpus.name, split): SplitCounts() for corpus in corpora for split in corpus.splits}
    writers = {key: SplitWriter(directory, *key) for key in counts}
    first_removals = []
    with (directory / REMOVALS_FILE).open("w", encoding="utf-8") as removals_file:
        for chunk in chunks:
            key = chunk.corpus_name, chunk.split
            for side, (ids, lengths) in chunk.sides.items():
                writers[key].add_ids(side, ids, lengths)
            if chunk.references:
                writers[key].add_references(chunk.references)
            removals_file.writelines(f"{removal}\n" for removal in chunk.removals)
            first_removals += chunk.removals[
                : max(0, _MAX_REPORTED_REMOVALS - counts[key].held_out)
            ]
            counts[key] += chunk.counts
    return counts, first_removals


def _check_splits_not_empty(
    corpus: RawCorpus, counts: CountsBySplit, shard: tuple[int, int]
) -> None:
    """Raise UserError for a split with no pairs, which is almost certainly a mistake."""
    shard_number, shard_count = shard
    for split, files in corpus.splits.items():
        if counts[corpus.name, split].kept:
            continue
        subset, cause = f"{split}.{corpus.name}", f"{files[0].path} is empty"
        if split == "train" and shard_count > 1:
            subset, cause = f"shard {shard_number}/{shard_count} of {subset}", "use fewer shards"
        if drop_reasons := counts[corpus.name, split].format_drop_reasons():
            cause = f"all were dropped: {drop_reasons}"
        raise UserError(f"{subset} has no pairs ({cause})")


def _build_index_entry(corpus: RawCorpus, counts: CountsBySplit) -> Corpus:
    return Corpus(
        name=corpus.name,
        task=corpus.task,
        source_lang=corpus.source_lang,
        target_lang=corpus.target_lang,
        weight=corpus.weight,
        sizes={split: counts[corpus.name, split].kept for split in corpus.splits},
        refiner_omits_source=corpus.refiner_omits_source,
    )
