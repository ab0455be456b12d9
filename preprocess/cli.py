"""The entry point of the `trunsum-preprocess` command."""

from collections.abc import Sequence

from trunsum.cli.runner import run_command

from .commands import annotations, clean, cmhg, crawl, extract, prepare, pseudo, select

# Each function adds one subcommand's parser. `--help` lists them in this order.
_COMMANDS = [
    annotations.add_command,
    clean.add_command,
    cmhg.add_command,
    crawl.add_command,
    prepare.add_embeddings_command,
    extract.add_extract_command,
    prepare.add_lexicon_command,
    prepare.add_prepare_command,
    pseudo.add_command,
    select.add_command,
    extract.add_train_extractor_command,
]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv`, by default `sys.argv[1:]`, and return its exit code."""
    return run_command("trunsum-preprocess", "From raw news to prepared data.", _COMMANDS, argv)
