"""Findings: authored sentences with numbers from the runs, and the conditions under which they are true."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vecbook import formatting, page
from vecstudy.errors import StudyError

STRICT_VARIABLE = "VECSTUDY_STRICT_FINDINGS"  # set by a build that has default parameters and only shipped runs


@dataclass
class Finding:
    """A finding for display in a notebook. If a condition is false, a note replaces it, or a strict build fails.

    Args:
        title: a short summary, from which the anchor is derived.
        conditions: booleans, or arrays of them. An empty array counts as false.
        evidence: the supporting effects or runs. Their datasets and split count are displayed after `text`.
    """

    title: str
    text: str
    conditions: Sequence[Any]
    evidence: pd.DataFrame | None = None
    chapter: str = ""  # set by `summary.collect_chapters`; the HTML then links to that chapter

    def __post_init__(self) -> None:
        self.text = " ".join(self.text.split())
        if self.false_indices and os.environ.get(STRICT_VARIABLE):
            raise StudyError(
                f"The finding {self.title!r} is false on the shipped runs: see its conditions at the indices "
                f"{self.false_indices}. Update its text and conditions to match the runs."
            )

    @property
    def false_indices(self) -> list[int]:
        return [index for index, value in enumerate(self.conditions) if not (np.size(value) and np.all(value))]

    @property
    def holds(self) -> bool:
        return not self.false_indices

    @property
    def anchor(self) -> str:
        return f"finding-{formatting.make_slug(self.title)}"

    def format_html(self, as_section: bool = False) -> str:
        """Return the finding as HTML. With `as_section`, the title is a heading above the text."""
        if not self.holds:
            note = f"Our finding “{self.title}” does not apply as written to these runs. Read the tables and figures."
            return f'<p class="finding void" id="{self.anchor}">{html.escape(note)}</p>'
        parts = [page.format_text(self.text)]
        if self.evidence is not None:
            parts.append(f'<small class="scope">{html.escape(formatting.describe_evidence(self.evidence))}</small>')
        if self.chapter:
            parts.append(page.format_site_link(f"{self.chapter}.html#{self.anchor}", "See the evidence."))
        title, body = html.escape(self.title), " ".join(parts)
        if as_section:
            return f'<h3 class="finding">{title}</h3><p class="finding-body" id="{self.anchor}">{body}</p>'
        return f'<p class="finding" id="{self.anchor}"><strong>{title}.</strong> {body}</p>'

    def _repr_html_(self) -> str:
        return self.format_html()
