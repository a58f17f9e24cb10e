"""Summarize runs and effects as the book's tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from vecbook import formatting
from vecbook.frames import get_factor_scores
from vecstudy import comparison
from vecstudy.metrics.protocol import LABELS

PAPER_SCORES = ("factor_vae", "beta_vae", "dci", "mig", "r2", "acc")
DAGGER_NOTE = "† marks a score that rests on a factor which the model did not learn."
PAIRED_CAPTION = "Each vector model less its scalar twin, paired by split."


def summarize_scores(
    runs: pd.DataFrame, by: Sequence[str] = ("method",), scores: Sequence[str] = PAPER_SCORES
) -> pd.DataFrame:
    """Return a row per group of `by`, with `scores` as mean ± standard deviation, and the run count."""
    rows = []
    for key, group in runs.groupby(list(by), sort=False):
        failed_count = int((group["status"] == "failed").sum())
        flagged_scores = [
            score for score in scores if comparison.find_unlearned_factors(group, score) and group[score].notna().any()
        ]
        score_cells = {
            LABELS.get(score, score): "†" * (score in flagged_scores) + formatting.format_mean_std(group[score])
            for score in scores
        }
        group_labels = [f"{value:g}" if isinstance(value, float) else value for value in key]
        rows.append(
            dict(zip(by, group_labels, strict=True))
            | score_cells
            | {"runs": f"{len(group)}" + f" ({failed_count} diverged)" * bool(failed_count)}
        )
    return pd.DataFrame(rows)


def summarize_factors(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return a row per method: the mean of `score` ("r2", "acc" or "learned") per factor, after any overall mean."""
    factor_scores = get_factor_scores(runs, score).rename(columns=formatting.format_factor)
    if score != "learned":
        factor_scores.insert(0, f"mean {LABELS[score]}", runs[score], allow_duplicates=True)
    return factor_scores.groupby(runs["method"].to_numpy(), sort=False).mean().rename_axis("").reset_index()


def pivot_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """Pivot the result of `estimate_effects` to a row per comparison and a column per score."""
    keys = list(effects.columns[: effects.columns.get_loc("score")])
    varying_keys = [key for key in keys if key != "profile" and effects[key].nunique() > 1]
    label_columns = [key for key in keys if key in (*varying_keys, "model", "method", "baseline")] or keys[-1:]
    rows = []
    for _, group in effects.groupby(keys, sort=False):
        first_row = group.iloc[0]
        row = {name.replace("_", " "): _format_value(name, first_row[name]) for name in label_columns}
        row |= {LABELS.get(effect.score, effect.score): _format_cell(effect) for effect in group.itertuples()}
        rows.append(row | {"splits": str(group["splits"].max())})
    return pd.DataFrame(rows)


def _format_value(column: str, value: object) -> str:
    if column == "dataset":
        return formatting.format_dataset_name(str(value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _format_cell(row: Any) -> str:
    if row.reading == comparison.INCOMPARABLE:
        return f"undefined; {row.reading}"
    text = str(row.effect).removesuffix(" (no interval)")
    return (
        f"{text}; {formatting.join_with_and(map(formatting.format_factor, row.unlearned))} not learned"
        if row.unlearned
        else text
    )
