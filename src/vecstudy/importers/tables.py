"""Read CSV tables, detecting the delimiter and the header line."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from vecstudy.errors import LIMITS, StudyError, check_limit
from vecstudy.importers.table_normalization import MISSING_VALUES, check_thousands_separator

SUFFIXES = (".csv", ".tsv", ".txt")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def refuse_spreadsheet(path: Path) -> None:
    """Raise `StudyError` if `path` has a spreadsheet suffix."""
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise StudyError(f"{path.name} is a spreadsheet, and tables must be CSV. Save it as 'CSV UTF-8'.")


def read_table(path: Path, is_header: Callable[[pd.Series], bool], expected_header: str) -> pd.DataFrame:
    """Read the table at `path`, indexed by line number. The header is the first line that `is_header` accepts.

    `expected_header` describes a valid header in the error message.
    """
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = _read_below_header(path, is_header)
    except UnicodeDecodeError as error:
        raise StudyError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise StudyError(f"{path.name} is not a regular table: {str(error).strip()}") from error
    if table is None:
        raise StudyError(f"{path.name} has no header with {expected_header}")
    check_limit("rows", len(table))
    table = table.dropna(how="all").rename(columns=str.strip)
    lowercase_names = table.columns.str.lower()
    if duplicates := [
        *(name for name in lowercase_names if name.endswith(".1") and name[:-2] in lowercase_names),
        *lowercase_names[lowercase_names.duplicated()],
    ]:
        raise StudyError(f"{path.name} has two columns named {duplicates[0].removesuffix('.1')!r}.")
    if table.empty:
        raise StudyError(f"{path.name} has a header but no rows.")
    return table.loc[:, ~(lowercase_names.str.startswith("unnamed: ") & table.isna().all())]  # from trailing separators


def _read_below_header(path: Path, is_header: Callable[[pd.Series], bool]) -> pd.DataFrame | None:
    """Search the first 10 lines for the header, since title lines may precede it. Return None if none matches."""
    csv_options: dict[str, Any] = {"encoding": "utf-8-sig", "index_col": False, "skipinitialspace": True}
    csv_options |= {
        "skip_blank_lines": False,
        "keep_default_na": False,
        "na_values": MISSING_VALUES,
        "low_memory": False,
    }
    for header_index, delimiter in itertools.product(range(10), ",;\t|"):
        try:
            first_row = pd.read_csv(path, sep=delimiter, skiprows=header_index, nrows=1, header=None, **csv_options)
            header = first_row.iloc[0]
        except pd.errors.EmptyDataError:
            continue
        if is_header(header):
            table = pd.read_csv(path, sep=delimiter, skiprows=header_index, nrows=LIMITS["rows"] + 1, **csv_options)
            table = table.set_axis((table.index + header_index + 2).rename(f"{path.name}, line"))
            if delimiter == ";":  # indicates a locale whose thousands separator is a period
                text = pd.read_csv(
                    path, sep=delimiter, skiprows=header_index, nrows=len(table), dtype=str, **csv_options
                )
                for _, column in text.set_axis(table.index).items():
                    check_thousands_separator(column.dropna().str.strip(), ".")
            return table
    return None
