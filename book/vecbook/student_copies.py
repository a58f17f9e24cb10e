"""Copies of the walkthroughs without solutions."""

import re

import jupytext
from nbformat import NotebookNode

from vecbook.cell_layout import fold_cells, is_walkthrough
from vecstudy.sweep import notebook_cells


def get_student_file_names() -> dict[str, str]:
    """Return the numbered file name of each walkthrough's student copy, by walkthrough name."""
    return {
        name: f"{number:02}-{name}.ipynb"
        for number, name in enumerate(filter(is_walkthrough, notebook_cells.list_notebooks()), 1)
    }


def _rewrite_link(link: re.Match[str]) -> str:
    """Rewrite a link to point to the student copy. A page without one keeps only the link text."""
    text, name, anchor = link.groups()
    return f"[{text}]({get_student_file_names()[name]}{anchor})" if name in get_student_file_names() else text


def make_student_copy(name: str) -> NotebookNode:
    notebook = jupytext.read(notebook_cells.list_notebooks()[name])
    for cell in notebook.cells:
        if "solution" in cell.metadata.get("tags", ()):
            cell.source, cell.metadata["tags"] = "answer = None  # your answer here", ["answer"]
        elif cell.cell_type == "markdown":
            cell.source = re.sub(r"\[([^]]*)\]\((\w+)\.ipynb([^)]*)\)", _rewrite_link, cell.source)
            cell.source = re.sub(r"<a [^>]*>A copy for students</a> has no solutions\.\s*", "", cell.source)
    return fold_cells(notebook, name)
