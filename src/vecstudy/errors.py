"""The user-facing exception, input limits and argument validation."""

import difflib
import math
import numbers
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LIMITS = {
    "rows": 10_000_000,
    "units": 1_024,
    "vector_size": 1_024,
    "numbers per code": 16_384,
    "factors": 64,
    "values per factor": 256,
    "image side": 2_048,
}


class StudyError(ValueError):
    """Raised for invalid input or an unusable environment. The message names the cause."""


def check_limit(limit_name: str, value: int, message_prefix: str = "") -> None:
    """Raise `StudyError` if `value` exceeds `LIMITS[limit_name]`."""
    if value > LIMITS[limit_name]:
        raise StudyError(f"{message_prefix}{limit_name}: got {value:,}, but the limit is {LIMITS[limit_name]:,}.")


def validate_int(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an int. Raise `StudyError` unless it is a non-bool integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise StudyError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def validate_float(name: str, value: Any, minimum: float) -> float:
    """Return `value` as a float. Raise `StudyError` unless it is a finite real number of at least `minimum`."""
    if not isinstance(value, numbers.Real) or not minimum <= float(value) < math.inf:
        raise StudyError(f"{name} must be a finite number of at least {minimum:g}; got {value!r}.")
    return float(value)


def check_choice(parameter_name: str, value: object, choices: Iterable[str]) -> None:
    """Raise `StudyError`, suggesting the closest match, if `value` is not in `choices`."""
    choices = list(choices)
    if value not in choices:
        close_matches = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
        raise StudyError(f"Unknown {parameter_name} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def match_names(parameter_name: str, requested_names: list[str], valid_names: list[str]) -> list[str]:
    """Return the case-insensitive match in `valid_names` of each of `requested_names`, or raise `StudyError`."""
    names_by_casefold = {name.casefold(): name for name in valid_names}
    matched_names = [
        name if name in valid_names else names_by_casefold.get(name.casefold(), name) for name in requested_names
    ]
    for name in matched_names:
        check_choice(parameter_name, name, valid_names)
    return matched_names


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions from reading a truncated or corrupt archive at `path` to `StudyError`."""
    try:
        yield
    except StudyError:
        raise
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, KeyError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # an OS-level I/O error, not corrupt content
            raise
        raise StudyError(f"{path} is damaged, cut off, or another kind of file ({error}).") from error
