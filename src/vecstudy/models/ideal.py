"""Synthetic codes, constructed from the ground-truth factors and expanded from scalars to vectors."""

import torch
from torch import Tensor

from vecstudy.models.base import Model


class Ideal(Model):
    """One unit per ground-truth factor: exact, shifted differently in the training and test sets, or mixed."""

    def from_factors(self, factors: Tensor, factor_sizes: tuple[int, ...], is_test: bool) -> Tensor:
        """Map factor indices [N, K] to codes [N, K, D]. `is_test` selects the test set's scale and shift."""
        generator = torch.Generator().manual_seed(self.spec.random_seed("ideal"))
        z = (factors / (torch.tensor(factor_sizes) - 1)).unsqueeze(-1)  # [N, factors, 1], in [0, 1]
        # Sampled before anything that depends on D, so that scalar and vector codes get the same corruption.
        scale, shift = torch.rand(2, 2, generator=generator)[int(is_test)]
        mixing_matrix = torch.randn(
            len(factor_sizes), len(factor_sizes), generator=generator
        )  # invertible, almost surely
        if self.spec.vector_size > 1:
            z = z * torch.randn(len(factor_sizes), self.spec.vector_size, generator=generator)
        if self.spec.variant == "shifted":
            return (0.5 + scale) * z + (shift - 0.5)
        return mixing_matrix @ z if self.spec.variant == "mixed" else z
