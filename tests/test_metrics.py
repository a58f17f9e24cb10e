import json
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_synthetic_codes
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV

from vecstudy import evaluate
from vecstudy.datasets.base import MPI3D, SHAPES3D
from vecstudy.metrics import disentanglement, gradient_boosting, interventions, logistic, readouts, scores, unit_probes
from vecstudy.metrics.interventions import compute_reconstruction_score
from vecstudy.metrics.protocol import FULL, SCORES

GOLDEN_DIRECTORY = Path(__file__).parent / "data" / "golden"
CASES = json.loads((GOLDEN_DIRECTORY / "expected.json").read_text())["cases"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_evaluate_matches_disentanglement_lib(name):
    case, data = CASES[name], np.load(GOLDEN_DIRECTORY / CASES[name]["file"])
    result = evaluate(data["codes"], data["factors"])
    # disentanglement_lib samples rows with replacement, so its test rows overlap its training rows.
    # This leakage inflates its informativeness, which is therefore only an upper bound.
    upper_bound = case["dci_informativeness"]
    assert result["dci_informativeness"] <= upper_bound["mean"] + upper_bound["tolerance"]
    for score in set(SCORES[:6]) - {"dci_informativeness"}:
        expected = case["dci_disentanglement" if score == "dci" else score]
        assert result[score] == pytest.approx(expected["mean"], abs=expected["tolerance"]), score

    z = unit_probes.compute_first_components(torch.tensor(np.atleast_3d(data["codes"]), dtype=torch.float64))[0]
    assert disentanglement.compute_mig(z, data["factors"]) == pytest.approx(case["mig_all_rows"], abs=1e-3)
    formula = case["dci_formula"]
    importance = np.array(formula["importance"])
    assert disentanglement.compute_disentanglement(importance) == pytest.approx(formula["disentanglement"], abs=1e-6)
    assert disentanglement.compute_disentanglement(importance.T) == pytest.approx(formula["completeness"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("grid", [SHAPES3D, MPI3D], ids=lambda grid: grid.scene)
@pytest.mark.parametrize("vector_size", [1, 64])
def test_evaluate_scores_ideal_codes_as_one(grid, vector_size):
    rng = np.random.default_rng(0)
    factors = grid.enumerate_factors()[rng.permutation(len(grid))[:5000]]
    codes = (factors / factors.max(0))[..., None] * (
        rng.normal(size=(len(grid.sizes), vector_size)) if vector_size > 1 else 1
    )
    result = evaluate(codes, factors, factor_names=grid.names, regress=grid.regressed)
    assert (result["r2"], result["acc"], result["dci"]) == pytest.approx((1, 1, 1), abs=1e-3)


@pytest.mark.parametrize("row_count", [200, 600])
def test_evaluate_scores_noise_at_chance_level(row_count):
    rng = np.random.default_rng(0)
    codes, factors = rng.normal(size=(row_count, 10)), rng.integers(5, size=(row_count, 3))
    result = evaluate(codes, factors, labels=50, scores=["dci_informativeness", "unit_dci"])
    assert result["dci_informativeness"] == pytest.approx(0.2, abs=0.07) and result["unit_dci"] < 0.05


def test_evaluate_gives_dci_of_one_for_disentangled_factors_with_40_values():
    assert evaluate(*make_synthetic_codes(2500, (40, 40), noise=0.05), scores=["dci"])["dci"] > 0.995


@pytest.mark.parametrize(
    ("encoder", "decoder", "expected_matrix", "expected_score"),
    [
        ([[1, 0], [0, 1]], [[1, 0], [0, 1]], [[1, 0], [0, 1]], 1),
        ([[0, 2], [3, 0]], [[0, 1 / 3], [0.5, 0]], [[0, 1], [1, 0]], 1),
        ([[1, 1], [1, -1]], [[0.5, 0.5], [0.5, -0.5]], [[0.5, 0.5], [0.5, 0.5]], 0),
        ([[1, 0], [0, 1], [1, 1]], [[1, 0, 0], [0, 1, 0]], [[1, 0], [0, 1], [0, 0]], 1),
        ([[1, 0], [0, 1]], [[0, 0], [0, 0]], [[0, 0], [0, 0]], 0),
        ([[1, 0], [0, 1]], [[-1, 0], [0, 1]], [[0, 0], [0, 1]], 1),
    ],
    ids=["identity", "permuted", "rotated", "unused entangled unit", "zero decoder", "inverted sign"],
)
def test_compute_swap_effects_matches_known_matrix_for_linear_models(encoder, decoder, expected_matrix, expected_score):
    """An image has two pixels, one per factor. `encoder` and `decoder` are linear maps."""
    encoder, decoder = torch.tensor(encoder).float(), torch.tensor(decoder).float()
    networks = (lambda x: (x @ encoder.T)[..., None]), (lambda z: z[..., 0] @ decoder.T)
    a, offset = torch.randn(2, 50, 2, generator=torch.Generator().manual_seed(0))
    actual = np.stack(
        [interventions.compute_swap_effects(*networks, a, a + offset * factor) for factor in torch.eye(2)], 1
    )
    np.testing.assert_allclose(actual, expected_matrix, atol=1e-5)
    assert scores.compute_scaled_disentanglement(actual) == pytest.approx(expected_score, abs=1e-3)


@pytest.mark.parametrize("class_count", [2, 5])
def test_fit_gradient_boosting_matches_scikit_learn(class_count):
    """With fewer distinct values than bins, binning is lossless."""
    codes, factors = make_synthetic_codes(900, (class_count, 3, 4), noise=0.8)
    z = (codes @ np.array([[1, 0.4, 0], [0.3, 1, 0.5], [0, 0.2, 1]])).round().astype(np.float32)
    (importance, _), accuracy = gradient_boosting.fit_gradient_boosting(z, factors, 600, 20)
    reference = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(z[:600], factors[:600, 0])
    np.testing.assert_allclose(importance[:, 0], reference.feature_importances_, atol=0.01)
    assert accuracy[0] == pytest.approx(reference.score(z[600:], factors[600:, 0]), abs=0.01)


def make_nonlinear_features(row_count, width, class_count):
    codes, factors = make_synthetic_codes(row_count, (class_count, 4, 4), noise=0.4)
    x = np.tanh(0.3 * (codes - codes.mean(0)) @ np.random.default_rng(1).normal(size=(3, width))) + 3
    return x, factors


@pytest.mark.slow
@pytest.mark.parametrize(("width", "class_count"), [(10, 2), (10, 6), (80, 6)])
def test_fit_logistic_cv_matches_scikit_learn(width, class_count):
    x, factors = make_nonlinear_features(1300, width, class_count)
    x -= x[:300].mean(0)  # centering gives an equivalent problem on which scikit-learn converges faster
    train_features, y = torch.tensor(x[:300]), factors[:300, 0]
    mean, axes, _ = readouts.compute_principal_axes(train_features)
    rotated = torch.nn.functional.pad((torch.tensor(x) - mean) @ axes, (0, 1), value=1.0)
    weights, inverse_regularization = logistic.fit_logistic_cv(
        rotated[:300], torch.tensor(y), np.logspace(-4, 4, 10), FULL
    )

    def fit_reference(c, row_mask=slice(None)):
        return LogisticRegression(alpha=1 / c, solver="newton-cholesky", tol=1e-9).fit(x[:300][row_mask], y[row_mask])

    expected = fit_reference(inverse_regularization).predict_proba(x[300:])
    assert np.abs((rotated[300:] @ weights.T).softmax(1).numpy() - expected).mean() < 1e-3
    folds = logistic.assign_stratified_folds(torch.tensor(y)).numpy()
    validation_accuracy = {
        c: np.mean([fit_reference(c, folds != k).score(x[:300][folds == k], y[folds == k]) for k in range(5)])
        for c in {*np.logspace(-4, 4, 10), inverse_regularization}
    }
    assert validation_accuracy[inverse_regularization] >= max(validation_accuracy.values()) - 0.011


@pytest.mark.parametrize("width", [10, 320])
def test_fit_ridge_cv_matches_scikit_learn(width):
    x, factors = make_nonlinear_features(700, width, 6)
    x += 0.01 * np.random.default_rng(2).normal(size=x.shape)
    weights, intercepts = readouts.fit_ridge_cv(
        torch.tensor(x[:300]), torch.tensor(factors[:300]).double(), readouts.PAPER_ALPHAS, 5
    )
    for k in range(3):
        reference = RidgeCV([1e-9, *readouts.PAPER_ALPHAS[1:]], cv=5).fit(x[:300], factors[:300, k])
        np.testing.assert_allclose(
            x[300:] @ weights[:, k].numpy() + intercepts[k].item(), reference.predict(x[300:]), atol=1e-4
        )


def test_evaluate_detects_factor_in_minor_component_only_with_unit_scores():
    codes, factors = make_synthetic_codes(4000, (4, 4, 4), noise=0.05)
    noise = np.random.default_rng(1).normal(size=codes.shape)
    disentangled = evaluate(np.stack([codes, 0.02 * noise], 2), factors)
    entangled = evaluate(np.stack([codes, 0.02 * np.roll(codes, -1, 1)], 2), factors)
    assert min(disentangled["dci"], entangled["dci"], disentangled["unit_dci"]) > 0.9 and entangled["unit_dci"] < 0.45
    np.testing.assert_allclose(entangled["unit_matrix"], np.eye(3) + np.roll(np.eye(3), 1, 1), atol=0.05)
    assert min(entangled["first_share"]) > 0.99
    assert evaluate(noise, factors)["unit_dci"] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_evaluate_is_invariant_to_permutation_rotation_shift_and_relabeling(seed):
    rng = np.random.default_rng(seed)
    codes, factors = make_synthetic_codes(6000, (4, 3, 5), seed=seed)
    codes = (codes @ (np.eye(3) + 0.2 * rng.normal(size=(3, 3))))[..., None] * [1, 0, 0] + 0.2 * rng.normal(
        size=(6000, 3, 3)
    )
    expected = evaluate(codes, factors)
    row_order = rng.permutation(6000)
    rotations = np.linalg.qr(rng.normal(size=(3, 3, 3)))[0]
    relabeled = np.stack([rng.permutation(column.max() + 1)[column] for column in factors.T], 1)
    transformations = {
        "order of units": (codes[:, ::-1], factors, 0.005, ()),
        "rotation within a unit": (np.einsum("nud,ude->nue", codes, rotations), factors, 0.005, ()),
        "a shift": (codes + 1e6, factors, 0.005, ()),
        "relabelled classes": (codes, relabeled, 0.015, ("r2",)),
        "order of rows": (codes[row_order], factors[row_order], 0.03, ()),  # different rows are sampled
    }
    for name, (transformed_codes, transformed_factors, tolerance, exempt_scores) in transformations.items():
        actual = evaluate(transformed_codes, transformed_factors)
        for score in set(SCORES) - set(exempt_scores):
            assert actual[score] == pytest.approx(expected[score], abs=tolerance), (name, score)
        matrix = np.array(actual["unit_matrix"])[:: -1 if "units" in name else 1]
        np.testing.assert_allclose(matrix, expected["unit_matrix"], atol=2 * tolerance, err_msg=name)


@pytest.mark.parametrize(("gain", "expected"), [(1, 1), (0.5, 0.75), (0, 0), (-1, -3)])
def test_compute_reconstruction_score_is_explained_fraction_of_image_difference(gain, expected):
    """A reconstruction offset common to both images, here 0.3, does not affect the score."""
    a, b = torch.rand(2, 5, 3, 4, 4)
    assert compute_reconstruction_score(lambda x: x, lambda z: gain * z + 0.3, a, b) == pytest.approx(
        expected, abs=1e-5
    )
