"""The four disentanglement metrics, with the settings of the reference implementation, disentanglement_lib.

`z` is [N, units], one scalar per unit; `factors` is [N, K] class indices. All samples are drawn from these rows, so
the metrics work on a test split or an incomplete grid. A classifier is fitted on `sample_count` examples and tested
on half as many.
"""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.special import entr

from vecstudy.metrics.duplicates import partition_rows
from vecstudy.metrics.gradient_boosting import fit_gradient_boosting

GROUP_SIZE = 64  # rows per FactorVAE vote, or row pairs per beta-VAE example
MIN_ACTIVE_STD = 0.05  # the FactorVAE score ignores units whose standard deviation is below this


class FixedFactorSampler:
    """Samples rows that have the same value of one factor as their anchor rows."""

    def __init__(self, factors: np.ndarray, rng: np.random.Generator):
        self.factors, self.rng = factors, rng
        self.sorted_row_indices = np.argsort(factors.T, axis=1, kind="stable")  # [K, N]
        self.value_counts = np.stack([np.bincount(column, minlength=int(factors.max()) + 1) for column in factors.T])
        self.value_offsets = self.value_counts.cumsum(1) - self.value_counts

    def sample_rows(self, anchor_indices: np.ndarray, k: np.ndarray) -> np.ndarray:
        """Sample row indices [n, GROUP_SIZE] that match `anchor_indices` [n, 1 or GROUP_SIZE] in factor `k` [n, 1]."""
        factor_values = self.factors[anchor_indices, k]
        offsets = (self.rng.random((len(k), GROUP_SIZE)) * self.value_counts[k, factor_values]).astype(np.int64)
        return self.sorted_row_indices[k, self.value_offsets[k, factor_values] + offsets]


def _sample_examples(
    z: np.ndarray, factors: np.ndarray, example_count: int, rng: np.random.Generator, is_pairwise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return features [example_count, units] and the index of the random factor that is fixed in each example.

    A feature is the mean distance within pairs if `is_pairwise`, and otherwise the variance within a group.
    """
    k = rng.integers(factors.shape[1], size=(example_count, 1))
    anchor_indices = rng.integers(len(z), size=(example_count, GROUP_SIZE if is_pairwise else 1))
    partner_indices, code_table, features = (
        FixedFactorSampler(factors, rng).sample_rows(anchor_indices, k),
        torch.from_numpy(z),
        [],
    )
    batch_size = max(1, 4096 // z.shape[1])
    for anchor_batch, partner_batch in zip(
        torch.from_numpy(anchor_indices).split(batch_size),
        torch.from_numpy(partner_indices).split(batch_size),
        strict=True,
    ):
        group_codes = torch.embedding(code_table, partner_batch)  # [n, GROUP_SIZE, units]
        deviations = (
            (group_codes - torch.embedding(code_table, anchor_batch)).abs_()
            if is_pairwise
            else (group_codes - group_codes.mean(1, keepdim=True)).square_()
        )
        features.append(deviations.mean(1))
    return torch.cat(features).double().numpy(), k[:, 0]


def compute_factor_vae_score(z: np.ndarray, factors: np.ndarray, sample_count: int, rng: np.random.Generator) -> float:
    """Return the accuracy of a majority vote that predicts a fixed factor from the unit of lowest relative variance."""
    variance = z[rng.integers(len(z), size=sample_count)].var(0, ddof=1, dtype=np.float64)
    is_active = np.sqrt(variance) >= MIN_ACTIVE_STD
    if not is_active.any():
        return 0.0
    group_variances, k = _sample_examples(
        np.ascontiguousarray(z[:, is_active]), factors, sample_count * 3 // 2, rng, is_pairwise=False
    )
    unit_indices = (group_variances / variance[is_active]).argmin(1)
    votes = np.zeros((is_active.sum(), factors.shape[1]))
    np.add.at(votes, (unit_indices[:sample_count], k[:sample_count]), 1)
    return float((votes.argmax(1)[unit_indices[sample_count:]] == k[sample_count:]).mean())


def compute_beta_vae_score(z: np.ndarray, factors: np.ndarray, sample_count: int, rng: np.random.Generator) -> float:
    """Return the accuracy of a linear classifier that predicts the shared factor of pairs from their mean distances."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    x, k = _sample_examples(z, factors, sample_count * 3 // 2, rng, is_pairwise=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # max_iter as in the reference
        classifier = LogisticRegression(max_iter=100, tol=1e-4).fit(x[:sample_count], k[:sample_count])
    return float(classifier.score(x[sample_count:], k[sample_count:]))


def compute_disentanglement(matrix: np.ndarray) -> float:
    """Return 1 minus the normalized entropy of the rows of `matrix`, averaged with the row sums as weights.

    The result is 1 if each row has one non-zero entry, and 0 if each is uniform. On a [units, K] matrix this is DCI's
    disentanglement; on its transpose, DCI's completeness.
    """
    if not matrix.sum() > 0:
        return 0.0
    p = (matrix + 1e-11) / (matrix + 1e-11).sum(1, keepdims=True)
    return float((1 - entr(p).sum(1) / np.log(matrix.shape[1])) @ matrix.sum(1) / matrix.sum())


def compute_dci(z: np.ndarray, factors: np.ndarray, round_count: int) -> dict[str, Any]:
    """Return the three DCI scores and `importance` [units, K], from shuffled rows and `round_count` boosting rounds.

    The trees are fitted on two thirds of the rows and tested on the rest. The reference samples both subsets with
    replacement, so they overlap. `first_unit_ties` holds two of the scores as scoring version 2 defined them, for
    comparisons with runs that have only that version.
    """
    row_order, fit_count = partition_rows(z, factors, len(z) * 2 // 3)
    importances, accuracy = fit_gradient_boosting(z[row_order], factors[row_order], fit_count, round_count)
    scores, first_unit_scores = (
        {"dci": compute_disentanglement(matrix), "dci_completeness": compute_disentanglement(matrix.T)}
        for matrix in importances
    )
    details = {"importance": importances[0], "first_unit_ties": first_unit_scores}
    return scores | {"dci_informativeness": float(accuracy.mean())} | details


def compute_mig(z: np.ndarray, factors: np.ndarray) -> float:
    """Return the mean normalized gap between each factor's two highest mutual informations, on 20 equal-width bins."""
    from sklearn.metrics import mutual_info_score

    binned_units = [np.digitize(column, np.histogram_bin_edges(column, 20)[:-1]) for column in z.astype(float).T]
    gaps = []
    for factor in factors.T:
        mutual_information = np.sort([mutual_info_score(factor, bins) for bins in binned_units])
        entropy = mutual_info_score(factor, factor)
        gaps.append((mutual_information[-1] - mutual_information[-2]) / max(entropy, 1e-12))
    return float(np.mean(gaps))
