"""Import user-supplied codes from an array, a tensor or a DataFrame, or with their factors from a file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vecstudy.datasets.arrays import get_array, open_arrays
from vecstudy.errors import StudyError, check_choice, check_limit, match_names
from vecstudy.importers import tables
from vecstudy.importers.array_labels import read_labels
from vecstudy.importers.code_columns import check_shape, find_code_columns, frame_to_codes
from vecstudy.importers.factors import read_factors
from vecstudy.importers.table_normalization import normalize_table


def read_codes(codes: Any, notices: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Validate `codes` [N, units] or [N, units, D], and append any notices to `notices`.

    Returns:
        A centered float32 copy [N, units, D], and the training mask [N] if `codes` has a split column, or else None.
    """
    split = None
    if isinstance(codes, pd.DataFrame):
        check_limit("rows", len(codes))
        codes, split = normalize_table(codes, notices, numeric=True)
    if hasattr(codes, "detach"):  # a tensor
        codes = codes.detach().cpu()
        codes = codes.float() if codes.element_size() < 4 else codes
    try:
        array = frame_to_codes(codes) if isinstance(codes, pd.DataFrame) else np.asarray(codes)
    except (ValueError, TypeError) as error:
        raise StudyError(f"`codes` is not a numeric table: {error}") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or not array.size:
        raise StudyError(
            f"Codes must be numbers of shape [rows, units] or [rows, units, D]; got {array.dtype} of shape "
            f"{list(array.shape)}."
        )
    array = array if array.ndim == 3 else array[..., None]
    check_shape(array.shape)
    if array.shape[1] < 2:
        raise StudyError("Disentanglement needs at least 2 units; got 1.")
    centered, block_row_count = np.empty(array.shape, np.float32), max(1, 2**22 // array[0].size)
    center = np.median(array[:1000].astype(float), 0)
    for start in range(0, len(array), block_row_count):
        block = array[start : start + block_row_count]
        if len(invalid_indices := np.argwhere(~(np.abs(block.astype(float)) < 1e30))):
            row_index, unit_index, _ = invalid_indices[0]
            raise StudyError(
                "`codes` contains NaN, infinity or a magnitude of at least 1e30, "
                f"first in row {start + row_index + 1}, unit {unit_index}."
            )
        centered[start : start + block_row_count] = block - center
    return centered, split


def read_file(path: Path, factors: list[str] | None = None) -> tuple[dict[str, Any], list[str]]:
    """Return keyword arguments for `evaluate`, and notices. `factors` selects columns if `path` is a table."""
    if not path.is_file():
        raise StudyError(f"File not found: {path}.")
    tables.refuse_spreadsheet(path)
    check_choice("file type", path.suffix.lower(), (".npz", ".h5", ".hdf5", *tables.SUFFIXES))
    if path.suffix.lower() in tables.SUFFIXES:
        return _read_table(path, factors)
    if factors:
        raise StudyError("--factor selects columns of a table; an array file's `factors` are all used.")
    with open_arrays(path) as arrays:
        codes = get_array(arrays, path, "codes")
        check_shape(codes.shape)
        labels, notices = read_labels(arrays, path, codes, "rows of codes")
        return labels | {"codes": codes.read_all()}, notices


def _read_table(path: Path, factor_names: list[str] | None) -> tuple[dict[str, Any], list[str]]:
    expected_header = "two or more code columns. Name them z0, z1, ... or, for vectors, z0_0, z0_1, ..."
    table = tables.read_table(path, lambda line: len(find_code_columns(line)) >= 2, expected_header)
    codes = normalize_table(table[list(find_code_columns(table.columns))], [], numeric=True)[0]
    labels = table.drop(columns=codes.columns)
    selected = list(dict.fromkeys(match_names("factor", factor_names or [], list(labels.columns))))
    return {"codes": codes, "factors": read_factors(labels, selected=selected)}, []
