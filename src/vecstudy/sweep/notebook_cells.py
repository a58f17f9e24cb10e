"""Read the notebooks' parameters, and execute their tagged cells without Jupyter."""

import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vecstudy import parameters
from vecstudy.errors import check_choice
from vecstudy.paths import get_project_root
from vecstudy.sweep.design import ParameterGrid


@functools.cache
def list_notebooks() -> dict[str, Path]:
    """Return the notebook paths by name, in the order of the table of contents."""
    toc_text = (get_project_root() / "_toc.yml").read_text("utf-8")
    paths = sorted((get_project_root() / "notebooks").rglob("*.py"), key=lambda path: toc_text.find(f": {path.stem}\n"))
    return {path.stem: path for path in paths}


def resolve_notebook_name(name: str) -> str:
    """Return the validated name of a notebook, given its name or its file path."""
    check_choice("notebook", Path(name).stem, list_notebooks())
    return Path(name).stem


def get_tagged_code(name: str, tag: str) -> str:
    """Return the cells of the notebook `name` that have `tag`. Other lines are blanked, to preserve line numbers."""
    cells = re.split(r"^(?=# %%)", list_notebooks()[name].read_text("utf-8"), flags=re.MULTILINE)
    return "".join(cell if f'"{tag}"' in cell.partition("\n")[0] else "\n" * cell.count("\n") for cell in cells)


def list_design_notebooks() -> list[str]:
    return [name for name in list_notebooks() if get_tagged_code(name, "design").strip()]


def list_claims_notebooks() -> list[str]:
    return [name for name in list_notebooks() if get_tagged_code(name, "claims").strip()]


def get_parameter_types(*names: str) -> dict[str, str]:
    """Return the declared type of each parameter of the notebooks `names`."""
    return {
        parameter_name: type_name
        for name in names
        for parameter_name, type_name in parameters.get_declared_types(get_tagged_code(name, "parameters")).items()
    }


def execute_cells(name: str, values: dict[str, Any], tags: Collection[str] = ("design",)) -> dict[str, Any]:
    """Execute the parameters cell, apply the `values` that it declares, and execute `tags`. Return the variables."""
    variables: dict[str, Any] = {}
    exec(compile(get_tagged_code(name, "parameters"), list_notebooks()[name], "exec"), variables)
    variables |= {key: value for key, value in values.items() if key in get_parameter_types(name)}
    for tag in tags:
        exec(compile(get_tagged_code(name, tag), list_notebooks()[name], "exec"), variables)
    return variables


def load_experiments(name: str, values: dict[str, Any]) -> dict[str, list[ParameterGrid]]:
    """Return the experiments of the notebook `name`: the design cell's variables that hold one or more grids."""
    candidates = {
        key: value if isinstance(value, list) else [value] for key, value in execute_cells(name, values).items()
    }
    return {
        key: grids
        for key, grids in candidates.items()
        if grids and all(isinstance(grid, ParameterGrid) for grid in grids)
    }


def load_experiment(chapter: str, name: str, notebook: dict[str, Any]) -> list[ParameterGrid]:
    """Return the experiment `name` of `chapter`, under the parameters in `notebook`, the caller's `globals()`."""
    return load_experiments(chapter, notebook)[name]
