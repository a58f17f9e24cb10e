"""Import a custom dataset: an `.npz` or `.h5` file, or an image directory with a label table."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vecstudy.atomic_io import build_once, is_complete_npy, require_disk_space, write_bytes
from vecstudy.datasets.arrays import ChunkedArray, get_array, make_mmap_reader, open_arrays, write_images
from vecstudy.datasets.base import Dataset, FactorGrid
from vecstudy.importers import image_directory, image_preprocessing, tables
from vecstudy.importers.array_labels import read_labels
from vecstudy.importers.factors import read_factors
from vecstudy.importers.table_normalization import merge_splits
from vecstudy.log import logger
from vecstudy.paths import get_cache_directory
from vecstudy.versioning.hashing import compute_sha256


def _is_image_directory(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in tables.SUFFIXES


def hash_content(path: Path) -> str:
    """Return a hash of the dataset file at `path`, or of an image directory's labels and images."""
    tables.refuse_spreadsheet(path)
    return image_directory.scan_directory(path).version if _is_image_directory(path) else compute_sha256(path)[:16]


@contextlib.contextmanager
def _open_source(path: Path) -> Iterator[tuple[ChunkedArray, dict[str, Any], list[str]]]:
    if _is_image_directory(path):
        yield image_directory.read_image_directory(path)
        return
    with open_arrays(path) as arrays:
        images = get_array(arrays, path, "images", "imgs")
        yield image_preprocessing.to_channels_last(images), *read_labels(arrays, path, images, "images")


def load_custom_dataset(path: Path, content_hash: str) -> Dataset:
    """Load the dataset at `path`. On the first use of `content_hash`, convert the images and log the notices."""
    cache_path = get_cache_directory() / "data" / f"own-{content_hash}-3.npy"
    suffix_path = cache_path.with_suffix(".json")
    with _open_source(path) as (images, labels, notices):
        factors = read_factors(labels["factors"], labels.get("factor_names"))
        regressed, split = (
            factors.resolve_regressed(labels.get("regress")),
            merge_splits(labels.get("split"), factors.split),
        )

        def convert_images(temporary_path: Path) -> None:
            normalized = image_preprocessing.normalize_images(images, path.name)
            for message in [*notices, *factors.notices, *normalized.notices]:
                logger.warning(message)
            require_disk_space(cache_path.parent, math.prod(normalized.images.shape))
            write_images(temporary_path, normalized.images.shape, normalized.images.iter_blocks())
            write_bytes(suffix_path, json.dumps(_get_version_suffix(path, normalized)).encode())

        build_once(cache_path, convert_images, lambda file: suffix_path.exists() and is_complete_npy(file))
    # Release 0.2.0 treated an array's row index column or split column as a factor.
    suffix = (
        "-3" if factors.has_other_columns and not _is_image_directory(path) else json.loads(suffix_path.read_bytes())
    )
    sizes = tuple(int(size) + 1 for size in factors.index.max(0))
    grid = FactorGrid("own", tuple(factors.names), sizes, tuple(regressed))
    return Dataset(path.name, grid, make_mmap_reader(cache_path), content_hash + suffix, factors, split)


def _get_version_suffix(path: Path, normalized: image_preprocessing.NormalizedImages) -> str:
    """Return a suffix if an earlier release converted these pixels differently, so that their runs get new keys."""
    scalings = normalized.scalings.items()
    if _is_image_directory(path) and any(dtype != np.uint8 or scaling.opaque_alpha for dtype, scaling in scalings):
        return "-3"
    return "-2" if normalized.notices else ""
