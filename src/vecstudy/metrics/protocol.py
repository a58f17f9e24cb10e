"""Score names and evaluation settings."""

from dataclasses import dataclass

DISENTANGLEMENT = ("factor_vae", "beta_vae", "dci", "dci_completeness", "dci_informativeness", "mig")
SCORES = (*DISENTANGLEMENT, "r2", "acc")
LABELS = {
    "factor_vae": "FactorVAE score",
    "beta_vae": "β-VAE score",
    "dci": "DCI",
    "mig": "MIG",
    "r2": "R²",
    "acc": "ACC",
    "unit_dci": "whole-unit score",
    "swap": "swap score",
    "dci_completeness": "DCI completeness",
    "dci_informativeness": "DCI informativeness",
    "first_share": "variance in first component",
    "r2_nonlinear": "R², trees",
    "acc_nonlinear": "ACC, trees",
    "r2_spline": "R², splines",
    "acc_spline": "ACC, splines",
    "r2_paper_grid": "R², paper's penalties",
    "acc_paper_grid": "ACC, paper's penalties",
    "factor_vae_rescaled": "FactorVAE, rescaled",
    "beta_vae_rescaled": "β-VAE, rescaled",
    "sap": "SAP",
    "info_m": "InfoM",
    "info_e": "InfoE",
    "info_c": "InfoC",
    "test_error": "pixel error",
}
SCORING = 3  # scoring version. Increment it whenever a score would change: stored weights are then rescored.
MIN_ROWS = 100  # with fewer test rows, the disentanglement scores are undefined


@dataclass(frozen=True)
class EvaluationConfig:
    """The sample sizes and iteration limits of the metrics and readouts."""

    sample_count: int = 10_000  # training examples per disentanglement metric; it is tested on half as many
    round_count: int = 100  # of DCI's gradient boosting
    penalty_count: int = 10  # number of candidate values of the logistic readout's C
    fold_count: int = 5  # number of the five cross-validation folds that are used to select C
    max_iterations: int = 3_000  # maximum for the logistic solver, which stops earlier on convergence
    tree_count: int = 30  # of the nonlinear readout
    swap_count: int = 150  # image pairs per factor in the swap score


FULL = EvaluationConfig()
ONE_FOLD = EvaluationConfig(fold_count=1)
SMOKE = EvaluationConfig(sample_count=100, round_count=2, penalty_count=1, fold_count=1, max_iterations=3, tree_count=1)
# Maps `Spec.protocol` to (config for the final step, config for milestones and large label counts).
PROTOCOLS = {"full": (FULL, ONE_FOLD), "smoke": (SMOKE, SMOKE)}
