"""`trunsum summarize`, `translate` and `lead`: the commands that write one output per text."""

import argparse
import logging
import sys
from collections.abc import Iterator
from dataclasses import asdict, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trunsum
from trunsum.cli.io import OUTPUT_FIELD, add_input_arguments, iter_available_batches, read_texts
from trunsum.cli.output import OutputRecord, add_output_argument, has_record_output, write_results
from trunsum.cli.runner import DEVICE_HELP, Subcommands
from trunsum.decode.engine import (
    ENGINES,
    PRECISIONS,
    REQUEST_KEYWORDS,
    RERANK_METHODS,
    SearchOptions,
)
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_non_negative_int, parse_positive_int
from trunsum.runtime.progress import create_progress_bar

if TYPE_CHECKING:
    from trunsum.decode.api import Model

logger = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 2048  # texts: enough to group them by length, while memory use stays constant
_UNIT_SAMPLE_SIZE = 100  # the number of texts that `trunsum lead` checks against --lang


def add_summarize_command(subcommands: Subcommands) -> None:
    parser = _add_generation_parser(subcommands, "summarize")
    parser.add_argument("--length", metavar="N", type=parse_positive_int, help="about N characters")
    parser.add_argument("--refine", action="store_true", help="improve each draft in a second pass")
    parser.add_argument(
        "--translate-first",
        action="store_true",
        help="translate each text into --to, and summarize the translation",
    )


def add_translate_command(subcommands: Subcommands) -> None:
    parser = _add_generation_parser(subcommands, "translate")
    parser.add_argument(
        "--no-split",
        dest="split",
        action="store_false",
        help="treat each text as one sentence, as in a test set",
    )


def add_lead_command(subcommands: Subcommands) -> None:
    summary = "print the first words of each line, record or document"
    parser = subcommands.add_parser("lead", help=summary, description=summary)
    add_input_arguments(parser)
    add_output_argument(parser)
    parser.add_argument(
        "--words",
        type=parse_positive_int,
        required=True,
        metavar="N",
        help="how many to keep: syllables in Tibetan, characters in scripts without spaces",
    )
    parser.add_argument(
        "--lang", help="the expected language; warns if --words counts another unit in the texts"
    )
    parser.set_defaults(run=lambda args: write_results(args, _extract_leads(args)))


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL and the other arguments that `load_model` uses."""
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model directory, or a Hugging Face name")
    add("--device", help=DEVICE_HELP)
    add(
        "--engine",
        choices=ENGINES,
        default="auto",
        help="auto: CTranslate2 wherever it can run, except for an imported fairseq checkpoint",
    )
    add(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto: int8 on a CPU, or fp32 with --engine torch; bf16 on a GPU that supports it",
    )


def add_language_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --to and --from."""
    add = parser.add_argument
    add("--to", metavar="LANG", help="needed if the model has several target languages")
    add("--from", dest="source", metavar="LANG", help="the texts' language; the model must have it")


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `SearchOptions`, with the default None."""
    add = parser.add_argument_group(
        "search", "as in fairseq-generate; an imported model has its own defaults"
    ).add_argument
    add("--beam", metavar="K", type=parse_positive_int)
    add("--lenpen", metavar="X", type=float)
    add("--no-repeat-ngram-size", metavar="N", type=int)
    add("--min-len", metavar="N", type=int)
    add("--max-len", metavar="N", type=parse_positive_int, help="stop an output at N tokens")
    add(
        "--alternatives",
        metavar="N",
        type=parse_non_negative_int,
        help="N more candidates, each with another first token",
    )
    add("--sampling", action="store_true", default=None, help="draw --beam samples")
    add("--sampling-topk", metavar="K", type=parse_positive_int)
    add("--sampling-topp", metavar="P", type=float)
    add("--temperature", metavar="X", type=float)
    add("--seed", metavar="N", type=parse_non_negative_int, help="makes --sampling reproducible")


def load_model(args: argparse.Namespace) -> "Model":
    return trunsum.load(args.model, args.device, engine=args.engine, precision=args.precision)


def _add_generation_parser(subcommands: Subcommands, task: str) -> argparse.ArgumentParser:
    parser = subcommands.add_parser(task, help=f"{task} each line, record or document")
    add = parser.add_argument
    add_model_arguments(parser)
    add_input_arguments(parser)
    add_output_argument(parser)
    add_language_arguments(parser)
    add(
        "--nbest",
        metavar="N",
        type=parse_positive_int,
        help="list N candidates with their scores; standard output becomes JSON Lines",
    )
    add(
        "--rerank",
        choices=RERANK_METHODS,
        help="how to choose among candidates. facts: prefer one without unsupported names and "
        "numbers; mbr: also by consensus; ranker: by the model's `trunsum fit-ranker`; auto "
        "(default): for summaries, ranker if the model has one, and otherwise facts",
    )
    add_search_arguments(parser)
    parser.set_defaults(run=lambda args: write_results(args, _generate_results(args)), task=task)
    return parser


def _generate_results(args: argparse.Namespace) -> Iterator[OutputRecord]:
    writes_records = has_record_output(args)
    if args.nbest and not writes_records:
        raise UserError(f"--nbest needs records; name the output like .jsonl, not {args.output}")
    batches = iter_available_batches(read_texts(args, writes_records), _MAX_BATCH_SIZE)
    model = load_model(args)
    names = ["to", *REQUEST_KEYWORDS, *(field.name for field in fields(SearchOptions))]
    options = {name: value for name in names if (value := getattr(args, name, None)) is not None}

    def generate_fields(texts: list[str]) -> list[dict[str, Any]]:
        if writes_records:
            return list(map(asdict, model.generate(texts, args.task, **options)))
        return [{OUTPUT_FIELD: output} for output in getattr(model, args.task)(texts, **options)]

    generate_fields([])  # validates the options before blocking on input
    prints_to_terminal = args.output is None and sys.stdout.isatty()  # then outputs show progress
    with create_progress_bar(
        terminal_only=True, unit=" texts", disable=prints_to_terminal, delay=2
    ) as progress:
        for batch in batches:
            yield from map(OutputRecord, batch, generate_fields([record.text for record in batch]))
            progress.update(len(batch))


def _extract_leads(args: argparse.Namespace) -> Iterator[OutputRecord]:
    from trunsum.extractive.lead import lead

    results = (
        OutputRecord(record, {OUTPUT_FIELD: lead(record.text, args.words)})
        for record in read_texts(args, has_record_output(args))
    )
    if args.lang:
        sample = []
        for result in islice(results, _UNIT_SAMPLE_SIZE):
            sample.append(result.fields[OUTPUT_FIELD])
            yield result  # before reading more, so that a pipe is not delayed
        _warn_if_unit_differs(sample, args.lang)
    yield from results


def _warn_if_unit_differs(leads: list[str], lang: str) -> None:
    """Warn if `leads` were counted in a unit, such as characters, that is not that of `lang`."""
    from trunsum.extractive.lead import detect_token_unit
    from trunsum.text.languages import get_scoring_units

    unit, expected_unit = detect_token_unit(leads), get_scoring_units(lang).rouge
    if unit not in (None, expected_unit):
        logger.warning(
            f"--words counts {unit}s in these texts, but --lang {lang} is counted in "
            f"{expected_unit}s; check the input and --lang"
        )
