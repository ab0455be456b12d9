"""`trunsum fit-ranker`: learn how a model should choose among its candidate summaries."""

import argparse
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from itertools import islice
from pathlib import Path

from trunsum.cli.generate import (
    add_language_arguments,
    add_model_arguments,
    add_search_arguments,
    load_model,
)
from trunsum.cli.io import add_reading_arguments, apply_reading_flags
from trunsum.cli.runner import Subcommands
from trunsum.decode.engine import RERANK_SEARCH, SearchOptions
from trunsum.errors import UserError
from trunsum.io.formats import RECORD_FORMATS
from trunsum.runtime.flags import parse_positive_int

MAX_CORPUS_RECORDS = 50_000


def add_command(subcommands: Subcommands) -> None:
    summary = "fit a model's second pass on texts and headlines that it was not trained on"
    parser = subcommands.add_parser("fit-ranker", help=summary, description=summary)
    add = parser.add_argument
    add_model_arguments(parser)
    add("file", metavar="FILE", type=Path, help="records with a text and its headline")
    add("--format", choices=RECORD_FORMATS, help="by default, FILE's extension")
    add("--field", default="text", help="the key or column of the text (default: %(default)s)")
    add("--title-field", default="title", metavar="FIELD", help="default: %(default)s")
    add(
        "--max-items",
        metavar="N",
        type=parse_positive_int,
        default=2000,
        help="use the first N records (default: %(default)s)",
    )
    add(
        "--corpus",
        metavar="FILE",
        type=Path,
        help="more records like those of FILE, such as the model's training data; "
        f"the words of the first {MAX_CORPUS_RECORDS:,} are counted",
    )
    add_reading_arguments(parser)
    add_language_arguments(parser)
    add(
        "--encoder",
        metavar="NAME",
        help="a multilingual encoder that matches words to the text, such as "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2; the ranker then needs it",
    )
    add("--force", action="store_true", help="store the ranker even if it does not raise ROUGE-L")
    add_search_arguments(parser)
    parser.set_defaults(run=run_fit_ranker, **RERANK_SEARCH)


def run_fit_ranker(args: argparse.Namespace) -> None:
    from trunsum.decode.candidates import search_candidates
    from trunsum.decode.ranker import write_rankers
    from trunsum.decode.ranker_fitting import FOLD_COUNT, Example, cross_validate, fit_ranker
    from trunsum.decode.settings import GenerationSettings
    from trunsum.decode.word_counts import WordCounts
    from trunsum.decode.word_similarity import compute_word_similarities, load_encoder
    from trunsum.serialization.model_directory import MODEL_DIRECTORY

    MODEL_DIRECTORY.read_index(args.model)  # a hub name has no directory to store the ranker in
    pairs = _read_examples(args)
    texts, references = map(list, zip(*pairs, strict=True))
    corpus = islice(_iter_pairs(args.corpus, args), MAX_CORPUS_RECORDS) if args.corpus else ()
    held_out = set(texts)  # counting their headlines would reveal them to the cross-validation
    corpus_counts = WordCounts.from_pairs(pair for pair in corpus if pair[0] not in held_out)
    encoder = args.encoder
    if encoder is not None:
        encoder = str(Path(encoder).absolute()) if Path(encoder).is_dir() else encoder
        load_encoder(encoder)  # fails before any search
    model = load_model(args)
    names = [field.name for field in fields(SearchOptions)]
    search = {name: value for name in names if (value := getattr(args, name)) is not None}
    settings = GenerationSettings.from_keywords(
        model.metadata, {}, "summarize", args.to, source=args.source, rerank="facts", **search
    )
    plain_search = {name: value for name, value in search.items() if name not in RERANK_SEARCH}
    baselines = model.summarize(texts, args.to, source=args.source, rerank="none", **plain_search)
    candidates = search_candidates(model, texts, settings)
    similarities = map(
        partial(compute_word_similarities, encoder),
        texts,
        (result.outputs for result in candidates),
    )
    examples = list(map(Example, texts, references, candidates, baselines, similarities))
    scores = cross_validate(examples, corpus_counts, settings)
    print(
        f"ROUGE-L on {len(examples)} texts in {FOLD_COUNT}-fold cross-validation: "
        f"{scores.search_score:.2f} by beam search, {scores.ranker_score:.2f} with the ranker "
        f"(p = {scores.p_value:.3f}), which changes {scores.changed_count} outputs"
    )
    if scores.ranker_score <= scores.search_score and not args.force:
        print(f"No gain, so {args.model} is unchanged; --force stores the ranker anyway")
        return
    language = settings.direction.language
    ranker = fit_ranker(examples, corpus_counts, search, encoder)
    write_rankers(args.model, model.rankers | {language: ranker})
    print(f"{args.model} now ranks its summaries in {language}; --rerank none turns that off")


def _read_examples(args: argparse.Namespace) -> list[tuple[str, str]]:
    """Return the first `args.max_items` pairs of `args.file`."""
    from trunsum.decode.ranker_fitting import MIN_EXAMPLE_COUNT

    if args.max_items < MIN_EXAMPLE_COUNT:
        raise UserError(f"--max-items must be at least {MIN_EXAMPLE_COUNT}, got {args.max_items}")
    # `range`, unlike `islice`, accepts any integer.
    numbered = zip(range(args.max_items), _iter_pairs(args.file, args), strict=False)
    pairs = [pair for _, pair in numbered]
    if len(pairs) < MIN_EXAMPLE_COUNT:
        raise UserError(
            f"{args.file} has {len(pairs)} records with both {args.field!r} and "
            f"{args.title_field!r}; a ranker needs at least {MIN_EXAMPLE_COUNT}"
        )
    return pairs


def _iter_pairs(path: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Yield the texts and headlines of `path` of which neither is blank."""
    from trunsum.decode.word_counts import tokenize_source
    from trunsum.io.records import TextFile, read_records
    from trunsum.text.words import tokenize_words

    (file,) = apply_reading_flags([TextFile(path, args.field, args.format)], args)
    with file.append_flag_hint():
        options = file.format, file.encoding, file.sheet
        for _, (text, title) in read_records(file.path, [args.field, args.title_field], *options):
            if tokenize_words(title) and tokenize_source(text):
                yield text, title
