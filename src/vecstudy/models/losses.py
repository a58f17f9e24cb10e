"""The loss terms, for any vector size D. At D = 1 they reduce to the standard scalar formulas.

Shapes: `mu` and `z` are [B, units, D]; `logvar` is [B, units, 1], one variance per unit.
Axes are indexed from the end, so that a leading run axis is preserved.
"""

import math

from torch import Tensor
from torch.nn import functional as F


def reconstruction(logits: Tensor, x: Tensor) -> Tensor:
    """Binary cross-entropy, summed over an image and scaled to 64 px so that gamma keeps its meaning.

    Args:
        logits: Pixel logits [B, 3, H, W].
        x: Target images [B, 3, H, W] in [0, 1].

    Returns:
        The mean over the batch.
    """
    pixel_losses = F.binary_cross_entropy_with_logits(logits.float(), x, reduction="none")  # [B, 3, H, W]
    return pixel_losses.sum((-3, -2, -1)).mean(-1) * (64 / x.shape[-2]) ** 2


def vector_kl(mu: Tensor, logvar: Tensor, summed: bool = False) -> Tensor:
    """The KL divergence from the posterior to N(0, I), divided by D.

    Args:
        mu: Posterior means [B, units, D].
        logvar: Posterior log variances [B, units, 1].
        summed: If true, the squared means are not divided by D.

    Returns:
        The sum over units, averaged over the batch.
    """
    mu_squared = mu.square().sum(-1, keepdim=True) / (1 if summed else mu.shape[-1])  # [B, units, 1]
    return 0.5 * (mu_squared + logvar.exp() - logvar - 1).sum((-1, -2)).mean(-1)


def total_correlation(z: Tensor, mu: Tensor, logvar: Tensor) -> Tensor:
    """The minibatch estimate of the total correlation between units, without its additive constant.

    Args:
        z: Posterior samples [B, units, D].
        mu: Posterior means [B, units, D].
        logvar: Posterior log variances [B, units, 1].

    Returns:
        The mean over the batch and over the D slices.
    """
    z, mu, logvar = (t.transpose(-1, -3).contiguous() for t in (z, mu, logvar))  # [D, units, B]
    z, mu, logvar = z.unsqueeze(-2), mu.unsqueeze(-1), logvar.unsqueeze(-1)  # every sample under every posterior
    log_q = (z - mu).square() * (-0.5 / logvar.exp()) - 0.5 * (logvar + math.log(2 * math.pi))  # [D, units, B, B]
    log_joint = log_q.sum(-3).logsumexp(-2)  # product over units, then sum over posteriors
    log_marginals = log_q.logsumexp(-2).sum(-2)  # sum over posteriors, then product over units
    return (log_joint - log_marginals).mean((-1, -2))


def permute_units(z: Tensor, order: Tensor) -> Tensor:
    """Permute each unit of `z` [B, units, D], as a whole, over the batch by its column of `order` [B, units]."""
    return z.gather(0, order.unsqueeze(-1).expand_as(z))


def discriminator_loss(real_logits: Tensor, permuted_logits: Tensor) -> Tensor:
    """The mean cross-entropy of the discriminator's logits, each [B, 2]. Class 0 is real and class 1 is permuted."""
    return -0.5 * (real_logits.log_softmax(-1)[:, 0] + permuted_logits.log_softmax(-1)[:, 1]).mean()
