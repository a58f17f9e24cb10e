"""Atomic file writes, and checks that protect existing files."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vecstudy.errors import StudyError
from vecstudy.locks import make_lock
from vecstudy.log import logger


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def copy_file(source: Path, destination: Path) -> None:
    """Copy `source` to `destination` atomically."""
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)


def check_replaceable(path: Path, signature: bytes, file_description: str) -> None:
    """Raise `StudyError` if `path` is a directory, or a non-empty file that does not contain `signature`."""
    if path.exists() and (path.is_dir() or (path.stat().st_size and signature not in path.read_bytes())):
        raise StudyError(f"{path} exists and is not {file_description}, so it was left alone. Choose another name.")


def delete_temporary_files(path: Path) -> None:
    """Delete the stale temporary files of killed writers of `path`. The caller must hold the lock of `path`."""
    for stale_path in path.parent.glob(f".{path.name}.*.part"):
        stale_path.unlink()


def build_once(path: Path, build: Callable[[Path], object], is_complete: Callable[[Path], bool] = Path.exists) -> Path:
    """Return `path`, created by `build(temporary_path)` unless `is_complete(path)`. Concurrent callers block."""
    if not is_complete(path):
        with make_lock(Path(f"{path}.lock")):
            if not is_complete(path):
                delete_temporary_files(path)
                with write_atomically(path) as temporary_path:
                    build(temporary_path)
    return path


def is_complete_npy(path: Path) -> bool:
    """Return whether `path` is an existing `.npy` file with the length that its header specifies."""
    try:
        np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):
        return False
    return True


def require_disk_space(directory: Path, required_bytes: int) -> None:
    """Create `directory`, and raise `StudyError` if its file system has less than `required_bytes` free."""
    directory.mkdir(parents=True, exist_ok=True)
    if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
        raise StudyError(
            f"This needs {required_bytes / 1e9:.1f} GB in {directory}, which has {free_bytes / 1e9:.1f} GB free. "
            "Free some space, or set VECSTUDY_HOME to a larger disk."
        )


def quarantine_file(path: Path, reason: object) -> None:
    """Rename the corrupt file `path` to `*.damaged`, so that it is regenerated, and log `reason`."""
    try:
        path.replace(f"{path}.damaged")
    except FileNotFoundError:  # another process already renamed it
        return
    logger.warning(f"{reason} It was renamed to {path.name}.damaged, and will be regenerated when needed.")
