"""Read large arrays from `.npz` and `.h5` files in blocks, and write them as `.npy` files for memory mapping."""

import math
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from vecstudy.datasets.base import Reader, downsample_images
from vecstudy.errors import StudyError, translate_read_errors

BLOCK_BYTES = 64 * 2**20


@dataclass
class ChunkedArray:
    """A lazily read array. `iter_blocks()` yields consecutive blocks of its rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    iter_blocks: Callable[[], Iterator[np.ndarray]]

    def read_all(self) -> np.ndarray:
        """Read the entire array into memory."""
        return np.concatenate(list(self.iter_blocks()))


def _count_block_rows(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return max(1, BLOCK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def _open_npz_member(archive: zipfile.ZipFile, member: str) -> ChunkedArray:
    member_file = archive.open(member)
    read_header = npy.read_array_header_1_0 if npy.read_magic(member_file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(member_file)
    shape, data_offset = shape or (1,), member_file.tell()  # a scalar is one row

    def iter_blocks() -> Iterator[np.ndarray]:
        if dtype.hasobject:
            raise StudyError(
                f"{member[:-4]!r} holds pickled Python objects, which are never loaded. "
                "Save it as numbers or as strings (`.astype(str)`)."
            )
        member_file.seek(data_offset)
        block_row_count = shape[0] if is_fortran_order else _count_block_rows(shape, dtype)
        for start in range(0, shape[0], block_row_count):
            block_shape = (min(block_row_count, shape[0] - start), *shape[1:])
            buffer = member_file.read(math.prod(block_shape) * dtype.itemsize)
            yield np.frombuffer(buffer, dtype).reshape(block_shape, order="F" if is_fortran_order else "C")

    return ChunkedArray(shape, dtype, iter_blocks)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, ChunkedArray]]:
    """Yield the arrays of an `.npz` or HDF5 file by lowercase name, with `/` replaced by `_`. Never unpickles."""
    import h5py

    def wrap_hdf5_dataset(dataset: h5py.Dataset) -> ChunkedArray:
        view = dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset
        if not dataset.shape:
            return ChunkedArray((1,), dataset.dtype, lambda: iter([np.atleast_1d(view[()])]))
        # Align blocks to HDF5 chunks: a chunk of 3dshapes.h5 spans 15,000 rows and is decompressed in full.
        chunk_row_count = dataset.chunks[0] if dataset.chunks else 1
        step = chunk_row_count * max(1, _count_block_rows(dataset.shape, dataset.dtype) // chunk_row_count)
        return ChunkedArray(
            dataset.shape, dataset.dtype, lambda: (view[i : i + step] for i in range(0, len(dataset), step))
        )

    if not path.is_file():
        raise StudyError(f"File not found: {path}.")
    with translate_read_errors(path):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                names: list[str] = []
                file.visit(names.append)
                datasets = {name: item for name in names if isinstance(item := file[name], h5py.Dataset)}
                yield {name.lower().replace("/", "_"): wrap_hdf5_dataset(item) for name, item in datasets.items()}
        else:
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                yield {name[:-4].lower(): _open_npz_member(archive, name) for name in names}


def get_array(arrays: dict[str, ChunkedArray], path: Path, *names: str) -> ChunkedArray:
    """Return the first array of `names` that is in `arrays`. Raise `StudyError` if there is none, or it is empty."""
    for name in names:
        if name in arrays:
            if not arrays[name].shape or not arrays[name].shape[0]:
                raise StudyError(f"{name!r} in {path.name} has no rows.")
            return arrays[name]
    raise StudyError(f"{path.name} needs an array named {names[0]!r}; it has: {', '.join(arrays) or 'none'}.")


def write_images(path: Path, shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    """Write the uint8 `blocks` as one `.npy` array of `shape`, holding one block in memory at a time."""
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)


def make_mmap_reader(path: Path) -> Reader:
    """Return a `Reader` of the [N, 64, 64, 1 or 3] array at `path`. Each read remaps it, to bound resident memory."""

    def read_images(row_indices: np.ndarray, image_size: int) -> np.ndarray:
        return downsample_images(np.load(path, mmap_mode="r")[row_indices], image_size)

    return read_images
