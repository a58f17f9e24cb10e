"""Table 2(b) follows `vector_size`."""

import pytest
from conftest import make_smoke_spec

import vecstudy
from vecbook import widening
from vecstudy.code_scores import load_code_sample
from vecstudy.metrics.scoring import Scorer
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import CODES_SUFFIX
from vecstudy.sweep.specs import make_spec


def test_score_widened_runs_scores_the_stored_codes_at_the_requested_size_once(monkeypatch):
    runs, sizes, score_all = vecstudy.runs([make_smoke_spec()]), [], Scorer.score_all

    def record_size(scorer, train, test, config):
        sizes.append(test.codes.shape[2])
        return score_all(scorer, train, test, config)

    monkeypatch.setattr(Scorer, "score_all", record_size)
    for _ in range(2):
        scores = widening.score_widened_runs(runs, 5).set_index("entry")
    assert sizes == [1, 5, 5] and list(scores.index) == ["as learned", "repeated", "embedded"]
    assert scores.r2["as learned"] == pytest.approx(runs.r2[0], abs=1e-3)
    assert scores.r2["repeated"] == pytest.approx(runs.r2[0], abs=1e-3)  # a linear readout gains nothing from copies


def test_score_widened_runs_uses_recorded_scores_only_at_their_size():
    runs = vecstudy.runs([make_spec("laptop", "beta-tcvae", split_seed=1)])  # shipped without codes or weights
    scores = widening.score_widened_runs(runs, 32).set_index("entry")
    assert scores.dci["embedded"] == runs.record[0]["lifted"]["embedded"]["dci"]
    assert scores.dci["as learned"] == runs.dci[0]
    assert widening.score_widened_runs(runs, 8).empty


def test_load_code_sample_recomputes_missing_codes_from_the_weights():
    run = vecstudy.train(make_smoke_spec())
    expected = load_code_sample(run.record)
    Store().get_path(run.spec, CODES_SUFFIX).unlink()
    actual = load_code_sample(run.record)
    assert actual.codes == pytest.approx(expected.codes, abs=1e-5) and (actual.factors == expected.factors).all()
