"""Cars3D (Reed et al. 2015): 183 MATLAB files, each with one car from 96 viewpoints."""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from vecstudy.datasets.base import CARS3D
from vecstudy.errors import StudyError, translate_read_errors

FILE_NAME_PATTERN = re.compile(r"car_\d+_mesh\.mat")
PIXELS_SHA256 = "d0275443a98394b3009a6bb58755b6f38f618507b03a2350f4a4a2f00c4dd361"  # of the arrays, in name order


def _read_files(source: Path) -> dict[str, bytes]:
    """Return file contents by name, from a directory or a tar archive, without extracting to disk."""
    if source.is_dir():
        return {
            path.name: path.read_bytes() for path in source.rglob("*.mat") if FILE_NAME_PATTERN.fullmatch(path.name)
        }
    if not source.is_file():
        raise StudyError(f"File or directory not found: {source}.")
    with translate_read_errors(source), tarfile.open(source) as archive:
        named_members = ((Path(member.name).name, member) for member in archive if member.isfile())
        return {
            name: file.read()
            for name, member in named_members
            if FILE_NAME_PATTERN.fullmatch(name) and (file := archive.extractfile(member))
        }


def _load_cars(source: Path) -> Iterator[np.ndarray]:
    """Yield each car as [128, 128, 3, azimuth, elevation], in file name order."""
    from scipy.io import loadmat, matlab

    files, expected_count = _read_files(source), CARS3D.sizes[-1]
    if len(files) != expected_count:
        raise StudyError(f"Cars3D has {expected_count} files named car_NNN_mesh.mat; {source} has {len(files)}.")
    for name in sorted(files):
        try:
            with translate_read_errors(source / name):
                car = loadmat(io.BytesIO(files[name]), variable_names=["im"])["im"]
        except matlab.MatReadError as error:
            raise StudyError(f"{source / name} is not a MATLAB file ({error}).") from error
        if car.shape != (128, 128, 3, 24, 4) or car.dtype != np.uint8:
            raise StudyError(f"{name} should hold uint8 [128, 128, 3, 24, 4]; it has {car.dtype} {list(car.shape)}.")
        yield car


def read_images(source: Path) -> np.ndarray:
    """Return all images as uint8 [N, 64, 64, 3] in grid order, downsampled as in disentanglement_lib."""
    images, checksum = np.empty((*CARS3D.sizes, 64, 64, 3), np.uint8), hashlib.sha256()
    for car_index, car in enumerate(_load_cars(source)):
        checksum.update(car.tobytes())
        for elevation, azimuth in np.ndindex(*CARS3D.sizes[:2]):
            view = Image.fromarray(np.ascontiguousarray(car[..., azimuth, elevation]))
            images[elevation, azimuth, car_index] = np.asarray(view.resize((64, 64), Image.Resampling.LANCZOS))
    if checksum.hexdigest() != PIXELS_SHA256:
        raise StudyError(f"The images in {source} differ from the published Cars3D, so they were not imported.")
    return images.reshape(-1, 64, 64, 3)
