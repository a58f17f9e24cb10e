"""Download or import a published dataset, validate it, and convert it to `.npy` once."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vecstudy.atomic_io import build_once, is_complete_npy, require_disk_space
from vecstudy.datasets import cars3d, mpi3d_replica
from vecstudy.datasets.arrays import ChunkedArray, get_array, open_arrays, write_images
from vecstudy.datasets.base import CARS3D, DSPRITES, MPI3D, SHAPES3D, FactorGrid
from vecstudy.datasets.download import download_file
from vecstudy.errors import StudyError
from vecstudy.locks import make_lock
from vecstudy.log import logger
from vecstudy.paths import get_cache_directory


def _check_labels(arrays: dict[str, ChunkedArray], path: Path, grid: FactorGrid) -> None:
    """Require the ranks of the file's labels to equal the factor indices of `grid`."""
    labels = get_array(arrays, path, "labels", "latents_classes").read_all()[:, -len(grid.sizes) :]
    ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in labels.T], 1)
    if not np.array_equal(ranks, grid.enumerate_factors()):
        raise StudyError(f"The rows of {path.name} are not in the published order of {', '.join(grid.names)}.")


def _check_mpi3d(images: np.ndarray) -> None:
    """Check the factor order by comparing features of a few rows with the replica's, since MPI3D has no labels."""

    def extract_features(read_images: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        def read_traversal(factor_index: int, values: list[int]) -> np.ndarray:
            factors = np.tile([2, 5, 1, 1, 0, 10, 0], (len(values), 1))  # a large red sphere
            factors[:, factor_index] = values
            return read_images(np.ravel_multi_index(tuple(factors.T), MPI3D.sizes)).astype(np.float32)

        def compute_chroma(views: np.ndarray) -> np.ndarray:
            """Return each view's mean color minus its gray level, over the pixels that vary most between `views`."""
            pixel_std = views.std(0).sum(-1)
            colors = views[:, pixel_std >= np.quantile(pixel_std, 0.99)].mean(1)
            return colors - colors.mean(1, keepdims=True)

        def compute_red_centroid(views: np.ndarray) -> np.ndarray:
            red_weights = (views[..., 0] - views[..., 1] - 40).clip(0) + 1e-6
            return np.einsum("nyx,ayx->na", red_weights, np.indices((64, 64))) / red_weights.sum((1, 2))[:, None]

        return {
            "colour": compute_chroma(read_traversal(0, [0, 1, 2, 3]))[1:],
            "ring": compute_chroma(read_traversal(4, [0, 1, 2])),
            "arm": compute_red_centroid(np.concatenate([read_traversal(5, [0, 20, 39]), read_traversal(6, [39])]))[:3],
        }

    actual = extract_features(lambda row_indices: images[row_indices])
    expected = extract_features(lambda row_indices: mpi3d_replica.render_images(row_indices, 64))
    for feature_name, expected_features in expected.items():
        nearest = np.linalg.norm(actual[feature_name][:, None] - expected_features, axis=-1).argmin(1)
        if not np.array_equal(nearest, np.arange(len(expected_features))):
            raise StudyError(
                f"This is not MPI3D-Real in its documented factor order: the {feature_name} does not change "
                "as expected. Early files had another order, and copies from 2024 were corrupt. "
                "Its rows would be mislabeled, so it was not imported."
            )


@dataclass(frozen=True)
class Source:
    """The download location and expected contents of a published dataset."""

    grid: FactorGrid
    url: str
    checksum: str | None
    download_bytes: int
    image_shape: tuple[int, ...]


SOURCES = {
    "shapes3d": Source(
        SHAPES3D,
        "https://storage.googleapis.com/3d-shapes/3dshapes.h5",
        "sha256:0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
        267_573_662,
        (64, 64, 3),
    ),
    "mpi3d": Source(  # The current file has no published checksum. The ZIP CRC and the factor order are checked.
        MPI3D,
        "https://huggingface.co/datasets/waleedgondal/mpi3d/resolve/main/mpi3d_real.npz",
        None,
        12_741_000_000,
        (64, 64, 3),
    ),
    "dsprites": Source(
        DSPRITES,
        "https://github.com/google-deepmind/dsprites-dataset/raw/master/"
        "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.hdf5",
        "sha256:729fa22e884c9c500e1f17415d580746b4c5894fbbb780a1319bbcfa39a745bb",
        28_024_106,
        (64, 64),
    ),
    "cars3d": Source(  # The checksum comes from the disent library. `download_bytes` is an upper estimate.
        CARS3D,
        "http://www.scottreed.info/files/nips2015-analogy-data.tar.gz",
        "md5:4e866a7919c1beedf53964e6f7a23686",
        1_000_000_000,
        (64, 64, 3),
    ),
}


def _download_source(source: Source, directory: Path) -> Path:
    path = directory / source.url.rsplit("/", 1)[1]
    try:
        download_file(source.url, path, source.checksum)
    except OSError as error:
        raise StudyError(
            f"Could not download {source.url}: {error}\nThe same command continues from where it stopped. "
            f"Or import a local copy with `vecstudy data {source.grid.scene} --from FILE`."
        ) from error
    return path


def _convert_source(source: Source, input_path: Path, output_path: Path) -> None:
    grid = source.grid
    if grid is CARS3D:
        return write_images(output_path, (len(grid), *source.image_shape), [cars3d.read_images(input_path)])
    with open_arrays(input_path) as arrays:
        images = get_array(arrays, input_path, "images", "imgs")
        if grid is MPI3D and images.shape[0] == 460_800:
            raise StudyError(
                f"{input_path.name} has 460,800 rows: it is the 2019 challenge file or the complex-shapes set, "
                f"with 4 colours and 4 shapes. MPI3D-Real (mpi3d_real.npz) has {len(grid):,}."
            )
        if images.shape != (len(grid), *source.image_shape) or images.dtype != np.uint8:
            raise StudyError(
                f"{grid.scene} needs uint8 images of shape {(len(grid), *source.image_shape)}; "
                f"{input_path.name} has {images.dtype} of shape {images.shape}."
            )
        if grid is not MPI3D:  # MPI3D has no labels
            _check_labels(arrays, input_path, grid)

        def iter_blocks() -> Iterator[np.ndarray]:
            for block in images.iter_blocks():
                yield block * np.uint8(255) if grid is DSPRITES else block  # dSprites stores 0 and 1

        logger.info(f"Converting {input_path.name} ({math.prod(images.shape) / 1e9:.1f} GB uncompressed).")
        write_images(output_path, (len(grid), 64, 64, 3 if len(images.shape) == 4 else 1), iter_blocks())
    if grid is MPI3D:
        _check_mpi3d(np.load(output_path, mmap_mode="r"))


def prepare_dataset(name: str, input_path: Path | None = None) -> Path:
    """Return the path of the `.npy` file of dataset `name`, converting `input_path` or a download on first use."""
    source, data_directory = SOURCES[name], get_cache_directory() / "data"
    output_path, download_directory = data_directory / f"{name}.npy", data_directory / f"{name}-download"

    def convert_dataset(temporary_path: Path) -> None:
        remaining_bytes = (
            0
            if input_path
            else source.download_bytes - sum(path.stat().st_size for path in download_directory.glob("*"))
        )
        require_disk_space(data_directory, len(source.grid) * math.prod(source.image_shape) + max(0, remaining_bytes))
        if input_path:
            return _convert_source(source, input_path, temporary_path)
        download_path = _download_source(source, download_directory)
        try:
            _convert_source(source, download_path, temporary_path)
        except StudyError as error:
            shutil.rmtree(download_directory)
            raise StudyError(f"{error} The download was deleted, and the same command fetches it again.") from error

    if input_path and is_complete_npy(output_path):
        logger.warning(
            f"{name} is already converted, so {input_path.name} was not read. Delete {output_path} to replace it."
        )
    if not is_complete_npy(output_path):
        build_once(output_path, convert_dataset, is_complete_npy)
        with make_lock(Path(f"{output_path}.lock")):
            for download_path in download_directory.glob("*"):
                download_path.unlink()
    return output_path
