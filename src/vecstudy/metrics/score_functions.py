"""Scores that are computed on request from codes and factors: InfoMEC, SAP and custom functions."""

import contextlib
import functools
import numbers
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vecstudy.errors import StudyError, match_names
from vecstudy.metrics import infomec, sap
from vecstudy.metrics.scores import get_undefined_reason
from vecstudy.versioning.import_scope import ImportScope

ScoreFunction = Callable[[np.ndarray, np.ndarray], Any]  # (codes [N, units], factor classes [N, K]) -> a number
Score = str | ScoreFunction
BUILTIN_FUNCTIONS = {
    "sap": sap.compute_sap,
    "info_m": infomec.compute_info_m,
    "info_e": infomec.compute_info_e,
    "info_c": infomec.compute_info_c,
}
_executing_paths: set[Path] = set()


def is_custom_score(score: Score) -> bool:
    """Return whether `score` is a function, or names one as `FILE.py:function`."""
    return callable(score) or ":" in score or score.endswith(".py")


def needs_codes(score: Score) -> bool:
    """Return whether `score` is computed on request, instead of being read from a record."""
    return score in BUILTIN_FUNCTIONS or is_custom_score(score)


def resolve_scores(
    scores: Score | Iterable[Score], available_names: Iterable[str], seed: int = 0
) -> dict[str, ScoreFunction | None]:
    """Validate `scores`, and return each one's function by name. For one of `available_names`, the function is None.

    A function is named by its `__name__`, and `FILE.py:function` by that text. `seed` is for `BUILTIN_FUNCTIONS`.
    """
    available_names = list(available_names)
    functions: dict[str, ScoreFunction | None] = {}
    for score in [scores] if isinstance(scores, str) or callable(scores) else scores:
        if callable(score):
            name = getattr(score, "__name__", None) or getattr(score, "func", type(score)).__name__
            if name in (*available_names, *BUILTIN_FUNCTIONS, *functions):
                raise StudyError(f"The score function's name {name!r} is already in use. Rename the function.")
            functions[name] = score
        elif not isinstance(score, str):
            raise StudyError(f"A score is a name, FILE.py:function or a function; got {score!r}.")
        elif score not in available_names and is_custom_score(score):
            functions[score] = _load_function(score)
        else:
            [name] = match_names("score", [score], list(dict.fromkeys([*available_names, *BUILTIN_FUNCTIONS])))
            functions[name] = None if name in available_names else functools.partial(_call_builtin, name, seed)
    return functions


def _call_builtin(name: str, seed: int, z: np.ndarray, factors: np.ndarray) -> float:
    return np.nan if get_undefined_reason(factors) else BUILTIN_FUNCTIONS[name](z, factors, seed)


def _load_function(name: str) -> ScoreFunction:
    """Execute the file of `name`, `FILE.py:function`. It imports its own, current copies of the user's modules."""
    file_name, _, function_name = name.rpartition(":")
    if not file_name.endswith(".py"):
        raise StudyError(f"A custom score's name must have the form FILE.py:function; got {name!r}.")
    if not (path := Path(file_name).expanduser().resolve()).is_file():
        raise StudyError(f"The score file {file_name} does not exist.")
    if path in _executing_paths:
        raise StudyError(
            f'{path.name} uses itself as a score when it is imported. Put that call under `if __name__ == "__main__":`.'
        )
    scope = ImportScope([str(path.parent), os.getcwd()], [])
    _executing_paths.add(path)
    try:
        with scope.activate_scope():
            function = runpy.run_path(str(path)).get(function_name)
    except (Exception, SystemExit) as error:
        raise StudyError(f"{path.name} could not be imported: {type(error).__name__}: {error}") from error
    finally:
        _executing_paths.remove(path)
    if not callable(function):
        raise StudyError(f"{path.name} has no function named {function_name!r}.")

    def call_in_scope(z: np.ndarray, factors: np.ndarray) -> Any:
        with scope.activate_scope():
            return function(z, factors)

    return call_in_scope


def call_score(name: str, function: ScoreFunction, z: np.ndarray, factors: np.ndarray, subject: object) -> float:
    """Call `function` on float64 and int64 copies of `z` and `factors`. `subject` names the codes in an error."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout may be JSON
            value = function(z.astype(np.float64), factors.astype(np.int64))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [f" in line {frame.lineno}" for frame in frames if frame.name == name.rpartition(":")[2]]
        raise StudyError(
            f"The score {name} failed on {subject}{''.join(line_numbers[:1])}: {type(error).__name__}: {error}"
        ) from error
    if isinstance(value, np.ndarray | np.generic | Tensor) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise StudyError(f"The score {name} must return one number; got a {type(value).__name__}.")
    return float(value) if np.isfinite(float(value)) else np.nan
