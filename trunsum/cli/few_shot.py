"""`trunsum few-shot`: headlines from a language model prompted with a few examples."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trunsum.cli.io import (
    FORMATS,
    OUTPUT_FIELD,
    InputRecord,
    add_reading_arguments,
    apply_reading_flags,
)
from trunsum.cli.output import OutputRecord, add_output_argument, write_results
from trunsum.cli.runner import DEVICE_HELP, Subcommands, build_config_from_args
from trunsum.decode.engine import PRECISIONS
from trunsum.errors import UserError
from trunsum.prompting.types import (
    API_KEY_VARIABLE,
    DEFAULT_MAX_NEW_TOKENS,
    DEFAULT_SEED,
    DEFAULT_SHOTS,
    ClientConfig,
)
from trunsum.runtime.flags import parse_non_negative_int, parse_positive_int
from trunsum.text.languages import parse_language_code

if TYPE_CHECKING:
    from trunsum.prompting.examples import Article


def add_command(subcommands: Subcommands) -> None:
    summary = "have a language model write headlines, after a few examples"
    parser = subcommands.add_parser("few-shot", help=summary, description=summary)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name or directory, or a name on --endpoint")
    add("file", metavar="FILE", type=Path, help="the articles; - is standard input")
    add("--lang", type=parse_language_code, required=True, help="the language of the headlines")
    add("--format", choices=FORMATS, help="by default, FILE's extension")
    add("--field", default="text", help="the key or column of the text (default: %(default)s)")
    add("--title-field", default="title", metavar="FIELD", help="default: %(default)s")
    add_reading_arguments(parser)
    add_output_argument(parser)

    add = parser.add_argument_group("prompt").add_argument
    add("--examples", metavar="FILE", type=Path, help="records to sample from (default: FILE's)")
    add(
        "--shots",
        metavar="N",
        type=parse_non_negative_int,
        default=DEFAULT_SHOTS,
        help="default: %(default)s",
    )
    add(
        "--seed",
        metavar="N",
        type=int,
        default=DEFAULT_SEED,
        help="for sampling (default: %(default)s)",
    )
    add("--instruction", metavar="TEXT", help="starts the prompt; {language} is substituted")
    add(
        "--max-new-tokens",
        metavar="N",
        type=parse_positive_int,
        help=f"default: {DEFAULT_MAX_NEW_TOKENS}",
    )

    add = add_language_model_arguments(parser).add_argument
    add("--device", help=DEVICE_HELP)
    add("--precision", choices=[name for name in PRECISIONS if name != "int8"], default="auto")
    parser.set_defaults(run=run_few_shot, document=None)


def add_language_model_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the flags of the commands that prompt a language model, and return their group."""
    group = parser.add_argument_group("language model")
    add = group.add_argument
    add(
        "--max-characters",
        metavar="N",
        type=parse_positive_int,
        help="truncate articles to N characters",
    )
    add("--cache", metavar="PATH", type=Path, help="default: ~/.cache/trunsum/answers.sqlite")
    add("--endpoint", metavar="URL", help=f"OpenAI-compatible; any key is in ${API_KEY_VARIABLE}")
    add(
        "--concurrency",
        metavar="N",
        type=parse_positive_int,
        help="requests in flight (%(default)s)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=parse_positive_int,
        help="for each attempt (%(default)s)",
    )
    add(
        "--retries", metavar="N", type=parse_non_negative_int, help="for each request (%(default)s)"
    )
    add("--extra-body", metavar="JSON", type=_parse_extra_body, help="more fields for each request")
    add("--allow-empty", action="store_true", help="continue if the endpoint rejects a text")
    parser.set_defaults(**vars(ClientConfig()))
    return group


def build_client_config(args: argparse.Namespace) -> ClientConfig:
    """Collect the flags of `add_language_model_arguments`."""
    if args.extra_body and args.endpoint is None:
        raise UserError("--extra-body needs --endpoint")
    return build_config_from_args(ClientConfig, args)


def run_few_shot(args: argparse.Namespace) -> None:
    write_results(args, _generate_results(args))


def _generate_results(args: argparse.Namespace) -> Iterator[OutputRecord]:
    from trunsum.prompting.client import CachedLanguageModelClient, load_language_model
    from trunsum.prompting.few_shot import DEFAULT_INSTRUCTION, FewShotTask

    articles, pool = _read_articles_and_pool(args)
    instruction = DEFAULT_INSTRUCTION if args.instruction is None else args.instruction
    task = FewShotTask(articles, pool, args.lang, args.shots, args.seed, instruction)
    config = build_client_config(args)
    model = load_language_model(args.model, config, args.device, args.precision)
    client = CachedLanguageModelClient(model, config)
    headlines = task.generate_headlines(client, args.max_new_tokens, args.max_characters)
    for index, headline in enumerate(headlines):
        yield OutputRecord(InputRecord(index + 1, articles[index].text), {OUTPUT_FIELD: headline})


def _read_articles_and_pool(args: argparse.Namespace) -> tuple[list["Article"], list["Article"]]:
    """Return the input articles, and the pool from which examples are sampled."""
    from trunsum.io.records import TextFile, detect_record_format
    from trunsum.prompting.examples import read_articles

    input_format = args.format or detect_record_format(args.file) or "lines"
    input_is_pool = bool(args.shots) and not args.examples
    if input_format == "lines" and input_is_pool:
        raise UserError(
            f"{args.file} is read as lines, which have no titles for the examples: "
            "give --examples, --shots 0 or --format"
        )
    files = [TextFile(args.file, None if input_format == "lines" else args.field, args.format)]
    if args.examples:
        files.append(TextFile(args.examples, args.field))
    input_file, *example_files = apply_reading_flags(files, args)
    articles = read_articles(input_file, args.title_field, require_titles=input_is_pool)
    if not example_files:
        return articles, articles
    return articles, read_articles(example_files[0], args.title_field, require_titles=True)


def _parse_extra_body(text: str) -> dict[str, Any]:
    try:
        if isinstance(body := json.loads(text), dict) and not {"model", "messages"} & set(body):
            return body
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        'expected an object like {"seed": 1}, without model or messages'
    )
