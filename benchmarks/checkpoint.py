"""The weights of `--checkpoint`, converted to the format that each system loads."""

import argparse
import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from benchmarks.shell import Shell
from trunsum.serialization.checkpoints import allow_checkpoint_loading
from trunsum.serialization.metadata import ModelMetadata
from trunsum.serialization.model_directory import ModelDirectory

# Stock fairseq needs this on torch 2.6 and later. It loads only the checkpoint written here.
STOCK_ENV = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": 1}


@dataclass(frozen=True)
class ConvertedCheckpoint:
    directory: Path

    @property
    def model_directory(self) -> Path:
        return self.directory / "model"

    @property
    def stock_path(self) -> Path:
        return self.directory / "stock.pt"

    @property
    def metadata(self) -> ModelMetadata:
        return ModelDirectory.read(self.model_directory).metadata

    def convert_to_ctranslate2(self, stock_data: Path) -> Path:
        """Run CTranslate2's own converter, so that this baseline is independent of trunsum's."""
        output_directory = self.directory / "ctranslate2"
        if not (output_directory / "model.bin").exists():
            Shell(self.directory, 600).run(
                "ct2-fairseq-converter",
                *("--model_path", self.stock_path, "--data_dir", stock_data),
                *("--output_dir", output_directory, "--force", "--unsafe_deserialization"),
            )
        return output_directory


def export_checkpoint(checkpoint: Path, data: Path, work_directory: Path) -> Path:
    """Return the model directory of `checkpoint`, which is exported once."""
    digest = hashlib.sha256(checkpoint.read_bytes()).hexdigest()[:8]
    converted = ConvertedCheckpoint(work_directory / f"trained-{digest}")
    if not converted.model_directory.exists():
        export = "trunsum", "export", checkpoint, "--data", data, "-o", converted.model_directory
        Shell(converted.directory, 600).run(*export)
    return converted.model_directory


@cache
def convert_checkpoint(checkpoint: Path, data: Path, work_directory: Path) -> ConvertedCheckpoint:
    converted = ConvertedCheckpoint(export_checkpoint(checkpoint, data, work_directory).parent)
    _write_stock_checkpoint(checkpoint, converted.stock_path)
    return converted


def _write_stock_checkpoint(checkpoint: Path, destination: Path) -> None:
    """Rewrite the checkpoint's arguments for stock fairseq. The weight names already match."""
    from fairseq import options

    with allow_checkpoint_loading(checkpoint):
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    stock_args = options.parse_args_and_arch(
        options.get_training_parser(), ["DATA", "--task", "translation", "--arch", "transformer"]
    )
    model_prefixes = ("encoder_", "decoder_", "max_source_", "max_target_", "share_", "activation_")
    model_prefixes += ("no_token_positional_", "no_scale_", "layernorm_")
    sizes = {
        name: value
        for name, value in vars(state["cfg"]["model"]).items()
        if name.startswith(model_prefixes)
    }
    sizes |= dict.fromkeys(["decoder_input_dim", "decoder_output_dim"], sizes["decoder_embed_dim"])
    stock_state = {name: state[name] for name in ("model", "optimizer_history", "extra_state")}
    torch.save(stock_state | {"args": argparse.Namespace(**vars(stock_args) | sizes)}, destination)
