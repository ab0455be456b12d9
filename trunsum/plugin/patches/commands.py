"""The argument parsing, input, scoring, logging and error output of fairseq's commands."""

import argparse
import itertools
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.distributed import DistNetworkError

from trunsum.data.prepared import PREPARED_DATA
from trunsum.errors import UserError, format_cli_error
from trunsum.io.lines import read_lines
from trunsum.plugin.arguments import detect_command, validate_and_resolve_args
from trunsum.plugin.patches.patch import wrap_globals
from trunsum.workflow.options import format_flag


def filter_warnings() -> None:
    """Ignore the warnings that every command would print, and that users cannot act on."""
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
    warnings.filterwarnings("ignore", message="'pin_memory' argument is set as true")


def import_user_module(original: Any, args: Any) -> None:
    """Skip a --user-dir named trunsum: fairseq refuses it if it was imported by another path."""
    if Path(getattr(args, "user_dir", None) or "").name != "trunsum":
        original(args)


def parse_command_line(
    original: Any,
    parser: argparse.ArgumentParser,
    input_args: list[str] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Parse the flags with one-line errors, and restore the log format of the decoding commands.

    fairseq prints 200 lines of usage for a mistyped flag, and no message for a missing --arch.
    """
    parser.usage = argparse.SUPPRESS
    for action in parser._actions:
        action.required |= action.dest == "arch" and action.default is None
    try:
        result = original(parser, input_args, *args, **kwargs)
    except ValueError as error:
        if "Cannot combine --fp16" in str(error):
            raise UserError("choose either --fp16 or --bf16") from error
        raise
    # A caller that passes `input_args` is a program with its own logging, and not a command.
    if input_args is None and detect_command(result).is_decoding:
        _restore_log_format()
    return result


def resolve_parsed_args(original: Any, args: argparse.Namespace) -> Any:
    """Validate the parsed flags, and turn off the TPU mode that --bf16 has turned on.

    No extension point of fairseq receives the parsed flags of every command.
    """
    task = getattr(args, "task", None)
    has_trunsum_arch = "trunsum" in str(getattr(args, "arch", ""))
    if getattr(args, "bf16", False) and (task == "trunsum" or has_trunsum_arch):
        args.tpu = False
    if task != "trunsum" and (has_trunsum_arch or detect_command(args).is_decoding):
        args.required_batch_size_multiple = 1  # a stock task would drop a short last batch
    if task == "trunsum":
        validate_and_resolve_args(args)
    elif task == "translation" and Path(args.data or "", PREPARED_DATA.index_file).is_file():
        raise UserError(f"{args.data} is trunsum's prepared data: add --task trunsum")
    elif has_trunsum_arch:
        for name in ("lexicon", "lora_rank"):
            if getattr(args, name, None):
                raise UserError(f"{format_flag(name)} needs --task trunsum")
    return original(args)


def reject_hydra_config(original: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Exit with advice if fairseq-hydra-train builds trunsum's task or architecture from `cfg`.

    Hydra's configs bypass the validation and defaults of flags, and it prints exceptions in full.
    """
    is_hydra_train = Path(sys.argv[0]).stem in ("fairseq-hydra-train", "hydra_train")
    if is_hydra_train and str(getattr(cfg, "_name", "")).startswith("trunsum"):
        sys.exit(
            "fairseq-hydra-train: error: trunsum's task and architectures take flags, not Hydra "
            "configs; use fairseq-train, or `trunsum train` with a `training:` section in YAML"
        )
    return original(cfg, *args, **kwargs)


def split_paths(original: Any, paths: str, *args: Any, **kwargs: Any) -> list[str]:
    """Treat an existing path as one path: fairseq splits a name such as run-08:30 at the colon."""
    return [paths] if os.path.exists(paths) else original(paths, *args, **kwargs)  # noqa: PTH110


def replace_input_reader(original: Any, cfg: Any, main: Any, **kwargs: Any) -> None:
    """Make fairseq-interactive read its input as trunsum's own commands do.

    Its `buffered_read` splits lines at a lone CR, and decodes only UTF-8.
    """
    if "buffered_read" not in main.__globals__:
        return original(cfg, main, **kwargs)
    with wrap_globals(main.__globals__, buffered_read=_read_line_batches):
        return original(cfg, main, **kwargs)


def get_task_scorer(original: Any, choice: Any, dictionary: Any) -> Any:
    """For --scoring trunsum, return the task's scorer: fairseq gives a new one no access to it."""
    is_trunsum_scoring = getattr(choice, "_name", choice) == "trunsum"
    scorer = getattr(dictionary, "scorer", None) if is_trunsum_scoring else None
    return scorer or original(choice, dictionary)


def print_uncaught_error(
    original: Any, error_type: type, error: BaseException, traceback: Any
) -> None:
    """Print an error that is not a bug as one line, since fairseq's commands catch nothing.

    fairseq raises its own messages for users as plain `Exception`.
    """
    if isinstance(error, UserError | OSError) or error_type is Exception:
        message = format_cli_error(error)
    elif isinstance(error, DistNetworkError) or (
        isinstance(error, RuntimeError) and "/gloo/" in str(error)
    ):
        message = "lost the connection to another rank"
    else:
        return original(error_type, error, traceback)
    return print(f"{Path(sys.argv[0]).name}: error: {message}", file=sys.stderr)


def _restore_log_format() -> None:
    """Replace the unformatted DEBUG handler that importing fairseq installs.

    While it exists, the decoding commands' own calls to `logging.basicConfig` have no effect.
    """
    formats = [getattr(handler.formatter, "_fmt", None) for handler in logging.root.handlers]
    if formats == [logging.BASIC_FORMAT]:
        logging.basicConfig(
            format="%(asctime)s | %(levelname)s | %(name)s | %(message)s",
            datefmt="%Y-%m-%d %H:%M:%S",
            level=os.environ.get("LOGLEVEL", "INFO").upper(),
            force=True,
        )


def _read_line_batches(_original: Any, path: str, buffer_size: int) -> Iterator[list[str]]:
    lines = read_lines(Path(path))
    while batch := list(itertools.islice(lines, buffer_size)):
        yield batch
