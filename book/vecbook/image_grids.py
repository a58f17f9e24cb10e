"""Images from trained runs, for the book's figures."""

import contextlib
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from vecbook import formatting
from vecstudy.api import load_run
from vecstudy.datasets.base import make_image_grid
from vecstudy.errors import StudyError
from vecstudy.plotting import NotebookFigure
from vecstudy.spec import Record, Spec
from vecstudy.store.run_store import Store
from vecstudy.trained_run import Run
from vecstudy.training.data import load_split

# A unit is labeled with a factor if swapping it produces at least this fraction of the factor's effect.
MIN_SWAP_EFFECT = 0.1


def load_shipped_pairs(families: list[str]) -> list[tuple[Run, Run]]:
    """Load the scalar and the vector run of each family, from the largest profile that ships all their weights."""
    with contextlib.suppress(StudyError):
        return [
            (load_run(family, 1, profile="desktop"), load_run(family, 32, profile="desktop")) for family in families
        ]
    return [(load_run(family, 1), load_run(family, 32)) for family in families]


def get_unit_labels(record: Record) -> list[str]:
    """Label each unit with the factor of its largest swap effect, or with a dash if that is below `MIN_SWAP_EFFECT`.

    An older record without `swap_matrix` gets the unit indices.
    """
    if not record.get("swap_matrix"):
        return [str(unit) for unit in range(len(record.get("unit_std") or range(record["spec"]["units"])))]
    factor_names = record["factor_names"]
    return [
        formatting.format_factor(factor_names[np.argmax(row)]) if max(row) >= MIN_SWAP_EFFECT else "–"
        for row in record["swap_matrix"]
    ]


def load_stored_tiles(runs: pd.DataFrame) -> tuple[Record, np.ndarray] | None:
    """Return the first record in `runs` that has a stored PNG, and its tiles [5, units + 2, height, width, 3]."""
    for record in runs["record"]:
        if path := Store().find_file(spec := Spec(**record["spec"]), ".png"):
            image_size = spec.image_size
            with contextlib.suppress(OSError, ValueError):  # skip a corrupt image
                return record, np.asarray(Image.open(path).convert("RGB")).reshape(
                    5, image_size, -1, image_size, 3
                ).swapaxes(1, 2)
    return None


def make_swap_row(tiles: np.ndarray) -> np.ndarray:
    """Select from the tiles of `load_stored_tiles`: image A, image B, A's reconstruction, and A with each unit of B."""
    return np.insert(tiles[3], 2, tiles[1, 1], axis=0)


def make_concept_swaps(runs: tuple[Run, ...], concepts: list[str]) -> np.ndarray:
    """Return a row per concept: scene A, scene B, the ground truth of A with B's concept, and each run's swap.

    A and B are the first two test scenes that are far apart in every factor. Each run swaps the unit with the largest
    swap effect on the concept.
    """
    dataset, split = load_split(runs[0].spec)
    factors, factor_sizes = dataset.factors[split.test].astype(int), np.array(dataset.factor_sizes)
    distances = np.abs(factors - factors[0])
    scene_factors = factors[[0, (np.minimum(distances, factor_sizes - distances) >= factor_sizes // 4).all(1).argmax()]]
    tiles = []
    for factor_index in map(dataset.factor_names.index, concepts):
        target_factors = np.where(np.arange(len(factor_sizes)) == factor_index, scene_factors[1], scene_factors[0])
        image_a, image_b, target_image = dataset.images(
            dataset.find([*scene_factors, target_factors]), runs[0].spec.image_size
        )
        tiles.append(
            [
                image_a,
                image_b,
                target_image,
                *(
                    run.swap(image_a, image_b, int(np.argmax(run.record["swap_matrix"], 0)[factor_index]))[0]
                    for run in runs
                ),
            ]
        )
    return np.array(tiles)


def plot_labeled_tiles(
    images: Sequence[Any], row_labels: Sequence[str], tile_labels: Sequence[Sequence[str]]
) -> Figure:
    """Plot rows of uint8 images, which may differ in length, with a label under each image."""
    column_count = max(map(len, images))
    figure = NotebookFigure(figsize=(8.4, len(images) * (7.2 / column_count + 0.36)), layout="constrained")
    for ax, row, row_label, labels in zip(
        figure.subplots(len(images), squeeze=False).flat, images, row_labels, tile_labels, strict=True
    ):
        grid = np.pad(np.asarray(row), [(0, column_count - len(row)), (1, 1), (1, 1), (0, 0)], constant_values=255)
        ax.imshow(make_image_grid(grid[None]), extent=(-0.5, column_count - 0.5, 0.5, -0.5), interpolation="nearest")
        ax.set_yticks([0], [row_label])
        ax.set_xticks(range(len(row)), [label.replace(" ", "\n") for label in labels[: len(row)]], fontsize=6.3)
        ax.tick_params(length=0, pad=2)
        ax.grid(False)
        ax.set_frame_on(False)
    return figure


def plot_tiles(images: Any, rows: Sequence[str] = (), columns: Sequence[str] = (), tile_inches: float = 0.8) -> Figure:
    """Plot a labeled grid of uint8 images [rows, columns, height, width, 3]."""
    grid = np.pad(np.asarray(images), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    row_count, column_count = grid.shape[:2]
    tile_inches = min(tile_inches, 6.4 / column_count)
    with mpl.rc_context({"font.size": 9}):
        figure = NotebookFigure(
            figsize=(column_count * tile_inches + 1.2, row_count * tile_inches + 0.4), layout="constrained"
        )
        ax = figure.subplots()
    ax.imshow(make_image_grid(grid), extent=(-0.5, column_count - 0.5, row_count - 0.5, -0.5), interpolation="nearest")
    ax.set_yticks(range(len(rows)), rows)
    ax.set_xticks(range(len(columns)), columns)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.grid(False)
    ax.set_frame_on(False)
    return figure
