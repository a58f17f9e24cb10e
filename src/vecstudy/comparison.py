"""Comparisons between sets of runs. A difference is the mean over the splits that both sets contain."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vecstudy.code_scores import apply_score_functions, list_numeric_columns
from vecstudy.errors import StudyError
from vecstudy.metrics import intervals, verdicts
from vecstudy.metrics.intervals import Effect
from vecstudy.metrics.score_functions import Score, resolve_scores
from vecstudy.store.dataframe import filter_runs, find_varied_settings, get_averaged_factors, get_reconstruction_scores
from vecstudy.store.migrations import get_scoring_version, pool_scorings

HIGHER, LOWER, EQUIVALENT, UNCLEAR, NO_INTERVAL = "higher", "lower", "about the same", "unclear", "no interval"
INCOMPARABLE = "not comparable"


def find_unlearned_factors(runs: pd.DataFrame, score: str) -> tuple[str, ...]:
    """Return the factors in the average of `score` that one configuration's `runs`, on average, do not reconstruct."""
    scores_by_factor: dict[str, list[float]] = {}
    for record in runs["record"]:
        for name, reconstruction_score in get_reconstruction_scores(record).items():
            if name in get_averaged_factors(score, record):
                scores_by_factor.setdefault(name, []).append(reconstruction_score)
    return tuple(
        name for name, values in scores_by_factor.items() if np.mean(values) < verdicts.MIN_RECONSTRUCTION_SCORE
    )


def _annotate_effect(effect: Effect, configurations: Sequence[pd.DataFrame], *scores: str) -> Effect:
    unlearned_factors = (
        name for runs in configurations for score in scores for name in find_unlearned_factors(runs, score)
    )
    return replace(effect, runs=sum(map(len, configurations)), unlearned=tuple(dict.fromkeys(unlearned_factors)))


def estimate_contrast(terms: Sequence[tuple[float, pd.DataFrame]], score: str, baseline: float = 0) -> Effect:
    """Estimate the weighted sum of `score` over `terms`, which are (weight, runs) pairs, minus the constant `baseline`.

    Only the splits that occur in every term are used.
    """
    per_split = sum(weight * runs.groupby("split_seed")[score].mean() for weight, runs in terms)
    configurations = [runs for _, runs in terms]
    effect = _annotate_effect(intervals.estimate_mean(np.asarray(per_split) - baseline), configurations, score)
    return replace(effect, is_comparable=_is_comparable(configurations, score))


def _is_comparable(configurations: Sequence[pd.DataFrame], score: str) -> bool:
    """Return whether all runs have one scoring version and, for `unit_dci`, which depends on D, one vector size."""
    scoring_versions = {get_scoring_version(record) for runs in configurations for record in runs["record"]}
    vector_sizes = {size for runs in configurations for size in runs["vector_size"]} if score == "unit_dci" else ()
    return len(scoring_versions) < 2 and len(vector_sizes) < 2


def estimate_difference(a: pd.DataFrame, b: pd.DataFrame, score: str) -> Effect:
    """Estimate the mean `score` of runs `a` minus that of runs `b`, paired by split."""
    return estimate_contrast([(1, a), (-1, b)], score)


def compute_paired_means(pairs: Iterable[tuple[pd.DataFrame, pd.DataFrame]], score: str) -> tuple[float, float]:
    """Return the mean `score` of the first and of the second sets of `pairs`.

    Each pair has equal weight, and uses the same splits as `estimate_difference`.
    """
    means = []
    for pair in pairs:
        a, b = (runs.groupby("split_seed")[score].mean() for runs in pair)
        means.append(pd.DataFrame({"a": a, "b": b}).dropna().mean())
    a, b = pd.DataFrame(means, columns=["a", "b"]).mean()
    return a, b


def classify_effect(effect: Effect) -> str:
    """Return the label that the interval of `effect` supports, such as "higher" or "unclear"."""
    if not effect.is_comparable:
        return INCOMPARABLE
    verdict = verdicts.get_verdict(effect, "rise")
    if verdict in (verdicts.FAILS, verdicts.INCONCLUSIVE):
        return LOWER if effect.high < 0 else UNCLEAR
    return {verdicts.HOLDS: HIGHER, verdicts.NO_EFFECT: EQUIVALENT, verdicts.UNTESTED: NO_INTERVAL}[verdict]


def compare(a: pd.DataFrame, b: pd.DataFrame, scores: Score | Sequence[Score] = ("dci", "r2", "acc")) -> pd.DataFrame:
    """Compare two configurations, paired by split.

    Args:
        a: The runs of one configuration, as rows of the table that `vecstudy.runs` or `vecstudy.results` returns.
        b: The runs of the baseline configuration, in the same form.
        scores: Numeric columns of both tables, or scores to compute from stored codes or weights, as in `results`.
            Splits on which a score is undefined for `a` or `b` are omitted from its row.

    Returns:
        One row per score, with the means `a` and `b`, their `difference` (a - b), its 95% confidence interval `low`
        to `high`, the number of `splits`, the interval's classification `reading`, and the `unlearned` factors.

    Raises:
        StudyError: If `a` or `b` is not one configuration, they share no split, or a score is unknown.
    """
    if not all(isinstance(runs, pd.DataFrame) and "record" in runs for runs in (a, b)):
        raise StudyError("`compare` takes rows of the table that `vecstudy.runs` or `vecstudy.results` returns.")
    for parameter_name, runs in (("a", a), ("b", b)):
        if varied_settings := find_varied_settings(runs):
            raise StudyError(
                f"The runs `{parameter_name}` differ in {', '.join(varied_settings)}. `a` and `b` must each be one "
                "configuration, whose runs differ only in their seeds."
            )
        if {"key", "origin"} <= set(runs) and runs.groupby("key")["origin"].nunique().max() > 1:
            raise StudyError(
                f"The runs `{parameter_name}` contain a shipped run and its local retraining. Select one `origin`."
            )
    if not (shared_splits := set(a["split_seed"]) & set(b["split_seed"])):
        raise StudyError(f"The two sets, of {len(a)} and {len(b)} runs, share no split_seed, so none can be paired.")
    a, b = filter_runs(a, split_seed=list(shared_splits)), filter_runs(b, split_seed=list(shared_splits))
    rows: dict[str, dict[str, object]] = {}
    functions = resolve_scores(scores, [name for name in list_numeric_columns(a) if name in list_numeric_columns(b)])
    stale_columns = [name for name, function in functions.items() if function and (name in a) != (name in b)]
    pooled_runs = apply_score_functions(pool_scorings(pd.concat([a, b]).drop(columns=stale_columns)), functions)
    a, b = pooled_runs.iloc[: len(a)], pooled_runs.iloc[len(a) :]
    for score in functions:
        effect = estimate_difference(a, b, score)
        mean_a, mean_b = compute_paired_means([(a, b)], score)
        rows[score] = {"a": mean_a, "b": mean_b, "difference": effect.value}
        rows[score] |= {
            "low": effect.low,
            "high": effect.high,
            "splits": effect.split_count,
            "reading": classify_effect(effect),
        }
        rows[score]["unlearned"] = ", ".join(effect.unlearned)
    return pd.DataFrame.from_dict(rows, orient="index")
