"""Set which notebook cells are collapsed, and their order on the site."""

import copy

from nbformat import NotebookNode

from vecstudy.sweep import notebook_cells

UNFOLDED_TAGS = {"design", "claims", "shown"}  # chapter cells with these tags stay expanded, unless tagged "folded"
CHECK_HEADING = "# Run this cell to check your answer."  # JupyterLab shows a collapsed cell's first line


def is_walkthrough(name: str) -> bool:
    return notebook_cells.list_notebooks()[name].parent.name == "walkthroughs"


def fold_cells(notebook: NotebookNode, name: str) -> NotebookNode:
    """Collapse, in place, a walkthrough's solutions and checks, or a chapter's code cells without `UNFOLDED_TAGS`."""
    for cell in notebook.cells:
        tags = cell.metadata.setdefault("tags", [])
        if "solution" in tags:
            tags.append("hide-cell")
            cell.metadata["mystnb"] = {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"}
            cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
        elif "check" in tags:
            tags.append("remove-cell")
            cell.source = f"{CHECK_HEADING}\n{cell.source}"
            cell.metadata["jupyter"] = {"source_hidden": True}
        elif (
            cell.cell_type == "code"
            and not is_walkthrough(name)
            and ("folded" in tags or not UNFOLDED_TAGS & set(tags))
        ):
            tags.append("hide-input")
            if "parameters" in tags or "injected-parameters" in tags:
                label = "parameters" if "parameters" in tags else "parameters that were changed"
                cell.metadata["mystnb"] = {
                    "code_prompt_show": f"Show the {label}",
                    "code_prompt_hide": f"Hide the {label}",
                }
    return notebook


def move_opening_first(notebook: NotebookNode) -> NotebookNode:
    """Return a copy in which the cells tagged "opening" follow the first cell and show only their outputs."""
    notebook = copy.deepcopy(notebook)
    opening_cells = [cell for cell in notebook.cells if "opening" in cell.metadata.get("tags", ())]
    for cell in opening_cells:
        cell.metadata["tags"] = ["opening", "remove-input"]
    title_cell, *other_cells = (cell for cell in notebook.cells if "opening" not in cell.metadata.get("tags", ()))
    notebook.cells = [title_cell, *opening_cells, *other_cells]
    return notebook
