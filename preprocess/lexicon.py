"""Building the pointer's translation lexicon by aligning prepared translation corpora."""

import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trunsum.data.lexicon import LEXICON, Translations, write_lexicon
from trunsum.data.prepared import Corpus, PreparedData
from trunsum.errors import ParameterError, UserError
from trunsum.io.lines import read_lines
from trunsum.runtime.requirements import import_optional
from trunsum.tokenization.vocabulary import MAX_TOKENS

from .common.chunks import IdPair, sample_pairs


def build_lexicon(
    data_directory: Path,
    destination: Path,
    corpus_names: Sequence[str],
    max_entries: int,
    min_probability: float,
    max_pairs: int,
) -> str:
    """Write a lexicon file atomically, and return a one-line summary of it.

    Args:
        data_directory: Prepared data.
        destination: The file to write.
        corpus_names: The translation corpora to align. If empty, all of them.
        max_entries: The maximum number of translations of a piece.
        min_probability: A translation is kept only if its probability is above this.
        max_pairs: The maximum number of pairs to align.

    Raises:
        UserError: There is nothing to align, the corpora have several target languages, or
            eflomal is missing or fails.
    """
    data = PreparedData(data_directory)
    corpora = _select_corpora(data, corpus_names)
    with LEXICON.create(destination) as temporary_path:
        sample = sample_pairs(data, corpora, max_pairs)
        # The cost of aligning a pair is the product of its lengths.
        pairs = [pair for pair in sample if max(map(len, pair)) <= MAX_TOKENS]
        if not pairs:
            raise UserError(
                f"{data_directory} has no pair short enough to align ({MAX_TOKENS} tokens)"
            )
        translations = select_translations(count_links(pairs), max_entries, min_probability)
        if not translations:
            raise ParameterError(
                f"no translation has a probability above {min_probability}; "
                "lower `min_probability`",
                min_probability="--floor",
            )
        write_lexicon(temporary_path, data.vocabulary, translations)
    return (
        f"Wrote {destination}: {sum(map(len, translations.values())):,} translations of "
        f"{len(translations):,} pieces, from {len(pairs):,} pairs of "
        f"{', '.join(corpus.name for corpus in corpora)}."
    )


def count_links(pairs: Sequence[IdPair]) -> Counter[tuple[int, int]]:
    """Count the alignment links of each (source id, target id) on which both directions agree.

    eflomal seeds its sampler from the system, so the counts vary slightly between runs.
    """
    link_counts: Counter[tuple[int, int]] = Counter()
    for (source, target), links in zip(pairs, _align_pairs(pairs), strict=True):
        link_counts.update((source.item(i), target.item(j)) for i, j in links)
    return link_counts


def select_translations(
    link_counts: Mapping[tuple[int, int], int], max_entries: int, min_probability: float
) -> Translations:
    """Return the most probable targets of each source id, best first and renormalized.

    A source keeps at most `max_entries` targets, each with over `min_probability` of its links.
    """
    counts_by_source: dict[int, Counter[int]] = defaultdict(Counter)
    for (source_id, target_id), count in sorted(link_counts.items()):
        counts_by_source[source_id][target_id] = count
    translations = {}
    for source_id, counts in counts_by_source.items():
        total = counts.total()
        top_counts = {
            target_id: count
            for target_id, count in counts.most_common(max_entries)
            if count / total > min_probability
        }
        if top_total := sum(top_counts.values()):
            translations[source_id] = {
                target_id: count / top_total for target_id, count in top_counts.items()
            }
    return translations


def _select_corpora(data: PreparedData, corpus_names: Sequence[str]) -> list[Corpus]:
    _, training_corpora = data.resolve_subset("train")
    available = {corpus.name: corpus for corpus in training_corpora if corpus.task == "translate"}
    if not available:
        raise UserError(f"{data.directory} has no translation corpus with a train split to align")
    for name in corpus_names:
        if name not in available:
            raise UserError(
                f"{data.directory} has no translation corpus {name!r} with a train split, "
                f"only {', '.join(available)}"
            )
    selected = [
        corpus for name, corpus in available.items() if not corpus_names or name in corpus_names
    ]
    if len({corpus.target_lang for corpus in selected}) > 1:
        directions = ", ".join(f"{corpus.name} into {corpus.target_lang}" for corpus in selected)
        raise ParameterError(
            f"a lexicon has one output language, and the corpora have several ({directions}); "
            "choose with `corpus_names`",
            corpus_names="--corpus",
        )
    return selected


def _align_pairs(pairs: Sequence[IdPair]) -> Iterator[list[tuple[int, ...]]]:
    """Yield each pair's (source position, target position) links that both directions contain."""
    # More samplers improve individual links, whose errors the corpus-level counts average out.
    aligner = import_optional("eflomal", "align").Aligner(n_samplers=1)
    # Pass ids, because eflomal would lower-case pieces and split them at any Unicode space.
    sources = (" ".join(map(str, source.tolist())) for source, _ in pairs)
    targets = (" ".join(map(str, target.tolist())) for _, target in pairs)
    with tempfile.TemporaryDirectory() as directory:
        forward_path, reverse_path = Path(directory, "forward"), Path(directory, "reverse")
        try:
            aligner.align(sources, targets, str(forward_path), str(reverse_path))
        except subprocess.CalledProcessError as error:
            raise ParameterError(
                f"eflomal failed with status {error.returncode}; if memory ran out, lower "
                "`max_pairs`, and if it was built on another type of processor, reinstall it",
                max_pairs="--pairs",
            ) from error
        # Both files write a link as "source position-target position".
        for forward_line, reverse_line in zip(
            read_lines(forward_path), read_lines(reverse_path), strict=True
        ):
            common_links = set(forward_line.split()) & set(reverse_line.split())
            yield [tuple(map(int, link.split("-"))) for link in common_links]
