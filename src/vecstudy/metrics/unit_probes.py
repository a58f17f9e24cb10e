"""Probes of vector units: the first principal component, and linear classifiers on all D dimensions."""

import numpy as np
import torch
from torch import Tensor

from vecstudy.metrics.duplicates import partition_rows


def split_blocks(codes: Tensor) -> tuple[Tensor, ...]:
    """Split `codes` into blocks of rows that are small enough to copy as float64."""
    return codes.split(max(1, 2**22 // codes[0].numel()))


def compute_first_components(codes: Tensor, reference: Tensor | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's first principal component [N, units] and its explained variance fraction [units].

    The components of `codes` [N, units, D] are fitted on `reference`, which defaults to `codes`.
    """
    reference = codes if reference is None else reference
    mean = torch.stack([block.double().sum(0) for block in split_blocks(reference)]).sum(0) / len(reference)
    scatter = mean.new_zeros(*mean.shape, mean.shape[-1])
    for block in split_blocks(reference):
        centered = (block - mean).transpose(0, 1)  # [units, n, D]
        scatter += centered.mT @ centered
    variances, axes = torch.linalg.eigh(scatter)

    def project_codes(inputs: Tensor) -> Tensor:
        return torch.cat([((block - mean) * axes[..., -1]).sum(-1) for block in split_blocks(inputs)])

    z = project_codes(reference)
    signs = torch.where((z * z * z).sum(0) < 0, -1, 1)  # makes the sign invariant to rotations of the unit
    z = signs * (z if reference is codes else project_codes(codes))
    return z.float().numpy(), (variances[:, -1] / variances.sum(1)).numpy()


def compute_probe_accuracy(
    codes: Tensor, factors: np.ndarray, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the accuracy [units, K] of predicting each of `factors` [N, K] from each unit of `codes` [N, units, D].

    It is the held-out accuracy of linear discriminant analysis on up to `sample_count` rows, rescaled so that chance
    is 0 and perfect is 1. The chance level includes three standard errors, so that noise scores 0 even on few rows.
    The probe is scale-invariant: a factor along a unit's minor axis scores as high as one along its first.
    """
    row_indices = rng.permutation(len(codes))[:sample_count]
    row_order, fit_count = partition_rows(codes.numpy()[row_indices], factors[row_indices], len(row_indices) // 2)
    row_indices = row_indices[row_order]
    x, y = codes[torch.from_numpy(row_indices)].double().transpose(0, 1), torch.from_numpy(factors[row_indices]).long()
    x = x - x[:, :fit_count].mean(1, keepdim=True)  # [units, n, D]
    variances, axes = torch.linalg.eigh(x[:, :fit_count].mT @ x[:, :fit_count] / fit_count)
    is_significant = variances > 1e-10 * variances[:, -1:]  # smaller variances are float32 rounding noise
    x = x @ (axes * torch.where(is_significant, variances.clamp(min=1e-300).rsqrt(), 0)[:, None])  # whitened
    columns = []
    for label in y.T:
        class_membership = torch.nn.functional.one_hot(label).double()[:fit_count]
        class_priors = class_membership.mean(0)
        class_means = (
            class_membership.T @ x[:, :fit_count] / class_membership.sum(0).clamp(min=1)[:, None]
        )  # [units, classes, D]
        within_class_covariance = (1 + 1e-6) * torch.eye(x.shape[-1]) - class_means.mT @ (
            class_priors[:, None] * class_means
        )
        weights = torch.linalg.solve(within_class_covariance, class_means.mT)
        offsets = class_priors.log() - 0.5 * (class_means.mT * weights).sum(1, keepdim=True)
        accuracy = (
            (torch.baddbmm(offsets, x[:, fit_count:], weights).max(-1).indices == label[fit_count:]).double().mean(1)
        )
        majority_fraction = label[fit_count:].bincount().max() / len(label[fit_count:])
        chance_accuracy = (
            majority_fraction + 3 * (majority_fraction * (1 - majority_fraction) / len(label[fit_count:])).sqrt()
        )
        columns.append(((accuracy - chance_accuracy) / (1 - chance_accuracy).clamp(min=1e-9)).clamp(min=0))
    return torch.stack(columns, 1).numpy()
