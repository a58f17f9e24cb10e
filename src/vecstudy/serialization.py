"""Conversion of arrays and numbers to JSON-compatible values."""

import math
from typing import Any

import numpy as np


def to_json_compatible(value: Any, significant_digits: int = 6) -> Any:
    """Recursively convert arrays and tuples to lists, round floats, and replace non-finite floats with None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_compatible(item, significant_digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item, significant_digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{significant_digits}g}") if math.isfinite(value) else None
    return value
