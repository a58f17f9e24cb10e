"""Layers that several model families share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def scale_channels(channels: int, factor: float, multiple: int = 1) -> int:
    """Return `channels * factor`, rounded to a positive multiple of `multiple`. Implements the setting `width`."""
    return multiple * max(1, round(channels * factor / multiple))


class LossModule(nn.Module):
    """Wraps a loss function as a module, so that the trainer can locate and compile it."""

    def __init__(self, function: Callable[..., Tensor]):
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


class PerUnitLinear(nn.Module):
    """One `nn.Linear` per unit, as a batched matmul: [B, units, in_features] -> [B, units, out_features]."""

    def __init__(self, unit_count: int, in_features: int, out_features: int):
        super().__init__()
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(unit_count, in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(unit_count, 1, out_features).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.transpose(0, 1), self.weight).transpose(0, 1)
