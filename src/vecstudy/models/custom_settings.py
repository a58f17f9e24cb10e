"""Convert a custom model's settings to the JSON values that a spec stores."""

import ast
import contextlib
import json
import os
from typing import Any

import numpy as np

from vecstudy.errors import StudyError, check_choice, validate_float
from vecstudy.serialization import to_json_compatible


def convert_settings(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return `defaults` overridden by `values`, with each value converted to the type of its default.

    A default that is not JSON-serializable, such as `nn.ReLU` or infinity, is omitted: the model retains it, and the
    hash of the model's file covers it.
    """
    settings = {}
    for name, default in defaults.items():
        if _is_json(default) or (name in values and isinstance(default, float | list | tuple | dict)):
            settings[name] = _convert_value(name, values.get(name, default), default)
        elif name in values:
            raise _make_type_error(name, default)
    return settings


def _convert_value(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, bool):
        check_choice(f"value of {name}", str(value).lower(), ("true", "false"))
        return str(value).lower() == "true"
    if isinstance(default, int | float):
        number = validate_float(name, value, -1e300)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and not isinstance(default, str):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
    if not _is_json(value):
        raise _make_type_error(name, value)
    value, default = to_json_compatible(value, 17), to_json_compatible(default, 17)
    if isinstance(default, list | dict) and not isinstance(value, type(default) | None):
        raise StudyError(f"The setting {name} must be a {type(default).__name__}, such as {default}; got {value!r}.")
    return value


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False, default=_convert_array)
    except (TypeError, ValueError):
        return False
    return True


def _convert_array(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError
    return value.tolist()


def _make_type_error(name: str, value: Any) -> StudyError:
    return StudyError(
        f"The setting {name} cannot be changed, because a run's record cannot hold {value!r}, of type "
        f"{type(value).__name__}. Use finite numbers, strings, booleans, lists or dicts, such as a name that the "
        "model looks up."
    )
