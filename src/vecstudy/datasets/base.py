"""The dataset interface: images and factor indices, addressed by row index."""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vecstudy.errors import StudyError

BLOCK_ROW_COUNT = 512  # rows rendered or read per block


@dataclass(frozen=True)
class FactorGrid:
    """The factors of a scene. Rows enumerate their Cartesian product, with the last factor varying fastest."""

    scene: str
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    regressed: tuple[str, ...]  # R2 averages over these factors, ACC over the others

    def enumerate_factors(self) -> np.ndarray:
        """Return the factor indices of all rows, as uint8 [N, K]."""
        return np.indices(self.sizes, dtype=np.uint8).reshape(len(self.sizes), -1).T

    def __len__(self) -> int:
        return math.prod(self.sizes)


SHAPES3D = FactorGrid(
    "shapes3d",
    ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation"),
    (10, 10, 10, 8, 4, 15),
    ("scale", "orientation"),
)
MPI3D = FactorGrid(
    "mpi3d",
    ("colour", "shape", "size", "camera", "ring", "horizontal", "vertical"),
    (6, 6, 2, 3, 3, 40, 40),
    ("camera", "horizontal", "vertical"),
)
DSPRITES = FactorGrid(  # without the file's constant color factor
    "dsprites", ("shape", "scale", "angle", "x", "y"), (3, 6, 40, 32, 32), ("scale", "angle", "x", "y")
)

CARS3D = FactorGrid("cars3d", ("elevation", "azimuth", "car"), (4, 24, 183), ("elevation", "azimuth"))
SHAPE_NAMES = {
    "shapes3d": ("cube", "cylinder", "sphere", "capsule"),
    "mpi3d": ("cone", "cube", "cylinder", "hexagon", "pyramid", "sphere"),
    "dsprites": ("square", "ellipse", "heart"),
}

Reader = Callable[[np.ndarray, int], np.ndarray]  # (row_indices, image_size) -> uint8 [N, image_size, image_size, 3]


@dataclass
class FactorLabels:
    """The factors of each row of a custom dataset."""

    index: np.ndarray  # [N, K] class indices: each factor's distinct values or bins, in sorted order
    targets: np.ndarray  # [N, K] regression targets for R2: a class index, a continuous value, or NaN for text
    values: pd.DataFrame  # the input values, for split expressions


class Dataset:
    """Images with their generating factors.

    Attributes:
        factors: The class index of each factor in each row, [N, K].
        factor_names: The names of the K factors.
        factor_sizes: The number of classes of each factor.
    """

    def __init__(
        self,
        name: str,
        grid: FactorGrid,
        reader: Reader,
        version: str,
        labels: FactorLabels | None = None,
        train_mask: np.ndarray | None = None,
    ):
        """`version` changes with the pixels or labels. Custom datasets pass `labels`, and optionally `train_mask`."""
        self.name, self.scene, self._read_images, self.version = name, grid.scene, reader, version
        self.factor_names, self.factor_sizes, self.regressed = grid.names, grid.sizes, grid.regressed
        self.factors = labels.index if labels else grid.enumerate_factors()
        self.targets = labels.targets if labels else self.factors  # regression targets for R2
        self.train_mask, self._labels = train_mask, labels

    @functools.cached_property
    def values(self) -> pd.DataFrame:
        """Factor values for split expressions: a custom dataset's input values, or else indices and shape names."""
        if self._labels:
            return self._labels.values
        table = pd.DataFrame(self.factors, columns=self.factor_names)
        if self.scene in SHAPE_NAMES:
            table["shape"] = pd.Categorical.from_codes(table["shape"], SHAPE_NAMES[self.scene])
        return table

    def __len__(self) -> int:
        return len(self.factors)

    def __repr__(self) -> str:
        sizes = dict(zip(self.factor_names, self.factor_sizes, strict=True))
        return f"Dataset({self.name!r}, {len(self):,} rows, {sizes})"

    def images(self, rows: ArrayLike, size: int = 64) -> np.ndarray:
        """Read or render images.

        Args:
            rows: N row indices, each from 0 to `len(self) - 1`.
            size: The image width and height in pixels. It must divide 64.

        Returns:
            The images, as uint8 [N, size, size, 3].

        Raises:
            StudyError: If `rows` or `size` is invalid.
        """
        row_indices = np.asarray(rows).reshape(-1)
        if row_indices.size and (
            row_indices.dtype.kind not in "iu" or row_indices.min() < 0 or row_indices.max() >= len(self)
        ):
            raise StudyError(f"`rows` of {self.name} must be integers from 0 to {len(self) - 1:,}.")
        if size < 1 or 64 % size:
            raise StudyError(f"The image `size` must divide 64; got {size}.")
        images = np.empty((len(row_indices), size, size, 3), np.uint8)
        for start in range(0, len(row_indices), BLOCK_ROW_COUNT):
            block = slice(start, start + BLOCK_ROW_COUNT)
            images[block] = self._read_images(row_indices[block], size)
        return images

    def hash_images(self, row_indices: np.ndarray, image_size: int) -> list[bytes]:
        """Return the SHA-256 digest of each image of `row_indices`, at `image_size` pixels."""
        blocks = (
            self.images(row_indices[start : start + BLOCK_ROW_COUNT], image_size)
            for start in range(0, len(row_indices), BLOCK_ROW_COUNT)
        )
        return [hashlib.sha256(image).digest() for block in blocks for image in block]

    def find(self, factors: ArrayLike) -> np.ndarray:
        """Look up rows by their factor indices.

        Args:
            factors: Factor indices, [N, K], or [K] for one combination.

        Returns:
            The row index of each combination, [N], or -1 where the dataset does not contain it.
        """
        queries = np.atleast_2d(factors)
        hash_weights = np.random.default_rng(0).integers(2**63, size=queries.shape[1], dtype=np.uint64)
        keys = self.factors.astype(np.uint64) @ hash_weights
        order = keys.argsort()
        positions = np.searchsorted(keys[order], queries.astype(np.uint64) @ hash_weights).clip(max=len(self) - 1)
        return np.where((self.factors[order[positions]] == queries).all(1), order[positions], -1)


def downsample_images(images: np.ndarray, size: int) -> np.ndarray:
    """Box-filter uint8 [N, 64, 64, C] down to [N, size, size, C]."""
    stride = images.shape[1] // size
    if stride == 1:
        return images
    row_sums = sum((images[:, i::stride] for i in range(1, stride)), images[:, ::stride].astype(np.uint32))
    box_sums = sum((row_sums[:, :, i::stride] for i in range(1, stride)), row_sums[:, :, ::stride] + stride**2 // 2)
    return (box_sums // stride**2).astype(np.uint8)


def make_image_grid(images: np.ndarray) -> np.ndarray:
    """Tile `images` [rows, columns, size, size, 3] into one image [rows * size, columns * size, 3]."""
    row_count, column_count, image_size = images.shape[:3]
    return images.swapaxes(1, 2).reshape(row_count * image_size, column_count * image_size, 3)
