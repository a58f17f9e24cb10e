"""The paper's scores for codes that are already validated and split."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from vecstudy.metrics import disentanglement, readouts, unit_probes
from vecstudy.metrics.protocol import DISENTANGLEMENT, MIN_ROWS, EvaluationConfig


@dataclass
class LabeledCodes:
    """Codes [N, units, D], with their factors' class indices [N, K] and regression targets [N, K]."""

    codes: Tensor
    factors: np.ndarray
    targets: np.ndarray  # NaN for a factor with unordered values

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row_indices: Any) -> "LabeledCodes":
        return LabeledCodes(self.codes[row_indices], self.factors[row_indices], self.targets[row_indices])

    @property
    def is_finite(self) -> bool:
        """Whether all codes are finite and small enough that their squares do not overflow float32."""
        return bool((self.codes.abs() < 1e15).all())


def get_undefined_reason(factors: np.ndarray) -> str | None:
    """Return the reason why disentanglement scores are undefined on test rows with `factors`, or None."""
    if len(factors) < MIN_ROWS:
        return f"there are only {len(factors)} test rows, and the metrics need {MIN_ROWS}"
    if (factors == factors[0]).all(0).any():
        return "a factor is constant in the test rows"
    return None


def compute_classifier_scores(
    z: np.ndarray,
    factors: np.ndarray,
    protocol: EvaluationConfig,
    seed: int = 0,
    requested_scores: Collection[str] = DISENTANGLEMENT,
) -> dict[str, float]:
    """Return the scale-dependent scores of `z` [N, units], `factor_vae` and `beta_vae`, if in `requested_scores`."""
    metrics = {
        "factor_vae": disentanglement.compute_factor_vae_score,
        "beta_vae": disentanglement.compute_beta_vae_score,
    }
    selected_names = [name for name in metrics if name in requested_scores]
    return {
        name: metrics[name](z, factors, protocol.sample_count, np.random.default_rng(seed)) for name in selected_names
    }


def compute_disentanglement_scores(
    subset: LabeledCodes, protocol: EvaluationConfig, seed: int = 0, requested_scores: Collection[str] = DISENTANGLEMENT
) -> dict[str, Any]:
    """Return the `requested_scores`, DCI's `importance` [units, K], and each unit's `first_share` and `unit_std`."""
    if get_undefined_reason(subset.factors):
        return dict.fromkeys(DISENTANGLEMENT, np.nan)
    z, variance_fractions = unit_probes.compute_first_components(subset.codes)
    scores: dict[str, Any] = {"first_share": variance_fractions, "unit_std": z.std(0)}
    rng = np.random.default_rng(seed)
    dci_indices, mig_indices = (
        rng.permutation(len(z))[: protocol.sample_count * 3 // 2],
        rng.integers(len(z), size=protocol.sample_count),
    )
    if any(name.startswith("dci") for name in requested_scores):
        scores |= disentanglement.compute_dci(z[dci_indices], subset.factors[dci_indices], protocol.round_count)
    if "mig" in requested_scores:
        scores["mig"] = disentanglement.compute_mig(z[mig_indices], subset.factors[mig_indices])
    return scores | compute_classifier_scores(z, subset.factors, protocol, seed, requested_scores)


def compute_scaled_disentanglement(matrix: np.ndarray) -> float:
    """Return DCI's disentanglement of `matrix`, times its sum if that is below 1: noise gives a sparse matrix."""
    return disentanglement.compute_disentanglement(matrix) * min(1.0, float(matrix.sum()))


def compute_unit_scores(subset: LabeledCodes, protocol: EvaluationConfig, seed: int = 0) -> dict[str, Any]:
    """Return `unit_matrix` [units, K], from all D dimensions of each unit, and its disentanglement `unit_dci`."""
    if get_undefined_reason(subset.factors):
        return {"unit_dci": np.nan}
    matrix = unit_probes.compute_probe_accuracy(
        subset.codes, subset.factors, protocol.sample_count, np.random.default_rng(seed)
    )
    return {"unit_dci": compute_scaled_disentanglement(matrix), "unit_matrix": matrix}


def compute_readout_scores(
    labeled: LabeledCodes,
    test: LabeledCodes,
    train_factors: np.ndarray,
    averaging_masks: np.ndarray,
    protocol: EvaluationConfig,
    readout: readouts.Readout = readouts.predict_linear,
    classify_all_factors: bool = True,
) -> dict[str, Any]:
    """Fit `readout` on `labeled`. Return R2 and ACC on `test`, as means and per factor, and each factor's MSE.

    `averaging_masks` [2, K] selects the factors of the R2 mean and of the ACC mean. R2 is NaN for a factor that is
    text, or constant in `test`. ACC is NaN for a factor with test values that `train_factors` lacks and, unless
    `classify_all_factors` is set, for one outside its mask.
    """
    factor_columns = zip(test.factors.T, train_factors.T, strict=True)
    is_classified = np.array(
        [np.isin(np.unique(test_values), train_values).all() for test_values, train_values in factor_columns]
    ) & (averaging_masks[1] | classify_all_factors)
    inputs = (labeled.codes.flatten(1), np.nan_to_num(labeled.targets), labeled.factors[:, is_classified])
    predicted_targets, predicted_labels = readout(*inputs, test.codes.flatten(1), protocol)
    test = test[: len(predicted_targets)]
    variance, accuracy = test.targets.var(0, dtype=float), np.full(len(is_classified), np.nan)
    accuracy[is_classified] = (predicted_labels == test.factors[:, is_classified]).mean(0)
    mse = np.square(predicted_targets - test.targets).mean(0, dtype=float)
    per_factor_scores = {"r2": 1 - mse / np.where(variance > 0, variance, np.nan), "acc": accuracy}
    means = {}
    for (name, values), mask in zip(per_factor_scores.items(), averaging_masks, strict=True):
        defined_values = values[mask & ~np.isnan(values)]
        means[name] = float(defined_values.mean()) if len(defined_values) else np.nan
    return means | {f"{name}_per_factor": values for name, values in (per_factor_scores | {"mse": mse}).items()}


def make_averaging_masks(factor_names: list[str], regressed: list[str]) -> np.ndarray:
    """Return masks [2, K]: `regressed` for R2 and the other factors for ACC, or all for both if it is empty."""
    is_regressed = np.isin(factor_names, regressed)
    return np.stack([is_regressed, ~is_regressed]) if regressed else np.ones((2, len(factor_names)), bool)
