"""The run store: one JSON record per run, named by the key of its spec.

Shipped records are read-only. Local records are in the user's data directory, with weights, checkpoints and locks.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from vecstudy.atomic_io import delete_temporary_files, quarantine_file, write_bytes
from vecstudy.errors import check_choice
from vecstudy.locks import make_lock
from vecstudy.paths import get_cache_directory, get_data_directory, get_project_root
from vecstudy.spec import PROFILE_NAMES, Record, Spec
from vecstudy.store.migrations import move_store
from vecstudy.store.record_format import CorruptRecordError, parse_record, serialize_record

SHIPPED_DIRECTORY = get_project_root() / "book" / "results"


def is_shipped(spec: Spec) -> bool:
    """Return whether the book ships a record of `spec`."""
    return (SHIPPED_DIRECTORY / spec.profile / f"{spec.key}.json").exists()


@functools.cache
def read_planned_keys(profile: str) -> frozenset[str]:
    """Return the keys of the runs that the study plans in `profile` and has not yet shipped."""
    path = SHIPPED_DIRECTORY / f"{profile}-plan.txt"
    return frozenset(path.read_text("utf-8").split() if path.exists() else ())


def get_origin(record: Record) -> str:
    """Return "shipped" if `record` equals a shipped record, and otherwise "local"."""
    path = SHIPPED_DIRECTORY / record["spec"]["profile"] / f"{record['key']}.json"
    return "shipped" if path.exists() and path.read_bytes() == serialize_record(record) else "local"


class Store:
    """Local and shipped runs. Local runs take precedence, and `shipped` and `local` select which are read."""

    def __init__(self, root: Path | None = None, shipped: bool = True, local: bool = True):
        self.root = root or get_data_directory()
        if not root:
            move_store(get_cache_directory(), self.root)
        self.user_directory = self.root / "runs"
        self.directories = [self.user_directory] * local + [SHIPPED_DIRECTORY] * shipped

    def get_path(self, spec: Spec, suffix: str) -> Path:
        """Return the path of the local file of `spec` with `suffix`, such as ".json" or ".safetensors"."""
        return self.user_directory / spec.profile / f"{spec.key}{suffix}"

    def find_file(self, spec: Spec, suffix: str) -> Path | None:
        """Return the file of `spec` with `suffix`, or None. If a record exists, only its directory is searched."""
        for directory in self.directories:
            if (record_path := directory / spec.profile / f"{spec.key}.json").exists():
                break
        else:
            record_path = self.get_path(spec, ".json")  # a prerequisite run has weights and no record
        path = record_path.with_name(f"{spec.key}{suffix}")
        return path if path.exists() else None

    def find_spec(self, key: str) -> Spec | None:
        """Return the spec of the stored run with `key`, or None."""
        paths = (path for directory in self.directories for path in directory.glob(f"*/{key}.json"))
        return next((Spec(**record["spec"]) for path in paths if (record := self._read_file(path))), None)

    def get_checkpoint_path(self, spec: Spec, suffix: str) -> Path:
        """Return the path of an unfinished run's ".npz" checkpoint, ".step" progress file or ".lock" file."""
        (self.root / "unfinished").mkdir(parents=True, exist_ok=True)
        return self.root / "unfinished" / f"{spec.key}{suffix}"

    def read_record(self, spec: Spec) -> Record | None:
        """Return the local record of `spec`, or else the shipped one, or None."""
        path = self.find_file(spec, ".json")
        # `_read_file` quarantines a corrupt local record, so the retry falls back to the shipped one.
        return (self._read_file(path) or self.read_record(spec)) if path else None

    def _read_file(self, path: Path) -> Record | None:
        try:
            return parse_record(path.read_bytes(), str(path))
        except CorruptRecordError as error:
            if not path.is_relative_to(self.user_directory):
                raise
            quarantine_file(path, error)
            return None

    def write_record(self, record: Record) -> None:
        """Write `record` as a local record, and delete the run's checkpoint."""
        spec = Spec(**record["spec"])
        write_bytes(self.get_path(spec, ".json"), serialize_record(record))
        self.delete_checkpoint(spec)

    def delete_checkpoint(self, spec: Spec) -> None:
        for suffix in (".npz", ".step"):
            self.get_checkpoint_path(spec, suffix).unlink(missing_ok=True)

    def iterate_records(self, profile: str | None = None) -> Iterator[Record]:
        """Yield each distinct record of `profile`, or of all profiles. A shipped run that was retrained has two."""
        return (record for _, record in self.list_records(profile))

    def list_records(self, profile: str | None = None) -> Iterator[tuple[Path, Record]]:
        """Yield `(path, record)` for each record of `iterate_records`, local records first."""
        if profile is not None:
            check_choice("profile", profile, PROFILE_NAMES)
        record_by_key: dict[str, Record] = {}
        for directory in self.directories:
            for path in sorted(directory.glob(f"{profile or '*'}/[!.]*.json")):
                if (record := self._read_file(path)) and record_by_key.get(record["key"]) != record:
                    record_by_key[record["key"]] = record
                    yield path, record

    def try_lock(self, spec: Spec) -> FileLock | None:
        """Acquire the file lock of `spec` without blocking, or return None if another process holds it.

        The operating system releases the lock when the process exits.
        """
        lock = make_lock(self.get_checkpoint_path(spec, ".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        delete_temporary_files(self.get_checkpoint_path(spec, ".npz"))
        return lock
