"""Write the notebooks as `.ipynb` files and start JupyterLab."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import jupytext

from vecbook.cell_layout import fold_cells
from vecbook.notebook_export import export_notebook
from vecbook.student_copies import get_student_file_names, make_student_copy
from vecstudy.atomic_io import write_bytes
from vecstudy.errors import StudyError
from vecstudy.sweep import notebook_cells


def open_lab(output_directory: Path, should_start: bool, is_student: bool) -> None:
    if should_start and not importlib.util.find_spec("jupyterlab"):
        raise StudyError("JupyterLab is not installed. Run `pip install jupyterlab`, or pass --no-open.")
    for name, file_name in (
        get_student_file_names() if is_student else {name: f"{name}.ipynb" for name in notebook_cells.list_notebooks()}
    ).items():
        if not (output_directory / file_name).exists():
            notebook = (
                make_student_copy(name)
                if is_student
                else fold_cells(jupytext.read(notebook_cells.list_notebooks()[name]), name)
            )
            write_bytes(output_directory / file_name, export_notebook(notebook))
    print(output_directory.resolve(), flush=True)
    if should_start and subprocess.call([sys.executable, "-m", "jupyterlab", str(output_directory)]):
        raise StudyError(
            f"JupyterLab stopped with an error; see its output above. The notebooks are in {output_directory}."
        )
