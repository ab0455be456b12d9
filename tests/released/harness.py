"""Runs commands in this process and compares stored files, using only the public interface."""

import contextlib
import errno
import io
import json
import logging
import re
import shlex
import sqlite3
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors
import sentencepiece
import yaml

import trunsum
from trunsum.text.normalize import SUBSTITUTIONS

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
RELEASED_DIRECTORY = FIXTURES_DIRECTORY / "55fffbb"
# The stored crawl and the keys of the stored cache contain these loopback ports.
CRAWL_PORT, ENDPOINT_PORT = 28413, 28414
PORT_TIMEOUT_SECONDS = 120
# Prose for people, which no reader parses.
PROSE_FILES = {"README.md", "guidelines.txt"}


@dataclass
class CommandOutput:
    stdout: str = ""
    log_records: list[logging.LogRecord] = field(default_factory=list)

    def get_losses(self):
        """Return the training loss of each update, keyed by the update number as a string."""
        messages = [r.getMessage() for r in self.log_records if r.name == "train_inner"]
        return {step["num_updates"]: float(step["loss"]) for step in map(json.loads, messages)}

    def get_hypotheses(self):
        """Return the `[text, score]` of each `D-` line, in the order of the sample ids."""
        matches = re.findall(r"^D-(\d+)\t(.*)\t(.*)$", self.stdout, re.MULTILINE)
        matches.sort(key=lambda match: int(match[0]))
        return [[text, float(score)] for _, score, text in matches]


def run_command(command_line):
    """Run a `trunsum`, `trunsum-preprocess` or `fairseq-*` command, which must succeed."""
    program, *arguments = shlex.split(command_line)
    if program.startswith("fairseq-"):
        return run_fairseq_command(program, arguments)
    (entry_point,) = entry_points(group="console_scripts", name=program)
    if arguments[0] == "crawl":  # Twisted's reactor cannot start twice in one process
        code = f"import sys, {entry_point.module} as cli; sys.exit(cli.{entry_point.attr}())"
        subprocess.run([sys.executable, "-c", code, *arguments], check=True)
        return CommandOutput()
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(stdout):
        assert entry_point.load()(arguments) == 0
    return CommandOutput(stdout.buffer.getvalue().decode())


def run_fairseq_command(program, arguments):
    trunsum.register()
    module = import_module(program.replace("fairseq-", "fairseq_cli."))
    # fairseq keeps its best validation score as an attribute of this function.
    vars(import_module("fairseq.checkpoint_utils").save_checkpoint).clear()
    output, handler, original_level = CommandOutput(), logging.Handler(), logging.root.level
    handler.emit = output.log_records.append
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    plugin_flags = ["--user-dir", str(Path(trunsum.__file__).parent), "--task", "trunsum", "--cpu"]
    try:
        with (
            mock.patch("sys.argv", [program, *arguments, *plugin_flags]),
            contextlib.redirect_stdout(io.StringIO()) as stdout,
        ):
            module.cli_main()
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(original_level)
    output.stdout = stdout.getvalue()
    return output


def read_checkpoint(path):
    trunsum.register()
    return import_module("fairseq.checkpoint_utils").load_checkpoint_to_cpu(str(path))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def assert_same_output(actual_path, expected_path):
    """Assert that two files, or two directory trees, store the same keys and values."""
    if expected_path.is_dir():
        new_files = {*list_files(actual_path)} - {*list_files(expected_path)}
        assert new_files <= {"README.md"}  # the model card, which no index lists
        assert {*list_files(actual_path)} >= {*list_files(expected_path)}
        for name in list_files(expected_path):
            assert_same_output(actual_path / name, expected_path / name)
    elif expected_path.suffix == ".safetensors":
        assert_same_tensors(actual_path, expected_path)
    elif expected_path.name not in PROSE_FILES:
        assert parse_file(actual_path) == parse_file(expected_path), expected_path


def assert_same_tensors(actual_path, expected_path):
    with (
        safetensors.safe_open(actual_path, "numpy") as actual,
        safetensors.safe_open(expected_path, "numpy") as expected,
    ):
        names = expected.keys()
        assert (actual.metadata(), actual.keys()) == (expected.metadata(), names)
        for name in names:
            tensors = actual.get_tensor(name), expected.get_tensor(name)
            np.testing.assert_allclose(*tensors, rtol=0, atol=1e-5, err_msg=name, strict=True)


def parse_file(path):
    """Return the content of `path`, without what depends on the machine or on the formatting."""
    match path.suffix:
        case ".sqlite":
            with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
                queries = "PRAGMA application_id", "PRAGMA user_version", "SELECT * FROM answers"
                return [sorted(database.execute(query)) for query in queries]
        case ".xlsx":
            workbook = import_module("openpyxl").load_workbook(path)
            return workbook.sheetnames, list(workbook.worksheets[0].values)
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                return {name: parse_bytes(name, archive.read(name)) for name in archive.namelist()}
    return parse_bytes(path.name, path.read_bytes())


def parse_bytes(name, content):
    match Path(name).suffix:
        case ".json":
            return json.loads(content, object_hook=remove_machine_dependent_values)
        case ".jsonl":
            return [json.loads(line) for line in content.splitlines()]
        case ".yaml":
            return yaml.safe_load(content)
        case ".model":
            processor = sentencepiece.SentencePieceProcessor(model_proto=content)
            return processor.id_to_piece(list(range(len(processor))))
    return content


def remove_machine_dependent_values(mapping):
    """Reduce an absolute `path` to its last component, and an index's `files` to their names."""
    if isinstance(mapping.get("path"), str):
        mapping["path"] = Path(mapping["path"]).name
    if "format" in mapping and isinstance(mapping.get("files"), dict):
        mapping["files"] = sorted(mapping["files"])
        mapping.pop("checksums", None)  # an optional key that the released version did not write
    if "normalizers" in mapping:  # an exported tokenizer now removes more than U+FEFF
        replaced_patterns = {"\ufeff", *dict(SUBSTITUTIONS)}
        mapping["normalizers"] = [
            step
            for step in mapping["normalizers"]
            if replaced_patterns.isdisjoint(step.get("pattern", {}).values())
        ]
    mapping.pop("input_languages", None)  # likewise, in a model's metadata
    return mapping


class RequestHandler(SimpleHTTPRequestHandler):
    """Serves files on GET. On POST, answers a chat request with its last article's first words."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        words = request["messages"][-1]["content"].rpartition("Content: ")[2].split()
        message = {"role": "assistant", "content": " ".join(words[:3])}
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code="-", size="-"):
        self.server.request_paths.append(self.path)

    def log_message(self, format, *args):
        pass


@contextlib.contextmanager
def serve_loopback(port):
    """Serve the stored site and a chat endpoint on `port`. Yield the list of requested paths."""
    with bind_server(port) as server:
        server.request_paths = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.request_paths
        finally:
            server.shutdown()


def bind_server(port):
    """Bind to `port` on the loopback interface, waiting while a parallel test holds it."""
    handler = partial(RequestHandler, directory=RELEASED_DIRECTORY / "inputs/site")
    deadline = time.monotonic() + PORT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            return ThreadingHTTPServer(("127.0.0.1", port), handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            time.sleep(0.2)
    pytest.fail(f"port {port} was in use for {PORT_TIMEOUT_SECONDS} seconds")
