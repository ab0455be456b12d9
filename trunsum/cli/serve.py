"""`trunsum serve`: an HTTP server for one model."""

import argparse
import logging
import os

from trunsum.cli.generate import add_model_arguments, load_model
from trunsum.cli.runner import Subcommands, build_config_from_args
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_non_negative_int, parse_positive_int
from trunsum.server.config import API_KEY_VARIABLE, ServerConfig

_WARM_UP_TEXT = "The council met on 3 May in Oslo."


def add_command(subcommands: Subcommands) -> None:
    summary = "serve a model over HTTP, with a page to try it in a browser"
    parser = subcommands.add_parser(
        "serve",
        help=summary,
        description=f"{summary}. If {API_KEY_VARIABLE} is set, clients must send it as a bearer "
        "token.",
    )
    add_model_arguments(parser)
    add = parser.add_argument
    add("--host", help=f"(default: %(default)s) any but loopback needs {API_KEY_VARIABLE}")
    add("--port", type=parse_non_negative_int, help="(default: %(default)s) 0 selects a free one")
    add("--no-auth", action="store_true", help="allow any --host and Host header without a key")
    for flag, description in {
        "--max-body-bytes": "in one request",
        "--max-texts": "in one request",
        "--max-queue": "requests that are waiting or running",
    }.items():
        add(
            flag, metavar="N", type=parse_positive_int, help=f"(default: %(default)s) {description}"
        )
    parser.set_defaults(run=_run_serve, **vars(ServerConfig()))


def _run_serve(args: argparse.Namespace) -> None:
    from trunsum.serialization.metadata import INFERENCE_TASKS
    from trunsum.server.app import create_app
    from trunsum.server.listener import bind_socket, run_server

    args.api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    config = build_config_from_args(ServerConfig, args)
    with bind_socket(config) as listener:  # first, because loading a model can take a minute
        model = load_model(args)
        languages_by_task = model.metadata.languages_by_task
        if not (tasks := [task for task in INFERENCE_TASKS if task in languages_by_task]):
            raise UserError(f"{args.model} was trained neither to summarize nor to translate")
        # The model warns once for each batch. Clients get `truncated` in their results instead.
        logging.getLogger("trunsum.decode").setLevel(logging.ERROR)
        for task in tasks:  # so that the first request loads no library
            source = next(iter(model.metadata.source_languages.get(task, [])), None)
            model.generate([_WARM_UP_TEXT], task, languages_by_task[task][0], source=source)
        run_server(create_app(model, args.model.resolve().name, config), listener)
