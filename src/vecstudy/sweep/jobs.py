"""Train one job, which is a list of runs with one stack key, after the prerequisite runs that it needs."""

import math
import time
from collections.abc import Callable

from vecstudy.errors import StudyError
from vecstudy.models import get_model_class
from vecstudy.models.base import Model
from vecstudy.spec import Spec
from vecstudy.store.run_store import Store
from vecstudy.store.weights import load_weights, save_weights
from vecstudy.training.backend import Backend
from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.checkpointing import DeadlineExceededError, train_with_checkpoints
from vecstudy.training.setup import build_trainer
from vecstudy.training.trainer import BaseTrainer
from vecstudy.training.weights import Weights, copy_state_dict


def get_prerequisite_spec(spec: Spec) -> Spec | None:
    """Return the run that must be trained before `spec`, such as VCT's VQ-VAE, or None."""
    return get_model_class(spec).get_prerequisite_spec(spec)


def add_prerequisites(specs: list[Spec], store: Store) -> list[Spec]:
    """Return `specs`, followed by their prerequisite runs whose weights `store` lacks."""
    prerequisites = dict.fromkeys(filter(None, map(get_prerequisite_spec, specs)))
    return [*specs, *(spec for spec in prerequisites if not store.find_file(spec, ".safetensors"))]


def prepare_job(store: Store, specs: list[Spec], backend: Backend, deadline: float = math.inf) -> BaseTrainer:
    """Train any missing prerequisite of `specs`, and return their trainer at step 0."""
    prerequisites = map(get_prerequisite_spec, specs)
    weights = [_load_prerequisite(store, spec, backend, deadline) if spec else None for spec in prerequisites]
    return build_trainer(specs, backend, weights)


def train_job(
    store: Store,
    checkpoints: dict[Spec, Checkpoint],
    backend: Backend,
    deadline: float = math.inf,
    on_progress: Callable[[], None] = lambda: None,
) -> list[Model]:
    """Resume the locked runs in `checkpoints` with `train_with_checkpoints`, and return their trained models."""
    trainer = prepare_job(store, list(checkpoints), backend, deadline)
    paths = [store.get_checkpoint_path(spec, ".npz") for spec in checkpoints]
    train_with_checkpoints(trainer, list(checkpoints.values()), paths, deadline, on_progress)
    return trainer.models


def _load_prerequisite(store: Store, spec: Spec, backend: Backend, deadline: float) -> Weights:
    """Several runs share these weights. One process trains them while the others wait."""
    while (weights := load_weights(store, spec)) is None:
        if lock := store.try_lock(spec):
            try:
                if not store.find_file(spec, ".safetensors"):
                    _train_prerequisite(store, spec, backend, deadline)
            finally:
                lock.release()
        elif time.time() > deadline:
            raise DeadlineExceededError
        else:
            time.sleep(0.2)
    return weights


def _train_prerequisite(store: Store, spec: Spec, backend: Backend, deadline: float) -> None:
    checkpoint = Checkpoint.load(store.get_checkpoint_path(spec, ".npz"))
    [model] = train_job(store, {spec: checkpoint}, backend, deadline)
    if checkpoint.failure:
        raise StudyError(f"The prerequisite run {spec} diverged. {checkpoint.failure}")
    save_weights(store, spec, copy_state_dict(model))
    store.delete_checkpoint(spec)
