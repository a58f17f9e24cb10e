"""Parse notebook parameters from `-p NAME=VALUE`, papermill or Python, and validate them by their declared types.

A type is `int`, `float` or `str`, a list of one of these, or an untyped `list`. The suffix " | None" allows None.
"""

import ast
import contextlib
import itertools
import numbers
import os
import re
from collections.abc import Iterable
from typing import Any

from vecstudy.errors import StudyError, check_choice

TYPE_DESCRIPTIONS = {"int": "whole number", "float": "number", "str": "text", "any": "value"}


def get_declared_types(cell_source: str) -> dict[str, str]:
    """Return a parameters cell's types by name. A default of None implies `X | None`, which papermill cannot parse."""
    assignments = [
        assignment
        for assignment in ast.parse(cell_source).body
        if isinstance(assignment, ast.AnnAssign) and assignment.value
    ]
    return {
        ast.unparse(assignment.target): ast.unparse(assignment.annotation)
        + " | None" * ast.unparse(assignment).endswith("= None")
        for assignment in assignments
    }


def _split_pairs(pairs: Iterable[str], category: str) -> dict[str, str]:
    text_by_name = {}
    for pair in pairs:
        name, separator, text = (part.strip() for part in pair.partition("="))
        if not separator:
            raise StudyError(f"Give a {category} as NAME=VALUE; got {pair!r}.")
        if name in text_by_name:
            raise StudyError(f"The {category} {name} is given twice.")
        text_by_name[name] = text
    return text_by_name


def parse_parameters(pairs: Iterable[str], types: dict[str, str]) -> dict[str, Any]:
    """Parse NAME=VALUE `pairs` into a dict of values of the declared `types`."""
    return convert_parameters(_split_pairs(pairs, "parameter"), types)


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse a custom model's NAME=VALUE `pairs`, such as ["beta=4"], into a dict of ints, floats and strings."""
    return {name: _convert_scalar(text, "any") for name, text in _split_pairs(pairs, "setting").items()}


def convert_parameters(values: dict[str, Any], types: dict[str, str]) -> dict[str, Any]:
    """Return `values` converted to their declared `types`. Raise `StudyError` for an unknown name or invalid value."""
    for name in values:
        check_choice("parameter", name, types)
    return {name: _convert_value(name, value, types[name]) for name, value in values.items()}


def check_injected(namespace: dict[str, Any]) -> None:
    """Validate and convert papermill's injected parameters in `namespace`, the notebook's `globals()`.

    papermill itself only warns about an unknown parameter, and passes a list as a string.
    """
    cells = namespace.get("In", [])
    for previous_cell, cell in itertools.pairwise(cells):
        if cell.startswith("# Parameters\n"):  # papermill injects this cell after the parameters cell
            names = [
                ast.unparse(statement.targets[0])
                for statement in ast.parse(cell).body
                if isinstance(statement, ast.Assign)
            ]
            namespace |= convert_parameters(
                {name: namespace[name] for name in names}, get_declared_types(previous_cell)
            )


def _convert_value(name: str, value: Any, annotation: str) -> Any:
    if annotation.endswith("None") and str(value).lower() == "none":
        return None
    if annotation == "dict":
        return dict(value)
    type_name, is_list = (
        next((type_name for type_name in TYPE_DESCRIPTIONS if type_name in annotation), "any"),
        annotation.startswith("list"),
    )
    try:
        if not is_list:
            return _convert_scalar(value, type_name)
        if isinstance(value, str):
            return [_convert_scalar(item, type_name) for item in _split_list(value)]
        return [_convert_scalar(item, type_name) for item in (value if isinstance(value, Iterable) else [value])]
    except ValueError:
        expected_type = (
            f"a list of {TYPE_DESCRIPTIONS[type_name]}s, such as [1,2]"
            if is_list
            else f"a {TYPE_DESCRIPTIONS[type_name]}"
        )
        raise StudyError(f"The parameter {name} must be {expected_type}; got {value!r}.") from None


def _split_list(text: str) -> list[str]:
    """Return the unquoted items of "[a, b]" or "a, b". Quotes and commas within a split expression are preserved."""
    body = re.sub(r"^\[(.*?)\]?$", r"\1", text.strip(), flags=re.DOTALL)
    items = (item.strip() for item in re.findall(r"(?:\[[^]]*\]|\([^)]*\)|\{[^}]*\}|[^,])+", body))
    return [re.sub(r"""^(['"])((?:(?!\1).)*)\1$""", r"\2", item) for item in items if item]


def _convert_scalar(value: Any, type_name: str) -> Any:
    if type_name == "str":
        return str(value) if isinstance(value, os.PathLike | numbers.Number) else value
    if type_name == "any":
        for convert in (int, float):
            with contextlib.suppress(ValueError):
                return convert(str(value))
        return value
    return int(str(value)) if type_name == "int" else float(str(value))
