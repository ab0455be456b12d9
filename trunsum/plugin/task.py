"""`--task trunsum`: several corpora, tasks and output languages for one model."""

import argparse
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.data import iterators
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II, MISSING
from torch import Tensor

from trunsum.decode.engine import SearchOptions
from trunsum.decode.request import (
    GenerationRequest,
    clamp_target_length,
    log_truncation,
    resolve_direction,
)
from trunsum.decode.source_builder import SourceBuilder
from trunsum.errors import UserError
from trunsum.kernels import backend
from trunsum.models.transformer import Transformer
from trunsum.plugin.dataset import (
    PairDataset,
    SourceDataset,
    build_evaluation_batches,
    build_training_batches,
    open_shards,
)
from trunsum.plugin.dictionary import TextDictionary
from trunsum.plugin.generator import FairseqGenerator
from trunsum.plugin.metrics import GenerateScorer, compute_batch_statistics, log_scores
from trunsum.runtime.cpu import tune_cpu_memory
from trunsum.serialization.checkpoints import load_refiner
from trunsum.serialization.metadata import LENGTH_CONTROLLED_TASKS, METADATA_KEY, ModelMetadata
from trunsum.tokenization.vocabulary import MAX_TOKENS
from trunsum.training import shapes
from trunsum.training.cuda_graph import CudaGraphTrainStep
from trunsum.training.initialization import initialize_model

logger = logging.getLogger(__name__)

KernelChoice: Any = ChoiceEnum(list(backend.CHOICES))
GraphChoice: Any = ChoiceEnum(["auto", "on", "off"])


def _define_flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class TrunsumConfig(FairseqDataclass):
    """The flags of `--task trunsum`.

    fairseq parses these annotations as text, and supports `Optional[int]` but not `int | None`.
    """

    data: str = _define_flag(MISSING, "a directory from `trunsum-preprocess prepare`")
    max_source_positions: Optional[int] = _define_flag(
        None, f"truncate sources to this many tokens (default: {MAX_TOKENS}, or as in training)"
    )
    max_target_positions: Optional[int] = _define_flag(
        None, f"truncate targets to this many tokens (default: {MAX_TOKENS}, or as in training)"
    )
    key_sentences: bool = _define_flag(
        False, "summarize a long text's key sentences, and not its start"
    )
    mixing_temperature: float = _define_flag(1.0, "above 1, small corpora are oversampled")
    length_rate: float = _define_flag(0.5, "the fraction of summaries trained with a length token")
    init_embeddings: Optional[str] = _define_flag(
        None, "a file from `trunsum-preprocess embeddings`"
    )
    valid_beam: int = _define_flag(
        1, "the beam for ROUGE and BLEU in validation; 0 gives the loss alone"
    )
    max_valid_items: Optional[int] = _define_flag(
        None, "in training: validate on this many evenly spaced items of each corpus"
    )
    kernels: KernelChoice = _define_flag(
        "auto", "force the Triton kernels or the plain PyTorch ops"
    )
    cuda_graphs: GraphChoice = _define_flag("auto", "replay training steps as CUDA graphs")
    mode: Optional[str] = _define_flag(None, "for fairseq-interactive: summarize or translate")
    to: Optional[str] = _define_flag(None, "for fairseq-interactive: the output language")
    source_lang: Optional[str] = _define_flag(None, "for fairseq-interactive: the input language")
    length: Optional[int] = _define_flag(
        None, "in decoding: summaries of about this many characters"
    )
    refine: bool = _define_flag(False, "in decoding: improve each summary in a second pass")
    refiner: Optional[str] = _define_flag(None, "the checkpoint of a separate model for --refine")

    cpu: bool = II("common.cpu")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    train_subset: str = II("dataset.train_subset")
    valid_subset: str = II("dataset.valid_subset")


@register_task("trunsum", dataclass=TrunsumConfig)
class TrunsumTask(FairseqTask):
    """Its methods are the hooks that fairseq's commands call."""

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        # None, 0 and -1 stand for "not given"; plugin.arguments and the generator resolve them.
        parser.set_defaults(
            scoring="trunsum",
            ddp_backend="legacy_ddp",
            distributed_world_size=0,
            num_workers=None,
            max_len_a=-1,
            max_len_b=-1,
        )

    def __init__(self, cfg: TrunsumConfig, from_checkpoint: bool = False) -> None:
        super().__init__(cfg)
        self.shards = open_shards(cfg.data)
        self.data = self.shards[0]
        self.vocabulary = self.data.vocabulary
        self.scorer = GenerateScorer()
        self.dictionary = TextDictionary(self.vocabulary, self.scorer)
        self.is_decoding = False  # true once a checkpoint's metadata has replaced the data's
        backend.select_backend("auto" if from_checkpoint else str(cfg.kernels))
        on_gpu = torch.cuda.is_available() and not cfg.cpu
        self.device = (
            torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        )
        logger.info("kernels: %s", backend.describe_backend(self.device))
        if not on_gpu:
            tune_cpu_memory()
        self.uses_graphs, self._uses_padding = False, True
        self._graph_step: CudaGraphTrainStep | None = None
        self._training_batches: iterators.EpochBatchIterator | None = None

    @cached_property
    def metadata(self) -> ModelMetadata:
        cfg = self.cfg
        limits = cfg.max_source_positions or MAX_TOKENS, cfg.max_target_positions or MAX_TOKENS
        metadata = ModelMetadata.from_prepared_data(
            self.data, cfg.train_subset, limits, cfg.length_rate > 0
        )
        return replace(metadata, key_sentences=cfg.key_sentences)

    @cached_property
    def validation_checksum(self) -> str:
        """The SHA-256 of the validation sets' ids, on which a stored best score depends."""
        digest = hashlib.sha256()
        for subset in self.cfg.valid_subset.split(","):
            split_name, corpora = self.data.resolve_subset(subset)
            for corpus in corpora:
                split = self.data.split(corpus.name, split_name)
                for index in range(len(split)):
                    digest.update(split.source[index].tobytes() + split.target[index].tobytes())
        return digest.hexdigest()

    @property
    def source_dictionary(self) -> TextDictionary:
        return self.dictionary

    target_dictionary = source_dictionary

    def has_sharded_data(self, split: str) -> bool:
        return len(self.shards) > 1

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if not from_checkpoint:
            initialize_model(model, self.vocabulary, self.cfg.init_embeddings, cfg)
        if isinstance(model, Transformer) and not from_checkpoint:
            dtype = torch.half if self.cfg.fp16 or self.cfg.bf16 else torch.float
            uses_flash = model.uses_flash(self.device, dtype)
            self.uses_graphs = shapes.uses_graphs(str(self.cfg.cuda_graphs), uses_flash)
            self._uses_padding = not uses_flash or model.pointer is not None
            logger.info("flash attention: %s", "on" if uses_flash else "off")
            logger.info("CUDA graphs: %s", "on" if self.uses_graphs else "off")
        return model

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        return {METADATA_KEY: self.metadata.to_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Adopt a checkpoint's metadata. In decoding, fairseq calls this for each model."""
        if METADATA_KEY not in state_dict:
            raise UserError("the checkpoint was not trained with --task trunsum")
        trained = ModelMetadata.from_dict(state_dict[METADATA_KEY])
        trained.check_vocabulary(self.data)
        if self.cfg.key_sentences and not trained.key_sentences:
            raise UserError("the checkpoint was not trained with --key-sentences")
        if self.is_decoding:
            trained = trained.intersect(self.metadata)
        limits = {}
        for side in ("source", "target"):
            name, flag = f"max_{side}_tokens", getattr(self.cfg, f"max_{side}_positions")
            prefix_length = len(self.vocabulary.forced_prefix) if side == "target" else 0
            if flag and flag > (trained_limit := getattr(trained, name) + prefix_length):
                raise UserError(
                    f"--max-{side}-positions {flag} is more than the {trained_limit} "
                    "that the model was trained with"
                )
            limits[name] = flag - prefix_length if flag else getattr(trained, name)
        self.metadata, self.is_decoding = replace(trained, **limits), True

    # Batches

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: Any) -> None:
        shard = self.shards[(epoch - 1) % len(self.shards)]
        dataset = PairDataset(shard, split, self.metadata, self.cfg.length)
        tasks = {corpus.task for corpus in dataset.corpora}
        if (self.cfg.length and tasks.isdisjoint(LENGTH_CONTROLLED_TASKS)) or (
            self.cfg.refine and "summarize" not in tasks
        ):
            raise UserError(f"--length and --refine are for summaries, and {split} has none")
        self.datasets[split] = dataset
        logger.info(
            "%s: %d pairs, of which %d are truncated to %d source or %d target tokens",
            split,
            len(dataset),
            dataset.truncated_count,
            self.metadata.max_source_tokens,
            self.metadata.max_target_tokens,
        )

    def get_batch_iterator(
        self,
        dataset: PairDataset | SourceDataset,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        seed: int = 1,
        epoch: int = 1,
        data_buffer_size: int = 0,
        **options: Any,
    ) -> iterators.EpochBatchIterator:
        """Batch every item. fairseq's own batching drops long items and a short last batch."""
        is_training = not self.is_decoding and dataset is self.datasets.get(self.cfg.train_subset)
        if self._training_batches is not None and self._training_batches.dataset is dataset:
            return self._training_batches  # new loaders would leave a GPU idle at each epoch
        limits = max_tokens, max_sentences
        if is_training:
            assert isinstance(dataset, PairDataset)
            dataset.length_rate = self.cfg.length_rate
            if self.uses_graphs:
                dataset.bucketing = shapes.build_graph_bucketing(max_tokens, self._uses_padding)
            elif self.device.type == "cpu":
                dataset.bucketing = shapes.ShapeBucketing(shapes.CPU_TOKEN_STEP)
        forwarded_options = "num_shards", "shard_id", "skip_remainder_batch"
        batches = iterators.EpochBatchIterator(
            dataset,
            dataset.collater,
            partial(
                build_training_batches,
                limits=limits,
                temperature=self.cfg.mixing_temperature,
                seed=seed,
            )
            if is_training
            else build_evaluation_batches(
                dataset,
                limits,
                with_targets=not self.is_decoding,
                max_items=None if self.is_decoding else self.cfg.max_valid_items,
            ),
            seed=seed,
            epoch=epoch,
            buffer_size=data_buffer_size,
            # Validation has too few batches to amortize a loader's start-up.
            num_workers=options.get("num_workers", 0) if is_training else 0,
            reuse_dataloader=is_training,
            persistent_workers=is_training,
            **{name: options[name] for name in forwarded_options if name in options},
        )
        if is_training:
            self._training_batches = batches
        elif self.is_decoding and not torch.distributed.is_initialized():
            shard, count = options.get("shard_id", 0), len(batches.frozen_batches)
            if shard >= count > 0:  # fairseq-generate would divide by zero
                raise UserError(
                    f"shard {shard} has nothing to decode, as earlier shards take all {count} "
                    "batch(es); lower --num-shards or --max-tokens"
                )
        return batches

    # Training and validation

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Tensor, int, dict[str, Any]]:
        model.set_num_updates(update_num)
        scaler = getattr(optimizer, "scaler", None)
        sample["loss_scale"] = scaler.loss_scale if scaler else 1.0
        if self.uses_graphs:
            if self._graph_step is None:  # the trainer has cast and moved the model by now
                self._graph_step = criterion.build_graph_step(model, len(sample["corpus_tokens"]))
            return criterion.run_graph_step(self._graph_step, sample, ignore_grad)
        loss, sample_size, log = criterion(model, sample)
        optimizer.backward(loss * 0 if ignore_grad else loss)
        return loss, sample_size, log

    def valid_step(
        self, sample: dict[str, Any], model: Any, criterion: Any
    ) -> tuple[Tensor, int, dict[str, Any]]:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        if self.cfg.valid_beam:
            options = SearchOptions(beam=self.cfg.valid_beam)
            generator = FairseqGenerator(self.vocabulary, self.metadata, options)
            while hasattr(model, "module"):  # data-parallel wrappers
                model = model.module
            results = generator.generate_results([model], sample["net_input"]["src_tokens"])
            outputs = [result.output for result in results]
            log |= compute_batch_statistics(self.datasets[sample["subset"]], sample, outputs)
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_scores(self.data.corpora.values(), logging_outputs)

    # Decoding

    def build_generator(self, models: Sequence[Any], args: Any, **_: Any) -> Any:
        if getattr(args, "score_reference", False):
            return super().build_generator(models, args)
        cfg = self.cfg
        return replace(
            FairseqGenerator.from_args(self.vocabulary, self.metadata, args),
            length=cfg.length,
            refine=cfg.refine,
            separate_refiner=load_refiner(Path(cfg.refiner), self.data) if cfg.refiner else None,
        )

    def inference_step(
        self, generator: Any, models: Sequence[Any], sample: dict[str, Any], **options: Any
    ) -> list[list[dict[str, Any]]]:
        if "subset" in sample:
            self.scorer.start_batch(self.datasets[sample["subset"]], sample["id"].tolist())
        return super().inference_step(generator, models, sample, **options)

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Any
    ) -> tuple[list[Tensor], list[int]]:
        mode = self.cfg.mode or ("summarize" if self.cfg.length or self.cfg.refine else None)
        direction = resolve_direction(self.metadata, mode, self.cfg.to, self.cfg.source_lang)
        length = clamp_target_length(self.metadata, direction.language, self.cfg.length)
        builder = SourceBuilder(self.vocabulary, self.metadata)
        requests = [
            GenerationRequest(ids, direction, length) for ids in self.vocabulary.encode(lines)
        ]
        if truncated_count := sum(map(builder.exceeds_limit, requests)):
            log_truncation(truncated_count, len(requests), self.metadata.max_source_tokens)
        sources = list(map(builder.build_source, requests))
        return list(map(torch.tensor, sources)), list(map(len, sources))

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], *_: Any, **__: Any
    ) -> SourceDataset:
        return SourceDataset(src_tokens)

    def build_bpe(self, args: Any) -> None:
        """Ignore --bpe and --tokenizer: the vocabulary tokenizes, and they would remove spaces."""

    build_tokenizer = build_bpe
