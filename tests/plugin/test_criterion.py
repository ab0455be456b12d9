from types import SimpleNamespace

import pytest
import torch
from fairseq import utils
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.data import Dictionary
from fairseq.optim.dynamic_loss_scaler import DynamicLossScaler

from tests.builders import build_model_flags
from tests.kernels.helpers import DEVICE
from trunsum.data.batching import pad_sequences
from trunsum.kernels import backend
from trunsum.plugin.criterion import TrunsumLoss
from trunsum.plugin.model import TrunsumModel
from trunsum.plugin.optimizers import TrunsumAdam, TrunsumAdamConfig
from trunsum.plugin.task import TrunsumTask


def build_sample():
    source, target = (
        pad_sequences([torch.randint(4, 1003, (n,)).tolist() for n in (7, 2, 4)]) for _ in "st"
    )
    decoder_input = torch.where(target == 1, 1, 5)
    net_input = {"src_tokens": source, "src_lengths": None, "prev_output_tokens": decoder_input}
    sample = {"net_input": net_input, "target": target, "ntokens": 13}
    return utils.apply_to_sample(lambda tensor: tensor.to(DEVICE), sample)


@pytest.mark.parametrize("backend_name", ["plain", "triton"])
def test_scaled_and_accumulated_gradients_match_the_stock_criterion(backend_name):
    if backend_name == "triton":
        pytest.importorskip("triton")
    dictionary = Dictionary(extra_special_symbols=[f"w{i}" for i in range(999)])
    task = SimpleNamespace(
        source_dictionary=dictionary, target_dictionary=dictionary, uses_graphs=False
    )
    model = TrunsumModel.build_model(build_model_flags(), task).to(DEVICE)
    samples = [build_sample() for _ in range(4)]
    stock_criterion = LabelSmoothedCrossEntropyCriterion(
        task, sentence_avg=False, label_smoothing=0.1
    )
    total = sum(stock_criterion(model, sample)[0] for sample in samples)
    expected = torch.autograd.grad(total, list(model.parameters()))

    backend.select_backend(backend_name)
    optimizer = TrunsumAdam(TrunsumAdamConfig(lr=[0.1]), model.parameters())
    optimizer.scaler = DynamicLossScaler(init_scale=128)
    optimizer.zero_grad()
    for sample in samples:
        TrunsumTask.train_step(task, sample, model, TrunsumLoss(task, 0.1), optimizer, 0)
    grads = [grad / 128 for grad in optimizer.flat.split_buffer(optimizer.flat.grads)]
    torch.testing.assert_close(grads, expected, rtol=1e-4, atol=1e-4)
    norm = torch.nn.utils.get_total_norm(expected).item()
    assert optimizer.clip_grad_norm(0).item() == pytest.approx(norm, rel=1e-5)
