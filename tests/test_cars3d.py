"""Cars3D's loader, on two synthetic cars in the published file layout."""

import hashlib
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from conftest import run_cli
from scipy.io import savemat

from vecstudy import datasets, load_dataset
from vecstudy.datasets import base, cars3d, published
from vecstudy.datasets.splits import exclude_training_copies, make_split


@pytest.fixture
def cars_directory(tmp_path, monkeypatch):
    """Each view's RGB value is (elevation, azimuth % 12, car index), so half of the azimuths are duplicates."""
    (cars_directory := tmp_path / "data" / "cars").mkdir(parents=True)
    checksum, grid = hashlib.sha256(), replace(base.CARS3D, sizes=(4, 24, 2))
    for car_index, name in enumerate(["car_007_mesh.mat", "car_120_mesh.mat"]):
        views = np.empty((128, 128, 3, 24, 4), np.uint8)
        views[:, :, 0], views[:, :, 1], views[:, :, 2] = np.arange(4), np.arange(24)[:, None] % 12, car_index
        savemat(cars_directory / name, {"im": views}, do_compression=True)
        checksum.update(views.tobytes())
    monkeypatch.setattr(cars3d, "PIXELS_SHA256", checksum.hexdigest())
    for module in (cars3d, published):
        monkeypatch.setattr(module, "CARS3D", grid)
    monkeypatch.setitem(
        published.SOURCES, "cars3d", replace(published.SOURCES["cars3d"], grid=grid, url="file:///none")
    )
    monkeypatch.setitem(datasets.GRIDS, "cars3d", grid)
    return cars_directory


@pytest.mark.parametrize("is_archive", [False, True])
def test_data_command_imports_cars3d_directory_or_archive_in_grid_order(is_archive, cars_directory, tmp_path):
    with tarfile.open(tmp_path / "cars.tar.gz", "w:gz") as archive:
        archive.add(cars_directory, "data/cars")
    run_cli("data", "cars3d", "--from", tmp_path / "cars.tar.gz" if is_archive else cars_directory.parent)
    cars = load_dataset("cars3d")
    assert np.array_equal(cars.images(range(192))[:, 30, 30], cars.factors % [4, 12, 2])
    split = exclude_training_copies(cars, make_split(cars), 64)
    train, test = ({image.tobytes() for image in cars.images(rows)} for rows in split)
    assert not train & test and len(train | test) == 96, "no copy of a training image is tested"


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "has 1."),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "car_007_mesh.mat"),
        (lambda path: savemat(path, {"im": np.zeros((4, 4))}), "should hold uint8"),
        (lambda path: savemat(path, {"im": np.zeros((128, 128, 3, 24, 4), "u1")}), "differ from the published"),
    ],
)
def test_data_command_rejects_corrupt_or_mismatched_cars3d_files(corrupt_file, message, cars_directory, home):
    corrupt_file(cars_directory / "car_007_mesh.mat")
    assert message in run_cli("data", "cars3d", "--from", cars_directory, ok=False).stderr and not list(
        home.glob("data/*.npy")
    )
