"""Interactive figures. Each has JSON data, which `book/_static/figures.js` renders, and a static fallback image."""

import html
import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from vecbook import formatting, image_grids, page, plots, tables
from vecstudy.datasets.base import make_image_grid
from vecstudy.metrics.protocol import LABELS
from vecstudy.plotting import create_panels
from vecstudy.serialization import to_json_compatible
from vecstudy.store.csv_export import to_csv
from vecstudy.store.dataframe import records_to_frame
from vecstudy.trained_run import Run

SCORES = {name: LABELS[name] for name in (*tables.PAPER_SCORES, "unit_dci", "swap")}


def _format_widget(widget_type: str, data: dict[str, Any], fallback_figure: Figure, alt_text: str) -> str:
    payload = html.escape(json.dumps(to_json_compatible(data, 4), separators=(",", ":")))
    fallback = f'<div class="fallback">{page.format_image(fallback_figure, alt_text)}</div>'
    return f'<div class="widget" data-kind="{widget_type}" data-figure="{payload}">{fallback}</div>'


def _describe_training(run: dict[str, Any]) -> str:
    """Name the variant, and the settings that distinguish a control from its baseline run."""
    parts = [run["variant"]]
    if run["warmup_steps"]:
        parts.append(f"{run['warmup_steps']} warm-up steps")
    if pd.notna(run["discriminator_width"]):
        parts.append(f"discriminator {run['discriminator_depth']:.0f} × {run['discriminator_width']:.0f}")
    return ", ".join(parts)


def _show_points(name: str, widget_type: str, groups: Sequence[pd.DataFrame], caption: str, summary: str = "") -> None:
    """Show a scatter plot with a selector for `groups`. The fallback image shows the first group."""
    fallback_figure, axes = create_panels(["", ""], height=3.2)
    for ax, score in zip(axes, ("r2", "acc"), strict=True):
        plots.draw_scatter(ax, groups[0], "dci", score)
    plots.add_legend(fallback_figure)
    fields = ["model", "variant", "vector_size", "gamma", "split_seed", "seed", *SCORES]
    rows = [
        {name: run[name] for name in fields}
        | {"training": _describe_training(run)}
        | {
            "group": f"{formatting.describe_runs(runs)}, {run['split']} split",
            "colour": plots.get_color(run["family"], run["variant"]),
        }
        for runs in groups
        for run in runs.to_dict("records")
    ]
    body = _format_widget(
        widget_type,
        {"runs": rows, "labels": SCORES},
        fallback_figure,
        "R² and ACC against DCI, with a mark for each run.",
    )
    files = {"Runs (CSV)": ("-runs.csv", to_csv(pd.concat(groups)).encode())}
    page.show_html(page.format_figure(name, body, caption, None, files), page.format_paragraph(summary))


def show_size_slider(runs: pd.DataFrame) -> None:
    caption = (
        "**Slide the vector size D.** Up is better generalisation; right is better disentanglement. Large marks "
        f"are means, small ones runs. On {formatting.describe_runs(runs)}."
    )
    _show_points("slider", "size", [runs], caption)


def show_all_runs(groups: Sequence[pd.DataFrame], summary: str) -> None:
    caption = "**Every run**, by dataset, profile and split. Point at a mark, or step through them, for its details."
    _show_points("every-run", "scatter", groups, caption, summary)


def _format_sprite_sheet(images: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(make_image_grid(np.asarray(images))).save(buffer, "png")
    return f'<img class="sheet" hidden alt="Tiles for the figure" src="{page.make_data_url("png", buffer.getvalue())}">'


def show_concept_swap(pairs: Sequence[tuple[Run, Run]], summary: str, image_count: int = 4) -> None:
    """Show the unit swap widget. `pairs` holds each family's scalar and vector run; all share one test set."""
    runs = [run for pair in pairs for run in pair]
    table, images = records_to_frame(run.record for run in runs), runs[0].test_images(image_count)
    images_a, images_b = images.repeat(image_count, 0), np.tile(images, (image_count, 1, 1, 1))
    # For each run: [image_count ** 2, 1 + units, height, width, 3], with A's reconstruction first.
    grids = [
        np.concatenate([run.decode(run.encode(images_a))[:, None], run.swap(images_a, images_b)], 1) for run in runs
    ]
    models = [
        {"name": name, "units": image_grids.get_unit_labels(run.record), "effects": run.record["swap_matrix"]}
        for name, run in zip(table["method"], runs, strict=True)
    ]
    rows = [[images[0], images[1], *grid[1]] for grid in grids[:2]]
    labels = [["A", "B", "no swap", *image_grids.get_unit_labels(run.record)] for run in runs[:2]]
    fallback_figure = image_grids.plot_labeled_tiles(rows, list(table["method"][:2]), labels)
    data = {"count": image_count, "side": images.shape[1], "models": models}
    data["factors"] = list(map(formatting.format_factor, runs[0].record["factor_names"]))
    body = _format_widget(
        "swap", data, fallback_figure, "Image A, image B, and A decoded with each unit in turn taken from B."
    )
    body += "".join(map(_format_sprite_sheet, [images[None], *grids]))
    caption = "**Swap a concept.** Image A is decoded with one unit taken from image B. Neither was seen in training."
    page.show_html(page.format_figure("swap", body, caption, table, {}), page.format_paragraph(summary))
