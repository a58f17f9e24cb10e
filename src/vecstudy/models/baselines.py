"""Baseline models that need no training, for comparison with learned codes."""

import torch
from torch import Tensor

from vecstudy.models.base import Model, to_float
from vecstudy.models.vae import AE
from vecstudy.spec import Spec


class UntrainedEncoder(AE):
    """The autoencoder's initial encoder, rescaled so that the mean standard deviation of its outputs is 1."""

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        self.head[2].get_parameter("weight").div_(self.encode(to_float(images[:2000])).std(0).mean())


class PixelPCA(Model):
    """The leading `units * D` principal components of the pixels, assigned to the units round-robin."""

    mean: Tensor
    axes: Tensor

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.register_buffer("mean", torch.zeros(3 * spec.image_size**2))
        self.register_buffer("axes", torch.zeros(3 * spec.image_size**2, spec.units * spec.vector_size))

    def fit(self, images: Tensor) -> None:
        pixels = to_float(images[:5000]).flatten(1)
        self.mean.copy_(pixels.mean(0))
        axes = torch.svd_lowrank(pixels - self.mean, min(self.axes.shape[1] + 10, *pixels.shape))[2]
        self.axes[:, : axes.shape[1]] = axes[:, : self.axes.shape[1]]

    def encode(self, x: Tensor) -> Tensor:
        return ((x.flatten(1) - self.mean) @ self.axes).unflatten(1, (-1, self.spec.units)).mT

    def decode_to_images(self, z: Tensor) -> Tensor:
        return (z.mT.flatten(1) @ self.axes.T + self.mean).unflatten(1, (3, -1, self.spec.image_size))
