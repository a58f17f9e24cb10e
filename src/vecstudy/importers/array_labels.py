"""Read the factors, their names and the split from an `.npz` or HDF5 file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vecstudy.datasets.arrays import ChunkedArray, get_array
from vecstudy.errors import StudyError, check_limit
from vecstudy.importers.table_normalization import find_split_name, read_split


def read_labels(
    arrays: dict[str, ChunkedArray], path: Path, samples: ChunkedArray, sample_description: str
) -> tuple[dict[str, Any], list[str]]:
    """Read the labels of `samples`, the array of images or codes that errors call `sample_description`.

    Returns:
        A dict of "factors" and, if present, "factor_names", "regress" and "split"; and a notice of unused arrays.
    """
    factors = get_array(arrays, path, "factors", "labels", "latents_classes")
    if factors.shape[0] != samples.shape[0]:
        raise StudyError(
            f"{path.name} has {samples.shape[0]:,} {sample_description} but {factors.shape[0]:,} rows of factors."
        )
    check_limit("factors", math.prod(factors.shape[1:]))
    labels: dict[str, Any] = {"factors": factors.read_all()}
    for name in {"factor_names", "regress"} & set(arrays):
        check_limit("factors", math.prod(arrays[name].shape), f"{name!r} in {path.name}, ")
        values = arrays[name].read_all().reshape(-1) if arrays[name].shape[0] else np.array([])
        labels[name] = (values if name == "regress" and values.dtype.kind in "iu" else values.astype(str)).tolist()
    if split_name := find_split_name(arrays):
        check_limit("rows", math.prod(arrays[split_name].shape))
        labels["split"] = read_split(get_array(arrays, path, split_name).read_all(), samples.shape[0], split_name)
    unused_names = [
        name
        for name, array in arrays.items()
        if array is not samples and array is not factors and name not in (*labels, split_name)
    ]
    return labels, [f"These arrays of {path.name} are not used: {', '.join(unused_names)}."] * bool(unused_names)
