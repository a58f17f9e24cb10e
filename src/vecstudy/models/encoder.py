"""The base class of a model that has no decoder and is not trained, such as a pretrained network."""

from typing import ClassVar

import torch
from torch import Tensor

from vecstudy.errors import StudyError
from vecstudy.models.base import Model
from vecstudy.precision import disable_tf32
from vecstudy.spec import Spec

PROBE_NAME = "probe_codes"  # the only entry of an encoder's weights file


class Encoder(Model):
    """A fixed encoder. A subclass implements only `encode`, whose output's shape gives the units and D.

    The output is [B, units, D], or [B, units] for D = 1. The model stays in evaluation mode. A run stores none of its
    weights: loading the run constructs the model again, and calls `fit` again if the subclass has one.

    Args:
        spec: The specification of the run.
    """

    code_shape: ClassVar[tuple[int, int]]  # (units, D) of a built-in encoder, whose spec must not require its library

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.register_buffer("device_marker", torch.empty(0), persistent=False)  # `device` requires a tensor

    def decode(self, z: Tensor) -> Tensor:
        raise StudyError(f"{self.spec.family} is an encoder, so it cannot decode, swap or traverse.")


def get_code_shape(model: Model, x: Tensor) -> tuple[int, int]:
    """Encode the float images `x`, and return the validated (units, D) of the result."""
    with torch.no_grad():
        z = model.encode(x)
    if not isinstance(z, Tensor) or z.ndim not in (2, 3) or len(z) != len(x) or z.shape[1] < 2 or not z.numel():
        description = list(z.shape) if isinstance(z, Tensor) else f"a {type(z).__name__}"
        raise StudyError(
            f"{model.spec.family}: `encode` must give a tensor [batch, units, D] or [batch, units], with at least 2 "
            f"units; got {description} for {len(x)} images."
        )
    return z.shape[1], z[0, 0].numel()


@torch.no_grad()
@disable_tf32()
def compute_probe_codes(model: Model) -> Tensor:
    """Return the codes of four fixed random images, which identify the encoder in place of its weights."""
    size = model.spec.image_size
    x = torch.rand(4, 3, size, size, generator=torch.Generator().manual_seed(0)).to(model.device)
    with torch.random.fork_rng(devices=[model.device] if x.is_cuda else []):
        torch.manual_seed(0)
        return model.eval().encode(x).float().cpu().contiguous().clone()


def check_probe_codes(model: Model, expected: Tensor) -> None:
    """Raise `StudyError` unless `model` gives the `expected` result of `compute_probe_codes`, up to rounding."""
    actual = compute_probe_codes(model)
    tolerance = 1e-2 * (expected - expected.mean(0)).norm() + 1e-5 * expected.norm()
    if actual.shape != expected.shape or not (actual - expected).norm() <= tolerance:
        raise StudyError(
            f"{model.spec.family} no longer gives the codes of the run {model.spec.key}. Restore the weights that it "
            "had, and seed any generator other than PyTorch's in `__init__` and `fit`."
        )
