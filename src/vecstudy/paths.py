"""The user data directory, the cache directory and the project root."""

import os
from pathlib import Path


def get_data_directory() -> Path:
    """Return the directory for files that only training can regenerate: records, weights and checkpoints."""
    return _get_directory("user_data_path")


def get_cache_directory() -> Path:
    """Return the directory for regenerable files: converted datasets, renders, executed notebooks and pages."""
    return _get_directory("user_cache_path")


def _get_directory(platformdirs_function: str) -> Path:
    """Return `VECSTUDY_HOME` if set. platformdirs is imported lazily, since it may not be installed in that case."""
    if home_override := os.environ.get("VECSTUDY_HOME"):
        return Path(home_override).expanduser().resolve()
    import platformdirs

    return getattr(platformdirs, platformdirs_function)("vecstudy")


def get_project_root() -> Path:
    """Return the directory that contains `book/` and `notebooks/`: inside the wheel, or else the checkout."""
    packaged_directory = Path(__file__).parent / "project"
    return packaged_directory if packaged_directory.is_dir() else Path(__file__).parents[2]
