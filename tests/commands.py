"""fairseq's commands, run in this process so that fairseq is imported only once."""

import contextlib
import io
import json
import logging
import re
import shlex
from collections import defaultdict
from pathlib import Path
from unittest import mock

import torch
from fairseq import checkpoint_utils
from fairseq_cli import generate as generate_command
from fairseq_cli import interactive as interactive_command
from fairseq_cli import train as train_command
from fairseq_cli import validate as validate_command

import trunsum

trunsum.register()
PLUGIN_DIRECTORY = Path(trunsum.__file__).parent
SIZE_FLAGS = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --dropout 0"
FUSED_FLAGS = f"--arch trunsum_tiny {SIZE_FLAGS} --criterion trunsum_loss --optimizer trunsum_adam"
STOCK_MODEL_FLAGS = (
    f"--arch transformer {SIZE_FLAGS} --encoder-layers 2 --decoder-layers 2 --share-all-embeddings "
    "--encoder-attention-heads 4 --decoder-attention-heads 4 "
    "--encoder-normalize-before --decoder-normalize-before"
)
STOCK_FLAGS = f"{STOCK_MODEL_FLAGS} --criterion label_smoothed_cross_entropy --optimizer adam"
COMMON_FLAGS = (
    "--lr 2e-3 --max-tokens 300 --log-format json --log-interval 1 --no-epoch-checkpoints"
)
QUICK_LEARNING_FLAGS = (
    "--optimizer trunsum_muon --lr 1e-2 --lr-scheduler inverse_sqrt --warmup-updates 50 "
    "--disable-validation --save-interval 1000"
)


class CommandOutput:
    """A command's standard output, and its log as (logger name, message) tuples."""

    def __init__(self, stdout, log):
        self.stdout, self.log = stdout, log

    def get_lines(self, prefix):
        """Return the texts of the lines with `prefix` S, T or D: a list for each item, by id."""
        texts_by_id = defaultdict(list)
        for index, text in re.findall(
            rf"^{prefix}-(\d+)\t(?:.*\t)?(.*)$", self.stdout, re.MULTILINE
        ):
            texts_by_id[int(index)].append(text)
        assert sorted(texts_by_id) == list(range(len(texts_by_id)))
        return [texts_by_id[index] for index in sorted(texts_by_id)]

    @property
    def best_hypotheses(self):
        return [texts[0] for texts in self.get_lines("D")]

    def get_stats(self, tag):
        """Return the statistics logged under `tag`: train_inner, train or valid."""
        records = (json.loads(text) for name, text in self.log if name == tag and text[0] == "{")
        return [
            {key.removeprefix(f"{tag}_"): value for key, value in stats.items()}
            for stats in records
        ]

    def has_logged(self, text):
        return any(text in message for _, message in self.log)


def _run_command(command, data, flags):
    argv = ["fairseq", str(data), "--user-dir", str(PLUGIN_DIRECTORY), "--task", "trunsum"]
    log, handler, level = [], logging.Handler(), logging.root.level
    handler.emit = lambda record: log.append((record.name, record.getMessage()))
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    # fairseq stores its best score as attributes of these two functions.
    vars(checkpoint_utils.save_checkpoint).clear()
    vars(train_command.should_stop_early).clear()
    try:
        with (
            mock.patch("sys.argv", argv + shlex.split(flags)),
            contextlib.redirect_stdout(io.StringIO()) as stdout,
        ):
            command.cli_main()
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(level)
    return CommandOutput(stdout.getvalue(), log)


def run_train(data, save_directory, flags="", model=FUSED_FLAGS):
    world_size_flag = "--distributed-world-size 1"
    return _run_command(
        train_command,
        data,
        f"{model} {COMMON_FLAGS} {world_size_flag} --save-dir {save_directory} {flags}",
    )


def run_generate(data, checkpoint, flags=""):
    return _run_command(generate_command, data, f"--path {checkpoint} --no-progress-bar {flags}")


def run_interactive(data, checkpoint, text_file, flags=""):
    return _run_command(
        interactive_command, data, f"--path {checkpoint} --input {text_file} {flags}"
    )


def run_validate(data, checkpoint):
    with mock.patch.object(validate_command, "reset_logging"):
        return _run_command(
            validate_command, data, f"--path {checkpoint} --max-tokens 300 --log-format json"
        )


def load_checkpoint(checkpoint):
    return checkpoint_utils.load_checkpoint_to_cpu(str(checkpoint))


def assert_same_weights(first_directory, second_directory, tolerance):
    first = load_checkpoint(first_directory / "checkpoint_last.pt")["model"]
    second = load_checkpoint(second_directory / "checkpoint_last.pt")["model"]
    assert first.keys() == second.keys()
    for name in first:
        # A key bias affects no output, so its gradient is rounding error, which Adam amplifies.
        if not name.endswith("k_proj.bias"):
            torch.testing.assert_close(first[name], second[name], rtol=0, atol=tolerance, msg=name)
