"""Compare an optimized backend with eager PyTorch for `TRIAL_STEP_COUNT` steps on this machine, before using it."""

import copy
import gc

import numpy as np
import torch
from torch import Tensor

from vecstudy.log import logger
from vecstudy.models.base import Model
from vecstudy.training.backend import Backend, is_out_of_memory
from vecstudy.training.trainer import BaseTrainer

TRIAL_STEP_COUNT = 3
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.03, 0.3  # relative; large because of bf16 rounding
BF16_EPSILON = 2**-8  # the maximum relative rounding error of bf16


def _run_trial_steps(trainer: BaseTrainer) -> tuple[np.ndarray, dict[str, Tensor]]:
    """Return the last run's losses and Adam first moments (averaged gradients), and restore the trainer's state."""
    initial_states = trainer.copy_state_dicts()
    losses = trainer.train_steps(TRIAL_STEP_COUNT)[-1, :, trainer.terms.index("loss")]
    state = trainer.get_state_dict(len(trainer.models) - 1)
    gradients = {name: tensor.to("cpu", copy=True) for name, tensor in state.items() if name.startswith("adam/mean/")}
    trainer.load_state_dicts(initial_states, 0)
    return losses, gradients


def _run_eager_steps(
    trainer_class: type[BaseTrainer], model: Model, data: Tensor, backend: Backend, weight_scale: float = 1
) -> tuple[np.ndarray, dict[str, Tensor]]:
    """Run the trial steps in eager mode, on a copy of `model` with its trainable weights times `weight_scale`."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data *= weight_scale
    return _run_trial_steps(trainer_class([model], [data], backend.to_eager()))


def _find_mismatch(
    trainer: BaseTrainer,
    expected_losses: np.ndarray,
    expected_gradients: dict[str, Tensor],
    perturbed_gradients: dict[str, Tensor],
) -> str | None:
    """Describe how the trial steps of `trainer` differ from the expected values, or return None.

    `perturbed_gradients` measures each gradient's sensitivity to rounding, which in VCT changes the sampled tokens.
    """
    actual_losses, actual_gradients = _run_trial_steps(trainer)
    if not np.isfinite(expected_losses).all():  # the run diverges on any backend
        return None
    if not np.allclose(actual_losses, expected_losses, rtol=LOSS_TOLERANCE, atol=0.05):
        return f"gave the losses {actual_losses} where eager PyTorch gave {expected_losses}"
    absolute_tolerance = 1e-3 * max(gradient.norm() for gradient in expected_gradients.values())
    for name, expected in expected_gradients.items():
        tolerance = (
            GRADIENT_TOLERANCE * expected.norm()
            + 3 * (perturbed_gradients[name] - expected).norm()
            + absolute_tolerance
        )
        if not (actual_gradients[name] - expected).norm() <= tolerance:
            return f"gave another gradient for {name.removeprefix('adam/mean/')} than eager PyTorch"
    return None


def _try_optimized_trainer(
    trainer_class: type[BaseTrainer], models: list[Model], data: list[Tensor], backend: Backend
) -> BaseTrainer | str:
    """Return a verified trainer on `backend`, or a description of its failure."""
    losses, gradients = _run_eager_steps(trainer_class, models[-1], data[-1], backend)
    _, perturbed_gradients = _run_eager_steps(trainer_class, models[-1], data[-1], backend, 1 + BF16_EPSILON)
    try:
        trainer = trainer_class(copy.deepcopy(models), data, backend)
        return _find_mismatch(trainer, losses, gradients, perturbed_gradients) or trainer
    except Exception as error:
        if is_out_of_memory(error):
            raise
        first_line = str(error).strip().partition("\n")[0]
        return f"failed ({type(error).__name__}: {first_line})"


def build_verified_trainer(
    trainer_class: type[BaseTrainer], models: list[Model], data: list[Tensor], backend: Backend
) -> BaseTrainer:
    """Return a trainer at step 0 on `backend`, or in eager mode if `backend` fails or differs from eager PyTorch."""
    if isinstance(result := _try_optimized_trainer(trainer_class, models, data, backend), BaseTrainer):
        return result
    logger.warning(
        f"On {backend.hardware}, the optimized backend for {models[0].spec.family} {result}. Training in eager mode."
    )
    gc.collect()  # free the failed trainer's memory before allocating the next trainer
    torch.cuda.empty_cache()
    return trainer_class(models, data, backend.to_eager())
