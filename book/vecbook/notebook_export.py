"""Export a notebook as a standalone `.ipynb` file."""

import copy

import nbformat
from nbformat import NotebookNode

from vecbook.portable_markdown import strip_site_links, to_portable_markdown

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
INSTALL_CELL_TEMPLATE = """\
# Install vecstudy if it is missing. It requires Python 3.14.
import importlib.util
import subprocess
import sys

module_spec = importlib.util.find_spec("vecstudy")
if not (module_spec and module_spec.origin):  # a namespace package (a directory of that name) has no origin
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", {requirement!r}], check=True)
    importlib.invalidate_caches()"""


def set_kernel(notebook: NotebookNode) -> NotebookNode:
    notebook.metadata = nbformat.from_dict(
        {"kernelspec": KERNEL, "language_info": {"name": "python", "pygments_lexer": "ipython3"}}
    )
    return notebook


def export_notebook(notebook: NotebookNode, repository: str | None = None) -> bytes:
    """Serialize a standalone copy. Its first cell installs the package from `repository`, or gives instructions."""
    notebook = set_kernel(copy.deepcopy(notebook))
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = strip_site_links(to_portable_markdown(cell.source))
        for output in cell.get("outputs", ()):
            if "text/html" in output.get("data", ()):
                output.data["text/html"] = strip_site_links(output.data["text/html"])
    instructions = (
        'To run this notebook, `pip install ".[lab]"` in a clone of vecstudy, and start `jupyter lab` from there.'
    )
    install_source = INSTALL_CELL_TEMPLATE.format(requirement=f"git+{repository}")
    notebook.cells.insert(
        0, nbformat.v4.new_code_cell(install_source) if repository else nbformat.v4.new_markdown_cell(instructions)
    )
    return nbformat.writes(notebook).encode()
