"""Every entry point parses tables and images identically."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_smoke_spec, make_synthetic_codes, run_cli, write_squares_dataset
from PIL import Image

import vecstudy
from vecstudy import Study, StudyError, load_dataset
from vecstudy.datasets.splits import make_split
from vecstudy.importers import image_directory
from vecstudy.importers.codes import read_file

GRID = list(np.ndindex(4, 4))


@pytest.fixture
def labeled_codes():
    codes, factors = make_synthetic_codes(800)
    labels = pd.DataFrame(factors, columns=["a", "b", "c"]).assign(is_test=np.arange(800) >= 600, id=np.arange(800))
    return pd.DataFrame(codes).add_prefix("z"), labels


def test_split_column_is_applied_by_every_entry_point(labeled_codes, tmp_path):
    codes, labels = labeled_codes
    factors = labels[["a", "b", "c"]]
    pd.concat([codes, labels], axis=1).to_csv(tmp_path / "codes.csv", index=False)
    np.savez(tmp_path / "codes.npz", codes=codes, factors=labels.to_numpy(int), factor_names=list(labels))
    calls = [
        {"codes": codes, "factors": labels},
        {"codes": codes, "factors": labels, "split": labels.is_test},
        {"codes": codes, "factors": labels.to_dict("list")},
        {"codes": codes, "factors": labels.to_records(index=False)},
        {"codes": codes, "factors": labels.to_numpy(int), "factor_names": list(labels)},
        {"codes": codes.assign(is_test=labels.is_test), "factors": factors},
        *(read_file(tmp_path / name)[0] for name in ("codes.csv", "codes.npz")),
    ]
    expected = vecstudy.evaluate(codes, factors, split=~labels.is_test.to_numpy(), scores=["r2"])["r2_per_factor"]
    for arguments in calls:
        result = vecstudy.evaluate(**arguments, scores=["r2"])
        assert result["factor_names"] == ["a", "b", "c"] and result["r2_per_factor"] == pytest.approx(expected)
    with pytest.raises(StudyError, match="Two different splits"):
        vecstudy.evaluate(codes, labels, split=labels.is_test.to_numpy())


def test_load_dataset_uses_is_test_factor_as_split(tmp_path):
    factors = write_squares_dataset(path := tmp_path / "squares.npz")[1]
    is_test = factors[:, 0] >= 7
    write_squares_dataset(
        path, factors=np.column_stack([factors, is_test]), factor_names=["x", "y", "size", "grey", "is_test"]
    )
    dataset = load_dataset(path)
    assert len(dataset.factor_names) == 4 and set(make_split(dataset).test) == set(np.flatnonzero(is_test))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["400", "700", "1,000"], "could be a thousands separator"),
        (["1", "2", "two"], "row 3: column 'a' has 'two'"),
        (["x", "y", " N/A"], "row 3: column 'a' has a missing value"),
        (["x", None, "y"], "row 2: column 'a' has a missing value"),
    ],
)
def test_evaluate_validates_dataframe_like_csv_file(values, message, labeled_codes):
    codes, labels = labeled_codes
    with pytest.raises(StudyError, match=message):
        vecstudy.evaluate(codes, labels.assign(a=(values * 300)[:800]))


def test_score_command_rejects_ambiguous_thousands_point_in_semicolon_csv(tmp_path):
    (path := tmp_path / "codes.csv").write_text("z0;z1;weight;b\n0,5;1;400;0\n0,2;2;1.000;1\n")
    assert "line 3: column 'weight' has '1.000'" in run_cli("score", path, ok=False).stderr


def test_score_and_data_commands_reject_xlsx_file(tmp_path):
    (directory := tmp_path / "images").mkdir()
    (path := directory / "labels.xlsx").write_bytes(b"PK")
    for arguments in (("score", path), ("data", path), ("data", directory)):
        assert "labels.xlsx is a spreadsheet" in run_cli(*arguments, ok=False).stderr


def test_split_expression_accepts_python_keyword_as_factor_name(tmp_path):
    factors = write_squares_dataset(path := tmp_path / "squares.npz", factor_names=["x", "lambda", "class", "grey"])[1]
    spec = make_smoke_spec(dataset=path, split="class==1 and lambda in [2, 3]")
    expected = np.flatnonzero((factors[:, 2] == 1) & np.isin(factors[:, 1], [2, 3]))
    assert spec.split == "class == 1 and lambda in [2, 3]"
    assert set(make_split(load_dataset(path), spec.split).test) == set(expected)


def make_images():
    """In 0..1, with a mean of 76 / 255."""
    images = np.tile(np.linspace(0, 0.5, 64), (len(GRID), 64, 1))
    for image, (x, y) in zip(images, GRID, strict=True):
        image[12 * y : 12 * y + 16, 12 * x : 12 * x + 16] = 1
    return images


def write_directory(directory, images, suffix="tif"):
    directory.mkdir(exist_ok=True)
    names = [f"{x}_{y}.{suffix}" for x, y in GRID]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(directory / name)
    pd.DataFrame(GRID, columns=["x", "y"]).assign(file=names).to_csv(directory / "labels.csv", index=False)
    return directory


@pytest.mark.parametrize(
    ("maximum", "dtype", "suffix"),
    [
        (255, np.uint8, "png"),
        (255, np.float32, "tif"),
        (1, np.float32, "tif"),
        (255, np.uint16, "png"),
        (1023, np.uint16, "tif"),
        (4095, np.uint16, "png"),
        (65535, np.uint16, "png"),
    ],
)
def test_pixel_range_is_scaled_equally_for_directory_array_and_run_input(maximum, dtype, suffix, tmp_path):
    images = (make_images() * maximum).astype(dtype)
    np.savez(tmp_path / "images.npz", images=images, factors=GRID)
    from_array = load_dataset(tmp_path / "images.npz").images(range(16))
    assert from_array.mean() == pytest.approx(76, abs=0.7)
    assert np.array_equal(
        load_dataset(write_directory(tmp_path / "images", images, suffix)).images(range(16)), from_array
    )
    run = vecstudy.load_run("beta-tcvae")
    assert np.array_equal(run.encode(images), run.encode(from_array))


def test_load_dataset_accepts_directory_with_mixed_bit_depths(tmp_path):
    pixel_formats = [(255, np.uint8), (65535, np.uint16), (1, np.float32), (255, np.uint8)] * 4
    images = [
        (image * maximum).astype(dtype) for image, (maximum, dtype) in zip(make_images(), pixel_formats, strict=True)
    ]
    actual = load_dataset(write_directory(tmp_path / "images", images)).images(range(16))[..., 0]
    assert np.abs(actual - 255 * make_images()).max() <= 1


def test_load_dataset_rejects_negative_pixels_and_multipage_tiff(tmp_path):
    with pytest.raises(StudyError, match="has -1 to 1"):
        load_dataset(directory := write_directory(tmp_path / "images", (2 * make_images() - 1).astype(np.float32)))
    page = Image.new("L", (8, 8), 200)
    page.save(directory / "0_0.tif", save_all=True, append_images=[page])
    with pytest.raises(StudyError, match=r"0_0\.tif has 2 pages"):
        load_dataset(directory)


def test_list_specs_reads_directory_once_and_checks_its_files_once_per_call(tmp_path, monkeypatch):
    directory = write_directory(tmp_path / "images", (255 * make_images()).astype(np.uint8), "png")
    calls = []
    for name in ("_read_directory", "get_stamp"):
        function = getattr(image_directory, name)
        monkeypatch.setattr(
            image_directory, name, lambda path, call=function: calls.append(call.__name__) or call(path)
        )
    study = Study("smoke", dataset=str(directory), labels=10, train_fraction=0.75)
    assert len(study.list_specs()) > 50
    assert calls.count("_read_directory") == 1 and calls.count("get_stamp") == 17
    study.list_specs()
    assert calls.count("_read_directory") == 1 and calls.count("get_stamp") == 34


def test_load_dataset_rejects_directory_with_mixed_pixel_ranges(tmp_path):
    images = make_images().astype(np.float32)
    images[0] *= 255
    with pytest.raises(StudyError, match="15 images of images would look black"):
        load_dataset(write_directory(tmp_path / "images", images))


@pytest.mark.parametrize("values", [np.array(["inf", "sup", "lat"]), pd.Categorical(["0", "1", "2+"])])
def test_evaluate_accepts_text_classes_that_resemble_numbers(values, labeled_codes):
    codes, labels = labeled_codes
    result = vecstudy.evaluate(codes, labels.assign(b=values[labels.b.to_numpy()]), scores=["acc"])
    assert result["r2_per_factor"][1] is None and result["acc_per_factor"][1] > 0.8
