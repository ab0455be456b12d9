"""`trunsum export`, `import` and `export-hf`: conversions to and from a model directory."""

import argparse
import shlex
import tempfile
from functools import partial
from pathlib import Path

from trunsum.cli.runner import Subcommands
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_positive_int
from trunsum.text.languages import parse_language_code

_MAX_LISTED_LANGUAGES = 5


def add_export_command(subcommands: Subcommands) -> None:
    parser = subcommands.add_parser("export", help="convert checkpoints to a model directory")
    add = parser.add_argument
    add(
        "checkpoints",
        metavar="CHECKPOINT",
        type=Path,
        nargs="+",
        help="several are averaged; --format ctranslate2 also takes a model directory",
    )
    add("--data", type=Path, help="the prepared training data, which checkpoints need")
    add(
        "--format",
        choices=["trunsum", "ctranslate2"],
        default="trunsum",
        help="ctranslate2 writes a directory for that library alone (default: trunsum)",
    )
    add("--refiner", metavar="CHECKPOINT", type=Path, help="a separate model for --refine to run")
    add("-o", "--output", metavar="MODEL", type=Path, required=True)
    parser.set_defaults(run=partial(_run_export, parser))


def _run_export(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    model, *others = args.checkpoints
    is_model = args.format == "ctranslate2" and not (others or args.refiner or model.is_file())
    if not args.data and not is_model:
        parser.error("the following arguments are required: --data")

    from trunsum.serialization.checkpoints import export_checkpoints

    if args.format == "trunsum":
        export_checkpoints(args.checkpoints, args.data, args.output, args.refiner)
        return

    from trunsum.pretrained.export_ctranslate2 import export_ctranslate2
    from trunsum.pretrained.resolve import resolve_model

    with tempfile.TemporaryDirectory() as directory:
        if not is_model:
            model = Path(directory, "model")
            export_checkpoints(args.checkpoints, args.data, model, args.refiner)
        _print_usage(args.output, export_ctranslate2(resolve_model(model), args.output))


def add_import_command(subcommands: Subcommands) -> None:
    summary = "convert a Hugging Face model or a fairseq checkpoint to a model directory"
    parser = subcommands.add_parser("import", help=summary)
    add = parser.add_argument
    add(
        "name",
        metavar="NAME_OR_PATH",
        help="T5, FLAN-T5, mT5, BART, mBART-50, M2M-100, NLLB, Marian, XLM-R or a fairseq .pt file",
    )
    add("-o", "--output", metavar="MODEL", type=Path, required=True)
    add("--task", choices=["summarize", "translate"], help="needed if the model declares no task")
    add("--to", metavar="LANG", type=parse_language_code, help="its default target language")
    add = parser.add_argument_group("for an encoder-only model, such as CINO or XLM-R").add_argument
    add(
        "--decoder",
        choices=["swcm", "cino-cum"],
        help="initialize the decoder from the encoder (default), or randomly",
    )
    add("--layers", metavar="N", type=parse_positive_int, help="keep only the lowest N layers")
    add = parser.add_argument_group("for a checkpoint of fairseq's transformer").add_argument
    add("--data", metavar="DATA_BIN", type=Path, help="the directory with its dictionaries")
    for flag in ("--sentencepiece-model", "--bpe-codes"):
        description = "segments raw text; give it twice if the target has its own"
        add(flag, metavar="FILE", type=Path, action="append", default=[], help=description)
    parser.set_defaults(run=_run_import)


def _run_import(args: argparse.Namespace) -> None:
    from trunsum.pretrained.import_fairseq import import_checkpoint
    from trunsum.pretrained.import_model import import_model
    from trunsum.serialization.metadata import UNKNOWN_LANGUAGE

    options = {"task": args.task, "to": args.to}
    subword_files = {"sentencepiece_model": args.sentencepiece_model, "bpe_codes": args.bpe_codes}
    if args.data:
        if args.decoder or args.layers:
            raise UserError("--decoder and --layers are for an encoder-only model")
        options |= subword_files
        model, metadata = import_checkpoint(Path(args.name), args.data, args.output, **options)
    elif Path(args.name).is_file() or args.name.endswith(".pt") or any(subword_files.values()):
        raise UserError("a fairseq checkpoint needs --data, the directory with its dictionaries")
    else:
        options |= {"decoder": args.decoder, "layers": args.layers}
        model, metadata = import_model(args.name, args.output, **options)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    print(f"Wrote {args.output}, with {parameter_count:,} parameters.")
    tasks_by_targets: dict[str, list[str]] = {}
    for task, languages in metadata.languages_by_task.items():
        is_short_list = len(languages) <= _MAX_LISTED_LANGUAGES
        targets = ", ".join(languages) if is_short_list else f"{len(languages)} languages"
        tasks_by_targets.setdefault(targets, []).append(task)
    for targets, tasks in tasks_by_targets.items():
        target_phrase = "" if targets == UNKNOWN_LANGUAGE else f" into {targets}"
        print(f"It is set up to {' or '.join(tasks)}{target_phrase}.")
    command = shlex.join(["trunsum", "train", "corpora.yaml", "WORK", f"--init-from={args.output}"])
    print(f"To fine-tune it: {command}")


def add_export_hf_command(subcommands: Subcommands) -> None:
    summary = "convert a model directory to a Hugging Face model"
    parser = subcommands.add_parser("export-hf", help=summary)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model directory, or its hub name")
    add("-o", "--output", metavar="DIRECTORY", type=Path, required=True)
    parser.set_defaults(run=_run_export_hf)


def _run_export_hf(args: argparse.Namespace) -> None:
    from trunsum.pretrained.export_model import export_hf
    from trunsum.pretrained.resolve import resolve_model

    _print_usage(args.output, export_hf(resolve_model(args.model), args.output))


def _print_usage(directory: Path, usage: str) -> None:
    print(f"Wrote {directory}. Its README.md says:\n\n{usage}")
