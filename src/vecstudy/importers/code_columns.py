"""Parse code columns: `z0, z1, ...` for scalar units, or `z0_0, z0_1, ...` for unit and entry indices."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.errors import StudyError, check_limit

CODE_COLUMN_PATTERN = re.compile(r"(?:z|codes?|unit|latent|mu)[ _]?(\d+)(?:[ _](\d+))?", re.IGNORECASE)


def check_shape(shape: tuple[int, ...]) -> None:
    """Check a code shape, [N, units] or [N, units, D], against `LIMITS`."""
    row_count, unit_count, vector_size = (*shape, 1, 1)[:3]
    sizes = {
        "rows": row_count,
        "units": unit_count,
        "vector_size": vector_size,
        "numbers per code": unit_count * vector_size,
    }
    for limit_name, value in sizes.items():
        check_limit(limit_name, value)


def find_code_columns(columns: Iterable[Any]) -> dict[Any, tuple[int, int]]:
    """Map each code column in `columns` to its (unit index, entry index)."""
    matches = {column: CODE_COLUMN_PATTERN.fullmatch(str(column).strip()) for column in columns}
    return {column: (int(match[1]), int(match[2] or 0)) for column, match in matches.items() if match}


def frame_to_codes(frame: pd.DataFrame) -> np.ndarray:
    """Return [N, units, D] if all columns are code columns, or else [N, columns] with one scalar unit per column."""
    indices = find_code_columns(frame.columns)
    if other_columns := [name for name in frame.columns if name not in indices]:
        if len(indices) > 1:
            raise StudyError(f"column {other_columns[0]!r} is not a code column, unlike {next(iter(indices))!r}.")
        return frame.to_numpy(float)
    units, entries = ({index[axis] for index in indices.values()} for axis in (0, 1))
    if not len(indices) == len(set(indices.values())) == len(units) * len(entries):
        raise StudyError(
            f"every unit needs the same {len(entries)} entries, each once, but {len(units)} units have "
            f"{len(indices)} columns."
        )
    return frame[sorted(indices, key=indices.__getitem__)].to_numpy(float).reshape(len(frame), len(units), len(entries))
