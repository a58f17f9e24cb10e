from pathlib import Path

import numpy as np
import pytest

from vecstudy import StudyError, load_dataset

PUBLISHED_DIRECTORY = Path(__file__).parents[2] / "shared" / "real"
requires_published_images = pytest.mark.skipif(
    not PUBLISHED_DIRECTORY.exists(), reason="the published images are not part of the repository"
)


@pytest.mark.parametrize(("name", "row_count"), [("shapes3d-replica", 480_000), ("mpi3d-replica", 1_036_800)])
def test_every_factor_value_changes_image(name, row_count):
    dataset = load_dataset(name)
    assert len(dataset) == row_count == np.prod(dataset.factor_sizes)
    base_factors = np.array(dataset.factor_sizes) // 4
    for k, value_count in enumerate(dataset.factor_sizes):
        factors = np.tile(base_factors, (value_count, 1))
        factors[:, k] = range(value_count)
        images = dataset.images(dataset.find(factors))
        assert images.shape == (value_count, 64, 64, 3) and images.dtype == np.uint8
        assert np.abs(np.diff(images.astype(int), axis=0)).max((1, 2, 3)).min() >= 10, dataset.factor_names[k]


@pytest.mark.parametrize("name", ["shapes3d-replica", pytest.param("mpi3d-replica", marks=pytest.mark.slow)])
def test_image_depends_only_on_row_index(name):
    dataset = load_dataset(name)
    row_indices = np.random.default_rng(0).integers(len(dataset), size=600)
    images = dataset.images(row_indices)
    assert np.array_equal(
        images[[3, 599]], np.concatenate([dataset.images([row_indices[3]]), dataset.images([row_indices[599]])])
    )
    assert np.abs(images.reshape(-1, 32, 2, 32, 2, 3).mean((2, 4)) - dataset.images(row_indices, 32)).mean() < 1


@pytest.mark.parametrize("row_indices", [[-1], [480_000], [0.5]])
def test_images_rejects_invalid_row_indices(row_indices):
    with pytest.raises(StudyError, match="0 to 479,999"):
        load_dataset("shapes3d-replica").images(row_indices)


def test_load_dataset_suggests_name_for_typo():
    with pytest.raises(StudyError, match="Did you mean 'shapes3d-replica'"):
        load_dataset("shapes3d_replica")


@requires_published_images
def test_shapes3d_replica_matches_published_pixels():
    published = np.load(PUBLISHED_DIRECTORY / "shapes3d_exact.npz")
    assert (
        np.abs(load_dataset("shapes3d-replica").images(published["row"]).astype(int) - published["images"]).mean() < 3
    )


@requires_published_images
@pytest.mark.slow
def test_mpi3d_replica_matches_published_images():
    published, dataset = np.load(PUBLISHED_DIRECTORY / "mpi3d_real_gif.npz"), load_dataset("mpi3d-replica")
    actual = dataset.images(dataset.find(published["labels"]))
    assert np.abs(actual.astype(int) - published["images"]).mean() < 6

    def measure_objects(images):
        red, green, blue = np.moveaxis(images.astype(int), -1, 0)
        mask = (green - np.maximum(red, blue) > 35) | (red - green > 35)
        area = mask.sum((1, 2))
        return np.einsum("nyx,ayx->na", mask, np.indices((64, 64))) / area[:, None], area

    is_saturated = np.isin(published["labels"][:, 0], [1, 2])  # the GIF desaturates other colors and green frame 55
    is_saturated[55] = False
    (centers, area), (expected_centers, expected_area) = (
        measure_objects(actual[is_saturated]),
        measure_objects(published["images"][is_saturated]),
    )
    assert np.linalg.norm(centers - expected_centers, axis=1).mean() < 1
    assert area.mean() == pytest.approx(expected_area.mean(), rel=0.1)
