"""The shared plot style: a color per family, hollow circles for scalar models, filled diamonds for vector models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vecbook import effects
from vecstudy.metrics.protocol import LABELS
from vecstudy.plotting import add_line_legend, create_panels
from vecstudy.spec import is_custom_family

# Okabe and Ito's palette, which is distinguishable under all common color vision deficiencies.
COLORS = {
    "beta-tcvae": "#0072B2",
    "factorvae": "#D55E00",
    "sae": "#009E73",
    "vct": "#CC79A7",
    "ae": "#555555",
    "ideal": "#882255",
    "dinov2-small": "#332288",
    "resnet-18": "#999933",
}
CUSTOM_COLORS = ("#56B4E9", "#000000", "#882255", "#44AA99", "#661100")  # for custom models, in order of appearance
BASELINE_COLORS = {"untrained": "#999999", "pixel-pca": "#E69F00"}


def apply_theme() -> None:
    """Set matplotlib's defaults for the book."""
    settings = {
        "figure.dpi": 100,
        "axes.titlesize": 11,
        "legend.frameon": False,
        "grid.color": "#e8e8e8",
        "text.parse_math": False,
    }
    sns.set_theme(context="paper", style="whitegrid", font="DejaVu Sans", font_scale=1.1, rc=settings)


def get_color(family: str, variant: str = "standard") -> str:
    if family not in COLORS:
        COLORS[family] = CUSTOM_COLORS[
            sum(is_custom_family(known_family) for known_family in COLORS) % len(CUSTOM_COLORS)
        ]
    return BASELINE_COLORS.get(variant) or COLORS[family]


def get_marker_style(family: str, vector_size: int, variant: str = "standard") -> dict[str, Any]:
    color, is_vector = get_color(family, variant), vector_size > 1 and variant != "wide"
    marker = "D" if is_vector else "s" if variant == "splines" else "o"
    return {"color": color, "marker": marker, "markerfacecolor": color if is_vector else "white"}


def _get_group_marker_style(runs: pd.DataFrame) -> dict[str, Any]:
    return get_marker_style(*runs.iloc[0][["family", "vector_size", "variant"]])


def add_legend(figure: Figure, show_size_markers: bool = True, column_count: int | None = None) -> None:
    """Add one legend for the labeled lines of all panels. `show_size_markers` adds the scalar and vector markers."""
    markers = {
        name: Line2D([], [], linestyle="", **get_marker_style("ae", size))
        for name, size in (("scalar", 1), ("vector", 2))
    }
    add_line_legend(figure, markers if show_size_markers else None, column_count)


def draw_dots(ax: Axes, runs: pd.DataFrame, score: str, by: str = "method") -> None:
    """Draw a row per value of `by`: a dot per run, a marker at the mean, and a bar for its 95% interval."""
    groups = list(runs.groupby(by, sort=False))
    for y, (_, group) in enumerate(groups):
        style = _get_group_marker_style(group)
        mean = effects.estimate_mean(group, score)
        ax.plot(group[score], np.full(len(group), y + 0.27), ".", color=style["color"], alpha=0.5, markersize=3.5)
        ax.plot([mean.low, mean.high], [y, y], color=style["color"], linewidth=1.2, scalex=False)
        ax.plot(mean.value, y, markersize=5.5, markeredgewidth=1.2, **style)
    ax.set_yticks(range(len(groups)), [str(name) for name, _ in groups])
    ax.set_ylim(len(groups) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=3)
    ax.xaxis.set_major_formatter("{x:g}")
    minimum = np.nanmin([0, *runs[score]])
    maximum = np.nanmax([1, *runs[score]])  # a custom score may exceed 1
    ax.set_xlim(minimum - 0.04 * (maximum - minimum), maximum + 0.04 * (maximum - minimum))


def draw_trend(
    ax: Axes, runs: pd.DataFrame, x: str, score: str, by: Sequence[str] = ("model",), log_scale: bool = True
) -> None:
    """Draw the mean of `score` against `x`, with a band from the minimum to the maximum over runs."""
    for _, line_runs in runs.groupby(list(by), sort=False):
        family, vector_size, variant = line_runs.iloc[0][["family", "vector_size", "variant"]]
        summary, color = line_runs.groupby(x)[score].agg(["mean", "min", "max"]), get_color(family, variant)
        line_style = {"untrained": ":", "pixel-pca": "-."}.get(
            variant, "--" if vector_size == 1 and "method" in by else "-"
        )
        ax.plot(
            summary.index,
            summary["mean"],
            line_style,
            color=color,
            label=line_runs["model"].iloc[0] if line_style != "--" else None,
        )
        ax.fill_between(summary.index, summary["min"], summary["max"], color=color, alpha=0.13, linewidth=0)
        for value, group in line_runs.groupby(x):
            ax.plot(value, group[score].mean(), markersize=4.5, markeredgewidth=1.1, **_get_group_marker_style(group))
    if log_scale and len(runs) and runs[x].min() > 0:
        ax.set_xscale("log")
    ticks = sorted(runs[x].unique())
    ax.set_xticks(ticks, [tick if isinstance(tick, str) else f"{tick:g}" for tick in ticks])
    ax.minorticks_off()


def draw_scatter(ax: Axes, runs: pd.DataFrame, x: str, y: str) -> None:
    for (family, _, variant), group in runs.groupby(["family", "vector_size", "variant"], sort=False):
        ax.plot(group[x], group[y], linestyle="", markersize=4.5, alpha=0.8, **_get_group_marker_style(group))
        ax.plot([], [], color=get_color(family, variant), linewidth=4, label=group["model"].iloc[0])
    ax.set(xlabel=LABELS.get(x, x), ylabel=LABELS.get(y, y))


def plot_scores_by_row(runs: pd.DataFrame, scores: Sequence[str], by: str = "method") -> Figure:
    figure, axes = create_panels(scores, height=0.7 + 0.28 * runs[by].nunique(), sharey=True)
    for ax, score in zip(axes, scores, strict=True):
        draw_dots(ax, runs, score, by)
    return figure


def plot_scores_against(
    runs: pd.DataFrame, x: str, x_label: str, scores: Sequence[str], **trend_options: Any
) -> Figure:
    figure, axes = create_panels(scores, height=2.7 if len(scores) > 3 else 3.2, sharex=True)
    for ax, score in zip(axes, scores, strict=True):
        draw_trend(ax, runs.dropna(subset=score), x, score, **trend_options)
    for ax in axes[-3:]:
        ax.set_xlabel(x_label)
    add_legend(figure, show_size_markers=bool((runs["vector_size"] == 1).any() and (runs["vector_size"] > 1).any()))
    return figure
