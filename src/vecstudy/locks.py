"""File locks that the operating system releases when their process exits."""

import errno
import fcntl
import functools
import tempfile
from pathlib import Path

from filelock import FileLock

from vecstudy.errors import StudyError


def make_lock(path: Path) -> FileLock:
    """Return an unacquired lock on `path`. Any thread may release it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _require_flock(path.parent)
    return FileLock(path, thread_local=False)


@functools.cache
def _require_flock(directory: Path) -> None:
    """Raise if `flock` is unsupported: filelock would use marker files, which go stale when a process is killed."""
    with tempfile.NamedTemporaryFile(dir=directory, prefix=".", suffix=".lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise StudyError(
                f"The file system of {directory} does not support flock ({error.strerror}). Set VECSTUDY_HOME to a "
                "directory on a file system that does, or mount this one with the `flock` option."
            ) from error
