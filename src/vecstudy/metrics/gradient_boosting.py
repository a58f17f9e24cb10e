"""DCI's classifier: scikit-learn's default gradient boosting, on binned inputs.

Depth 3, learning rate 0.1, one tree per class and round. As in the reference, split gains use row counts, not
Hessians. All trees of a round, for all factors, are built in one batch, level by level. Units that tie for a split
share its gain equally, which is the expected value of the reference's random tie-breaking.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BIN_COUNT, TREE_DEPTH, LEARNING_RATE = 256, 3, 0.1
TIE_TOLERANCE = 1e-4  # relative. Gains are float32 sums, so equal splits of two units differ by rounding.


def fit_gradient_boosting(
    z: np.ndarray, factors: np.ndarray, fit_count: int, round_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `round_count` rounds to predict `factors` [N, K] from `z` [N, units], on the first `fit_count` rows.

    Returns:
        Importances [2, units, K], and accuracies [K] on the remaining rows. In the first matrix, tied units share a
        gain. In the second, as in scoring version 2, the tied unit with the lowest index receives all of it.
    """
    bins = torch.from_numpy(
        np.stack([np.searchsorted(_compute_bin_edges(column[:fit_count]), column) for column in z.T], 1)
    )
    labels = torch.from_numpy(factors).long()
    # Factors are fitted in groups, to bound the memory use for many units or classes.
    factor_groups = (labels.amax(0) + 1).cumsum(0) // max(8, min(128, 8192 // z.shape[1]))
    group_results = [
        _fit_trees(bins, labels[:, factor_groups == group], fit_count, round_count) for group in factor_groups.unique()
    ]
    gains, accuracy = (torch.cat(tensors, -1).numpy() for tensors in zip(*group_results, strict=True))
    return gains / np.maximum(gains.sum(1, keepdims=True), 1e-300), accuracy


def _compute_bin_edges(column: np.ndarray) -> np.ndarray:
    """Split the sorted distinct values into equal segments, and return the midpoint of the widest gap in each.

    If the values form one cluster per class, no bin then spans two clusters.
    """
    values = np.unique(column).astype(float)
    gaps = np.diff(values)
    segments = np.array_split(np.arange(len(gaps)), BIN_COUNT - 1)
    widest_gap_indices = np.array([segment[gaps[segment].argmax()] for segment in segments if len(segment)], int)
    return values[widest_gap_indices] + gaps[widest_gap_indices] / 2


def _fit_trees(bins: Tensor, labels: Tensor, fit_count: int, round_count: int) -> tuple[Tensor, Tensor]:
    unit_count, class_counts = bins.shape[1], labels.amax(0) + 1
    target = torch.cat([F.one_hot(label) for label in labels.T], 1)[:fit_count].float()  # [fit_count, trees]
    tree_count = target.shape[1]
    tree_indices = torch.arange(tree_count)
    factor_membership = F.one_hot(torch.repeat_interleave(class_counts)).float()  # [trees, factors]
    shrinkage = LEARNING_RATE * (factor_membership @ ((class_counts - 1) / class_counts))

    flat_bins, sort_indices = (bins[:fit_count] + BIN_COUNT * torch.arange(unit_count)).T.flatten().sort(stable=True)
    row_indices, bin_offsets = (
        sort_indices % fit_count,
        torch.searchsorted(flat_bins, torch.arange(unit_count * BIN_COUNT)),
    )

    def compute_cumulative_sums(columns: Tensor) -> Tensor:
        """Sum `columns` [fit_count, c] over the rows at or below each bin. Return [units, BIN_COUNT, c]."""
        return F.embedding_bag(row_indices, columns, bin_offsets, mode="sum").view(unit_count, BIN_COUNT, -1).cumsum(1)

    root_counts = compute_cumulative_sums(torch.ones(fit_count, 1))
    x = bins.float()
    logits = target.mean(0).log().clamp(min=-30).repeat(len(bins), 1)
    gains = torch.zeros(2, unit_count, tree_count, dtype=torch.float64)
    buffers = [torch.empty(fit_count, 2**level, tree_count) for level in range(TREE_DEPTH)]

    for _ in range(round_count):
        p = logits[:fit_count].clamp(-40, 40).exp_()
        p /= p @ factor_membership @ factor_membership.T
        g, h = target - p, p * (1 - p)
        # One entry per node: a 0/1 row mask [N, trees], and the cumulative gradient sums and row counts.
        nodes = [(torch.ones(1, 1), compute_cumulative_sums(g), root_counts)]
        for level in range(TREE_DEPTH):
            children = []
            for mask, sums, counts in nodes:
                n, total = counts[0, -1], sums[0, -1]
                gain = (sums - counts * (total / n.clamp(min=1))).square_().mul_(n)
                count_products = counts * (n - counts)
                gain.div_(count_products.clamp(min=1)).mul_(count_products.clamp_(max=1))  # [units, BIN_COUNT, trees]
                unit_gains = gain.amax(1)  # two reductions, because argmax is slower than amax
                best_gains, best_units = unit_gains.max(0)
                threshold = gain[best_units, :, tree_indices].argmax(1)
                is_tied = unit_gains >= best_gains * (1 - TIE_TOLERANCE)  # [units, trees]
                gains[0] += is_tied * (best_gains / is_tied.sum(0))
                gains[1, best_units, tree_indices] += best_gains
                left = torch.addmm(threshold + 1.0, x, F.one_hot(best_units, unit_count).T.float(), alpha=-1).clamp_(
                    0, 1
                )
                left = left.mul_(mask) if level else left
                children.append((left, mask - left))
            if level == TREE_DEPTH - 1:
                break
            columns = buffers[level + 1]
            for i, (left, _) in enumerate(children):
                torch.mul(g, left[:fit_count], out=columns[:, 2 * i])
                columns[:, 2 * i + 1] = left[:fit_count]
            left_histograms = (
                compute_cumulative_sums(columns.flatten(1)).view(unit_count, BIN_COUNT, -1, tree_count).unbind(2)
            )
            nodes = [
                node
                for (left, right), (_, sums, counts), left_sums, left_counts in zip(
                    children, nodes, left_histograms[::2], left_histograms[1::2], strict=True
                )
                for node in (
                    (left, left_sums, left_counts),
                    (right, sums - left_sums, counts - left_counts),
                )  # right = parent - left
            ]
        for leaf in (leaf for pair in children for leaf in pair):
            hessian_sum = (h * leaf[:fit_count]).sum(0)
            logits.addcmul_(
                leaf, torch.where(hessian_sum > 1e-30, shrinkage * (g * leaf[:fit_count]).sum(0) / hessian_sum, 0)
            )

    predictions = torch.stack(
        [factor_logits.argmax(1) for factor_logits in logits[fit_count:].split(class_counts.tolist(), 1)], 1
    )
    return gains @ factor_membership.double(), (predictions == labels[fit_count:]).double().mean(0)
