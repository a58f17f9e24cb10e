"""The verdict rule, on synthetic data for each type of effect."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from vecbook import formatting, tables, verdict_table
from vecbook.claims import Claim
from vecbook.effects import estimate_correlation, estimate_effects
from vecstudy import StudyError, compare, results
from vecstudy.comparison import estimate_difference
from vecstudy.metrics import intervals
from vecstudy.metrics.verdicts import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NO_EFFECT,
    PARTLY,
    UNTESTED,
    combine_verdicts,
    get_verdict,
)
from vecstudy.sweep import notebook_cells


def make_synthetic_runs(mean, noise=0.003, splits=6, seeds=1, orientation=0.8, seed=0):
    """Return the runs of one configuration, with a large split effect that is equal for all configurations."""
    split_seeds = np.repeat(range(splits), seeds)
    values = mean + 0.2 * np.sin(split_seeds) + noise * np.random.default_rng(seed).normal(size=len(split_seeds))
    record = {
        "scoring": 3,
        "spec": {},
        "factor_names": ["hue", "shape", "scale", "orientation"],
        "regressed": ["scale", "orientation"],
        "reconstruction": {"per_factor": [0.9, 0.9, 0.9, orientation]},
    }
    return pd.DataFrame({"split_seed": split_seeds, "record": [record] * len(split_seeds)}).assign(
        r2=values, acc=values, dci=values
    )


@pytest.mark.parametrize(
    ("true_difference", "noise", "expected"),
    [
        (0.2, 0.003, {"rise": HOLDS, "fall": FAILS, "no change": FAILS, "no rise": FAILS}),
        (-0.2, 0.003, {"rise": FAILS, "fall": HOLDS, "no change": FAILS, "no rise": HOLDS}),
        (0.0, 0.003, {"rise": NO_EFFECT, "fall": NO_EFFECT, "no change": HOLDS, "no rise": HOLDS}),
        (0.03, 0.003, {"rise": NO_EFFECT, "fall": NO_EFFECT, "no change": HOLDS, "no rise": HOLDS}),
        (0.0, 0.5, dict.fromkeys(["rise", "fall", "no change", "no rise"], INCONCLUSIVE)),
    ],
)
def test_get_verdict_classifies_each_effect_type(true_difference, noise, expected):
    effect = estimate_difference(
        make_synthetic_runs(0.5 + true_difference, noise, seed=1), make_synthetic_runs(0.5, noise), "r2"
    )
    assert {direction: get_verdict(effect, direction) for direction in expected} == expected


@pytest.mark.parametrize(("splits", "seeds"), [(15, 1), (3, 5)])
def test_compare_returns_paired_t_interval_over_splits(splits, seeds):
    a, b = make_synthetic_runs(0.6, 0.05, splits, seeds, seed=1), make_synthetic_runs(0.5, 0.05, splits, seeds)
    expected = stats.ttest_rel(*(runs.groupby("split_seed").r2.mean() for runs in (a, b))).confidence_interval()
    assert tuple(compare(a, b).loc["r2", ["low", "high", "splits"]]) == pytest.approx((*expected, splits))
    a.loc[a.split_seed == 0, "r2"] = np.nan
    assert compare(a, b).loc["r2", "splits"] == splits - 1


def test_compare_rejects_runs_without_common_split():
    with pytest.raises(StudyError, match="share no split_seed"):
        compare(make_synthetic_runs(0.6)[:3], make_synthetic_runs(0.5)[3:])


def test_compare_rejects_multiple_configurations_and_names_differing_settings():
    runs = results("desktop").query("family == 'vct'")
    with pytest.raises(StudyError, match=r"`a` differ in dataset, .*split"):
        compare(runs[runs.vector_size == 32], runs[runs.vector_size == 1])


def estimate_vector_size_effects(scalar_runs, vector_runs, *scores):
    runs = pd.concat([scalar_runs.assign(vector_size=1), vector_runs.assign(vector_size=32)], ignore_index=True)
    return estimate_effects(runs.assign(profile="smoke", dataset="squares", model="SAE"), "vector_size", 1, scores)


def test_estimate_difference_has_no_interval_for_one_split():
    effect = estimate_difference(
        make_synthetic_runs(0.71, splits=1, seeds=5), make_synthetic_runs(0.22, splits=1, seeds=5), "r2"
    )
    assert get_verdict(effect, "rise") == UNTESTED and str(effect) == "+0.49 (no interval)"


def test_unlearned_factor_keeps_verdict_and_is_reported_for_affected_scores():
    a, b = make_synthetic_runs(0.9), make_synthetic_runs(0.1, orientation=0.05)
    effects = {score: estimate_difference(a, b, score) for score in ("r2", "dci", "acc")}
    assert {get_verdict(effect, "rise") for effect in effects.values()} == {HOLDS}
    assert compare(a, b).unlearned.to_dict() == {"r2": "orientation", "dci": "orientation", "acc": ""}
    assert "miss orientation" in Claim("A claim.", "rise", effects).reason
    [row] = tables.pivot_effects(estimate_vector_size_effects(b, a, "r2", "acc")).to_dict("records")
    assert row["R²"].endswith("; orientation not learned") and "not learned" not in row["ACC"]


def test_compare_requires_equal_vector_size_for_unit_scores():
    a, b = (make_synthetic_runs(mean).assign(unit_dci=lambda runs: runs.r2, vector_size=32) for mean in (0.9, 0.1))
    assert compare(a, b, "unit_dci").reading.item() == "higher"
    assert compare(a, b.assign(vector_size=1), "unit_dci").reading.item() == "not comparable"


def test_estimate_correlation_uses_one_point_per_method():
    dci, acc = np.array([[0.1, 0.3, 0.5, 0.7], [0.2, 0.5, 0.4, 0.7]])
    runs = pd.concat(
        make_synthetic_runs(0, splits=20).assign(method=index, gamma=1, dci=x, acc=y)
        for index, (x, y) in enumerate(zip(dci, acc, strict=True))
    )
    effect = estimate_correlation(runs, "dci", "acc")
    assert (effect.low, effect.high) == pytest.approx(stats.pearsonr(dci, acc).confidence_interval(), abs=1e-3)
    assert "no feasible number of splits" in Claim("A claim.", "rise", {"r": effect}).reason


@pytest.mark.parametrize("sample_sizes", [(5, 5), (15, 8)])
def test_compare_spreads_excludes_zero_when_brown_forsythe_rejects(sample_sizes):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(100):
        a, b = 4 * rng.normal(size=sample_sizes[0]), rng.normal(size=sample_sizes[1])
        effect, is_rejected = intervals.compare_spreads(a, b), stats.levene(a, b, center="median").pvalue < 0.05
        assert (effect.low > 0 or effect.high < 0) == is_rejected
        outcomes.add(is_rejected)
    assert outcomes == {True, False}


def test_compare_spreads_is_inconclusive_for_single_outlier():
    low_variance_scores = np.array([0.50, 0.51, 0.52, 0.49, 0.48])
    assert (
        get_verdict(intervals.compare_spreads([*low_variance_scores[:4], 5.0], low_variance_scores), "fall")
        == INCONCLUSIVE
    )


def test_inconclusive_claim_reports_required_split_count():
    noise = np.array([-1, 0, 1]) * 0.2
    expected = next(n for n in range(3, 100) if stats.t.ppf(0.975, n - 1) * 0.2 / np.sqrt(n) < 0.1)
    assert f"about {expected} splits" in Claim("A claim.", "rise", {"R²": intervals.estimate_mean(0.1 + noise)}).reason
    reason = Claim("A claim.", "rise", {"R²": intervals.estimate_mean(0.03 + 2 * noise)}).reason
    assert "+0.03 [" in reason and "no feasible number of splits" in reason


def test_format_change_averages_over_common_splits():
    changed, baseline = make_synthetic_runs(0.6, noise=0, splits=3), make_synthetic_runs(0.5, noise=0)
    assert (
        formatting.format_change(effects := estimate_vector_size_effects(baseline, changed, "r2"))
        == "from 0.62 to 0.72"
    )
    assert estimate_difference(changed, baseline, "r2").value == pytest.approx(0.1)
    assert formatting.format_change(effects[:0]) == "from undefined to undefined"


def test_effect_str_adds_digits_when_bound_is_near_zero():
    assert str(intervals.Effect(-0.12, -0.238, -0.002)) == "−0.120 [−0.238, −0.002]"
    assert str(intervals.Effect(-0.12, -0.22, -0.02)) == "−0.12 [−0.22, −0.02]"


def test_estimate_correlation_accounts_for_shared_split_effect():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    effect = intervals.estimate_correlation(x, x + y, np.arange(30))
    assert (effect.low, effect.high) == pytest.approx(stats.pearsonr(x, x + y).confidence_interval(), abs=1e-3)
    split_seeds = np.arange(30) % 3
    assert np.corrcoef(x + 9 * split_seeds, y + 9 * split_seeds)[0, 1] > 0.9
    assert (
        get_verdict(intervals.estimate_correlation(x + 9 * split_seeds, y + 9 * split_seeds, split_seeds), "rise")
        == INCONCLUSIVE
    )


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([HOLDS, HOLDS], HOLDS),
        ([HOLDS, INCONCLUSIVE], INCONCLUSIVE),
        ([HOLDS, NO_EFFECT], PARTLY),
        ([HOLDS, INCONCLUSIVE, FAILS], FAILS),
        ([HOLDS, UNTESTED], UNTESTED),
        ([UNTESTED, FAILS], FAILS),
        ([], UNTESTED),
    ],
)
def test_combine_verdicts_returns_overall_verdict(parts, expected):
    assert combine_verdicts(parts) == expected


@pytest.mark.parametrize("run_count", [3, 5, 15])
def test_simulated_verdicts_have_high_power_and_low_false_positive_rate(run_count):
    simulation = notebook_cells.execute_cells("power", {}, ["simulation"])
    for name, (estimate, direction, (true_effect, boundary_effect, opposite_effect), options) in simulation[
        "TESTS"
    ].items():

        def compute_rate(outcome, truth, estimate=estimate, direction=direction, options=options):
            return simulation["compute_verdict_rate"](outcome, estimate, direction, truth, run_count, **options)

        if (
            run_count == 3 and estimate is simulation["simulate_correlation"] and not options
        ):  # zero power, so no verdict
            assert compute_rate(UNTESTED, true_effect) == compute_rate(UNTESTED, opposite_effect) == 1
        elif run_count < 15 and estimate is simulation["simulate_spread"]:  # an outlier-robust test needs more runs
            assert (
                compute_rate(HOLDS, boundary_effect) <= 0.05
                and max(compute_rate(FAILS, true_effect), compute_rate(HOLDS, opposite_effect)) == 0
            )
        else:
            assert (
                min(compute_rate(HOLDS, true_effect), compute_rate(FAILS, opposite_effect)) > 0.75
                and compute_rate(HOLDS, boundary_effect) <= 0.05
            ), name


def test_claim_reason_names_least_favorable_estimate_of_all_parts():
    parts = {
        "noisy and large": intervals.estimate_mean([-2, 0.5, 0]),
        "clear and small": intervals.estimate_mean([-0.1, -0.11, -0.12]),
    }
    assert "Least favourable estimate: clear and small" in Claim("A claim.", "fall", parts).reason


def test_draw_intervals_does_not_clip_interval():
    svg = verdict_table._draw_intervals(Claim("A claim.", "rise", {"R²": intervals.estimate_mean([0.5, 0.9, 1.3])}))
    low, high = map(float, re.search(r'<path d="M([\d.]+) [\d.]+H([\d.]+)"', svg).groups())
    assert "+1.9<" in svg and (low, high) == pytest.approx(90 + 84 * np.array([-0.094, 1.894]) / 1.9, abs=0.1)
