"""The training loop of every run on a CPU. `cuda/` implements the same computation for many runs on a GPU."""

import abc
import functools
import itertools
import numbers
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from vecstudy.errors import StudyError
from vecstudy.models.base import Losses, Model, Noise, to_float
from vecstudy.precision import disable_tf32
from vecstudy.training import cpu_compile
from vecstudy.training.backend import Backend
from vecstudy.training.weights import Weights

CHUNK_STEPS = 50  # steps whose batches and noise are sampled at once. After the warm-up, they share a learning rate
MAX_LOSS_TERMS = 16
ADAM_CHECKPOINT_NAMES = {"exp_avg": "adam/mean", "exp_avg_sq": "adam/square", "step": "adam/count"}


def sample_batches(
    model: Model, row_count: int, chunk_index: int, device: torch.device | str
) -> tuple[Tensor, Noise, Tensor]:
    """Sample the inputs of `CHUNK_STEPS` steps, seeded by the spec and `chunk_index` so that a run resumes exactly.

    Returns:
        Indices below `row_count` [CHUNK_STEPS, batch], the model's noise, and the learning rates [CHUNK_STEPS].
    """
    spec, step = model.spec, chunk_index * CHUNK_STEPS
    generator = torch.Generator(device).manual_seed(spec.random_seed("chunk", chunk_index))
    row_indices = torch.randint(row_count, (CHUNK_STEPS, spec.batch_size), generator=generator, device=device)
    learning_rate = spec.get_learning_rate(step) * model.get_lr_multiplier(step * spec.batch_size / row_count)
    learning_rates = [learning_rate * spec.get_warmup_multiplier(step + i) for i in range(CHUNK_STEPS)]
    return row_indices, model.noise(CHUNK_STEPS, generator), torch.tensor(learning_rates)


def train_model(
    model: Model,
    data: Tensor,
    optimizer: torch.optim.Optimizer,
    compute_losses: Callable[[Tensor, Noise], Losses],
    start_step: int = 0,
) -> Iterator[Losses]:
    """Train `model` on the rows of `data`, and yield the losses of each step.

    `compute_losses` is `model` itself, or a compiled form that shares its parameters.
    """
    spec = model.spec
    for step in range(start_step, spec.steps):
        chunk_index, i = divmod(step, CHUNK_STEPS)
        if i == 0 or step == start_step:
            chunk = sample_batches(model, len(data), chunk_index, data.device)
            indices, noise, learning_rates = chunk
        if not model.replayable:  # it may use the global random generator, and read the step
            torch.manual_seed(spec.random_seed("step", step))
            model.completed_steps = step
        for group in optimizer.param_groups:
            group["lr"] = learning_rates[i].item() * group.get("lr_scale", 1)

        x = to_float(data[indices[i]])  # [batch, 3, height, width]
        losses = compute_losses(x, {name: noise[name][i] for name in noise})
        optimizer.zero_grad()
        losses["loss"].backward()
        optimizer.step()
        yield losses


def check_losses(losses: Losses, expected_shape: tuple[int, ...] = ()) -> None:
    """Raise `StudyError` unless `losses` is a dict of scalars with a differentiable "loss"."""
    if not isinstance(losses, dict) or "loss" not in losses:
        raise StudyError(f'`loss` must return a dict with the key "loss"; got {type(losses).__name__}.')
    if len(losses) > MAX_LOSS_TERMS:
        raise StudyError(f"`loss` may return up to {MAX_LOSS_TERMS} terms; got {len(losses)}.")
    if not getattr(losses["loss"], "requires_grad", False):
        raise StudyError('The term "loss" must be a tensor that depends on the weights; do not call `.item()` on it.')
    for name, value in losses.items():
        if not isinstance(value, Tensor | numbers.Real) or np.shape(value) != expected_shape:
            raise StudyError(f"Each term of `loss` must be a scalar, and {name!r} is not. Take its mean.")


def _compute_checked_losses(forward: Callable[..., Losses], backend: Backend, x: Tensor, noise: Noise) -> Losses:
    with backend.autocast():
        losses = forward(x, noise)
    check_losses(losses)
    return losses


class BaseTrainer(abc.ABC):
    """The trainer interface for checkpointing. `models[i]` trains on `data[i]`, its prepared training rows."""

    def __init__(self, models: list[Model], data: list[Tensor], backend: Backend):
        self.models = [model.to(backend.device).train() for model in models]
        self.data, self.backend = data, backend
        self.step = 0
        self.terms: list[str] = []  # the names of the logged loss terms, known after the first step

    @abc.abstractmethod
    def train_steps(self, step_count: int) -> np.ndarray:
        """Train for `step_count` more steps. Returns the logged terms, [runs, step_count, terms]."""

    @abc.abstractmethod
    def get_state_dict(self, run_index: int) -> Weights:
        """Return the weights and Adam state of one run, by checkpoint name. The tensors are not copies."""

    def copy_state_dicts(self) -> list[Weights]:
        """Return a CPU copy of every run's state dict."""
        states = map(self.get_state_dict, range(len(self.models)))
        return [{name: tensor.to("cpu", copy=True) for name, tensor in state.items()} for state in states]

    def load_state_dicts(self, states: list[Weights], step: int) -> None:
        """Continue from `states`, which `copy_state_dicts` returned after `step` steps."""
        for run_index, state in enumerate(states):
            for name, tensor in self.get_state_dict(run_index).items():
                tensor.copy_(state[name])
        self.step = step


class Trainer(BaseTrainer):
    """Runs `train_model` for one model on a CPU, under autocast and with a resumable state."""

    def __init__(self, models: list[Model], data: list[Tensor], backend: Backend):
        super().__init__(models, data, backend)
        [self.model] = self.models
        self.forward = cpu_compile.optimize_model(self.model) if backend.cpu_layers else self.model
        self.parameters = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.optimizer = self._build_optimizer()
        self._start_loop()

    def _build_optimizer(self) -> torch.optim.Optimizer:
        optimizer = self.model.build_optimizer(self.model.spec.learning_rate)
        for weight in self.parameters.values():  # Adam would create these lazily, too late to load a checkpoint into
            moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
            optimizer.state[weight] = moments | {"step": torch.zeros(())}
        return optimizer

    def _start_loop(self) -> None:
        compute_losses = functools.partial(_compute_checked_losses, self.forward, self.backend)
        self.loop = train_model(self.model, self.data[0], self.optimizer, compute_losses, self.step)

    @disable_tf32()
    def train_steps(self, step_count: int) -> np.ndarray:
        log = []
        for losses in itertools.islice(self.loop, step_count):
            self.terms = self.terms or list(losses)
            log.append([torch.as_tensor(losses.get(term, np.nan)).item() for term in self.terms])
            self.step += 1
        return np.array([log], np.float32)

    def get_state_dict(self, run_index: int) -> Weights:
        state = dict(self.model.state_dict())
        for name, weight in self.parameters.items():
            for key, prefix in ADAM_CHECKPOINT_NAMES.items():
                state[f"{prefix}/{name}"] = self.optimizer.state[weight][key]
        return state

    def load_state_dicts(self, states: list[Weights], step: int) -> None:
        super().load_state_dicts(states, step)
        self._start_loop()
