"""Validate a user-supplied table (file, DataFrame or named array) and extract its data columns and split."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.errors import StudyError

ROW_INDEX_PATTERN = re.compile(
    r"unnamed: \d+|level_\d+|index|id|row|#|(sample|image|row)[ _]?(id|index)", re.IGNORECASE
)
MISSING_VALUES = ["", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "?"]
# Maps each name of a split column or array to the subset that a true value denotes.
SPLIT_NAMES = {"split": "train", "train": "train", "is_train": "train", "test": "test", "is_test": "test"}


def normalize_table(
    table: pd.DataFrame, notices: list[str], *, selected: Collection[str] = (), numeric: bool = False
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return the data columns of `table` as numbers or stripped text, and the training mask [N] or None.

    Args:
        notices: Receives one message for each column that is not data.
        selected: The data columns. By default, all except split and row index columns.
        numeric: Reject text in any column. By default, text is rejected only in mostly numeric columns.
    """
    table = table.set_axis([str(name).strip() for name in table.columns], axis=1)
    if table.columns.has_duplicates:
        raise StudyError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    split = None
    if split_name := find_split_name(name for name in table.columns if name not in selected):
        split = read_split(table[split_name], len(table), split_name)
        notices.append(f"The column {split_name!r} defines the split.")
    columns = {}
    for name in selected or table.columns:
        if not selected and ROW_INDEX_PATTERN.fullmatch(name) and table[name].is_unique:
            notices.append(f"The column {name!r} numbers the rows, and was excluded.")
        elif name != split_name:
            columns[name] = _normalize_column(table[name], numeric)
    return pd.DataFrame(columns, index=table.index, copy=False), split


def _normalize_column(column: pd.Series, numeric: bool) -> np.ndarray:
    """Parse `column` as numbers or text. A comma is a decimal separator unless the column also contains periods."""
    if pd.api.types.is_numeric_dtype(column):
        _check_present(column, np.isfinite(column.to_numpy(float, na_value=np.nan)))
        return column.to_numpy()
    value_indices, values = pd.factorize(column)  # a missing value has the index -1
    first_rows = np.unique(value_indices, return_index=True)[1][int(value_indices.min(initial=0) < 0) :]
    stripped = [(value.decode() if isinstance(value, bytes) else str(value)).strip() for value in values]
    text = pd.Series(stripped, column.index[first_rows], dtype=str, name=column.name)
    ascii_minus_text = text.str.replace("\N{MINUS SIGN}", "-")
    has_periods = ascii_minus_text.str.contains(".", regex=False).any()
    numbers = pd.to_numeric(
        ascii_minus_text if has_periods else ascii_minus_text.str.replace(",", "."), errors="coerce"
    ).to_numpy(float)
    _check_present(column, np.append(~text.isin(MISSING_VALUES).to_numpy(), False)[value_indices])
    is_text = np.isnan(numbers)[value_indices]
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype) and is_text.any()
    if (is_text.mean() >= 0.5 or is_categorical) and not numeric:
        return text.to_numpy(object)[value_indices]
    _check_present(column, ~np.isinf(numbers)[value_indices])
    check_thousands_separator(text, ",")
    if is_text.any():
        row_index = int(is_text.argmax())
        raise StudyError(
            f"{format_row_location(column, row_index)}: column {column.name!r} has "
            f"{stripped[value_indices[row_index]]!r}, which cannot be parsed as a number."
        )
    return numbers[value_indices]


def _check_present(column: pd.Series, is_present: np.ndarray) -> None:
    if not is_present.all():
        location = format_row_location(column, int(is_present.argmin()))
        raise StudyError(
            f"{location}: column {column.name!r} has a missing value (blank, NaN, infinite, NA, N/A, null or ?)."
        )


def check_thousands_separator(text: pd.Series, separator: str) -> None:
    """Reject a column such as 400, 700, "1,000", in which `separator` may be a thousands or decimal separator."""
    has_separator = text.str.contains(separator, regex=False).to_numpy()
    pattern = rf"[-+−]?[1-9]\d{{0,2}}{re.escape(separator)}\d{{3}}"
    if has_separator.any() and not has_separator.all() and text[has_separator].str.fullmatch(pattern).all():
        row_index = int(has_separator.argmax())
        location = f"{format_row_location(text, row_index)}: " if _is_from_file(text) else ""
        raise StudyError(
            f"{location}column {text.name!r} has {text.iloc[row_index]!r}, whose {separator!r} "
            "could be a thousands separator or a decimal mark. Save the column without thousands separators, "
            "or with commas between columns and decimal points."
        )


def find_split_name(names: Iterable[Any]) -> Any:
    """Return the entry of `names` that is in `SPLIT_NAMES`, ignoring case and outer whitespace, or None."""
    matches = [name for name in names if str(name).strip().lower() in SPLIT_NAMES]
    if len(matches) > 1:
        raise StudyError(f"Both {matches[0]!r} and {matches[1]!r} define a split. Keep one.")
    return matches[0] if matches else None


def read_split(values: Any, row_count: int, name: str = "split") -> np.ndarray:
    """Parse `values` as a training mask [row_count]. 0 and 1 are accepted only if `name` specifies the subset."""
    entries, name = np.asarray(values).reshape(-1), name.strip().lower()
    if len(entries) != row_count:
        raise StudyError(f"There are {row_count:,} rows but {len(entries):,} entries in the split.")
    tokens = np.char.lower(np.char.strip(entries.astype(str)))
    true_tokens, false_tokens = (
        (["true"], ["false"]) if name == "split" else (["true", "1", "1.0", "yes"], ["false", "0", "0.0", "no"])
    )
    if len(invalid_rows := np.flatnonzero(~np.isin(tokens, ["train", "test", *true_tokens, *false_tokens]))):
        row_index = int(invalid_rows[0])
        raise StudyError(
            f"The split must say 'train' or 'test'; {format_row_location(values, row_index)} "
            f"says {str(tokens[row_index])!r}. If {name!r} is a factor, rename it."
        )
    return np.isin(tokens, ["train", *(true_tokens if SPLIT_NAMES[name] == "train" else false_tokens)])


def merge_splits(*splits: np.ndarray | None) -> np.ndarray | None:
    """Return the training mask among `splits`, or None if all are None. Raise `StudyError` if two masks differ."""
    present = [split for split in splits if split is not None]
    if any(not np.array_equal(present[0], split) for split in present[1:]):
        raise StudyError(f"Two different splits are given. A column named {', '.join(SPLIT_NAMES)} counts as one.")
    return present[0] if present else None


def _is_from_file(column: Any) -> bool:
    """Return whether `column` comes from `read_table`, which names its index "FILE, line"."""
    return isinstance(column, pd.Series) and str(column.index.name).endswith(", line")


def format_row_location(column: Any, row_index: int) -> str:
    """Return "FILE, line N" if `column` was read from a file, or else "row N", counted from 1."""
    return f"{column.index.name} {column.index[row_index]}" if _is_from_file(column) else f"row {row_index + 1}"
