"""Means and differences never mix two scoring versions' definitions of a score."""

import numpy as np
import pytest
from conftest import make_smoke_spec

import vecstudy
from vecbook.frames import explode_field, get_factor_scores
from vecstudy.comparison import classify_effect, estimate_difference
from vecstudy.metrics.protocol import SCORES
from vecstudy.store.dataframe import records_to_frame
from vecstudy.store.migrations import pool_scorings, select_one_scoring


def make_record(scoring, vector_size=1, split_seed=0, family="vct"):
    """Return a record whose scores are 0.2 under scoring version 2 and 0.3 under version 3."""
    spec, value = make_smoke_spec(family, vector_size, split_seed=split_seed), scoring / 10
    record = {"key": spec.key, "spec": spec.to_json(), "status": "done", "environment": {}, "seconds": {}}
    record |= {"scoring": scoring, "scores": dict.fromkeys(SCORES, value), "unit_dci": 0.5}
    record |= {"factor_names": ["x"], "r2_per_factor": [value], "curve": [{"step": 0, "r2": value}]}
    if scoring == 3:
        record["paper_grid"] = {"r2": 0.2, "acc": 0.2, "r2_per_factor": [0.2]}
        record["first_unit_ties"] = {"dci": 0.2, "dci_completeness": 0.2}
    return record


def test_pool_scorings_leaves_single_version_unchanged():
    assert pool_scorings(records_to_frame([make_record(3), make_record(3, 2)])).r2.tolist() == [0.3, 0.3]


def test_pool_scorings_uses_version_2_definitions_for_mixed_versions():
    pooled = pool_scorings(records_to_frame([make_record(2), make_record(3, 2)]))
    assert (pooled[["r2", "acc", "dci", "dci_completeness"]] == 0.2).all(axis=None)
    assert get_factor_scores(pooled, "r2").x.tolist() == [0.2, 0.2] and pooled.scoring.tolist() == [2, 2]


def test_pool_scorings_sets_incompatible_version_1_scores_to_nan():
    pooled = pool_scorings(records_to_frame([make_record(1), make_record(2, 2)]))
    assert pooled.r2[0] == 0.1 and np.isnan([pooled.dci[0], pooled.unit_dci[0]]).all()


def test_compare_finds_no_difference_between_scoring_versions():
    a, b = (records_to_frame(make_record(scoring, split_seed=k) for k in range(3)) for scoring in (3, 2))
    assert vecstudy.compare(a, b).difference.tolist() == pytest.approx([0, 0, 0])


def test_curves_keep_one_scoring_version_per_method_and_are_not_comparable_across_versions():
    records = [
        *(make_record(2, 1, k) for k in range(2)),
        *(make_record(3, 2, k) for k in range(3)),
        make_record(3, 1, 2),
    ]
    pooled = pool_scorings(records_to_frame(records))
    for table in (select_one_scoring(pooled), explode_field(pooled, "curve")):
        assert list(zip(table.method, table.r2, strict=True)) == [("VCT", 0.2)] * 2 + [("vec-VCT", 0.3)] * 3
        assert classify_effect(estimate_difference(table[2:], table[:2], "r2")) == "not comparable"


@pytest.mark.slow
def test_retrained_run_matches_shipped_scores_under_earlier_definitions():
    """Uses PCA, which has no training steps that accumulate machine-dependent rounding errors."""
    spec = vecstudy.Design("laptop").grid(family="ae", variant="pixel-pca", vector_size=2).list_labeled_specs()[0][1]
    shipped = vecstudy.runs([spec])
    pooled = pool_scorings(records_to_frame([shipped.record[0], vecstudy.train(spec).record]))
    assert shipped.scoring[0] == 2 and pooled.record[1]["stored"]["scoring"] == 3
    np.testing.assert_allclose(*pooled[list(SCORES)].to_numpy(), atol=0.005)
