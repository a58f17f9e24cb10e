"""InfoMEC (Hsu et al. 2023): modularity, explicitness and compactness, as normalized information.

`z` is [N, units], one scalar per unit; `factors` is [N, K] class indices.
"""

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import digamma

SAMPLE_COUNT = 10_000
NEIGHBOR_COUNT = 10
MAX_DISCRETE_VALUES = 64  # a code is discrete if no unit has more. Shipped codes are rounded to 256 values
MIN_ACTIVE_RANGE = 1 / 20  # of a continuous unit, relative to the largest range
MIN_UNIT_INFORMATION = 0.05  # summed over factors. Below it, a unit's ratios are mostly estimation noise


def _sample_rows(z: np.ndarray, factors: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    row_indices = rng.permutation(len(z))[:SAMPLE_COUNT]
    return z[row_indices].astype(float), factors[row_indices]


def _standardize_units(z: np.ndarray) -> np.ndarray:
    return (z - z.mean(0)) / np.where(np.ptp(z, axis=0) > 0, z.std(0), 1)


def _find_discrete_levels(z: np.ndarray) -> np.ndarray | None:
    """Return an integer for each value of a discrete code, or None for a continuous one. Float errors are ignored."""
    levels = np.rint(_standardize_units(z - z[0]) * 1e4).astype(int)
    return levels if all(len(np.unique(column)) <= MAX_DISCRETE_VALUES for column in levels.T) else None


def _compute_neighbor_distances(sorted_values: np.ndarray, k: int) -> np.ndarray:
    """Return each value's distance to its k-th nearest neighbor: the least radius of k + 1 consecutive values."""
    padded_values = np.pad(sorted_values, k, constant_values=np.inf)
    distances = np.abs(sliding_window_view(padded_values, 2 * k + 1) - sorted_values[:, None])
    return np.maximum(distances[:, : k + 1], distances[:, k:]).min(1)


def estimate_mutual_information(values: np.ndarray, classes: np.ndarray) -> float:
    """Estimate I(values; classes) in nats, from the nearest neighbors of the distinct `values`.

    This is the estimator of scikit-learn's `mutual_info_classif`. In one dimension, sorting replaces its search trees.
    """
    class_sizes = np.bincount(classes)
    row_order = np.argsort(values)
    row_order = row_order[class_sizes[classes[row_order]] > 1]  # a class of one row has no neighbor
    values, classes, total = values[row_order], classes[row_order], 0.0
    for class_index in np.flatnonzero(class_sizes > 1):
        members = values[classes == class_index]
        k = min(NEIGHBOR_COUNT, len(members) - 1)
        radius = _compute_neighbor_distances(members, k) * (1 - 1e-12)  # excludes the k-th neighbor itself
        closer_counts = values.searchsorted(members + radius, "left") - values.searchsorted(members - radius, "right")
        total += (digamma(k) - digamma(len(members)) - digamma(closer_counts.clip(1))).sum()
    return max(0.0, digamma(len(values)) + total / len(values)) if len(values) else 0.0


def compute_normalized_information(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return I(factor; unit) / H(factor) as a matrix [active units, K]."""
    from sklearn.metrics import mutual_info_score

    z, factors = _sample_rows(z, factors, rng := np.random.default_rng(seed))
    ranges = np.ptp(z, axis=0)
    if (levels := _find_discrete_levels(z)) is not None:
        columns, estimate_information = levels[:, ranges > 0], mutual_info_score
    else:
        columns = _standardize_units(z[:, ranges > MIN_ACTIVE_RANGE * ranges.max()])
        columns += 1e-10 * rng.standard_normal(columns.shape)  # breaks ties
        estimate_information = estimate_mutual_information
    information = [[estimate_information(column, factor) for factor in factors.T] for column in columns.T]
    entropies = np.array([mutual_info_score(factor, factor) for factor in factors.T])
    return np.reshape(information, (-1, len(entropies))) / entropies.clip(1e-12)


def count_uninformative_units(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> int:
    """Return the number of active units that have almost no information about any factor."""
    return int((compute_normalized_information(z, factors, seed).sum(1) < MIN_UNIT_INFORMATION).sum())


def _compute_dominance(matrix: np.ndarray) -> float:
    """Return the mean of each row's maximum over its sum, rescaled from uniform (0) to one non-zero entry (1).

    A row of zeros counts as uniform. The result is NaN with no row, or with fewer than two columns.
    """
    if not len(matrix) or matrix.shape[1] < 2:
        return np.nan
    uniform_ratio, matrix = 1 / matrix.shape[1], matrix + 1e-12
    return float(((matrix.max(1) / matrix.sum(1)).mean() - uniform_ratio) / (1 - uniform_ratio))


def compute_info_m(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """Return modularity: 1 if each active unit is informative about only one factor."""
    return _compute_dominance(compute_normalized_information(z, factors, seed))


def compute_info_c(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """Return compactness: 1 if only one active unit is informative about each factor."""
    return _compute_dominance(compute_normalized_information(z, factors, seed).T)


def compute_info_e(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """Return explicitness: the mean fraction of a factor's log loss that a logistic regression removes, in sample."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.preprocessing import OneHotEncoder

    z, factors = _sample_rows(z, factors, np.random.default_rng(seed))
    levels = _find_discrete_levels(z)
    inputs = _standardize_units(z) if levels is None else OneHotEncoder().fit_transform(levels)
    fractions = []
    for factor in factors.T:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # max_iter as in the reference
            classifier = LogisticRegression(alpha=0, class_weight="balanced", max_iter=100).fit(inputs, factor)
        fractions.append(1 - log_loss(factor, classifier.predict_proba(inputs)) / np.log(len(classifier.classes_)))
    return float(np.mean(fractions))
