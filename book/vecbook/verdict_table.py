"""The HTML table of claims, intervals and verdicts."""

import html
import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from vecbook import formatting, page
from vecbook.claims import Claim, Claims
from vecstudy.metrics.intervals import CORRELATION_MARGIN, MARGIN, SPREAD_MARGIN


def _draw_intervals(claim: Claim) -> str:
    """Return an SVG with a line for each part's interval, over the shaded region that the paper expects."""
    if not claim.parts:
        return ""
    margin = next(iter(claim.parts.values())).margin
    magnitudes = np.abs([(effect.low, effect.value, effect.high) for effect in claim.parts.values()])
    default_limit = {MARGIN: 0.6, CORRELATION_MARGIN: 1, SPREAD_MARGIN: 2}[margin]
    axis_limit = math.ceil(10 * magnitudes.max(initial=default_limit, where=np.isfinite(magnitudes))) / 10
    row_height = min(10, 64 / len(claim.parts))

    def scale_x(value: float) -> float:
        return round(90 + 84 * float(np.clip(value / axis_limit, -1, 1)), 1)

    regions = {
        "rise": (0, axis_limit),
        "fall": (-axis_limit, 0),
        "no rise": (-axis_limit, margin),
        "no fall": (-margin, axis_limit),
    }
    low, high = regions.get(claim.expect, (-margin, margin))
    height = round(row_height * len(claim.parts) + 8)
    shapes = [
        f'<rect x="{scale_x(low)}" width="{scale_x(high) - scale_x(low):.1f}" height="{height}"/>'
        f'<path class="zero" d="M90 0V{height}"/>'
    ]
    for i, (name, effect) in enumerate(claim.parts.items()):
        y, title = 4 + row_height * (i + 0.5), html.escape(f"{name}: {effect}")
        bar = "" if np.isnan(effect.low) else f'<path d="M{scale_x(effect.low)} {y:.1f}H{scale_x(effect.high)}"/>'
        dot = (
            ""
            if np.isnan(effect.value)
            else f'<circle cx="{scale_x(effect.value)}" cy="{y:.1f}" r="{min(3, row_height / 2):.1f}"/>'
        )
        shapes.append(f'<g class="{formatting.make_slug(claim.verdicts[name])}"><title>{title}</title>{bar}{dot}</g>')
    for label_x, anchor, label in (
        (6, "start", f"−{axis_limit:g}"),
        (90, "middle", "0"),
        (174, "end", f"+{axis_limit:g}"),
    ):
        shapes.append(f'<text x="{label_x}" y="{height + 12}" text-anchor="{anchor}">{label}</text>')
    aria_attributes = 'role="img" aria-label="The 95% interval of each part"'
    return f'<svg class="intervals" {aria_attributes} width="180" height="{height + 14}">{"".join(shapes)}</svg>'


def show_verdicts(groups: Iterable[Claims]) -> None:
    """Display a table with a row per claim. Each claim expands to its reason and a link to its figure."""
    rows = [_format_row(group, claim) for group in groups for claim in group.claims]
    header = "".join(
        f"<th>{name}</th>"
        for name in ("The paper says", "Data", "95% intervals; shaded where the paper expects them", "Verdict")
    )
    table = f'<table class="study claims"><thead><tr>{header}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    caption = "The paper's claims, and our verdicts on them."
    page.show_html(
        page.format_figure("verdict-table", f'<div class="scroll" tabindex="0">{table}</div>', caption, None, {})
    )


def _format_row(group: Claims, claim: Claim) -> str:
    anchor = formatting.make_slug(group.figure)
    link = (
        page.format_site_link(f"{group.chapter}.html#{anchor}", "Figure")
        if group.chapter
        else f'<a href="#{anchor}">Figure</a>'
    )
    details = f"<summary>{html.escape(claim.text)}</summary><small>{html.escape(claim.reason)} {link}</small>"
    data_description = html.escape(
        formatting.describe_runs(group.runs).removeprefix("the ").removesuffix(" (desktop profile)")
    )
    cells = (
        f"<details>{details}</details>",
        data_description,
        _draw_intervals(claim),
        page.format_badge(claim.verdict),
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def tabulate_parts(groups: Iterable[Claims]) -> pd.DataFrame:
    rows = [
        (claim.text, formatting.describe_runs(group.runs), name, claim.expect, str(effect), claim.verdicts[name])
        for group in groups
        for claim in group.claims
        for name, effect in claim.parts.items()
    ]
    return pd.DataFrame(rows, columns=["claim", "data", "comparison", "expected", "effect [95% interval]", "verdict"])
