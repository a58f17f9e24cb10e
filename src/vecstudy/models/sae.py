"""The structural autoencoder (Leeb et al.). It has no penalty; unit k modulates only decoder stage k."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vecstudy.models.base import Model
from vecstudy.models.layers import PerUnitLinear, scale_channels
from vecstudy.spec import Spec


@dataclass(frozen=True)
class SAEConfig:
    channels: int
    hidden: list[int]  # sizes of the small, medium and large fully connected layers
    pool: list[int]  # 1-based positions, among 12 encoder blocks, of those that halve the resolution
    upsample: list[int]  # 1-based positions, among 12 decoder stages, of those that double the resolution
    activation: str = "Mish"

    def scale_width(self, width: float, image_size: int) -> "SAEConfig":
        """Return a copy with layer sizes multiplied by `width`, and no more resizing steps than `image_size` allows."""
        max_halvings = image_size.bit_length() - 1  # down to a 1x1 feature map
        hidden_sizes = [scale_channels(size, width) for size in self.hidden]
        return SAEConfig(
            scale_channels(self.channels, width, 8),
            hidden_sizes,
            self.pool[:max_halvings],
            self.upsample[-max_halvings:],
            self.activation,
        )


def compute_scale_factors(positions: list[int], block_count: int) -> list[int]:
    """Return the resize factor of each block, given the 1-based `positions` of the 2x resizes among 12 blocks."""
    return [
        2 ** sum(-(-position * block_count // 12) == k for position in positions) for k in range(1, block_count + 1)
    ]


class SAE(Model):
    """One encoder block and one decoder stage per unit. At full size and with 12 units, this is SAE-12."""

    replayable = True

    def __init__(self, spec: Spec):
        super().__init__(spec)
        config = SAEConfig(**spec.net)
        channels, unit_count = config.channels, spec.units
        small_size, medium_size, large_size = config.hidden
        activation, feature_map_size = getattr(nn, config.activation), spec.image_size // 2 ** len(config.pool)
        self.growth = compute_scale_factors(config.upsample, unit_count)

        def build_block(in_channels: int, kernel_size: int, pool_size: int) -> nn.Sequential:
            convolution = nn.Conv2d(in_channels, channels, kernel_size, padding=kernel_size // 2)
            return nn.Sequential(
                convolution,
                nn.MaxPool2d(pool_size) if pool_size > 1 else nn.Identity(),
                nn.GroupNorm(channels // 8, channels),
                activation(),
            )

        self.encoder = nn.Sequential(
            *(
                build_block(channels if k else 3, 3 if k else 5, pool_size)
                for k, pool_size in enumerate(compute_scale_factors(config.pool, unit_count))
            ),
            nn.Flatten(),  # [B, channels * feature_map_size**2]
            *(
                nn.Linear(channels * feature_map_size**2, large_size),
                activation(),
                nn.Linear(large_size, medium_size),
                activation(),
            ),
            nn.Linear(medium_size, unit_count * spec.vector_size),
        )
        self.start = nn.Parameter(torch.randn(1, channels, feature_map_size, feature_map_size))
        self.styles = nn.Sequential(
            *(PerUnitLinear(unit_count, spec.vector_size, small_size), activation()),
            *(PerUnitLinear(unit_count, small_size, medium_size), activation()),
            PerUnitLinear(unit_count, medium_size, 2 * channels),
        )
        self.stages = nn.ModuleList(
            [*(build_block(channels, 3, 1) for _ in range(unit_count - 1)), nn.Conv2d(channels, 3, 3, padding=1)]
        )

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x).float().unflatten(1, (self.spec.units, -1))  # [B, units, D]

    def decode(self, z: Tensor) -> Tensor:
        shifts, log_scales = self.styles(z)[..., None, None].chunk(2, 2)  # [B, units, channels, 1, 1] each
        h = self.start.to(shifts.dtype)
        for stage, scale_factor, shift, scale in zip(
            self.stages, self.growth, shifts.unbind(1), log_scales.exp().unbind(1), strict=True
        ):
            h = h * scale + shift
            if scale_factor > 1:
                h = F.interpolate(h, scale_factor=scale_factor, mode="bilinear")
            h = stage(h)
        return h
