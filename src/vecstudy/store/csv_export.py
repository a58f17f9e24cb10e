"""Write a table of runs as CSV."""

from pathlib import Path
from typing import Any

import pandas as pd

from vecstudy.atomic_io import check_replaceable, write_atomically
from vecstudy.errors import StudyError
from vecstudy.store.dataframe import IDENTITY_COLUMNS


def to_csv(table: pd.DataFrame) -> str:
    """Format `table` without its `record` column. Text that a spreadsheet would evaluate gets a leading apostrophe."""

    def escape_formula(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return (
        table.drop(columns="record", errors="ignore")
        .map(escape_formula)
        .rename(columns=escape_formula)
        .to_csv(index=False, lineterminator="\n")
    )


def write_csv(runs: pd.DataFrame, path: Path) -> None:
    """Write `runs` to `path`. An existing table is replaced only if `runs` has all of its keys and columns."""
    check_replaceable(path, ",".join(IDENTITY_COLUMNS).encode(), "a table of runs")
    if path.exists() and path.stat().st_size:
        existing = pd.read_csv(path, dtype=str, encoding_errors="replace")
        missing = [f"the column {name!r}" for name in existing if name not in runs]
        missing += [f"the run {key}" for key in set(existing.get("key", ())) - set(runs["key"])]
        if missing:
            raise StudyError(
                f"{path} holds {missing[0]}, which this table lacks, so it was left alone. Choose another name."
            )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(to_csv(runs), encoding="utf-8")
