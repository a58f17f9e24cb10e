"""The interface between a model and the trainer. Codes always have the shape [B, units, D]."""

import inspect
import itertools
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vecstudy.errors import StudyError
from vecstudy.models import losses
from vecstudy.models.layers import LossModule
from vecstudy.spec import Spec

Noise = dict[str, Tensor]
Losses = dict[str, Tensor]


class Model(nn.Module):
    """The base class of a run's model. A subclass implements `encode` and `decode`, and usually `loss`.

    Images are float [B, 3, H, W] in [0, 1], with `H = W = spec.image_size`.

    Args:
        spec: The specification of the run.
    """

    recipe: ClassVar[str] = "1"  # the released version of a built-in family: see `recipes.py`
    settings: dict[str, Any] = {}  # noqa: RUF012  (model-specific defaults, which `spec.settings` overrides)
    display_name: ClassVar[str | None] = None  # in tables and figures; the default is the class name
    has_gamma: ClassVar[bool] = False
    # Declares that `loss` takes all its randomness from `noise` and never reads a tensor's value
    # into Python, so that it can be replayed as a CUDA graph.
    replayable = False
    # Declares that `loss` also modifies no buffer, so that `torch.vmap` can vectorize it over many models.
    vmappable = False

    def __init_subclass__(cls, **kwargs: Any):
        super().__init_subclass__(**kwargs)
        cls.display_name = vars(cls).get("display_name")  # a subclass is another model, so it does not inherit the name

    def __init__(self, spec: Spec):
        super().__init__()
        self.spec = spec
        self.reconstruction = LossModule(losses.reconstruction)
        self.settings = self.settings | spec.settings
        self.completed_steps = spec.steps

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    @property
    def completed_steps(self) -> int:
        """The number of optimizer steps that the weights have had, from 0 in the first `loss` to `spec.steps`."""
        if self.replayable:
            raise StudyError(
                f"{self.spec.family} reads `completed_steps`, which a replayed graph cannot. Remove `replayable`."
            )
        return self._completed_steps

    @completed_steps.setter
    def completed_steps(self, step_count: int) -> None:
        self._completed_steps = step_count

    def encode(self, x: Tensor) -> Tensor:
        """Encode a batch of images.

        Args:
            x: Float images [B, 3, H, W] in [0, 1].

        Returns:
            Codes [B, units, D].
        """
        raise NotImplementedError(f"{type(self).__name__} must implement `encode`.")

    def decode(self, z: Tensor) -> Tensor:
        """Decode a batch of codes.

        Args:
            z: Codes [B, units, D].

        Returns:
            Pixel logits [B, 3, H, W].
        """
        raise NotImplementedError(f"{type(self).__name__} must implement `decode`.")

    def loss(self, x: Tensor, noise: Noise) -> Losses:
        """Compute the loss terms of one training step. The default is the reconstruction loss alone.

        Args:
            x: The training batch, by default float images [B, 3, H, W] in [0, 1].
            noise: This step's slice of each tensor that the method `noise` returned.

        Returns:
            Scalars by name. The trainer minimizes "loss" and logs all of them.
        """
        return {"loss": self.reconstruction(self.decode(self.encode(x)), x)}

    def forward(self, x: Tensor, noise: Noise) -> Losses:
        return self.loss(x, noise)

    def decode_to_images(self, z: Tensor) -> Tensor:
        """Decode codes `z` [B, units, D] to images [B, 3, H, W] in [0, 1]."""
        return self.decode(z).float().sigmoid()

    def noise(self, steps: int, generator: torch.Generator) -> Noise:
        """Sample the random inputs of `loss`. The default is none.

        Args:
            steps: The number of calls of `loss` to sample for.
            generator: The seeded generator to sample from, on the training device.

        Returns:
            Tensors by name, each with a leading axis of length `steps`.
        """
        return {}

    def build_optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        """Create the optimizer. The default is Adam, with a parameter group for each value of `get_adam_betas`.

        Args:
            learning_rate: The run's peak learning rate. The run's schedule multiplies the rate of every group.

        Returns:
            An optimizer whose `step` needs no closure.
        """
        parameters_by_betas: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                parameters_by_betas.setdefault(self.get_adam_betas(name), []).append(parameter)
        groups = [{"params": parameters, "betas": betas} for betas, parameters in parameters_by_betas.items()]
        return torch.optim.Adam(groups or [{"params": []}], learning_rate, fused=True)

    def get_adam_betas(self, parameter_name: str) -> tuple[float, float]:
        """Return Adam's (beta1, beta2) for `parameter_name`, a name from `named_parameters`."""
        return (0.9, 0.999)

    def get_lr_multiplier(self, epochs: float) -> float:
        """Return the learning rate multiplier after `epochs` passes over the training rows."""
        return 1.0

    @classmethod
    def get_prerequisite_spec(cls, spec: Spec) -> Spec | None:
        """Return the run that must be trained before `spec`, if any. Its weights are loaded into `self.frozen`."""
        return None

    def fit(self, images: Tensor) -> None:
        """Set any closed-form weights from the uint8 training `images` [N, H, W, 3], before the first step."""

    def prepare_training_data(self, images: Tensor) -> Tensor:
        """Convert the uint8 training `images` [N, H, W, 3] to the rows from which batches are sampled."""
        return images


def overrides_hook(model_class: type[Model], name: str) -> bool:
    """Return whether `model_class` overrides the method `name` of `Model`. A custom model's methods are all wrapped."""
    return inspect.unwrap(getattr(model_class, name)) is not getattr(Model, name)


def to_float(images: Tensor) -> Tensor:
    """Convert uint8 [..., H, W, 3] to float [..., 3, H, W] in [0, 1]. Other dtypes are returned unchanged."""
    return images.movedim(-1, -3).float().mul_(1 / 255) if images.dtype == torch.uint8 else images


def to_uint8(x: Tensor) -> Tensor:
    """Convert float [..., 3, H, W] in [0, 1] to uint8 [..., H, W, 3]."""
    return (x.movedim(-3, -1) * 255).round().clamp(0, 255).to(torch.uint8)
