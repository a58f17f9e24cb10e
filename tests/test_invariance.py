"""Scores must not depend on the order of units, the scale of a code, or copies of a row."""

import numpy as np
import pytest
from conftest import make_synthetic_codes

from vecstudy import StudyError, evaluate

DCI_SCORES = ["dci", "dci_completeness", "dci_informativeness"]


def make_repeated_noise(row_count=300, copy_count=10):
    rng = np.random.default_rng(0)
    codes, factors = rng.normal(size=(row_count, 6)), rng.integers(5, size=(row_count, 3))
    return np.tile(codes, (copy_count, 1)), np.tile(factors, (copy_count, 1))


def test_evaluate_splits_importance_equally_between_duplicate_units():
    factors = np.random.default_rng(0).integers(4, size=(1200, 3))
    result = evaluate(np.hstack([factors, factors]) * 1.0, factors, scores=DCI_SCORES)
    np.testing.assert_allclose(result["importance"], np.vstack([np.eye(3)] * 2) / 2, atol=0.01)
    assert result["dci_completeness"] == pytest.approx(1 - np.log(2) / np.log(6), abs=0.01)


def test_dci_is_independent_of_unit_order_when_units_tie():
    rng = np.random.default_rng(0)
    factors = rng.integers(2, size=(1200, 2))
    codes = np.stack([factors[:, 0], factors[:, 0] + 0.4 * factors[:, 1]], 1) + rng.normal(0, 0.02, (1200, 2))
    forward, backward = (evaluate(ordered, factors, scores=DCI_SCORES)["dci"] for ordered in (codes, codes[:, ::-1]))
    assert forward == pytest.approx(backward, abs=0.01)


def test_readout_scores_are_independent_of_code_scale():
    rng = np.random.default_rng(0)
    factors = rng.integers(8, size=(2000, 2))
    codes = (factors @ rng.normal(0, 0.01, (2, 480)) + rng.normal(0, 0.3, (2000, 480))).reshape(-1, 15, 32)
    unscaled, scaled = (evaluate(scale * codes, factors, scores=["r2", "acc"]) for scale in (1, 100))
    assert unscaled["r2"] > 0.5
    assert (scaled["r2"], scaled["acc"]) == pytest.approx((unscaled["r2"], unscaled["acc"]), abs=0.005)


def test_evaluate_gives_full_accuracy_for_ideal_factor_with_40_classes():
    factors = np.random.default_rng(0).integers((40, 4), size=(2000, 2))
    assert evaluate(factors / factors.max(0), factors, scores=["acc"])["acc_per_factor"] == pytest.approx(
        [1, 1], abs=0.01
    )


def test_evaluate_scores_repeated_noise_at_chance_level():
    result = evaluate(*make_repeated_noise())
    assert (result["dci_informativeness"], result["acc"]) == pytest.approx((0.2, 0.2), abs=0.07)
    assert result["unit_dci"] < 0.05 and result["r2"] < 0.02
    assert "300 of the 3,000 rows are distinct" in result["notices"][0]


def test_evaluate_scores_duplicated_grid_of_noise_at_chance_level():
    factors = np.indices((8, 8, 8)).reshape(3, -1).T
    codes = np.random.default_rng(0).normal(size=(len(factors), 6))
    result = evaluate(np.tile(codes, (2, 1)), np.tile(factors, (2, 1)), labels=100, scores=DCI_SCORES)
    assert result["dci_informativeness"] == pytest.approx(1 / 8, abs=0.05)


def test_evaluate_excludes_and_counts_test_rows_that_duplicate_train_rows():
    codes, factors = make_synthetic_codes(900)
    row_indices = np.r_[:900, :200]
    is_train = np.arange(1100) < 600
    with_copies = evaluate(codes[row_indices], factors[row_indices], split=is_train, scores=["r2", "dci"])
    assert "200 test rows equal a training row" in with_copies["notices"][1]
    assert with_copies["dci"] == evaluate(codes, factors, split=is_train[:900], scores=["dci"])["dci"]


def test_evaluate_rejects_split_whose_test_rows_all_duplicate_train_rows():
    with pytest.raises(StudyError, match="600 of the 600 test rows are copies"):
        evaluate(*make_repeated_noise(600, 2), split=np.arange(1200) < 600)


def test_evaluate_keeps_repeated_rows_of_ideal_code():
    factors = np.random.default_rng(0).integers((4, 3, 5), size=(1500, 3))
    result = evaluate(factors * 1.0, factors)
    assert (result["acc"], result["dci_informativeness"], result["labels"], result["notices"]) == (1, 1, 500, [])


@pytest.mark.parametrize("has_split", [True, False])
def test_evaluate_does_not_restrict_test_rows_to_errors_of_discrete_code(has_split):
    rng = np.random.default_rng(0)
    factors = rng.integers(5, size=(6000, 3))
    codes = np.where(rng.random((6000, 1)) < 0.02, 4 * rng.random(factors.shape), factors)
    result = evaluate(codes, factors, split=np.arange(6000) < 3000 if has_split else None, scores=["r2", *DCI_SCORES])
    assert min(result["r2"], result["dci_informativeness"]) > 0.9 and not result["notices"]


def test_evaluate_samples_frequent_and_rare_test_rows_with_equal_probability():
    rng = np.random.default_rng(0)
    factors = rng.integers(5, size=(6000, 3))
    codes = np.where(rng.random((6000, 1)) < 0.02, 4 * rng.random(factors.shape), factors) @ rng.normal(size=(3, 3))
    result = evaluate(codes, factors, scores=["r2"])
    assert result["r2"] > 0.9 and "rows are distinct" in result["notices"][0]
