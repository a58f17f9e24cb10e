"""List the stored runs. PyTorch, whose import takes seconds, is loaded only to compute scores."""

from collections.abc import Callable, Iterable

import pandas as pd

from vecstudy.store.dataframe import IDENTITY_COLUMNS, records_to_frame
from vecstudy.store.run_store import Store


def results(
    profile: str | None = None, scores: str | Callable[..., float] | Iterable[str | Callable[..., float]] = ()
) -> pd.DataFrame:
    """List all stored runs, shipped and local, without training.

    Args:
        profile: The only profile to list. None lists all profiles.
        scores: Additional scores to compute from stored codes or weights: `sap`, `info_m`, `info_e`, `info_c`, or
            custom scores, each a `function(codes, factors)` or its name as `FILE.py:function`. A run with neither codes
            nor weights gets NaN, and False in the column `has_codes`.

    Returns:
        One row per run, with its settings, its `key`, its scores under its own `scoring` version, its `origin`
        (`shipped` or `local`) and its full `record`. A shipped run that was retrained locally has two rows.
    """
    table = records_to_frame(Store().iterate_records(profile)).sort_values(
        [*IDENTITY_COLUMNS, "origin"], ignore_index=True
    )
    if not scores:
        return table
    from vecstudy.code_scores import add_scores

    return add_scores(table, scores)
