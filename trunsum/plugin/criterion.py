"""`--criterion trunsum_loss`: fairseq's label-smoothed loss, fused, and logged for each corpus."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from trunsum.errors import UserError
from trunsum.kernels.packing import BatchTensors
from trunsum.kernels.vocabulary_loss import compute_vocabulary_loss
from trunsum.models.lora import compute_trained_output_rows
from trunsum.models.transformer import Stack
from trunsum.training.cuda_graph import CudaGraphTrainStep


@dataclass
class TrunsumLossConfig(FairseqDataclass):
    label_smoothing: float = field(default=0.0, metadata={"help": "epsilon; 0 for none"})
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("trunsum_loss", dataclass=TrunsumLossConfig)
class TrunsumLoss(FairseqCriterion):
    def __init__(self, task: Any, label_smoothing: float = 0.0, sentence_avg: bool = False) -> None:
        super().__init__(task)
        if not 0 <= label_smoothing < 1:
            raise UserError(f"--label-smoothing must be from 0 to under 1, got {label_smoothing}")
        self.label_smoothing, self.sentence_avg = label_smoothing, sentence_avg

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        target, loss_scale = sample["target"], sample.get("loss_scale", 1.0)
        corpus_count = len(sample["corpus_tokens"]) if "corpus" in sample else 1
        sample.setdefault("nsentences", len(target))
        if isinstance(model.decoder, Stack):
            loss, totals = self.compute_packed_loss(
                model, _get_batch_tensors(sample), corpus_count, loss_scale
            )
        else:
            features = model(**sample["net_input"], features_only=True)[0].flatten(0, 1)
            weight = model.decoder.output_projection.weight
            loss, token_losses = compute_vocabulary_loss(
                features, weight, target.flatten(), self.label_smoothing, loss_scale
            )
            corpus_ids = sample.get("corpus", target.new_zeros(len(target)))
            totals = _sum_losses(
                token_losses, corpus_ids.repeat_interleave(target.size(1)), corpus_count
            )
        return loss, *self.build_logging_output(sample, totals)

    def compute_packed_loss(
        self, model: Any, batch: BatchTensors, corpus_count: int, loss_scale: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the totals: the loss, the nll, then the loss of each corpus."""
        features, pointer_output = model(packed=batch)
        weight, bias = model.output_weight, model.output_bias
        loss, token_losses = compute_vocabulary_loss(
            features,
            weight,
            batch.targets,
            self.label_smoothing,
            loss_scale,
            pointer_output,
            bias,
            compute_trained_output_rows(model),
        )
        return loss, _sum_losses(token_losses, batch.corpus_ids, corpus_count)

    def build_graph_step(self, model: Any, corpus_count: int) -> CudaGraphTrainStep:
        """Return the argument of `run_graph_step`. `model` must have its final device and dtype."""
        return CudaGraphTrainStep(
            model.parameters(),
            lambda batch, scale: self.compute_packed_loss(model, batch, corpus_count, scale),
        )

    def run_graph_step(
        self, step: CudaGraphTrainStep, sample: dict[str, Any], ignore_grad: bool
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Run the forward and backward pass, and return what a task's `train_step` does."""
        if ignore_grad:  # this rank has no batch left
            totals = torch.zeros(2 + len(sample["corpus_tokens"]), device=step.device)
        else:
            totals = step.accumulate_gradients(sample["packed"], sample["loss_scale"])
        if not torch.distributed.is_initialized():
            # They are read after the gradient norm, which is then the only synchronization.
            totals = totals.to("cpu", non_blocking=True)
        return totals[0], *self.build_logging_output(sample, totals)

    def build_logging_output(
        self, sample: dict[str, Any], totals: Tensor
    ) -> tuple[int, dict[str, Any]]:
        """Return the sample size and the logging output, without synchronizing on `totals`."""
        log = {name: sample[name] for name in ("ntokens", "nsentences")}
        log["sample_size"] = log["nsentences" if self.sentence_avg else "ntokens"]
        log["loss"], log["nll_loss"], *corpus_losses = totals
        for (name, token_count), total in zip(
            sample.get("corpus_tokens", {}).items(), corpus_losses, strict=False
        ):
            log |= {f"loss/{name}": total, f"tokens/{name}": token_count}
        return log["sample_size"], log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        totals = {
            key: float(sum(log[key] for log in logging_outputs)) for key in logging_outputs[0]
        }
        _log_loss_in_bits("loss", totals["loss"], totals["sample_size"])
        _log_loss_in_bits("nll_loss", totals["nll_loss"], totals["ntokens"])
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
        for key, token_count in totals.items():
            if key.startswith("tokens/") and token_count:
                name = key.removeprefix("tokens/")
                _log_loss_in_bits(f"loss_{name}", totals[f"loss/{name}"], token_count)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _get_batch_tensors(sample: dict[str, Any]) -> BatchTensors:
    target, inputs = sample["target"], sample["net_input"]
    if "packed" not in sample:
        return BatchTensors.from_padded(inputs["src_tokens"], inputs["prev_output_tokens"], target)
    buffer = torch.from_numpy(sample["packed"].buffer).to(target.device, non_blocking=True)
    return BatchTensors.from_buffer(buffer, sample["packed"].shape)


def _sum_losses(token_losses: Tensor, corpus_ids: Tensor, corpus_count: int) -> Tensor:
    """Return the summed loss, the summed nll, then the summed loss of each corpus."""
    is_in_corpus = corpus_ids == torch.arange(corpus_count, device=corpus_ids.device)[:, None]
    return torch.cat([token_losses.sum(1), (token_losses[0] * is_in_corpus).sum(1)])


def _log_loss_in_bits(name: str, total: float, count: float) -> None:
    # A skipped update must not turn the epoch's mean into NaN.
    weight = count if math.isfinite(total) else 0
    metrics.log_scalar(name, total / max(count, 1) / math.log(2), weight, round=3)
