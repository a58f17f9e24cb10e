"""Reshape a DataFrame of runs by the nested entries of its records."""

import pandas as pd

from vecstudy.metrics.protocol import SCORES
from vecstudy.spec import Record
from vecstudy.store.dataframe import (
    get_reconstruction_scores,
)
from vecstudy.store.migrations import select_one_scoring


def explode_field(runs: pd.DataFrame, field: str) -> pd.DataFrame:
    """Return one row per entry of each record's `field` ("curve", "labels" or "lifted"), with that entry's scores.

    The column `entry` holds the step, the label count, or the expansion method. For each method, only the runs of one
    scoring version are kept.
    """
    rows, score_names = [], (*SCORES, "unit_dci")
    for run in select_one_scoring(runs).to_dict("records"):
        entries = run["record"].get(field, {})
        for entry, entry_scores in (
            entries.items() if isinstance(entries, dict) else ((point["step"], point) for point in entries)
        ):
            rescaled = {f"{name}_rescaled": value for name, value in entry_scores.get("rescaled", {}).items()}
            rows.append(run | {name: entry_scores.get(name) for name in score_names} | rescaled | {"entry": entry})
    return pd.DataFrame(rows, columns=[*runs.columns, "entry"]).astype(dict.fromkeys(score_names, float))


def get_factor_scores(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return a row per run and a column per factor. `score` is "r2", "acc" or "learned"."""

    def get_record_scores(record: Record) -> dict[str, float]:
        name_score_pairs = zip(record.get("factor_names", ()), record.get(f"{score}_per_factor", ()), strict=False)
        return get_reconstruction_scores(record) if score == "learned" else dict(name_score_pairs)

    return pd.DataFrame(list(map(get_record_scores, runs["record"])), index=runs.index, dtype=float)
