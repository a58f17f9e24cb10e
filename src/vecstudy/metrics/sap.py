"""Separated attribute predictability (SAP), in disentanglement_lib's form for discrete factors."""

import numpy as np

from vecstudy.metrics.duplicates import partition_rows

SAMPLE_COUNT = 15_000  # two thirds are for fitting


def compute_sap(z: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """Return the mean gap between the test accuracies of each factor's two best units of `z` [N, units]."""
    from sklearn.svm import LinearSVC

    row_indices = np.random.default_rng(seed).permutation(len(z))[:SAMPLE_COUNT]
    row_order, fit_count = partition_rows(z[row_indices], factors[row_indices], len(row_indices) * 2 // 3)
    fit_indices, test_indices = np.split(row_indices[row_order], [fit_count])

    def compute_accuracy(unit: np.ndarray, factor: np.ndarray) -> float:
        classifier = LinearSVC(C=0.01, class_weight="balanced").fit(unit[fit_indices, None], factor[fit_indices])
        return float(np.mean(classifier.predict(unit[test_indices, None]) == factor[test_indices]))

    if (factors[fit_indices] == factors[fit_indices[0]]).all(0).any():
        return np.nan
    accuracy = np.sort([[compute_accuracy(unit, factor) for unit in z.T] for factor in factors.T], axis=1)
    return float(np.mean(accuracy[:, -1] - accuracy[:, -2]))
