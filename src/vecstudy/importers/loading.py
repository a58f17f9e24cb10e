"""Open a dataset by its name or by its path."""

import functools
from pathlib import Path

from vecstudy.datasets import GRIDS, REPLICAS, published
from vecstudy.datasets.arrays import make_mmap_reader
from vecstudy.datasets.base import Dataset
from vecstudy.errors import check_choice
from vecstudy.importers import custom_dataset
from vecstudy.paths import get_cache_directory


def resolve_custom_path(name: str | Path) -> Path | None:
    """Return the absolute path of the custom dataset `name`, or None if `name` is a built-in dataset."""
    if name in GRIDS:
        return None
    path = Path(name).expanduser()
    if not path.exists():
        check_choice("dataset (nor is there such a file or directory)", str(name), GRIDS)
    return path.resolve()


def open_dataset(name: str | Path) -> Dataset:
    """Like `load_dataset`, but defer the download of a published dataset until its images are first read."""
    path = resolve_custom_path(name)
    return _open_dataset(path or str(name), custom_dataset.hash_content(path) if path else "", get_cache_directory())


def load_dataset(name: str | Path) -> Dataset:
    """Load a dataset, downloading and converting it on first use.

    Args:
        name: A built-in dataset name, such as "shapes3d-replica", or the path of an `.npz` file, an `.h5` file,
            an image directory or its label table.

    Returns:
        The `Dataset`.

    Raises:
        StudyError: If `name` is unknown, the download fails, or the data is invalid.
    """
    dataset = open_dataset(name)
    dataset.images([0])
    return dataset


@functools.lru_cache(maxsize=8)
def _open_dataset(name: str | Path, content_hash: str, _cache_directory: Path) -> Dataset:
    if isinstance(name, Path):
        return custom_dataset.load_custom_dataset(name, content_hash)
    if name in REPLICAS:
        return Dataset(name, GRIDS[name], REPLICAS[name][1].render_images, REPLICAS[name][1].VERSION)
    return Dataset(
        name, GRIDS[name], lambda rows, size: make_mmap_reader(published.prepare_dataset(name))(rows, size), "published"
    )
