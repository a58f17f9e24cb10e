"""Effect tables, and the findings whose conditions are checked against them."""

import numpy as np
import pandas as pd
import pytest

import vecstudy
from vecbook import execution, formatting, tables
from vecbook.effects import estimate_effects
from vecbook.findings import STRICT_VARIABLE, Finding
from vecstudy import StudyError


def test_estimate_effects_matches_compare_and_groups_by_dataset():
    runs = vecstudy.Study("laptop", families=["vct"]).frame("table1")
    effects = estimate_effects(runs, "vector_size", 1, ["r2", "acc"])
    assert list(zip(effects.dataset, effects.score, strict=True)) == [
        (f"{name}-replica", score) for name in ("shapes3d", "mpi3d") for score in ("r2", "acc")
    ]
    mpi3d = runs[runs.dataset == "mpi3d-replica"]
    expected = vecstudy.compare(mpi3d[mpi3d.vector_size == 32], mpi3d[mpi3d.vector_size == 1], ["acc"]).iloc[0]
    actual = effects.iloc[-1][["mean", "baseline_mean", "difference", "low", "high", "splits"]]
    assert list(actual) == pytest.approx(list(expected[["a", "b", "difference", "low", "high", "splits"]]))
    assert list(tables.pivot_effects(effects)) == ["dataset", "model", "R²", "ACC", "splits"]


def test_finding_renders_as_not_applicable_without_baseline():
    effects = estimate_effects(vecstudy.runs([]), "vector_size", 1, ["r2"])
    finding = Finding(
        "A gain", f"{formatting.format_change(effects)} {formatting.format_effect(effects)}", [effects.low > 0], effects
    )
    assert not finding.holds and "does not apply" in finding.format_html() and "undefined" not in finding.format_html()


@pytest.mark.parametrize("condition", [False, [], pd.Series([1, np.nan]) > 0])
def test_finding_raises_on_false_or_empty_condition_in_strict_build(condition, monkeypatch):
    monkeypatch.setenv(STRICT_VARIABLE, "1")
    assert "&lt;b&gt; <strong>text" in Finding("A title", "<b> **text**", [True, np.ones(2, bool)]).format_html()
    with pytest.raises(StudyError, match=r"'A title' is false on the shipped runs.*\[1\]"):
        Finding("A title", "text", [True, condition])


@pytest.mark.parametrize(("values", "expected"), [({}, True), ({"profile": "laptop"}, False)])
def test_execute_notebooks_is_strict_only_with_default_parameters(values, expected, monkeypatch):
    monkeypatch.setattr(execution, "_execute_notebook", lambda *arguments: arguments[-1])
    assert execution.execute_notebooks(["vector_size"], values, yes=False) == {"vector_size": expected}
