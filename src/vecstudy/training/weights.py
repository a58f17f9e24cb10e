"""Copy and load the state dict that inference needs."""

import copy

from torch import Tensor

from vecstudy.errors import StudyError
from vecstudy.models.base import Model
from vecstudy.models.encoder import PROBE_NAME, compute_probe_codes
from vecstudy.models.vae import FactorVAE

Weights = dict[str, Tensor]


def copy_modules(model: Model) -> Model:
    """Return a copy of `model` that shares its parameters and buffers, and whose layers can be replaced."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})


def copy_state_dict(model: Model) -> Weights:
    """Return a CPU copy of the state dict of `model`, without FactorVAE's discriminator.

    For an encoder, return only its probe codes.
    """
    if model.spec.is_encoder:
        return {PROBE_NAME: compute_probe_codes(model)}
    state = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in model.state_dict().items()}
    return {name: tensor for name, tensor in state.items() if not _is_discriminator(model, name)}


def set_weights(model: Model, weights: Weights) -> None:
    """Load the result of `copy_state_dict`. Only FactorVAE's discriminator may be missing from it."""
    if model.spec.is_encoder:
        return
    discriminator_weights = {
        name: tensor for name, tensor in model.state_dict().items() if _is_discriminator(model, name)
    }
    try:
        model.load_state_dict(discriminator_weights | weights)
    except RuntimeError as error:
        raise StudyError(
            f"The stored weights of {model.spec} ({model.spec.key}) do not fit its model. {error}"
        ) from error


def _is_discriminator(model: Model, name: str) -> bool:
    return type(model) is FactorVAE and name.startswith("critic.")
