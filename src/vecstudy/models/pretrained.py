"""General-purpose pretrained networks from Hugging Face, as baselines."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from vecstudy.errors import StudyError
from vecstudy.models.encoder import Encoder
from vecstudy.spec import Spec

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PretrainedEncoder(Encoder):
    """The pooled output of a network, for the run's images resized to `input_size` pixels.

    Consecutive features are grouped into units of `code_shape`. The grouping is arbitrary, and does not affect the
    readouts; it keeps the disentanglement scores as cheap as those of a vector model.
    """

    repository: ClassVar[str]
    revision: ClassVar[str]  # a commit, so that a key always denotes the same weights
    input_size: ClassVar[int]
    mean: Tensor
    std: Tensor

    def __init__(self, spec: Spec):
        super().__init__(spec)
        try:
            import transformers
        except ModuleNotFoundError as error:
            raise StudyError(
                f'{spec.family} needs the extra "pretrained". In a clone, run: pip install ".[pretrained]"'
            ) from error
        transformers.logging.set_verbosity_error()  # it would report the unused classifier weights
        transformers.logging.disable_progress_bar()
        try:
            self.network = transformers.AutoModel.from_pretrained(
                self.repository, revision=self.revision, use_safetensors=True
            )
        except OSError as error:
            raise StudyError(f"{self.repository} could not be downloaded from Hugging Face. {error}") from error
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None])

    def encode(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, self.input_size, mode="bicubic", antialias=True).clamp(0, 1)
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.network(x).pooler_output.reshape(len(x), *self.code_shape)


class DINOv2Small(PretrainedEncoder):
    """The class token of a self-supervised vision transformer."""

    display_name = "DINOv2-small at 56 px"
    repository, revision = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    input_size, code_shape = 56, (12, 32)


class ResNet18(PretrainedEncoder):
    """The averaged last feature map of an ImageNet classifier."""

    display_name = "ResNet-18 at 64 px"
    repository, revision = "microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"
    input_size, code_shape = 64, (16, 32)
