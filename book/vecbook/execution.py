"""Execute notebooks with papermill, and cache each result until one of its dependencies changes."""

import hashlib
import json
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jupytext
import nbformat
import papermill
from nbformat import NotebookNode

from vecbook.cell_layout import fold_cells
from vecbook.findings import STRICT_VARIABLE
from vecbook.notebook_export import KERNEL
from vecstudy.atomic_io import write_bytes
from vecstudy.cpu import get_cpu_count
from vecstudy.errors import StudyError
from vecstudy.log import logger
from vecstudy.metrics.score_functions import is_custom_score
from vecstudy.paths import get_cache_directory
from vecstudy.spec import Spec
from vecstudy.store.run_store import SHIPPED_DIRECTORY, Store, get_origin
from vecstudy.sweep import notebook_cells
from vecstudy.sweep.design import order_specs
from vecstudy.sweep.scheduler import train_missing_runs
from vecstudy.versioning.hashing import compute_sha256
from vecstudy.versioning.package_code import PACKAGE_DIRECTORY


def is_summary_page(name: str) -> bool:
    """Return whether the notebook has the parameter `changes`, which it forwards to the chapters."""
    return "changes" in notebook_cells.get_parameter_types(name)


def get_page_parameter_types(name: str) -> dict[str, str]:
    parameter_types = notebook_cells.get_parameter_types(
        *notebook_cells.list_design_notebooks() * is_summary_page(name), name
    )
    return {key: type_name for key, type_name in parameter_types.items() if key != "changes"}


def _select_parameters(name: str, values: dict[str, Any]) -> dict[str, Any]:
    declared = {key: value for key, value in values.items() if key in notebook_cells.get_parameter_types(name)}
    forwarded = {
        key: value for key, value in values.items() if key in get_page_parameter_types(name) and key not in declared
    }
    return declared | {"changes": forwarded} if forwarded else declared


def _list_specs(name: str, values: dict[str, Any]) -> list[Spec]:
    """List the notebook's runs by executing only the design cells."""
    chapters = [
        chapter for chapter in notebook_cells.list_design_notebooks() if chapter == name or is_summary_page(name)
    ]
    if is_summary_page(name) and "collect_chapters(" in notebook_cells.list_notebooks()[name].read_text("utf-8"):
        chapters = [chapter for chapter in chapters if chapter in notebook_cells.list_claims_notebooks()]
    grids = (
        grid
        for chapter in chapters
        for experiment_grids in notebook_cells.load_experiments(chapter, values).values()
        for grid in experiment_grids
    )
    return order_specs(grids)


def _get_cache_path(name: str, values: dict[str, Any], specs: list[Spec]) -> Path:
    """Return a path keyed by the notebook, its parameters, the package's code, and the runs that it may read."""
    store = Store()
    dependencies = [
        path
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
        if "project" not in path.relative_to(PACKAGE_DIRECTORY).parts
    ]
    dependencies += sorted(Path(__file__).parent.glob("*.py"))
    collected_chapters = (
        notebook_cells.list_design_notebooks() + notebook_cells.list_claims_notebooks()
    ) * is_summary_page(name)
    referenced_chapters = re.findall(
        r'load_experiment\(\s*"(\w+)"', notebook_cells.list_notebooks()[name].read_text("utf-8")
    )
    dependencies += [
        notebook_cells.list_notebooks()[source] for source in (name, *collected_chapters, *referenced_chapters)
    ]
    dependencies += [
        path for spec in specs for suffix in (".json", ".png", ".codes.npz") if (path := store.find_file(spec, suffix))
    ]
    # The figures load these models. A run in the user's store takes precedence over the shipped one.
    for weights_path in sorted(SHIPPED_DIRECTORY.glob("*/*.safetensors")):
        dependencies += [
            weights_path,
            weights_path.with_suffix(".json"),
            store.user_directory / weights_path.relative_to(SHIPPED_DIRECTORY).with_suffix(".json"),
        ]
    dependencies += [
        *SHIPPED_DIRECTORY.glob("*.*"),
        *(Path(value) for key, value in values.items() if key == "images" and value),
    ]
    cache_key = json.dumps(
        [_select_parameters(name, values), [compute_sha256(path) for path in dependencies if path.is_file()]],
        sort_keys=True,
    )
    return get_cache_directory() / "executed" / f"{name}-{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.ipynb"


def _execute_notebook(
    name: str, values: dict[str, Any], cache_path: Path, jupyter_directory: Path, is_strict: bool
) -> NotebookNode:
    # Write a private kernel spec, so that the notebook runs on `sys.executable` regardless of the installed kernels.
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
    # A kernel's stderr is read only after it finishes, when progress messages are of no use.
    command.append("--IPKernelApp.code_to_run=__import__('logging').getLogger('vecstudy').setLevel('WARNING')")
    environment = {"VECSTUDY_PAGE": name, "OMP_NUM_THREADS": "1", STRICT_VARIABLE: "1" if is_strict else ""}
    kernel_spec = {**KERNEL, "argv": command, "env": environment}
    write_bytes(jupyter_directory / "kernels" / f"vecstudy-{name}" / "kernel.json", json.dumps(kernel_spec).encode())
    notebook = jupytext.read(notebook_cells.list_notebooks()[name])
    notebook.metadata["kernelspec"] = KERNEL
    try:
        notebook = papermill.execute_notebook(
            notebook,
            None,
            _select_parameters(name, values),
            kernel_name=f"vecstudy-{name}",
            progress_bar=False,
            start_timeout=300,
        )
    except papermill.PapermillExecutionError as error:
        traceback_text = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error.traceback))
        raise StudyError(
            error.evalue if error.ename == "StudyError" else f"The notebook {name} failed.\n{traceback_text}"
        ) from error
    for cell in notebook.cells:
        for timing_key in ("papermill", "execution"):
            cell.metadata.pop(timing_key, None)
        if cell.cell_type == "code":  # warnings contain local paths, so log them and remove them from the page
            for output in [output for output in cell.outputs if output.get("name") == "stderr"]:
                cell.outputs.remove(output)
                logger.warning(f"{name} warns: {output.text.strip()}")
    write_bytes(cache_path, nbformat.writes(fold_cells(notebook, name)).encode())
    logger.info(f"Executed {name}.")
    return notebook


def _are_shipped(specs: list[Spec]) -> bool:
    store = Store()
    return all((record := store.read_record(spec)) and get_origin(record) == "shipped" for spec in specs)


def _read_notebook(path: Path) -> NotebookNode | None:
    try:
        return nbformat.read(path, 4)
    except (FileNotFoundError, ValueError):
        return None


def execute_notebooks(names: list[str], values: dict[str, Any], yes: bool) -> dict[str, NotebookNode]:
    """Execute the notebooks, or load them from the cache. Each gets the parameters in `values` that it defines.

    Missing runs are trained first, outside the kernels, so that progress appears in the terminal.
    """
    specs_by_name = {name: _list_specs(name, values) for name in names}
    train_missing_runs(list(dict.fromkeys(spec for specs in specs_by_name.values() for spec in specs)), yes=yes)
    cache_paths = {name: _get_cache_path(name, values, specs_by_name[name]) for name in names}
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        mock.patch.dict(os.environ, JUPYTER_PATH=temporary_directory),
    ):

        def load_or_execute(name: str) -> NotebookNode:
            is_strict = not values and _are_shipped(specs_by_name[name])
            # The files that a custom score reads are unknown, so its page is never taken from the cache.
            has_custom_score = any(map(is_custom_score, _select_parameters(name, values).get("scores", ())))
            cached_notebook = None if has_custom_score else _read_notebook(cache_paths[name])
            return cached_notebook or _execute_notebook(
                name, values, cache_paths[name], Path(temporary_directory), is_strict
            )

        pool = ThreadPoolExecutor(min(get_cpu_count(), 4))
        try:
            return dict(zip(names, pool.map(load_or_execute, names), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
