"""The effects of one setting, as a DataFrame with a row for each comparison and score."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from vecstudy.comparison import (
    _annotate_effect,
    classify_effect,
    compute_paired_means,
    estimate_contrast,
    estimate_difference,
)
from vecstudy.metrics import intervals
from vecstudy.metrics.intervals import Effect
from vecstudy.metrics.protocol import LABELS
from vecstudy.spec import is_custom_family
from vecstudy.store.dataframe import BASELINE_NAMES, filter_runs

NUMERIC_COLUMNS = ("baseline_mean", "mean", "difference", "low", "high", "splits")


def estimate_effects(
    runs: pd.DataFrame,
    setting: str,
    baseline: object,
    scores: Sequence[str],
    by: Sequence[str] = ("model",),
    across_datasets: bool = False,
) -> pd.DataFrame:
    """Compare each other value of the column `setting` with `baseline`, on the splits that both have.

    Args:
        runs: a DataFrame from `vecstudy.runs`, optionally with additional columns.
        by: the columns to group by, in addition to `profile` and `dataset`.
        across_datasets: do not group by `dataset`, so that runs on different datasets are compared.

    Returns:
        A DataFrame with the group columns, `setting` and `score`; `baseline_mean` and `mean`; their `difference` with
        its 95% interval from `low` to `high`; the number of `splits`; the classification `reading`; the `unlearned`
        factors; and the `Effect` object in `effect`.
    """
    ignored_keys = (setting, "dataset") if across_datasets else (setting,)
    keys = list(dict.fromkeys(key for key in ("profile", "dataset", *by) if key not in ignored_keys))
    rows = []
    for group_values, group in runs.groupby(keys, sort=False):
        baseline_runs = filter_runs(group, **{setting: baseline})
        for value, changed_runs in group[group[setting] != baseline].groupby(setting, sort=False):
            for score in scores if len(baseline_runs) else ():
                effect = estimate_difference(changed_runs, baseline_runs, score)
                mean, baseline_mean = compute_paired_means([(changed_runs, baseline_runs)], score)
                numeric_values = (baseline_mean, mean, effect.value, effect.low, effect.high, effect.split_count)
                rows.append(
                    (*group_values, value, score, *numeric_values, classify_effect(effect), effect.unlearned, effect)
                )
    columns = [*keys, setting, "score", *NUMERIC_COLUMNS, "reading", "unlearned", "effect"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(NUMERIC_COLUMNS, float) | {"splits": int})


def compare_custom_methods(runs: pd.DataFrame, scores: Sequence[str]) -> pd.DataFrame:
    """Return the effects of each custom method, in the column `model`, against each other method, in `baseline`."""
    is_baseline = runs["variant"].isin(BASELINE_NAMES)
    runs = runs.assign(name=runs["model"].where(is_baseline, runs["method"]))
    is_custom = runs["family"].map(is_custom_family)
    effects = pd.concat(
        estimate_effects(runs[is_custom | (runs["name"] == name)], "name", name, scores, by=[]).assign(baseline=name)
        for name in runs["name"].unique()
    )
    effects.insert(3, "baseline", effects.pop("baseline"))
    has_shared_splits = effects.groupby(["name", "baseline"])["splits"].transform("max") > 0
    return effects[has_shared_splits.to_numpy()].rename(columns={"name": "model"}).sort_values("model", kind="stable")


def estimate_mean(runs: pd.DataFrame, score: str) -> Effect:
    return estimate_contrast([(1, runs)], score)


def compare_spreads(a: pd.DataFrame, b: pd.DataFrame, score: str) -> Effect:
    return _annotate_effect(intervals.compare_spreads(a[score], b[score]), [a, b], score)


def estimate_correlation(runs: pd.DataFrame, x: str, y: str) -> Effect:
    """Estimate the correlation of the columns `x` and `y` over the runs of one method.

    With several methods, use the per-method means; more runs then add no data points.
    """
    if runs["method"].nunique() > 1:
        means = runs.groupby("method")[[x, y]].mean()
        effect = replace(intervals.estimate_correlation(means[x], means[y], means.index), get_interval=None)
    else:
        effect = intervals.estimate_correlation(runs[x], runs[y], runs["split_seed"])
    return _annotate_effect(effect, [group for _, group in runs.groupby(["method", "gamma"], dropna=False)], x, y)


def compute_setting_effects(
    runs: pd.DataFrame, setting: str, old_value: object, new_value: object, scores: Sequence[str]
) -> dict[str, Effect]:
    """Return, by model and score, the effect of changing `setting` from `old_value` to `new_value`.

    A model that has no runs with one of the values is omitted.
    """
    effects: dict[str, Effect] = {}
    for model, group in runs.groupby("model", sort=False):
        old_runs, new_runs = (filter_runs(group, **{setting: value}) for value in (old_value, new_value))
        if old_value != new_value and len(old_runs) and len(new_runs):
            effects |= {f"{model}, {LABELS[score]}": estimate_difference(new_runs, old_runs, score) for score in scores}
    return effects
