"""Convert user-supplied factor columns to class indices and regression targets."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.datasets.base import FactorLabels
from vecstudy.datasets.split_expressions import round_factor_value
from vecstudy.errors import LIMITS, StudyError, check_limit, match_names
from vecstudy.importers.table_normalization import normalize_table

BIN_COUNT = 10  # classes of a continuous factor


@dataclass
class Factors(FactorLabels):
    """Factor labels with the metadata of their import."""

    all_names: list[str]  # including the excluded factors
    names: list[str]
    notices: list[str]
    split: np.ndarray | None  # the training mask, if there is a split column
    has_other_columns: bool  # whether the input has a split or row index column

    def resolve_regressed(self, requested: Any) -> list[str]:
        """Return the names of the numeric factors that `requested` specifies by name or by index in `all_names`."""
        requested = [] if requested is None else [requested] if isinstance(requested, str | int) else list(requested)
        indices = range(len(self.all_names))
        names = [
            self.all_names[key] if isinstance(key, int | np.integer) and key in indices else str(key)
            for key in requested
        ]
        numeric_names = [
            name for name, first_target in zip(self.names, self.targets[0], strict=True) if not np.isnan(first_target)
        ]
        return match_names("numeric factor to regress", names, numeric_names)


def read_factors(factors: Any, names: Any = None, selected: Collection[str] = ()) -> Factors:
    """Convert `factors` [N, K] to class indices and regression targets, excluding constant factors.

    Args:
        factors: An array, tensor, dict, Series or DataFrame of 0- or 1-based indices, real values or strings.
        names: K names that replace the column names.
        selected: The columns to use. By default, all except split and row index columns.
    """
    notices: list[str] = []
    if not isinstance(factors, pd.DataFrame | pd.Series | dict):
        factors = factors.detach().cpu().numpy() if hasattr(factors, "detach") else np.asarray(factors)
        if factors.ndim not in (1, 2):
            raise StudyError(f"`factors` must have shape [rows, factors]; got {list(factors.shape)}.")
        factors = pd.DataFrame(factors) if factors.dtype.names else pd.DataFrame(factors).add_prefix("factor_")
    raw_table = pd.DataFrame(factors)
    check_limit("rows", len(raw_table))
    if names is not None:
        names = [str(name).strip() for name in names]
        if len(names) != raw_table.shape[1] or len(set(names)) != len(names):
            raise StudyError(f"The {raw_table.shape[1]} factors need as many distinct names; got {names}.")
        raw_table = raw_table.set_axis(names, axis=1)
    table, split = normalize_table(raw_table, notices, selected=selected)
    check_limit("factors", table.shape[1])

    class_indices, targets, values = {}, [], {}
    for name, column in table.items():
        distinct_values, ranks = _find_distinct_values(column)
        is_numeric = distinct_values.dtype.kind == "f"
        has_high_cardinality = len(distinct_values) > min(LIMITS["values per factor"], max(2, len(ranks) // 2))
        if len(distinct_values) == 1:
            notices.append(f"Factor {name!r} is constant and was excluded.")
            continue
        values[name] = distinct_values[ranks] if is_numeric else pd.Categorical.from_codes(ranks, distinct_values)
        if not is_numeric:
            check_limit("values per factor", len(distinct_values), f"The text factor {name!r} has too many ")
            if has_high_cardinality:
                raise StudyError(
                    f"The text factor {name!r} has {len(distinct_values)} values in {len(ranks)} rows: "
                    "too few rows per class."
                )
            notices.append(f"R2 excludes {name!r}: it is text, whose values have no order.")
            if len(singletons := distinct_values[np.bincount(ranks) == 1]):
                notices.append(
                    f"The value {singletons[0]!r} of {name!r} occurs only once, and forms its own class. Is it a typo?"
                )
        elif has_high_cardinality:
            bin_edges = np.quantile(values[name], np.arange(1, BIN_COUNT) / BIN_COUNT)
            ranks = np.unique(np.searchsorted(bin_edges, values[name]), return_inverse=True)[1]
            notices.append(
                f"Factor {name!r} is continuous, with {len(distinct_values):,} values. R2 predicts those; "
                f"the other scores use {ranks.max() + 1} bins of about as many rows each."
            )
        class_indices[name] = ranks.astype(np.uint8)
        if not is_numeric:
            targets.append(np.full(len(ranks), np.nan))
        else:
            targets.append(_standardize_values(values[name]) if has_high_cardinality else ranks)
    if len(class_indices) < 2:
        raise StudyError(f"Disentanglement needs at least 2 factors that vary; got {len(class_indices)}.")
    classes = np.stack(list(class_indices.values()), 1)
    return Factors(
        all_names=names or list(table.columns),
        names=list(class_indices),
        index=classes,
        targets=np.stack(targets, 1, dtype="f", casting="unsafe"),
        values=pd.DataFrame(values),
        notices=notices,
        split=split,
        has_other_columns=table.shape != raw_table.shape,
    )


def _standardize_values(values: np.ndarray) -> np.ndarray:
    """Standardize `values`, so that a large offset loses no float32 precision. R2 is invariant to this."""
    return (values - values.mean()) / values.std()


def _find_distinct_values(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values (floats or text) of a normalized `column`, and each row's index into them."""
    value_indices, values = pd.factorize(column)
    # Merge values that differ only by rounding or letter case.
    if not pd.api.types.is_numeric_dtype(column):
        keys = values.str.normalize("NFC").str.casefold().to_numpy()
    else:
        numbers = np.asarray(values, float)
        keys = np.array(list(map(round_factor_value, numbers))) if len(numbers) < 10_000 else numbers
        keys = keys if len(set(keys)) <= LIMITS["values per factor"] and np.ptp(keys) > 1e-4 * abs(keys[0]) else numbers
    distinct_values, ranks = np.unique(keys, return_inverse=True)
    return distinct_values, ranks[value_indices]
