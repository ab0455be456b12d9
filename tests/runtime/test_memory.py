"""Batches that do not fit in memory."""

import subprocess
import sys

import pytest
import torch

import trunsum
from tests.builders import generate_word_pairs
from tests.commands import load_checkpoint, run_generate, run_train
from trunsum.decode.ctranslate2_engine import CTranslate2Engine
from trunsum.decode.incremental import CachedDecoder
from trunsum.errors import UserError
from trunsum.plugin.criterion import TrunsumLoss
from trunsum.runtime.memory import run_with_oom_bisection

TEXTS = [german for german, _ in generate_word_pairs(11, 8)]


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.fixture
def limit_batch_size(monkeypatch):
    """A function that makes both engines fail above a batch size, and returns the failed sizes."""
    rejected_sizes, initialize, submit = [], CachedDecoder.__init__, CTranslate2Engine._submit_batch

    class FailedResult:
        def result(self):
            raise RuntimeError("CUDA failed with error out of memory")

    def set_batch_limit(max_batch_size):
        def initialize_with_limit(self, model, source):
            if len(source) > max_batch_size:
                rejected_sizes.append(len(source))
                exhaust_memory()
            initialize(self, model, source)

        def submit_with_limit(self, sources, *args):
            if len(sources) > max_batch_size:
                rejected_sizes.append(len(sources))
                return [FailedResult()]
            return submit(self, sources, *args)

        monkeypatch.setattr(CachedDecoder, "__init__", initialize_with_limit)
        monkeypatch.setattr(CTranslate2Engine, "_submit_batch", submit_with_limit)
        return rejected_sizes

    return set_batch_limit


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_model_bisects_batch_on_oom(model_directory, limit_batch_size, engine):
    model = trunsum.load(model_directory, "cpu", engine=engine, precision="fp32")
    expected, rejected_sizes = model.translate(TEXTS), limit_batch_size(2)
    assert model.translate(TEXTS) == expected and rejected_sizes
    limit_batch_size(0)
    with pytest.raises(UserError, match="not enough memory to decode even one text"):
        model.translate(TEXTS)


def test_fairseq_generate_bisects_batch_on_oom(data, trained_checkpoint, limit_batch_size):
    expected, rejected_sizes = (
        run_generate(data, trained_checkpoint).best_hypotheses,
        limit_batch_size(3),
    )
    assert run_generate(data, trained_checkpoint).best_hypotheses == expected and rejected_sizes


def test_encoding_succeeds_without_address_space_for_threads(model_directory):
    program = f"""
import resource, pathlib
from trunsum.tokenization.vocabulary import Vocabulary
vocabulary = Vocabulary.load(pathlib.Path({str(model_directory)!r}))
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 20 * 2**20, resource.RLIM_INFINITY))
vocabulary.encode({TEXTS!r} * 10)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_onednn_allocation_failure_raises_user_error():
    def fail_allocation(rows):
        raise RuntimeError("could not create a primitive")

    with pytest.raises(UserError, match="not enough memory"):
        run_with_oom_bisection(fail_allocation, range(2))


def test_other_runtime_errors_are_not_retried():
    with pytest.raises(RuntimeError, match="size of tensor"):
        run_with_oom_bisection(lambda rows: torch.ones(2) + torch.ones(len(rows)), range(4))


def test_training_skips_oom_batch_and_stops_if_none_fits(data, tmp_path, monkeypatch):
    calls, forward = [], TrunsumLoss.forward

    def forward_with_oom(*args):
        calls.append(None)
        return exhaust_memory() if len(calls) == 2 or len(calls) > 5 else forward(*args)

    monkeypatch.setattr(TrunsumLoss, "forward", forward_with_oom)
    with pytest.raises(UserError, match="out of memory; lower --max-tokens"):
        run_train(data, tmp_path, "--max-update 9 --disable-validation --save-interval-updates 2")
    assert (
        load_checkpoint(tmp_path / "checkpoint_last.pt")["optimizer_history"][-1]["num_updates"]
        == 4
    )
