"""Import a directory of image files with a label table of file names and factors."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from vecstudy.datasets.arrays import ChunkedArray
from vecstudy.errors import StudyError, check_limit
from vecstudy.importers import tables
from vecstudy.versioning.hashing import Stamp, compute_sha256, get_stamp

FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "image", "img")


def find_label_table(path: Path) -> Path:
    """Return `path` if it is a file, or else the only `.csv` or `.tsv` file in that directory."""
    if path.is_file():
        return path
    entries = sorted(entry for entry in os.listdir(path) if not entry.startswith("."))
    names = [name for name in entries if name.lower().endswith(tables.SUFFIXES[:2])]
    if not names:
        for name in entries:
            tables.refuse_spreadsheet(path / name)
    if len(names) != 1:
        listing = ", ".join(names) or "none"
        raise StudyError(f"{path} needs one .csv table of labels, and has {listing}. Or give the table's own path.")
    return path / names[0]


def _list_images(directory: Path) -> list[Path]:
    suffixes = {suffix for suffix, image_format in Image.registered_extensions().items() if image_format in Image.OPEN}
    return [file for file in sorted(directory.rglob("[!.]*")) if file.suffix.lower() in suffixes]


def _read_listing(table_path: Path) -> tuple[list[Path], pd.DataFrame]:
    """Return the image paths sorted by name, and the table's other columns in the same order."""

    def find_file_columns(names: Any) -> list[Any]:
        return [name for name in names if str(name).strip().lower() in FILE_COLUMNS]

    expected_header = "a column of file names and two of factors. Name the first `file`."
    table = tables.read_table(table_path, lambda line: len(line) > 2 and bool(find_file_columns(line)), expected_header)
    names = table.pop(find_file_columns(table.columns)[0]).fillna("").astype(str).str.strip().str.replace("\\", "/")
    for line, name in names.items():
        if not (table_path.parent / name).is_file():
            raise StudyError(f"{table_path.name}, line {line}: there is no image {name!r} in the table's directory.")
    if (is_duplicate := names.duplicated()).any():
        line = is_duplicate.idxmax()
        raise StudyError(f"{table_path.name}, line {line}: {names[line]!r} is listed twice.")
    names = names.sort_values()
    return [table_path.parent / name for name in names], table.loc[names.index]


@dataclass
class Scan:
    """A snapshot of a directory's image paths and labels, valid while the file `stamps` are unchanged."""

    files: list[Path]
    table: pd.DataFrame
    version: str  # hash of the labels and listed images, independent of the table's row order and file format
    stamps: dict[str, Stamp]


_scans: dict[Path, Scan] = {}  # keyed by table path
_verified_scans: ContextVar[dict[Path, Scan]] = ContextVar("verified_scans")


@contextlib.contextmanager
def reuse_scans() -> Iterator[None]:
    """Check each directory for modifications only once within this context, which must be short-lived."""
    token = _verified_scans.set(_verified_scans.get({}))
    try:
        yield
    finally:
        _verified_scans.reset(token)


def scan_directory(path: Path) -> Scan:
    """Return the `Scan` of `path`, a directory or its table. It is cached until one of its files is modified."""
    verified_scans = _verified_scans.get({})
    if path not in verified_scans:
        scan = _scans.get(table_path := find_label_table(path))
        if not scan or any(get_stamp(file) != stamp for file, stamp in scan.stamps.items()):
            scan = _scans[table_path] = _read_directory(table_path)
        verified_scans[path] = scan
    return verified_scans[path]


def _read_directory(table_path: Path) -> Scan:
    stamps = {str(table_path): get_stamp(str(table_path))}
    files, table = _read_listing(table_path)
    stamps |= {file: get_stamp(file) for file in map(str, files)}
    version = hashlib.sha256(repr([table.to_csv(index=False), *map(compute_sha256, files)]).encode()).hexdigest()[:16]
    return Scan(files, table, version, stamps)


def _read_image(file: Path) -> np.ndarray:
    """Return unscaled pixels [H, W, C]: uint8 RGBA, or one channel of uint16 or float32."""
    try:
        with Image.open(file) as image:
            check_limit("image side", max(image.size), f"{file.name}, ")
            # The additional frames of an MPO file are camera previews.
            if (page_count := getattr(image, "n_frames", 1)) > 1 and image.format != "MPO":
                raise StudyError(f"{file.name} has {page_count} pages or frames. Save each image as its own file.")
            oriented = ImageOps.exif_transpose(image)
            if oriented.mode != "F" and not oriented.mode.startswith("I"):
                return np.asarray(oriented.convert("RGBA"))
            pixels = np.asarray(oriented)[..., None]
            is_16_bit = oriented.mode != "F" and pixels.min() >= 0 and pixels.max() <= 65535
            return pixels.astype(np.uint16 if is_16_bit else np.float32)
    except (OSError, Image.DecompressionBombError) as error:
        raise StudyError(f"{file} is not a readable image ({error}).") from error


def read_image_directory(path: Path) -> tuple[ChunkedArray, dict[str, Any], list[str]]:
    """Return the images of `path` (a directory or its table), `{"factors": label_table}`, and notices."""
    scan, table_path, notices = scan_directory(path), find_label_table(path), []
    if unlisted := sorted(set(_list_images(table_path.parent)) - set(scan.files)):
        notices.append(
            f"{len(unlisted)} images, such as {unlisted[0].name}, are not in {table_path.name} and were excluded."
        )
    shape = (len(scan.files), 64, 64, 4)
    images = ChunkedArray(shape, np.dtype(np.uint8), lambda: (_read_image(file)[None] for file in scan.files))
    return images, {"factors": scan.table}, notices
