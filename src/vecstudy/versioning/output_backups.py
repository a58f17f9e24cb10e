"""Preserve a model's existing output files, such as logs and checkpoints, when it runs only for inspection."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

_backup_paths: ContextVar[dict[str, str] | None] = ContextVar("backup_paths", default=None)


@contextlib.contextmanager
def preserve_outputs() -> Iterator[None]:
    """On exit, restore each existing file that was passed to `back_up_output` within the context."""
    backup_paths: dict[str, str] = {}
    token = _backup_paths.set(backup_paths)
    try:
        yield
    finally:
        _backup_paths.reset(token)
        for path, backup_path in backup_paths.items():
            os.replace(backup_path, path)


def back_up_output(path: str) -> None:
    """Rename `path` to a backup if `preserve_outputs` is active. Call this before opening `path` for writing.

    Unlike copying, renaming ensures that handles left open refer to the discarded file, not the restored one.
    """
    backup_paths = _backup_paths.get()
    if backup_paths is not None and path not in backup_paths and os.path.isfile(path):
        os.rename(path, backup_path := f"{path}.{os.urandom(4).hex()}.backup")
        backup_paths[path] = backup_path
