"""A custom model's optimizer, step count and display name."""

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec

import vecstudy
from vecbook.effects import compare_custom_methods
from vecstudy import StudyError
from vecstudy.training.backend import Backend
from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.setup import build_trainer

SOURCE = """
import torch
from vecstudy.models.vae import AE

class Mine(AE):
    def __init__(self, spec):
        super().__init__(spec)
        self.offset = torch.nn.Parameter(torch.zeros(()))

    def loss(self, x, noise):
        return {"loss": super().loss(x, noise)["loss"] - self.offset, "step": self.completed_steps}
"""


@pytest.fixture
def write_model(tmp_path):
    def write_model(*lines, file_name="model.py"):
        (tmp_path / file_name).write_text(SOURCE + "".join(f"    {line}\n" for line in lines))
        return f"{tmp_path / file_name}:Mine"

    return write_model


@pytest.mark.parametrize("backend", [Backend(), Backend(vmap=True)], ids=["trainer", "stack"])
def test_completed_steps_counts_from_zero_and_resumes(backend, write_model):
    spec = make_smoke_spec(write_model())
    trainer, resumed = (build_trainer([spec], backend, [None]) for _ in range(2))
    assert list(trainer.train_steps(3)[0, :, 1]) == [0, 1, 2]
    resumed.load_state_dicts(trainer.copy_state_dicts(), 3)
    assert list(resumed.train_steps(2)[0, :, 1]) == [3, 4]


def test_completed_steps_is_final_when_scoring_and_after_loading(write_model):
    run = vecstudy.train(
        write_model("def encode(self, x): return super().encode(x) * (1 + self.completed_steps)"), profile="smoke"
    )
    assert run.model.completed_steps == 20
    assert run.encode(run.test_images(600)).std(0).ravel() == pytest.approx(run.record["unit_std"], rel=1e-3)


def test_replayable_model_cannot_read_completed_steps(write_model):
    with pytest.raises(StudyError, match="Remove `replayable`"):
        vecstudy.train(write_model("replayable = True"), profile="smoke")


@pytest.mark.parametrize("backend", [Backend(), Backend(vmap=True)], ids=["trainer", "stack"])
def test_custom_optimizer_follows_schedule_at_its_groups_rates(backend, write_model):
    family = write_model(
        "def build_optimizer(self, learning_rate):",
        "    return torch.optim.SGD([{'params': [self.offset], 'lr': 10 * learning_rate}], learning_rate)",
    )
    trainer = build_trainer([make_smoke_spec(family, learning_rate=0.01, warmup_steps=4)], backend, [None])
    trainer.train_steps(5)
    assert trainer.models[0].offset.item() == pytest.approx(0.1 * (0.25 + 0.5 + 0.75 + 1 + 1))


@pytest.mark.parametrize(
    "optimizer", ["AdamW(P, R, amsgrad=True)", "SGD(P, R / 1000, momentum=0.9)", "NAdam(P, R)", "Adafactor(P, R)"]
)
def test_custom_optimizer_resumes_exactly_from_checkpoint_file(optimizer, write_model, tmp_path):
    spec = make_smoke_spec(
        write_model("def build_optimizer(self, R):", "    P = self.parameters()", f"    return torch.optim.{optimizer}")
    )
    trainer, resumed = (build_trainer([spec], Backend(), [None]) for _ in range(2))
    log = trainer.train_steps(4)[0]
    Checkpoint(trainer.copy_state_dicts()[0], log=log, terms=trainer.terms).save(tmp_path / "checkpoint.npz")
    resumed.load_state_dicts([Checkpoint.load(tmp_path / "checkpoint.npz").state], 4)
    assert np.array_equal(resumed.train_steps(4), trainer.train_steps(4))
    assert all(map(torch.equal, resumed.models[0].parameters(), trainer.models[0].parameters()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("def build_optimizer(self, learning_rate): return []", "must return one torch.optim.Optimizer; got a list"),
        ("def build_optimizer(self): pass", "the signature must be"),
        ("def build_optimizer(self, rate): return torch.optim.LBFGS([self.offset])", "LBFGS needs a closure"),
        ("display_name = 3", "display_name must be a string"),
    ],
)
def test_train_reports_invalid_hook(line, message, write_model):
    with pytest.raises(StudyError, match=message):
        vecstudy.train(write_model(line), profile="smoke")


def test_display_name_labels_runs_unless_it_is_ambiguous(write_model):
    families = [
        write_model(f"display_name = {name!r}", file_name=f"{file_stem}.py")
        for file_stem, name in (("a", "β-mine"), ("b", "PCA of pixels"))
    ]
    runs = vecstudy.runs(make_smoke_spec(family, size, steps=2) for family in families for size in (1, 2))
    assert list(runs.method) == ["β-mine", "vec-β-mine", "b.py:Mine", "vec-b.py:Mine"]


def test_display_name_is_not_inherited():
    parent = type("Parent", (vecstudy.VAE,), {"display_name": "mine"})
    assert (parent.display_name, type("Child", (parent,), {}).display_name) == ("mine", None)


def test_compare_custom_methods_pairs_by_split(write_model):
    specs = [make_smoke_spec("ae", steps=2, split_seed=k) for k in (0, 1, 2)]
    specs += [make_smoke_spec(write_model(), steps=2, split_seed=k) for k in (1, 2)]
    runs = vecstudy.runs(specs).assign(r2=[9.0, 0.1, 0.2, 0.4, 0.7])
    [effect] = compare_custom_methods(runs, ["r2"]).itertuples()
    assert (effect.model, effect.baseline, effect.splits, effect.difference) == ("Mine", "AE", 2, pytest.approx(0.4))
