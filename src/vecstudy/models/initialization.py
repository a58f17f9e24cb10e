"""Seeded initialization of a model."""

import torch

from vecstudy.models import recipes
from vecstudy.models.base import Model, overrides_hook
from vecstudy.spec import Spec


def initialize_model(model_class: type[Model], spec: Spec) -> Model:
    """Return an instance of `model_class` on the CPU, whose weights depend only on `spec`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.random_seed("weights"))
        model = model_class(spec)
    if not recipes.is_released(model_class):  # custom or edited code does not inherit the built-in flags
        custom_namespaces = [vars(base) for base in model_class.__mro__ if not recipes.is_builtin(base)]
        model.replayable, model.vmappable = (
            any(namespace.get(flag) for namespace in custom_namespaces) for flag in ("replayable", "vmappable")
        )
    if overrides_hook(model_class, "build_optimizer"):  # a stack and its graph implement only Adam
        model.replayable = model.vmappable = False
    if spec.is_encoder:
        model.eval()
    if model.replayable:  # other code may call `.view`, which can fail on channels-last tensors
        for weight in model.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    return model
