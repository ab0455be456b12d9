import pytest

from trunsum.plugin.criterion import TrunsumLoss


@pytest.fixture
def criterion_batches(monkeypatch):
    """The batches that reach the criterion, keyed by `model.training`."""
    batches, forward = {True: [], False: []}, TrunsumLoss.forward

    def record_batch(self, model, sample):
        batches[model.training].append(sample)
        return forward(self, model, sample)

    monkeypatch.setattr(TrunsumLoss, "forward", record_batch)
    return batches
