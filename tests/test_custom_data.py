"""Custom datasets: each input is either used, or reported in a warning or an error."""

import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import make_smoke_spec, write_squares_dataset
from PIL import Image

import vecstudy
from vecstudy import StudyError, load_dataset
from vecstudy.datasets.splits import make_split
from vecstudy.importers import custom_dataset
from vecstudy.training.data import load_split

SAMPLE_INDICES = range(0, 1200, 50)


@pytest.fixture
def reference_data(tmp_path):
    """The raw images, the factors, and the preprocessed images at `SAMPLE_INDICES`."""
    return *write_squares_dataset(tmp_path / "clean.npz"), load_dataset(tmp_path / "clean.npz").images(SAMPLE_INDICES)


def save_dataset(directory, name="own", **arrays):
    write_squares_dataset(path := directory / f"{name}.npz", **arrays)
    return path


def test_load_dataset_reads_every_image_layout_identically(reference_data, tmp_path):
    images, factors, expected = reference_data
    assert expected.shape == (24, 64, 64, 3) and expected.max() == 180
    rgb_images = images[..., None].repeat(3, -1)
    layouts = {
        "colour": rgb_images,
        "first": rgb_images.transpose(0, 3, 1, 2),
        "opaque": np.concatenate([rgb_images, np.full_like(rgb_images[..., :1], 255)], -1),
        "float": images / 255,
        "fortran": np.asfortranarray(images),
    }
    paths = [save_dataset(tmp_path, name, images=layout) for name, layout in layouts.items()]
    with h5py.File(tmp_path / "grouped.hdf5", "w") as file:  # the dSprites layout
        file["imgs"], file["latents/classes"] = images, factors
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.update({"Images": images[..., None], "labels": factors * 0.5 + 1, "factor_names": ["a", "b", "é", "d"]})
    for path in [*paths, tmp_path / "grouped.hdf5", tmp_path / "other.h5"]:
        dataset = load_dataset(path)
        assert np.array_equal(dataset.images(SAMPLE_INDICES), expected) and np.array_equal(dataset.factors, factors), (
            path.name
        )
    assert dataset.factor_names == ("a", "b", "é", "d")


def test_load_dataset_preserves_overshooting_floats_and_alpha_only_images(reference_data, tmp_path, capsys):
    images, _, expected = reference_data
    overshoot = load_dataset(save_dataset(tmp_path, "overshoot", images=images / images.max() * 1.002)).images(
        SAMPLE_INDICES
    )
    alpha = load_dataset(save_dataset(tmp_path, "alpha", images=np.stack([0 * images] * 3 + [images], -1))).images(
        SAMPLE_INDICES
    )
    for actual in (overshoot, alpha):
        assert abs(np.corrcoef(actual.ravel(), expected.ravel())[0, 1]) > 0.99 and np.ptp(actual) > 100
    assert "were clipped" in (stderr := capsys.readouterr().err) and "transparent" in stderr


VALID_ARRAYS = {"images": np.ones((40, 8, 8), "u1"), "factors": np.indices((4, 10)).reshape(2, -1).T}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": VALID_ARRAYS["images"]}, "needs an array named 'factors'"),
        (VALID_ARRAYS | {"images": np.ones((39, 8, 8), "u1")}, "39 images but 40 rows"),
        (VALID_ARRAYS | {"images": np.ones((40, 64), "u1")}, "must be numbers of shape"),
        (VALID_ARRAYS | {"images": np.ones((40, 1, 3000), "u1")}, "limit is 2,048"),
        (VALID_ARRAYS | {"images": -np.ones((40, 8, 8))}, "0..1 or 0..255"),
        (VALID_ARRAYS | {"images": np.full((40, 8, 8), np.nan)}, "0..1 or 0..255"),
        (VALID_ARRAYS | {"images": np.full((40, 8, 8), 4)}, "would look black"),
        (VALID_ARRAYS | {"factor_names": ["a"]}, "as many distinct names"),
        (VALID_ARRAYS | {"regress": ["size"]}, "Unknown numeric factor to regress 'size'"),
        (VALID_ARRAYS | {"split": ["train", "val"] * 20}, "row 2 says 'val'"),
        (VALID_ARRAYS | {"split": [0, 1] * 20}, "must say 'train' or 'test'"),
        (VALID_ARRAYS | {"split": ["test"] * 40, "is_train": [0] * 40}, "Keep one"),
    ],
)
def test_load_dataset_rejects_invalid_arrays(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(StudyError, match=message):
        load_dataset(tmp_path / "bad.npz")


def test_load_dataset_rejects_oversized_factors_before_reading_them(tmp_path):
    with h5py.File(path := tmp_path / "huge.h5", "w") as file:
        file["images"] = VALID_ARRAYS["images"]
        file.create_dataset("factors", (40, 10**11), "u1", chunks=(1, 1000))
    with pytest.raises(StudyError, match="limit is 64"):
        load_dataset(path)


def test_load_dataset_reports_unused_array_and_accepts_string_for_regress(tmp_path, capsys):
    assert load_dataset(save_dataset(tmp_path, regress="size", weights=np.ones(1200))).regressed == ("size",)
    assert "not used: weights" in capsys.readouterr().err


def test_load_custom_dataset_rebuilds_truncated_conversion(reference_data, tmp_path, home):
    [converted_path] = home.glob("data/own-*.npy")
    converted_path.write_bytes(converted_path.read_bytes()[:5000])
    path = tmp_path / "clean.npz"
    assert np.array_equal(
        custom_dataset.load_custom_dataset(path, custom_dataset.hash_content(path)).images(SAMPLE_INDICES),
        reference_data[2],
    )


def test_train_excludes_text_factor_from_r2(reference_data, tmp_path):
    text_factors = reference_data[1].astype(str)
    text_factors[:, 2] = np.array(["small", "medium", "large"])[reference_data[1][:, 2]]
    record = vecstudy.train("ae", profile="smoke", dataset=save_dataset(tmp_path, factors=text_factors)).record
    assert [score is None for score in record["r2_per_factor"]] == [False, False, True, False]


@pytest.mark.parametrize("name", ["split", "is_test", "train"])
def test_load_split_excludes_marked_test_rows_from_training(name, reference_data, tmp_path):
    is_test = reference_data[1][:, 0] >= 7
    split_column = {"split": np.where(is_test, "Test", "train"), "is_test": is_test.astype(int), "train": ~is_test}[
        name
    ]
    path = save_dataset(tmp_path, **{name: split_column})
    for options in ({}, {"split_seed": 3}, {"split": "y == 0"}, {"train_fraction": 0.2}):
        assert not is_test[load_split(make_smoke_spec(dataset=path, **options))[1].train].any()
    assert set(make_split(load_dataset(path)).test) == set(np.flatnonzero(is_test))
    with pytest.raises(StudyError, match="marks its own training and test rows"):
        make_smoke_spec(dataset=path, split="random")


def test_make_split_holds_out_exactly_the_rows_matching_expression():
    dataset, expression = load_dataset("shapes3d-replica"), 'scale >= 6 and Shape in ["cube", "Sphere"]'
    is_held_out = (dataset.factors[:, 3] >= 6) & np.isin(dataset.factors[:, 4], [0, 2])
    train, test = make_split(dataset, expression)
    assert len(test) == is_held_out.sum() and is_held_out[test].all() and not is_held_out[train].any()
    assert (
        make_smoke_spec(split="scale>=6 and shape=='cube'").key
        == make_smoke_spec(split=" scale >= 6 and shape == “cube”").key
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("scale = 3", "== written as ="),
        ("scael > 3", "Did you mean 'scale'"),
        ("shape == cube", "text needs quotes"),
        ("shape == 'cueb'", "Did you mean 'cube'"),
        ("scale > 99", "holds out no row"),
        ("scale >= 0", "holds out every row"),
        ("print('x') == 1", "neither a factor nor a value"),
    ],
)
def test_make_spec_rejects_invalid_split_expression(expression, message):
    with pytest.raises(StudyError, match=message):
        make_smoke_spec(split=expression)


@pytest.fixture
def png_dataset(reference_data, tmp_path):
    """A directory of 60 PNG files, and its label table as an unsaved DataFrame."""
    (directory := tmp_path / "pngs").mkdir()
    row_indices = np.arange(60) * 19
    for row in row_indices:
        Image.fromarray(reference_data[0][row]).save(directory / f"{row:04}.png")
    return directory, pd.DataFrame(reference_data[1][row_indices], columns=["x", "y", "size", "grey"]).assign(
        file=[f"{r:04}.png" for r in row_indices]
    )


def test_load_dataset_reads_image_directory_regardless_of_csv_format(png_dataset, reference_data, tmp_path):
    (directory, table), versions = png_dataset, set()
    expected = load_dataset(tmp_path / "clean.npz").images(np.arange(60) * 19)
    for text in (table.to_csv(index=False), "\ufeffMy labels\r\n" + table[::-1].to_csv(index=False, sep=";")):
        (directory / "labels.csv").write_text(text)
        dataset = load_dataset(directory)
        assert np.abs(dataset.images(range(60)).astype(int) - expected).max() <= 1
        assert np.array_equal(dataset.factors, table.drop(columns="file"))
        versions.add(dataset.version)
    Image.new("L", (9, 9), 200).save(directory / "0019.png")
    assert len(versions) == 1 and load_dataset(directory).version not in versions


def test_load_dataset_uses_split_column_and_reports_unlisted_images(png_dataset, capsys):
    directory, table = png_dataset
    table[1:].assign(split=np.where(table.x[1:] >= 7, "test", "train")).to_csv(directory / "labels.csv", index=False)
    dataset = load_dataset(directory)
    assert dataset.factors[make_split(dataset).train, 0].max() == 6 and "such as 0000.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("corrupt_directory", "message"),
    [
        (lambda directory: (directory / "0019.png").unlink(), "line 3: there is no image '0019.png'"),
        (lambda directory: (directory / "0019.png").write_text("?"), "0019.png is not a readable image"),
        (lambda directory: (directory / "more.csv").write_text("?"), "needs one .csv table"),
    ],
)
def test_load_dataset_rejects_invalid_image_directory(corrupt_directory, message, png_dataset):
    png_dataset[1].to_csv(png_dataset[0] / "labels.csv", index=False)
    corrupt_directory(png_dataset[0])
    with pytest.raises(StudyError, match=message):
        load_dataset(png_dataset[0])


def test_spec_key_depends_on_dataset_content_and_not_on_directory(tmp_path):
    write_squares_dataset(path := tmp_path / "squares.npz")
    original_spec = make_smoke_spec(dataset=path)
    (tmp_path / "moved").mkdir()
    (tmp_path / "moved" / path.name).write_bytes(path.read_bytes())
    assert make_smoke_spec(dataset=tmp_path / "moved" / path.name).key == original_spec.key
    write_squares_dataset(path, shift=1)
    assert make_smoke_spec(dataset=path).key != original_spec.key and load_dataset(path).images([0]).max() == 101
    with pytest.raises(StudyError, match="was edited"):
        vecstudy.train(original_spec)
    with pytest.raises(StudyError, match="Shapes3D and MPI3D only"):
        make_smoke_spec(dataset=path, split="range")


@pytest.mark.parametrize(
    ("expression", "expected_indices"),
    [
        ("angle >= 3.141592653589793", range(7, 12)),
        ("angle >= 3.14159", range(7, 12)),
        ("angle < -0.5235987755982988 or angle in [1.0471975511965976]", [3]),
        ("-0.5235987755982988 >= angle", [0]),
    ],
)
def test_make_split_matches_expression_value_with_more_digits_than_factor(expression, expected_indices, tmp_path):
    indices = np.indices((12, 100)).reshape(2, -1).T
    factors = np.column_stack([(indices[:, 0] - 1) * np.pi / 6, indices[:, 1]])
    write_squares_dataset(path := tmp_path / "angles.npz", factors=factors, factor_names=["angle", "x"])
    train, test = make_split(load_dataset(path), expression)
    assert set(indices[test, 0]) == set(expected_indices) and not set(indices[train, 0]) & set(expected_indices)
