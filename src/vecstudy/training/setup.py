"""Build the models, the training data and the trainer for a list of specs."""

import torch
from torch import Tensor

from vecstudy.errors import StudyError
from vecstudy.models import build_model
from vecstudy.models.base import Model, overrides_hook, to_float
from vecstudy.models.encoder import get_code_shape
from vecstudy.precision import disable_tf32
from vecstudy.spec import Spec
from vecstudy.training.backend import Backend
from vecstudy.training.cpu_compile import MIN_COMPILE_STEPS
from vecstudy.training.cuda.model_stack import ModelStack
from vecstudy.training.custom_optimizer import CustomOptimizerTrainer
from vecstudy.training.data import load_images, load_split
from vecstudy.training.parity_check import build_verified_trainer
from vecstudy.training.trainer import BaseTrainer, Trainer
from vecstudy.training.weights import Weights


def get_trainer_class(backend: Backend, run_count: int) -> type[BaseTrainer]:
    """Return `Trainer` for one run on a CPU without vmap, and otherwise `ModelStack`."""
    return ModelStack if backend.device == "cuda" or backend.vmap or run_count > 1 else Trainer


@disable_tf32()
def build_trainer(specs: list[Spec], backend: Backend, prerequisite_weights: list[Weights | None]) -> BaseTrainer:
    """Build a trainer at step 0 for `specs`, which share a stack key.

    `prerequisite_weights` holds, for each spec, the weights of its model's `frozen` module, or None.
    """
    models = [build_model(spec) for spec in specs]
    for model, weights in zip(models, prerequisite_weights, strict=True):
        model.completed_steps = 0
        if weights is not None:
            model.get_submodule("frozen").load_state_dict(weights)
    data, trainer_class = _load_training_data(models, backend.device), get_trainer_class(backend, len(specs))
    if overrides_hook(type(models[0]), "build_optimizer"):
        trainer_class = CustomOptimizerTrainer
    if not models[0].replayable:
        return trainer_class(models, data, backend.to_eager())
    if specs[0].steps >= (1 if backend.device == "cuda" else MIN_COMPILE_STEPS):
        return build_verified_trainer(trainer_class, models, data, backend)
    return trainer_class(models, data, backend)


def _load_training_data(models: list[Model], device: str) -> list[Tensor]:
    """Fit each model and return its training rows on `device`. The host holds one split's images at a time."""
    splits = [(model.spec.split, model.spec.split_seed) for model in models]
    data_by_split = {}
    for split in dict.fromkeys(splits):
        split_models = [model for model, model_split in zip(models, splits, strict=True) if model_split == split]
        spec = split_models[0].spec
        dataset, row_indices = load_split(spec)
        images = load_images(dataset, row_indices.train, spec.image_size, device)
        data_by_split[split] = split_models[0].to(device).prepare_training_data(images.to(device))
        for model in split_models:
            fit_model(model.cpu(), images)
            if spec.is_custom:
                _check_shapes(model, to_float(images[:2]))
    return [data_by_split[split] for split in splits]


def fit_model(model: Model, images: Tensor) -> None:
    """Call `model.fit` on uint8 `images` [N, height, width, 3], under the run's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(model.spec.random_seed("fit"))
        model.fit(images)


def _check_shapes(model: Model, x: Tensor) -> None:
    """Validate the output shapes of a custom model's `encode` and `decode` before training starts."""
    spec = model.spec
    if spec.is_encoder:
        if (code_shape := get_code_shape(model, x)) != (spec.units, spec.vector_size):
            raise StudyError(
                f"{spec.family}: `encode` gave (units, D) = {(spec.units, spec.vector_size)} on random images and "
                f"{code_shape} on the dataset. Its shape must not depend on the images."
            )
        return
    with torch.no_grad():
        z = model.eval().encode(x)
        if z.ndim != 3 or z.shape[0] != len(x) or z.shape[1] < 2 or z.shape[2] != spec.vector_size:
            raise StudyError(
                f"{spec.family}: `encode` must give [batch, units, D] with D = spec.vector_size, such as "
                f"{[len(x), spec.units, spec.vector_size]}; got {list(z.shape)}."
            )
        if (shape := model.decode_to_images(z).shape) != x.shape:
            raise StudyError(
                f"{spec.family}: `decode` must give the images' shape, {list(x.shape)}; got {list(shape)}."
            )
