"""Every claim of every chapter, on synthetic runs that either support or contradict the paper."""

import functools

import numpy as np
import pytest

import vecstudy
from vecbook.claims import Claims
from vecbook.summary import collect_chapters, describe_progress
from vecstudy.metrics.protocol import SCORES
from vecstudy.metrics.verdicts import FAILS, HOLDS, UNTESTED
from vecstudy.store.dataframe import filter_runs, records_to_frame
from vecstudy.sweep import notebook_cells


def shift_readouts(offset):
    return {"r2": offset, "acc": offset}


def shift_scores(offset):
    return shift_readouts(offset) | {"dci": offset}


def get_vector_sign(spec, *families):
    """0 for scalar models, 1 for vector models in `families` (default: all), else -1 to expose a wrong filter."""
    return (spec.vector_size > 1) * (1 if not families or spec.family in families else -1)


def get_split_effect(spec):
    return np.sin(3 * spec.split_seed)


# By chapter and claim prefix: the score offsets of spec s. The effect k is 0.2 to support the claim, else -0.2.
SCENARIOS = {
    "main_comparison": {
        "Each vector model generalises": lambda s, k: shift_readouts(k * get_vector_sign(s)),
        "vec-VCT is best": lambda s, k: shift_scores(k * (get_vector_sign(s, "vct") > 0)),
        "Vectorising costs SAE and VCT": lambda s, k: {"dci": -k * get_vector_sign(s, "sae", "vct")},
        "Vectorising costs β-TCVAE": lambda s, k: {"dci": -k * get_vector_sign(s, "beta-tcvae")},
        "Vectorising improves FactorVAE": lambda s, k: {"dci": k * get_vector_sign(s, "factorvae")},
        "Among vector methods": lambda s, k: (
            {"dci": len(s.family) / 50} | shift_readouts(k * len(s.family) / 10 * get_vector_sign(s))
        ),
    },
    "vector_size": {
        "Generalisation rises": lambda s, k: shift_readouts(k * (s.vector_size == 32)),
        "Generalisation slips": lambda s, k: shift_readouts(k * (s.vector_size == 32)),
        "Disentanglement rises": lambda s, k: {"dci": k * get_vector_sign(s, "factorvae", "vct")},
        "Against the plain AE, a disentangling bias hurts": lambda s, k: {"acc": k * (s.family == "ae")},
        "Against the plain AE, a disentangling bias helps": lambda s, k: {"r2": k * (s.family != "ae")},
    },
    "gamma_correlation": {
        "As γ grows, vec-FactorVAE": lambda s, k: {"dci": -k * (s.gamma == 20) * get_vector_sign(s, "factorvae")},
        "As γ grows, vec-β-TCVAE's dis": lambda s, k: {"dci": k * (s.gamma == 20) * get_vector_sign(s, "beta-tcvae")},
        "As γ grows, R²": lambda s, k: {"r2": (0.2 - k) * (s.gamma == 20)},
        "Across γ": lambda s, k: {"dci": 0.2 * (s.gamma == 20), "acc": k * (s.gamma == 20)},
        "As γ grows, vec-β-TCVAE's spread": lambda s, k: shift_scores(
            0.2 * get_split_effect(s) * (s.gamma == (5 if k > 0 else 20))
        ),
        "Across runs, ACC": lambda s, k: {"dci": 0.2 * get_split_effect(s), "acc": k * get_split_effect(s)},
        "Across runs, R²": lambda s, k: {"dci": 0.2 * get_split_effect(s), "r2": -k * get_split_effect(s)},
    },
    "ideal_representations": {
        "Ideal codes": lambda s, k: shift_scores((0.3 + k) * (s.variant == "exact")),
        "Corrupted": lambda s, k: shift_scores(-k * get_vector_sign(s) * (s.variant != "exact")),
        "Repeating": lambda s, k: {"widened": -k},
    },
}


def make_record(spec, offsets):
    noise = np.random.default_rng(int(spec.key, 16)).normal(0, 0.002, len(SCORES))
    scores = {name: 0.5 + offsets.get(name, 0) + error for name, error in zip(SCORES, noise, strict=True)}
    widened = {name: value + offsets.get("widened", 0) for name, value in scores.items()}
    return {
        "key": spec.key,
        "spec": spec.to_json(),
        "status": "done",
        "scores": scores,
        **{f"{name}_per_factor": [scores.get(name, 0.1)] * 6 for name in ("r2", "acc", "mse")},
        "loss": {"terms": ["loss"], "means": [[1.0]]},
        "lifted": {"repeated": widened, "embedded": widened},
        "curve": [
            scores | {"step": 0},
            scores | offsets.get("early", {}) | {"step": spec.steps // 10},
            scores | {"step": spec.steps},
        ],
        "environment": {},
        "seconds": {},
    }


@pytest.fixture
def compute_verdicts(monkeypatch):
    """Returns a function that computes a chapter's verdicts, by claim text, with the offsets `scenario(spec)`."""

    def compute_verdicts(chapter, scenario, **parameters):
        monkeypatch.setattr(
            vecstudy, "runs", lambda grid: records_to_frame(make_record(spec, scenario(spec)) for spec in grid)
        )
        parameters = {"profile": "smoke", "dataset": "shapes3d-replica", "runs": 5} | parameters
        variables = notebook_cells.execute_cells(chapter, parameters, ["design", "claims"]).values()
        groups = [item for value in variables for item in (value if isinstance(value, list) else [value])]
        return {claim.text: claim.verdict for group in groups if isinstance(group, Claims) for claim in group.claims}

    return compute_verdicts


@pytest.mark.parametrize(
    ("chapter", "prefix"), [(chapter, prefix) for chapter in SCENARIOS for prefix in SCENARIOS[chapter]]
)
def test_claim_holds_for_positive_effect_and_fails_for_negative_effect(chapter, prefix, compute_verdicts):
    for k, expected in ((0.2, HOLDS), (-0.2, FAILS)):
        actual = compute_verdicts(chapter, functools.partial(SCENARIOS[chapter][prefix], k=k))
        assert [verdict for text, verdict in actual.items() if text.startswith(prefix)] == [expected]
        assert all(text.startswith(tuple(SCENARIOS[chapter])) for text in actual), "a claim has no test"


def test_scenarios_cover_every_chapter_with_claims():
    assert {
        name for name in notebook_cells.list_notebooks() if "Claims(" in notebook_cells.get_tagged_code(name, "claims")
    } == set(SCENARIOS)


def test_claim_beyond_size_32_is_untested_when_sizes_omit_32(compute_verdicts):
    actual = compute_verdicts("vector_size", lambda spec: shift_readouts(0.2 * get_vector_sign(spec)), sizes=[1, 64])
    assert actual["Generalisation slips beyond D = 32."] == UNTESTED


def test_collect_chapters_compares_vector_models_with_scalar_models_and_pca(monkeypatch):
    def get_offsets(spec):
        return shift_readouts(0.3 if spec.variant == "pixel-pca" else 0.1 * get_vector_sign(spec))

    monkeypatch.setattr(
        vecstudy, "runs", lambda grid: records_to_frame(make_record(spec, get_offsets(spec)) for spec in grid)
    )
    study = collect_chapters(profile="smoke", runs=3)
    for dataset in ("shapes3d-replica", "mpi3d-replica"):
        for effects, expected in ((study.main_comparison.effects, 0.1), (study.controls.vector_vs_pca_effects, -0.2)):
            rows = filter_runs(effects, dataset=dataset, score="r2")
            assert list(rows.model) == ["β-TCVAE", "FactorVAE", "SAE", "VCT"]
            assert list(rows.difference) == pytest.approx([expected] * 4, abs=0.01)
    assert study.main_comparison.gain_finding.holds and "from 0.50 to 0.60" in study.main_comparison.gain_finding.text
    assert "model-labelled" in study.replica.replica_finding.text


def test_index_findings_do_not_hold_when_vector_models_score_lower(monkeypatch):
    def load_runs(grid):
        offsets = {
            spec: {"dci": 0.2 * get_vector_sign(spec)} | shift_readouts(-0.2 * get_vector_sign(spec)) for spec in grid
        }
        return records_to_frame(
            make_record(spec, shift_readouts(-0.4) if spec.variant == "pixel-pca" else offsets[spec])
            for spec in offsets
        )

    monkeypatch.setattr(vecstudy, "runs", load_runs)
    front_page = notebook_cells.execute_cells("index", {"profile": "smoke", "runs": 3}, ["summary"])
    assert [finding.holds for finding in (front_page["abstract"], *front_page["findings"])] == [False] * 6


def test_gap_effects_are_significant_only_when_gap_changes_during_training(monkeypatch):
    def get_offsets(spec):
        if spec.vector_size == 1:
            return {}
        return {
            "beta-tcvae": {"dci": -0.4, "early": {"dci": 0.4}},  # a negative gap that widens
            "factorvae": {"dci": 0.2, "early": {"dci": 0.3}},  # a negative gap that becomes positive
            "sae": {"dci": -0.1 + 0.4 * get_split_effect(spec), "early": {"dci": 0.3}},  # a negative gap, then noise
            "vct": {"dci": -0.2},
        }.get(spec.family, {})

    monkeypatch.setattr(
        vecstudy, "runs", lambda grid: records_to_frame(make_record(spec, get_offsets(spec)) for spec in grid)
    )
    parameters = {"profile": "smoke", "dataset": "shapes3d-replica", "runs": 5}
    effects = notebook_cells.execute_cells("model_checks", parameters, ["design", "claims"])["gap_effects"]
    significant_effects = filter_runs(effects, reading=["higher", "lower"])
    assert set(significant_effects.score) == {"dci"}
    assert dict(zip(significant_effects.model, significant_effects.difference, strict=True)) == pytest.approx(
        {"β-TCVAE": -0.3, "FactorVAE": 0.4}, abs=0.01
    )


def test_describe_progress_reports_run_count_until_all_desktop_runs_are_shipped(monkeypatch):
    def make_claims(profile):
        return [Claims("table", records_to_frame([make_record(vecstudy.Study(profile).list_specs("table1")[0], {})]))]

    planned_specs = vecstudy.Study("desktop").list_specs()
    monkeypatch.setattr("vecbook.summary.is_shipped", lambda spec: spec != planned_specs[-1])
    assert f"{len(planned_specs) - 1} of the {len(planned_specs)} planned runs" in describe_progress(
        make_claims("desktop")
    )
    assert describe_progress(make_claims("laptop")) == ""
    monkeypatch.setattr("vecbook.summary.is_shipped", lambda spec: True)
    assert describe_progress(make_claims("desktop")) == ""


def test_spline_effects_compare_splines_with_scalar_and_vector_codes(monkeypatch):
    def make_spline_record(spec):
        spline = {"spline": {"r2": 0.8, "acc": 0.6}} if spec.vector_size == 1 else {}
        return make_record(spec, shift_readouts(0.4 * get_vector_sign(spec))) | spline

    monkeypatch.setattr(vecstudy, "runs", lambda grid: records_to_frame(map(make_spline_record, grid)))
    variables = notebook_cells.execute_cells("ideal_representations", {"profile": "smoke"}, ["design", "claims"])
    for name, code, score, expected in (
        ("spline_effects", "splines", "r2", 0.3),
        ("spline_effects", "splines", "acc", 0.1),
        ("remaining_effects", "vector", "r2", 0.1),
    ):
        assert list(filter_runs(variables[name], code=code, score=score).difference) == pytest.approx(
            [expected] * 4, abs=0.01
        )


@pytest.mark.parametrize("has_squared_errors", [True, False])
def test_region_scores_use_region_factors_and_dataset_variance(has_squared_errors, monkeypatch):
    """Scale has a variance of 5.25 in the dataset, and 1.25 in the region. The readout's squared error is 1.25."""

    def make_region_record(spec):
        is_region = spec.split != "random"
        entries = {"acc_per_factor": [1, 1, 1, 0.4, 0.1, 1] if is_region else [1] * 6}
        entries |= {"mse_per_factor": [1.25] * 6} if has_squared_errors else {"r2_per_factor": [0] * 6}
        return {name: value for name, value in make_record(spec, {}).items() if "per_factor" not in name} | entries

    monkeypatch.setattr(vecstudy, "runs", lambda grid: records_to_frame(map(make_region_record, grid)))
    parameters = {"profile": "laptop", "regions": ['shape == "cube" and scale >= 4'], "splits": []}
    [(held_out, reference)] = notebook_cells.execute_cells("composition", parameters, ["design", "claims"])[
        "new_scores"
    ].values()
    assert held_out.groupby("factor").acc.mean().to_dict() == pytest.approx({"scale": 0.4, "shape": 0.1})
    assert held_out[held_out.factor == "scale"].r2.mean() == pytest.approx(1 - 1.25 / 5.25, abs=0.01)
    assert held_out[held_out.factor == "shape"].r2.isna().all() and (reference.acc == 1).all()
    assert set(held_out.method) == {"β-TCVAE", "vec-β-TCVAE", "VCT", "vec-VCT", "PCA of pixels"}


def test_main_claim_is_untested_when_a_family_has_no_runs(monkeypatch):
    def load_runs(grid):
        return records_to_frame(
            make_record(spec, shift_readouts(0.2 * get_vector_sign(spec))) for spec in grid if spec.family != "sae"
        )

    monkeypatch.setattr(vecstudy, "runs", load_runs)
    main_claim = notebook_cells.execute_cells("main_comparison", {"profile": "smoke"}, ["design", "claims"])[
        "verdicts"
    ][0].claims[0]
    assert main_claim.verdict == UNTESTED and main_claim.reason.startswith("6 of 8 parts hold. Too few runs")
