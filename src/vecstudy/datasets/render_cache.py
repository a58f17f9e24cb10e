"""An on-disk, memory-mapped cache of the renderers' arrays."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from vecstudy.atomic_io import build_once, is_complete_npy
from vecstudy.paths import get_cache_directory
from vecstudy.versioning.package_code import find_edits, format_edit_suffix


def load_cached_array(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `compute()`, cached on disk under `name` and memory-mapped so that worker processes share one copy.

    An edit to a renderer changes the cache file name.
    """

    def write_array(temporary_path: Path) -> None:
        with temporary_path.open("wb") as file:
            np.save(file, compute())

    edits = {module: digest for module, digest in find_edits().items() if module.startswith("vecstudy.datasets.")}
    path = get_cache_directory() / "cache" / f"{name}{format_edit_suffix(edits)}.npy"
    return np.asarray(np.load(build_once(path, write_array, is_complete_npy), mmap_mode="r"))
