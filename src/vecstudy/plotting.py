"""The package's figures: a heat map of factors against units, and loss curves."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vecstudy.errors import StudyError
from vecstudy.metrics.protocol import LABELS
from vecstudy.settings import SETTINGS
from vecstudy.store.dataframe import get_configuration_ids, records_to_frame


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42}):  # TrueType: publishers reject the default, Type 3
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def create_panels(
    titles: Sequence[str], columns: int = 3, height: float = 2.5, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a page-width figure and its axes, one for each of `titles`. A score name is replaced by its label.

    `columns` is the maximum column count, and `height` is the height of one row in inches.
    """
    columns = min(columns, len(titles))
    row_count = -(-len(titles) // columns)
    figure = NotebookFigure(figsize=(7.6, row_count * height), layout="constrained")
    axes = list(figure.subplots(row_count, columns, squeeze=False, **subplot_options).flat)
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(LABELS.get(title, title))
    for ax in axes[len(titles) :]:
        ax.remove()
    return figure, axes[: len(titles)]


def add_line_legend(
    figure: Figure, extra_entries: dict[str, Any] | None = None, column_count: int | None = None
) -> None:
    """Add one legend with the line labels of all axes, followed by `extra_entries`, which maps labels to artists."""
    entries = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    entries |= extra_entries or {}
    column_count = column_count or (2 if any(len(label) > 20 for label in entries) else 4)
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=column_count)


def draw_matrix(ax: Axes, values: Any, factor_names: Sequence[str]) -> Any:
    """Draw `values` [units, K], in 0..1, with one row per factor. Return the image artist."""
    matrix = np.array(values, float).T
    image = ax.imshow(
        matrix, vmin=0, vmax=1, cmap=sns.color_palette("mako_r", as_cmap=True), aspect="auto", interpolation="nearest"
    )
    ax.set_yticks(range(len(factor_names)), [name.replace("_", " ") for name in factor_names], parse_math=False)
    ax.set_xticks(range(0, matrix.shape[1], -(-matrix.shape[1] // 12)))
    ax.set_xlabel("unit")
    ax.grid(False)
    return image


def plot_heatmap(result: dict[str, Any]) -> Figure:
    """Plot DCI's importances and the whole-unit accuracies as heat maps of factors against units.

    Args:
        result: The result of `evaluate`, or a run's record.

    Returns:
        A figure with one panel for `importance` and one for `unit_matrix`.

    Raises:
        StudyError: If `dci` or `unit_dci` is undefined or was not computed.
    """
    if "importance" not in result or "unit_matrix" not in result:
        raise StudyError("There is no heat map, because dci or unit_dci is undefined or was not computed.")
    titles = ["DCI importance of the first component", "Readability from the whole unit"]
    figure, axes = create_panels(titles, height=1.2 + 0.25 * len(result["factor_names"]), sharey=True)
    for ax, name in zip(axes, ("importance", "unit_matrix"), strict=True):
        image = draw_matrix(ax, result[name], result["factor_names"])
    figure.colorbar(image, ax=axes)
    return figure


def plot_loss_curves(runs: Any) -> Figure:
    """Plot each logged loss term against the training step.

    Args:
        runs: A `Run`, a list of them, or a table of runs.

    Returns:
        A figure with one panel per loss term, one line per run, and one color per configuration.

    Raises:
        StudyError: If no run has a training step.
    """
    if not isinstance(runs, pd.DataFrame):
        runs = records_to_frame(run.record for run in (runs if isinstance(runs, list | tuple) else [runs]))
    runs = runs[runs["steps"] > 0]
    if not (terms := list(dict.fromkeys(term for record in runs["record"] for term in record["loss"]["terms"]))):
        raise StudyError("`runs` contains no trained run (steps > 0), so there is no loss to plot.")
    figure, axes = create_panels(terms, height=2.7)
    setting_names = [name for name in SETTINGS if "seed" not in name]
    settings = runs[[*setting_names, *runs.filter(regex=r"^settings\.")]]
    varied_settings = settings.columns[settings.groupby(runs["method"]).nunique().max() > 1]
    for color_index, (_, group) in enumerate(runs.groupby(get_configuration_ids(runs), sort=False)):
        first_run = group.iloc[0]
        label = ", ".join(
            [first_run["method"], *(f"{name.removeprefix('settings.')} {first_run[name]}" for name in varied_settings)]
        )
        for loss_log in (record["loss"] for record in group["record"]):
            for term, means in zip(loss_log["terms"], np.array(loss_log["means"], float).T, strict=True):
                axes[terms.index(term)].plot(
                    loss_log["steps"], means, color=f"C{color_index}", linewidth=1, label=label
                )
    for ax in axes[-3:]:
        ax.set_xlabel("step")
    add_line_legend(figure)
    return figure
