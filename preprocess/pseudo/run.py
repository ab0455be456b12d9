"""Generating a pseudo corpus, chunk by chunk."""

import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trunsum.data.manifest import read_manifest
from trunsum.decode.request import GenerationWarning
from trunsum.errors import ParameterError
from trunsum.prompting.client import truncate_text
from trunsum.prompting.types import ClientConfig
from trunsum.runtime.progress import create_progress_bar

from ..common.chunks import read_chunks
from ..common.corpus_lookup import find_corpus
from ..common.held_out import OverlapIndex
from .direction import PseudoDirection
from .filters import OutputFilter
from .provenance import Record, describe_run
from .report import PseudoReport
from .selection import PairSelection, SelectedPair
from .settings import Settings
from .store import ChunkStore
from .teachers import Teacher, load_teacher

# A teacher sorts a chunk by length, and a GPU needs many texts to fill batches of similar length.
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 1000, 32_000


def make_pseudo_corpus(
    manifest: Path,
    corpus_name: str,
    teacher: str,
    directory: Path,
    settings: Settings,
    *,
    round_trip: str | None = None,
    device: str | None = None,
    shard: tuple[int, int] = (1, 1),
    access: ClientConfig | None = None,
) -> PseudoReport:
    """Generate the missing chunks of one shard, and merge all chunks if none remains.

    Args:
        manifest: The YAML file that lists the corpora.
        corpus_name: The corpus to summarize or translate.
        teacher: A model directory, a Hugging Face name or directory, or a name on the endpoint.
        directory: The output directory. An unfinished run in it is resumed.
        settings: The selection, generation and filter settings.
        round_trip: A second teacher, which translates each output back for the round-trip filter.
        device: The teachers' device. The default is a GPU if there is one.
        shard: `(i, n)` selects every nth chunk, starting with the ith. `i` starts at 1.
        access: The endpoint and cache of a prompted teacher.

    Returns:
        The state of the run, which prints as the command's closing summary.

    Raises:
        UserError: An argument or input file is invalid, or `directory` holds a different run.
    """
    client_config = access or ClientConfig()
    corpora = read_manifest(Path(manifest)).corpora
    corpus = find_corpus(manifest, corpora, corpus_name, settings.split)
    direction = PseudoDirection.from_corpus(corpus, settings)
    if settings.max_characters and direction.job.task == "translate":
        message = "`max_characters` is for summaries: a translation reads the entire text"
        raise ParameterError(message, "max_characters")
    teacher_specs = {"teacher": (teacher, direction.job, client_config)}  # by key in pseudo.json
    if round_trip:
        round_trip_job = direction.build_round_trip_job(corpus, settings.round_trip_prompt)
        local_config = ClientConfig(cache=client_config.cache)  # it is never on the endpoint
        teacher_specs["round_trip"] = round_trip, round_trip_job, local_config
    output_filter = OutputFilter(direction.job, settings)
    store = ChunkStore(Path(directory))
    requested = describe_run(corpus, teacher, round_trip, settings, client_config)

    record = store.load_run(requested)
    if not record or _select_shard(store.list_missing_chunks(record), shard):
        teachers = {
            role: load_teacher(name, job, settings, device, config)
            for role, (name, job, config) in teacher_specs.items()
        }
        held_out_corpora = corpora if settings.split == "train" else []
        held_out = OverlapIndex(
            read_chunks(held_out_corpora, ["valid", "test"], "reading valid and test")
        )
        selection = PairSelection(corpus, settings, held_out)
        on_gpu = teachers["teacher"].runtime_info["device"] not in ("cpu", None)
        chunk_size = settings.chunk_size or (GPU_CHUNK_SIZE if on_gpu else CPU_CHUNK_SIZE)
        record = requested | {
            "runtime": {role: model.runtime_info for role, model in teachers.items()},
            "corpus": _describe_corpus(direction),
            "selection": {"selected": len(selection), "skipped": selection.skipped_counts},
            "chunks": {"size": chunk_size, "count": math.ceil(len(selection) / chunk_size)},
        }
        store.start_run(record)
        labeler = _ChunkLabeler(
            direction,
            output_filter,
            teachers["teacher"],
            teachers.get("round_trip"),
            settings.max_characters,
        )
        _label_missing_chunks(store, record, selection, labeler, shard)
    missing_chunk_count = len(store.list_missing_chunks(record))
    return PseudoReport(store.directory, store.finish_run(requested), missing_chunk_count)


@dataclass(frozen=True)
class _ChunkLabeler:
    direction: PseudoDirection
    output_filter: OutputFilter
    teacher: Teacher
    round_trip_teacher: Teacher | None
    max_characters: int | None

    def label_chunk(self, chunk: list[SelectedPair]) -> tuple[list[Record], list[Record]]:
        """Return the chunk's records for pairs.jsonl, and those for dropped.jsonl."""
        originals = [{"source": source, "target": target} for _, (_, (source, target)) in chunk]
        texts = [original[self.direction.input_field] for original in originals]
        truncated_texts = [truncate_text(text, self.max_characters) for text in texts]
        results = self.teacher.generate_results(truncated_texts)
        outputs = [result.output for result in results]
        at_limit = [GenerationWarning.OUTPUT_LIMIT_REACHED in result.warnings for result in results]
        drop_reasons = list(map(self.output_filter.get_drop_reason, texts, outputs, at_limit))
        back_translations = {}
        if self.round_trip_teacher:
            indices = [index for index, reason in enumerate(drop_reasons) if not reason]
            results = self.round_trip_teacher.generate_results([outputs[i] for i in indices])
            for index, result in zip(indices, results, strict=True):
                back_translations[index] = result.output
                if not self.output_filter.matches_source(originals[index]["source"], result.output):
                    drop_reasons[index] = "round trip"

        pairs, dropped = [], []
        for index, (file_name, (line_number, _)) in enumerate(chunk):
            pair = originals[index] | {self.direction.output_field: outputs[index]}
            if reason := drop_reasons[index]:
                record = {"reason": reason, "file": file_name, "line": line_number, **pair}
                if index in back_translations:
                    record["round_trip"] = back_translations[index]
                dropped.append(record)
            else:
                pairs.append(pair)
        return pairs, dropped


def _label_missing_chunks(
    store: ChunkStore,
    record: Record,
    selection: PairSelection,
    labeler: _ChunkLabeler,
    shard: tuple[int, int],
) -> None:
    chunk_size = record["chunks"]["size"]
    missing_indices = _select_shard(store.list_missing_chunks(record), shard)

    def count_pairs(chunk_indices: list[int]) -> int:
        return sum(min(chunk_size, len(selection) - index * chunk_size) for index in chunk_indices)

    total = count_pairs(_select_shard(list(range(record["chunks"]["count"])), shard))
    pairs, position = iter(selection), 0
    with create_progress_bar(
        desc=labeler.direction.job.task,
        total=total,
        initial=total - count_pairs(missing_indices),
        unit=" pairs",
    ) as progress:
        for chunk_index in missing_indices:
            skip_count = chunk_index * chunk_size - position
            chunk = list(islice(pairs, skip_count, skip_count + chunk_size))
            position += skip_count + chunk_size
            store.save_chunk(chunk_index, *labeler.label_chunk(chunk))
            progress.update(len(chunk))


def _select_shard(chunk_indices: list[int], shard: tuple[int, int]) -> list[int]:
    shard_number, shard_count = shard
    return [index for index in chunk_indices if index % shard_count == shard_number - 1]


def _describe_corpus(direction: PseudoDirection) -> Record:
    """Return the pseudo corpus's manifest entry, without its file."""
    fields = dict.fromkeys(["source", direction.output_field, "target"])
    return {
        "task": direction.task,
        "source_lang": direction.source_lang,
        "target_lang": direction.target_lang,
        **{f"{field}_field": field for field in fields},
    }
