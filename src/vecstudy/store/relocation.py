"""Move runs between directories without data loss. Repeating an interrupted call completes the move."""

import itertools
from pathlib import Path

from vecstudy.atomic_io import copy_file


def replace_run(key: str, source_directory: Path, directory: Path) -> None:
    """Move the run `key` from `source_directory` to `directory`. The files that it replaces get the suffix `.replaced`.

    The old record is renamed first and the new one is copied last, so a record is never paired with the weights of a
    different training.
    """
    record_name = f"{key}.json"
    for path in sorted(directory.glob(f"{key}.*"), key=lambda path: path.name != record_name):
        if ".replaced" not in path.name:
            path.replace(get_backup_path(path))
    paths = sorted(source_directory.glob(f"{key}.*"), key=lambda path: path.name == record_name)
    for path in paths:
        copy_file(path, directory / path.name)
    for path in reversed(paths):
        path.unlink()


def get_backup_path(path: Path) -> Path:
    """Return the first of NAME.replaced, NAME.replaced-2, ... that does not exist."""
    suffixes = itertools.chain([".replaced"], (f".replaced-{number}" for number in itertools.count(2)))
    return next(backup_path for suffix in suffixes if not (backup_path := path.with_name(path.name + suffix)).exists())
