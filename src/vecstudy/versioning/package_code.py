"""Compare this package's tracked modules with the released versions, to which the shipped runs correspond."""

import functools
import json
from pathlib import Path

from vecstudy.errors import StudyError
from vecstudy.versioning.hashing import hash_file, hash_json, hash_source
from vecstudy.versioning.import_tracker import IMPORTED_SOURCES, TRACKED_MODULES, find_patch

PACKAGE_DIRECTORY = Path(__file__).parents[1]
RELEASED_TABLE = Path(__file__).with_name("released.json")  # `scripts/release_code.py` writes it


@functools.cache
def _list_tracked_files() -> dict[str, str]:
    """Return the paths of the tracked modules, by module name."""
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    names = (".".join(["vecstudy", *path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts]) for path in paths)
    return {name: str(path) for name, path in zip(names, paths, strict=True) if TRACKED_MODULES.fullmatch(name)}


@functools.cache
def _read_released_hashes() -> dict[str, str]:
    return json.loads(RELEASED_TABLE.read_bytes())


def hash_modules() -> dict[str, str]:
    """Return source hashes by module name: of the imported source, or of the file if it is not yet imported."""
    return {
        name: hash_source(IMPORTED_SOURCES[name]) if name in IMPORTED_SOURCES else hash_file(path)
        for name, path in _list_tracked_files().items()
    }


def find_edits() -> dict[str, str]:
    """Return the entries of `hash_modules()` that differ from the released hashes."""
    return {name: digest for name, digest in hash_modules().items() if digest != _read_released_hashes().get(name)}


def format_edit_suffix(edits: dict[str, str]) -> str:
    """Return "+" and a hash of `edits`, or an empty string if there are none."""
    return f"+{hash_json(edits)}" if edits else ""


def check_imported_code() -> None:
    """Raise `StudyError` if the code in this process differs from the files that worker processes would import."""
    for name, path in _list_tracked_files().items():
        if name in IMPORTED_SOURCES and hash_source(IMPORTED_SOURCES[name]) != hash_file(path):
            raise StudyError(
                f"{path} was edited after it was imported. Restart the kernel, or Python, to use the edit."
            )
    if patched_name := find_patch():
        raise make_patch_error(patched_name)


def make_patch_error(name: str) -> StudyError:
    """Return the error for the monkey-patched variable with the dotted `name`."""
    return StudyError(
        f"{name} was replaced in this process. Runs train in worker processes, which cannot see that. Make the change "
        'in a file, such as a subclass that you name as "FILE.py:Class", and restart the kernel.'
    )
