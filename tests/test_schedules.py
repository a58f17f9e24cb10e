"""The learning rates that the optimizer applies, measured on a weight whose gradient is always 1."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec

from vecstudy import Model
from vecstudy.models import build_model
from vecstudy.models.vct import VCT
from vecstudy.training.backend import Backend
from vecstudy.training.cuda.model_stack import ModelStack
from vecstudy.training.trainer import CHUNK_STEPS, Trainer, sample_batches

IMAGES = torch.zeros(8, 16, 16, 3, dtype=torch.uint8)


class ConstantGradient(Model):
    """Each step of Adam lowers the loss by exactly the learning rate."""

    def __init__(self, spec):
        super().__init__(spec)
        self.weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def loss(self, x, noise):
        return {"loss": self.weight.clone()}


@pytest.mark.parametrize("trainer_class", [Trainer, ModelStack])
def test_train_steps_applies_learning_rate_warmup_and_decay(trainer_class):
    spec = replace(make_smoke_spec("ae", steps=8 * CHUNK_STEPS, learning_rate=0.01, warmup_steps=4), decay=0.5)
    expected = 0.01 * np.repeat([1, 1, 1, 1, 1, 0.75, 0.5, 0.25], CHUNK_STEPS)
    expected[:4] *= [0.25, 0.5, 0.75, 1]
    losses = trainer_class([ConstantGradient(spec)], [IMAGES], Backend().to_eager()).train_steps(spec.steps)[0, :, 0]
    np.testing.assert_allclose(-np.diff(losses), expected[:-1], rtol=1e-3)


def test_vqvae_learning_rate_halves_every_30_epochs():
    model = build_model(replace(VCT.get_prerequisite_spec(make_smoke_spec("vct")), decay=0.0, steps=100 * CHUNK_STEPS))
    row_count = CHUNK_STEPS * model.spec.batch_size  # one chunk is one epoch
    actual = [sample_batches(model, row_count, epoch, "cpu")[2][-1].item() for epoch in (0, 29, 30, 60)]
    assert actual == pytest.approx(model.spec.learning_rate * np.array([1, 1, 0.5, 0.25]))
