"""Checks of the device, kernels and engines that training and decoding will use by default."""

import argparse
import io
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from sentencepiece import SentencePieceTrainer

import trunsum
from trunsum.decode.engine import ENGINES, UnsupportedError
from trunsum.decode.torch_engine import DTYPES, resolve_device, supports_gpu_bf16
from trunsum.doctor.finding import Finding
from trunsum.kernels import backend
from trunsum.kernels.attention import uses_flash
from trunsum.kernels.linear import uses_onednn
from trunsum.models.config import ModelConfig, set_default_flags
from trunsum.models.transformer import Transformer
from trunsum.serialization.checkpoints import LoadedModel, write_model
from trunsum.serialization.metadata import ModelMetadata
from trunsum.serialization.model_directory import MODEL_DIRECTORY
from trunsum.tokenization.vocabulary import MAX_TOKENS, Vocabulary
from trunsum.training.shapes import uses_graphs
from trunsum.workflow.defaults import select_training_precision

HEAD_WIDTH = 64  # that of every architecture but the tiny one, whose 32 gives the same report
SAMPLE_TEXT = "the harbour reopened"
_ON_OFF = {True: "on", False: "off"}


def check_training(device_name: str | None) -> Iterator[Finding]:
    """Report what fairseq-train will use on the device."""
    device = select_device(device_name)
    yield Finding("device", _describe_device(device))
    yield Finding("kernels", backend.describe_backend(device))
    for precision, dtype in get_supported_precisions(device).items():
        flash = uses_flash(device, dtype, HEAD_WIDTH)
        graphs = uses_graphs("auto", flash)
        text = f"flash attention: {_ON_OFF[flash]}, CUDA graphs: {_ON_OFF[graphs]}"
        if uses_onednn(torch.empty(0, device=device, dtype=dtype)):
            text += ", products in oneDNN"
        yield Finding(precision, text)
    yield Finding(
        "precision", f"fp32 without a flag, and {select_training_precision(device)} in the recipes"
    )


def select_device(name: str | None) -> torch.device:
    device = resolve_device(name)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # Triton launches on the current device
    return device


def get_supported_precisions(device: torch.device) -> dict[str, torch.dtype]:
    lacks_bf16 = device.type == "cuda" and not supports_gpu_bf16(device)
    return {name: dtype for name, dtype in DTYPES.items() if name != "bf16" or not lacks_bf16}


def _describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return (
            f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB, "
            f"CUDA {torch.version.cuda}; GPUs visible: {torch.cuda.device_count()}"
        )
    text = f"{device.type}, {torch.backends.cpu.get_cpu_capability()}"
    text += f", threads: {torch.get_num_threads()}"
    if torch.cuda.is_available():
        return text
    if torch.version.cuda:
        return f"{text}; torch, built for CUDA {torch.version.cuda}, finds no GPU"
    return f"{text}; this torch was built without CUDA"


def check_decoding(device_name: str | None) -> Iterator[Finding]:
    """Report what `trunsum summarize` will use, by running a model with random weights."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "model")
        _write_random_model(directory)
        for engine in ENGINES:
            subject = "by default" if engine == "auto" else engine
            try:
                model = trunsum.load(directory, device_name, engine=engine)
            except UnsupportedError as error:  # not a fault: the other engine is used
                yield Finding(subject, str(error))
                continue
            logging.disable()  # random weights reach the length limit, which logs a warning
            try:
                model.summarize([SAMPLE_TEXT])
            finally:
                logging.disable(logging.NOTSET)
            outcome = model.engine if engine == "auto" else "runs"
            yield Finding(subject, f"{outcome} in {model.precision}")


def _write_random_model(destination: Path) -> None:
    tokenizer = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([SAMPLE_TEXT]),
        model_writer=tokenizer,
        model_type="char",
        minloglevel=2,
    )
    vocabulary = Vocabulary.build(tokenizer.getvalue(), ["en"])
    set_default_flags("trunsum_tiny", flags := argparse.Namespace())
    network = Transformer(ModelConfig.from_flags(flags, len(vocabulary)))
    tasks = {"summarize": ["en"]}, {"summarize": [0.0, 2.0]}
    metadata = ModelMetadata(vocabulary.fingerprint, *tasks, MAX_TOKENS, MAX_TOKENS, {}, False)
    with MODEL_DIRECTORY.create(destination) as directory:
        write_model(LoadedModel(network, metadata), vocabulary, directory)
