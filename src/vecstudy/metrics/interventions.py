"""Decoder metrics: which factors are reconstructed, and which unit controls each factor.

Both metrics take image batches `a` and `b` that differ in exactly one factor, so `b - a` is that factor's effect.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]  # images -> codes [N, units, D], or codes -> images


def swap_units(a: Tensor, b: Tensor) -> Tensor:
    """Return [N, units, units, D] from codes [N, units, D]: entry k is `a` with its unit k replaced by that of `b`."""
    return torch.where(torch.eye(a.shape[1], dtype=torch.bool)[..., None], b[:, None], a[:, None])


def compute_reconstruction_score(encode: Network, decode: Network, a: Tensor, b: Tensor) -> float:
    """Return the fraction of `b - a` that the difference of the reconstructions explains: 1 is all, 0 is none."""
    true_change, decoded_change = b.float() - a, decode(encode(b)).float() - decode(encode(a))
    return float(1 - (decoded_change - true_change).square().sum() / true_change.square().sum())


def compute_swap_effects(encode: Network, decode: Network, a: Tensor, b: Tensor) -> np.ndarray:
    """Return, per unit, the change in the reconstruction of `a` on swapping that unit, as a fraction of `b - a`."""
    codes = encode(a)
    swapped_images = decode(swap_units(codes, encode(b)).flatten(0, 1)).unflatten(0, (len(a), -1))  # [N, units, ...]
    decoded_change = (swapped_images.float() - decode(codes)[:, None]).flatten(2)  # [N, units, pixels]
    true_change = (b.float() - a).flatten(1)  # [N, pixels]
    return (torch.einsum("nup,np->u", decoded_change, true_change) / true_change.square().sum()).clamp(min=0).numpy()
