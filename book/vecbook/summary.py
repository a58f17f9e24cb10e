"""Collect the chapters' results for the summary pages."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from vecbook.claims import Claims
from vecbook.findings import Finding
from vecstudy import parameters
from vecstudy.store.run_store import is_shipped
from vecstudy.study import Study
from vecstudy.sweep import notebook_cells


def collect_chapters(**values: Any) -> SimpleNamespace:
    """Execute the "design" and "claims" cells with the parameters `values`, and return each chapter's variables."""
    values = parameters.convert_parameters(
        values, notebook_cells.get_parameter_types(*notebook_cells.list_design_notebooks())
    )
    by_chapter = {}
    for name in notebook_cells.list_claims_notebooks():
        by_chapter[name] = SimpleNamespace(**notebook_cells.execute_cells(name, values, ("design", "claims")))
        for item in _list_values(by_chapter[name]):
            if isinstance(item, Claims | Finding):
                item.chapter = name
    return SimpleNamespace(**by_chapter)


def list_claims(chapters: SimpleNamespace) -> list[Claims]:
    """List the distinct `Claims` objects in the result of `collect_chapters`."""
    values = (item for chapter in vars(chapters).values() for item in _list_values(chapter))
    return list({id(item): item for item in values if isinstance(item, Claims)}.values())


def _list_values(chapter: SimpleNamespace) -> list[Any]:
    return [item for value in vars(chapter).values() for item in (value if isinstance(value, list) else [value])]


def describe_progress(groups: Iterable[Claims]) -> str:
    """Return a warning if `groups` use the `desktop` study and some of its runs are not shipped yet."""
    if all(group.runs["profile"].iloc[0] != "desktop" for group in groups):
        return ""
    shipped_flags = [is_shipped(spec) for spec in Study("desktop").list_specs()]
    if all(shipped_flags):
        return ""
    shipped_count, planned_count = sum(shipped_flags), len(shipped_flags)
    return f"**These results are provisional:** {shipped_count} of the {planned_count} planned runs are finished."
