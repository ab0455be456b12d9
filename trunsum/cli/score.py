"""`trunsum score`: ROUGE, BLEU, chrF and other scores for a file of outputs."""

import argparse
import json
import logging
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trunsum.cli.io import OUTPUT_FIELD, add_reading_arguments, apply_reading_flags, build_text_file
from trunsum.cli.runner import Subcommands
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_positive_int
from trunsum.scoring.metrics import BLEU_TOKENIZERS, DEFAULT_METRIC_NAMES, METRIC_NAMES
from trunsum.scoring.report import DEFAULT_RESAMPLES, DEFAULT_SEED, UNSUPPORTED

if TYPE_CHECKING:
    from trunsum.io.records import TextFile
    from trunsum.scoring.scorer import Scorer

logger = logging.getLogger(__name__)


def add_command(subcommands: Subcommands) -> None:
    summary = "score outputs against references with ROUGE, BLEU and chrF"
    parser = subcommands.add_parser("score", help=summary, description=summary)
    add = parser.add_argument
    add("hypotheses", metavar="HYP", type=Path, help="lines or records; - is standard input")
    add("references", metavar="REF", type=Path, nargs="+", help="references, aligned with HYP")
    add(
        "--metrics",
        type=lambda names: names.lower().split(","),
        default=DEFAULT_METRIC_NAMES,
        metavar="LIST",
        help=f"any of {','.join(METRIC_NAMES)} (default: {','.join(DEFAULT_METRIC_NAMES)})",
    )
    add("--baseline", type=Path, metavar="FILE", help="another system's outputs, for a paired test")
    add("--json", action="store_true", help="print one JSON object instead of the table")
    add_field_arguments(parser)
    add_source_arguments(parser)
    add_scorer_arguments(parser, detects_language=True)
    parser.set_defaults(run=_run_score)


def add_field_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--field", help="the key or column that holds the references (default: title)")
    add("--output-field", metavar="FIELD", help=f"that of the outputs (default: {OUTPUT_FIELD})")
    add_reading_arguments(parser)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--sources",
        type=Path,
        metavar="FILE",
        help="the input texts; adds the rate of outputs with an unsupported number or name",
    )
    add("--source-field", metavar="FIELD", help="its key or column (default: text)")
    add("--source-lang", metavar="LANG", help="its language (default: detected)")


def build_source_files(args: argparse.Namespace) -> list["TextFile"]:
    """Return the file of --sources in a list, which is empty without that flag."""
    if args.sources:
        return [build_text_file(args.sources, "--source-field", args.source_field, "text")]
    if args.source_field:
        raise UserError("--source-field needs --sources")
    return []


def resolve_source_language(args: argparse.Namespace, sources: Sequence[str]) -> str:
    from trunsum.text.language_identification import detect_corpus_language

    return args.source_lang or detect_corpus_language(sources, args.lang)


def add_scorer_arguments(
    parser: argparse.ArgumentParser, *, detects_language: bool = False
) -> None:
    add = parser.add_argument_group("scorer").add_argument
    add(
        "--lang",
        required=not detects_language,
        help="the language of the outputs, such as en, zh-CN or bod"
        + (" (default: detected from the references)" if detects_language else ""),
    )
    add("--stem", action="store_true", help="stem words for ROUGE")
    add(
        "--byte-limit",
        type=parse_positive_int,
        metavar="N",
        help="truncate each output to N bytes for ROUGE; DUC 2004 used 75",
    )
    add("--tokenize", choices=BLEU_TOKENIZERS, help="BLEU's tokenizer (default: by language)")
    add("--bertscore-model", metavar="NAME", help="a hub name or directory (default: by language)")
    add(
        "--bertscore-layer",
        type=parse_positive_int,
        metavar="N",
        help="its layer (default: bert-score's choice for a common model, or else the last)",
    )
    add("--lase-model", metavar="NAME", help="a sentence-transformers model (default: LaBSE)")
    add(
        "--resamples",
        type=parse_positive_int,
        default=DEFAULT_RESAMPLES,
        metavar="N",
        help="random samples for the intervals and the paired test (default: %(default)s)",
    )
    add("--seed", type=int, default=DEFAULT_SEED, help="their seed (default: %(default)s)")


def build_scorer_factory(
    args: argparse.Namespace, metric_names: Collection[str]
) -> partial["Scorer"]:
    """Validate the flags of `add_scorer_arguments`, and return a picklable `Scorer` constructor."""
    from trunsum.scoring.scorer import Scorer

    if args.seed < 0:
        raise UserError(f"--seed must be 0 or more, got {args.seed}")
    for name in ("bertscore_model", "bertscore_layer", "lase_model"):
        if getattr(args, name) and (metric := name.partition("_")[0]) not in metric_names:
            raise UserError(f"--{name.replace('_', '-')} needs {metric} among --metrics")
    create_scorer = partial(
        Scorer,
        args.lang,
        stem=args.stem,
        byte_limit=args.byte_limit,
        metrics=metric_names,
        bleu_tokenizer=args.tokenize,
        bertscore_model=args.bertscore_model,
        bertscore_layer=args.bertscore_layer,
        lase_model=args.lase_model,
    )
    create_scorer()  # raises before any file is read; forked workers also inherit its imports
    return create_scorer


def check_scored_texts(
    scorer: "Scorer",
    files: Sequence["TextFile"],
    streams: Sequence[Sequence[str]],
    reference_count: int,
) -> list[int]:
    """Check the `streams` read from `files`, and return the indices of those with a reference.

    The last `reference_count` of `streams` are the references.

    Raises:
        UserError: A text is too long, or every reference is blank.
    """
    from trunsum.text.normalize import normalize_text

    for file, stream in zip(files, streams, strict=True):
        scorer.check_text_lengths(stream, str(file.path))
    segments = zip(*streams[-reference_count:], strict=True)
    has_reference = [any(map(normalize_text, references)) for references in segments]
    paths = ", ".join(dict.fromkeys(str(file.path) for file in files[-reference_count:]))
    if not any(has_reference):
        raise UserError(f"{paths}: every reference is blank, so there is nothing to score")
    if not all(has_reference):
        logger.warning(
            f"{paths}: {has_reference.count(False):,} of {len(has_reference):,} segments have only "
            f"blank references and are not scored; the first is {has_reference.index(False) + 1}"
        )
    return [index for index, is_scored in enumerate(has_reference) if is_scored]


def adapt_bleu_tokenizer(
    create_scorer: partial["Scorer"], args: argparse.Namespace, references: Sequence[str]
) -> partial["Scorer"]:
    """Return `create_scorer`, with another tokenizer if --lang's cannot split `references`."""
    from trunsum.text.languages import detect_unspaced_language, get_scoring_units

    if not create_scorer().uses_default_bleu_tokenizer:
        return create_scorer
    if (language := detect_unspaced_language(references)) is None:
        return create_scorer
    tokenizer = get_scoring_units(language).bleu_tokenizer
    logger.warning(
        f"the references have no spaces between words, so BLEU uses --tokenize {tokenizer}, and "
        f"not the 13a of --lang {args.lang}; use a code such as {language}"
    )
    return partial(create_scorer, bleu_tokenizer=tokenizer)


def _run_score(args: argparse.Namespace) -> None:
    from trunsum.io.aligned import read_aligned_texts
    from trunsum.io.records import expand_references
    from trunsum.scoring.parallel import compute_statistics_in_parallel
    from trunsum.text.language_identification import detect_corpus_language

    create_scorer = args.lang and build_scorer_factory(args, args.metrics)
    system_paths = [args.hypotheses, *([args.baseline] if args.baseline else [])]
    files = [
        build_text_file(path, "--output-field", args.output_field, OUTPUT_FIELD)
        for path in system_paths
    ]
    files += [build_text_file(path, "--field", args.field, "title") for path in args.references]
    files = apply_reading_flags([*files, *build_source_files(args)], args)
    source_files = [files.pop()] if args.sources else []
    files[len(system_paths) :] = expand_references(files[len(system_paths) :], args.lang or "und")
    streams = read_aligned_texts([*files, *source_files])
    sources = streams.pop() if source_files else []
    systems, references = streams[: len(system_paths)], streams[len(system_paths) :]
    if not create_scorer:
        args.lang = detect_corpus_language(references[0])
        logger.warning(f"assuming --lang {args.lang}, as detected from the references")
        create_scorer = build_scorer_factory(args, args.metrics)
    scored_indices = check_scored_texts(create_scorer(), files, streams, len(references))
    create_scorer = adapt_bleu_tokenizer(create_scorer, args, references[0])
    statistics = [
        compute_statistics_in_parallel(create_scorer, outputs, references) for outputs in systems
    ]
    report = create_scorer().report(*statistics, resamples=args.resamples, seed=args.seed)
    if sources:
        from trunsum.scoring.unsupported import score_unsupported

        *systems, sources = ([texts[i] for i in scored_indices] for texts in (*systems, sources))
        report.results[UNSUPPORTED] = score_unsupported(
            systems,
            sources,
            lang=args.lang,
            source_lang=resolve_source_language(args, sources),
            resamples=args.resamples,
            seed=args.seed,
        )
    print(json.dumps(report.to_json(), indent=2) if args.json else report)
