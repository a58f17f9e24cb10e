"""Generalization: fit a simple model on a few labeled training rows, and predict the test rows.

The codes `train` and `test` are flattened to [N, units * D]. Each readout is fitted on real-valued `targets` and
class `labels`, with one column per factor, and returns its predictions of both for `test`.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vecstudy.metrics import logistic
from vecstudy.metrics.protocol import EvaluationConfig
from vecstudy.metrics.unit_probes import split_blocks

PAPER_ALPHAS = np.array([0, 0.01, 0.1, 1, 10])
PAPER_C_RANGE = (1e4, 1e-4)
# These grids apply to codes scaled to a total variance of 1, which makes the scores scale-invariant.
RELATIVE_ALPHAS = np.array([0, *np.logspace(-8, 4, 25)])
RELATIVE_C_RANGE = (1e7, 1e-2)
SPLINE_COUNT, SPLINE_DEGREE = 8, 3
Predictions = tuple[np.ndarray, np.ndarray]
Readout = Callable[[Tensor, np.ndarray, np.ndarray, Tensor, EvaluationConfig], Predictions]


def compute_principal_axes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean [d], principal axes [d, rank] and sums of squares [rank] of `x`, omitting rounding noise."""
    mean = x.mean(0)
    centered = x - mean
    is_wide = x.shape[1] > len(x)
    eigenvalues, eigenvectors = torch.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    is_significant = eigenvalues > 1e-12 * eigenvalues[-1]
    eigenvalues, eigenvectors = eigenvalues[is_significant], eigenvectors[:, is_significant]
    return mean, centered.T @ eigenvectors / eigenvalues.sqrt() if is_wide else eigenvectors, eigenvalues


def fit_ridge_cv(x: Tensor, y: Tensor, alpha_values: np.ndarray, fold_count: int) -> tuple[Tensor, Tensor]:
    """Return weights [d, K] and intercepts [K] that predict `y` [n, K] from `x` [n, d].

    Each factor's penalty is selected from `alpha_values` by R2 on the first `fold_count` of five folds.
    """
    alphas = x.new_tensor(alpha_values)[:, None, None]

    def fit_all_alphas(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        mean, axes, eigenvalues = compute_principal_axes(x)
        weights = axes @ (axes.T @ ((x - mean).T @ y) / (eigenvalues[:, None] + alphas))  # [alphas, d, K]
        return weights, (y.mean(0) - mean @ weights)[:, None]

    unexplained_variance = x.new_zeros(len(alphas), y.shape[1])
    for held_out_indices in torch.arange(len(x), device=x.device).tensor_split(5)[:fold_count]:
        is_fit_row = torch.ones_like(x[:, 0], dtype=torch.bool).index_fill_(0, held_out_indices, False)
        weights, intercepts = fit_all_alphas(x[is_fit_row], y[is_fit_row])
        unexplained_variance += (x[held_out_indices] @ weights + intercepts - y[held_out_indices]).square().mean(1) / (
            y[held_out_indices].var(0, correction=0) + 1e-12
        )
    best_alpha_indices, k = unexplained_variance.argmin(0), torch.arange(y.shape[1])
    weights, intercepts = fit_all_alphas(x, y)
    return weights[best_alpha_indices, :, k].T, intercepts[best_alpha_indices, 0, k]


def predict_linear(
    train: Tensor,
    targets: np.ndarray,
    labels: np.ndarray,
    test: Tensor,
    protocol: EvaluationConfig,
    paper_grid: bool = False,
) -> Predictions:
    """Predict with the paper's readouts: ridge and logistic regression.

    The penalties are relative to the variance of `train`, or with `paper_grid` the paper's absolute values.
    """
    x = train.double()
    scale = 1.0 if paper_grid else float(x.var(0).sum().sqrt()) or 1.0
    alphas, c_range = (PAPER_ALPHAS, PAPER_C_RANGE) if paper_grid else (RELATIVE_ALPHAS, RELATIVE_C_RANGE)
    c_values = np.geomspace(*c_range, protocol.penalty_count)
    x = x / scale
    slopes, intercepts = fit_ridge_cv(x, torch.from_numpy(targets).double(), alphas, protocol.fold_count)
    mean, axes, _ = compute_principal_axes(x)
    rotated = torch.nn.functional.pad((x - mean) @ axes, (0, 1), value=1.0)
    class_values, weights, offsets = [], [slopes], [intercepts]
    for column in torch.from_numpy(labels).long().T:
        unique_labels, class_indices = column.unique(return_inverse=True)
        w = logistic.fit_logistic_cv(rotated, class_indices, c_values, protocol)[0]
        class_values.append(unique_labels)
        weights.append(axes @ w[:, :-1].T)
        offsets.append(w[:, -1] - mean @ weights[-1])
    weight, offset = torch.cat(weights, 1) / scale, torch.cat(offsets)

    def predict_block(block: Tensor) -> Tensor:
        regression_outputs, *logits = torch.addmm(offset, block.double(), weight).split(
            [w.shape[1] for w in weights], 1
        )
        predicted_labels = [
            unique_labels[factor_logits.argmax(1, keepdim=True)]
            for unique_labels, factor_logits in zip(class_values, logits, strict=True)
        ]
        return torch.cat([regression_outputs, *predicted_labels], 1).float()

    predictions = torch.cat(
        [predict_block(batch) for block in split_blocks(test) for batch in block.split(20_000)]
    ).numpy()
    return predictions[:, : targets.shape[1]], predictions[:, targets.shape[1] :]


def predict_splines(
    train: Tensor, targets: np.ndarray, labels: np.ndarray, test: Tensor, protocol: EvaluationConfig
) -> Predictions:
    """Apply `predict_linear` after expanding each code dimension separately in `SPLINE_COUNT` cubic B-splines.

    The knots are at quantiles of `train`, so the basis is independent of the labels and of `test`.
    """
    from sklearn.preprocessing import SplineTransformer

    basis = SplineTransformer(n_knots=SPLINE_COUNT - SPLINE_DEGREE + 1, degree=SPLINE_DEGREE, knots="quantile")
    basis.fit(train.double().numpy())
    train, test = (torch.from_numpy(basis.transform(codes.double().numpy())) for codes in (train, test))
    return predict_linear(train, targets, labels, test, protocol)


def predict_extra_trees(
    train: Tensor, targets: np.ndarray, labels: np.ndarray, test: Tensor, protocol: EvaluationConfig
) -> Predictions:
    """Predict with extremely randomized trees, which can recover a factor that a scalar encodes nonlinearly.

    Only the first `protocol.sample_count // 2` rows of `test` are predicted.
    """
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    x, x_test = train.numpy(), test[: protocol.sample_count // 2].numpy()
    estimator_options = {"n_estimators": protocol.tree_count, "max_features": min(x.shape[1], 20), "random_state": 0}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # raised for a high class count
        predicted_targets, predicted_labels = (
            np.array([estimator_class(**estimator_options).fit(x, column).predict(x_test) for column in columns])
            .reshape(-1, len(x_test))
            .T
            for estimator_class, columns in ((ExtraTreesRegressor, targets.T), (ExtraTreesClassifier, labels.T))
        )
    return predicted_targets, predicted_labels
