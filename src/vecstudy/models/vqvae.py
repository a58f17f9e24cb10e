"""The VQ-VAE that encodes an image as a grid of tokens for VCT."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vecstudy.models.base import Losses, Model, Noise
from vecstudy.spec import Spec


@dataclass(frozen=True)
class VQConfig:
    grid: int  # tokens per row and per column
    width: int
    codes: int
    training: dict[str, Any]  # the VQ-VAE's steps, batch_size and learning_rate


class Residual(nn.Sequential):
    def __init__(self, channels: int, has_norm: bool):
        norm_layer = nn.BatchNorm2d(channels) if has_norm else nn.Identity()
        super().__init__(
            nn.ReLU(), nn.Conv2d(channels, channels, 3, 1, 1), norm_layer, nn.ReLU(), nn.Conv2d(channels, channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class VQVAE(Model):
    replayable = True

    def __init__(self, spec: Spec):
        super().__init__(spec)
        config = VQConfig(**spec.net)
        channels, self.grid = config.width, config.grid
        downsample_count = int(math.log2(spec.image_size // self.grid))
        last_norm = nn.BatchNorm2d(channels)
        nn.init.constant_(last_norm.weight, 1 / 40)  # matches the initial encoder output to the codebook's scale
        self.encoder = nn.Sequential()
        for i in range(downsample_count):
            self.encoder.extend(
                [nn.Conv2d(channels if i else 3, channels, 4, 2, 1), nn.BatchNorm2d(channels), nn.ReLU()]
            )
        self.encoder.extend([Residual(channels, True), nn.BatchNorm2d(channels), Residual(channels, True), last_norm])
        self.decoder = nn.Sequential(Residual(channels, False), nn.BatchNorm2d(channels), Residual(channels, False))
        for _ in range(downsample_count - 1):
            self.decoder.extend([nn.ConvTranspose2d(channels, channels, 4, 2, 1), nn.BatchNorm2d(channels), nn.ReLU()])
        self.decoder.extend([nn.ConvTranspose2d(channels, 3, 4, 2, 1), nn.Tanh()])
        self.codebook = nn.Parameter(0.02 * torch.randn(config.codes, channels))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(2 * x - 1).float().flatten(2).mT  # [B, grid * grid, width]

    @torch.no_grad()
    def find_nearest_codes(self, z_e: Tensor) -> Tensor:
        """Return the index of the nearest codebook vector [B, grid**2] for encoder outputs [B, grid**2, width]."""
        with torch.autocast("cuda" if z_e.is_cuda else "cpu", enabled=False):  # bf16 cannot resolve close distances
            distances = F.linear(z_e, -2 * self.codebook, self.codebook.square().sum(1))  # squared, minus |z_e|²
            return distances.min(-1).indices

    def compute_tokens(self, x: Tensor) -> Tensor:
        """Map images [B, 3, H, W] to codebook indices [B, grid**2]."""
        return self.find_nearest_codes(self.encode(x))

    def decode_to_images(self, z: Tensor) -> Tensor:
        return (self.decoder(z.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)).float() + 1) / 2

    def loss(self, x: Tensor, noise: Noise) -> Losses:
        z_e = self.encode(x)
        indices = self.find_nearest_codes(z_e)
        z_q = F.embedding(indices, self.codebook)
        usage_counts = z_e.new_zeros(len(self.codebook)).index_add(0, indices.flatten(), z_e.new_ones(indices.numel()))
        # Average, rather than sum, a codebook vector's gradient over the cells that select it.
        z_q = z_q.detach() + (z_q - z_q.detach()) / usage_counts[indices].unsqueeze(-1)

        def compute_distance(a: Tensor, b: Tensor) -> Tensor:
            return torch.linalg.vector_norm((a - b).square(), dim=-1).mean()

        mse = 4 * F.mse_loss(self.decode_to_images(z_e + (z_q - z_e).detach()), x)  # for pixels in [-1, 1]
        return {
            "loss": mse + compute_distance(z_q, z_e.detach()) + 0.5 * compute_distance(z_q.detach(), z_e),
            "reconstruction": mse,
        }

    def get_lr_multiplier(self, epochs: float) -> float:
        return 0.5 ** (epochs // 30)
