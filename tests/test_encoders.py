"""Custom and pretrained encoders, and `make_split`."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec, run_cli

import vecstudy
from vecstudy import Study, StudyError
from vecstudy.metrics.unit_probes import compute_first_components
from vecstudy.models import ENCODERS
from vecstudy.store.run_store import Store, is_shipped
from vecstudy.training.data import load_split

ENCODER_SOURCE = """
import torch, vecstudy
from sklearn.decomposition import PCA
from torch import nn

class Pixels(vecstudy.Encoder):
    def encode(self, x):
        return x[:, :, ::8, ::8].flatten(1)

class Frozen(vecstudy.Encoder):
    display_name = "Frozen <net>"

    def __init__(self, spec):
        super().__init__(spec)
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(3 * spec.image_size**2, 15), nn.Dropout())

    def encode(self, x):
        return self.network(x).view(-1, 5, 3)

class Fitted(vecstudy.Encoder):
    def fit(self, images):
        self.pca = PCA(200, random_state=0).fit(images.flatten(1) / 255)

    def encode(self, x):
        return torch.tensor(self.pca.transform(x.movedim(1, -1).flatten(1))).view(len(x), 10, 20)
"""


@pytest.fixture
def encoder_file(tmp_path):
    (tmp_path / "encoders.py").write_text(ENCODER_SOURCE)
    return tmp_path / "encoders.py"


@pytest.mark.parametrize(("name", "shape"), [("Pixels", (12, 1)), ("Frozen", (5, 3)), ("Fitted", (10, 20))])
def test_encoder_takes_shape_from_output_and_reloads_without_stored_weights(name, shape, encoder_file):
    run = vecstudy.train(f"{encoder_file}:{name}", profile="smoke")
    assert (run.spec.units, run.spec.vector_size) == shape and run.spec.steps == 0 and run.scores["acc"] > 0.1
    assert all(path.stat().st_size < 4000 for path in Store().user_directory.glob("*/*.safetensors"))
    codes = vecstudy.load_run(run.spec.key).encode(run.test_images(600))
    assert codes.shape == (600, *shape)
    assert compute_first_components(torch.tensor(codes))[0].std(0) == pytest.approx(run.record["unit_std"], rel=1e-3)
    with pytest.raises(StudyError, match="is an encoder, so it cannot decode"):
        run.decode(codes)


def test_load_run_refuses_encoder_whose_codes_changed(encoder_file, monkeypatch):
    encoder_file.write_text(
        "import os" + ENCODER_SOURCE.replace("::8].flatten(1)", "::8].flatten(1) * float(os.environ['GAIN'])")
    )
    monkeypatch.setenv("GAIN", "1")
    key = vecstudy.train(f"{encoder_file}:Pixels", profile="smoke").spec.key
    monkeypatch.setenv("GAIN", "1.1")
    with pytest.raises(StudyError, match="no longer gives the codes"):
        vecstudy.load_run(key)


def test_encoder_is_one_row_of_table_1_whatever_the_training_settings(encoder_file):
    options = {"dataset": "shapes3d-replica", "runs": 2, "families": ["ae"], "models": [f"{encoder_file}:Frozen"]}
    runs = Study("smoke", **options).frame("table1")
    assert runs.method.value_counts().to_dict() == {"AE": 2, "vec-AE": 2, "Frozen <net>": 2}
    encoder_runs = runs[runs.variant == "encoder"]
    assert list(vecstudy.compare(encoder_runs, encoder_runs).unlearned) == [""] * 3
    assert make_smoke_spec(f"{encoder_file}:Frozen", 8, steps=5, width=2, units=3).key == encoder_runs.key.iloc[0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x", r"must give a tensor \[batch, units, D\] or \[batch, units\].*got \[3, 3, 16, 16\]"),
        ("x.flatten(1).numpy()", "got a ndarray"),
        ("x.flatten(1).repeat(1, 2)", "Reshape or shrink.*units: got 1,536, but the limit is 1,024"),
        ("x.flatten(1)\n    def loss(self, x, noise): pass", "its `loss` would never be called"),
        ("x.view(7, -1)", "failed on random images of 16 px: RuntimeError"),
    ],
)
def test_make_spec_reports_invalid_encoder_output(expression, message, encoder_file):
    encoder_file.write_text(ENCODER_SOURCE.replace("x[:, :, ::8, ::8].flatten(1)", expression))
    with pytest.raises(StudyError, match=message):
        make_smoke_spec(f"{encoder_file}:Pixels")


def test_pretrained_runs_are_listed_without_their_library_and_training_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    specs = [spec for spec in Study("desktop").list_specs() if spec.is_encoder]
    assert len(specs) == 18 and all(map(is_shipped, specs)) and vecstudy.runs(specs).acc.notna().all()
    assert not any(spec.is_encoder for spec in Study("desktop", labels=100).list_specs())
    with pytest.raises(StudyError, match=r'pip install "\.\[pretrained\]"'):
        vecstudy.train("resnet-18", profile="smoke")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason='needs the extra "pretrained"')
@pytest.mark.parametrize("family", ENCODERS)
def test_pretrained_encoder_reproduces_shipped_codes(family):
    try:
        run = vecstudy.load_run(family, profile="desktop", split_seed=100)
    except StudyError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    codes = run.encode(run.test_images(300))
    stored = np.load(Store().find_file(run.spec, ".codes.npz"))["values"][500:800].astype(float)
    for unit, component in zip(codes.transpose(1, 0, 2), stored.T, strict=True):  # a linear function of its unit
        inputs = np.column_stack([unit, np.ones(300)])
        residual = component - inputs @ np.linalg.lstsq(inputs, component)[0]
        assert residual.std() < 0.5  # the stored values are rounded to integers


@pytest.mark.slow
def test_main_comparison_compares_custom_encoder_with_each_baseline(encoder_file, tmp_path):
    from bs4 import BeautifulSoup

    pairs = [
        "profile=smoke",
        "dataset=shapes3d-replica",
        "families=ae",
        "scores=[r2,info_e]",
        f"models={encoder_file}:Frozen",
    ]
    result = run_cli("run", "main_comparison", *(f"--parameter={pair}" for pair in pairs), "--out", tmp_path / "page")
    page = BeautifulSoup(Path(result.stdout.strip()).read_text(), "html.parser")
    rows = [[cell.text for cell in row.select("td")] for row in page.select("#custom-shapes3d-replica tbody tr")]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("Frozen <net>", baseline, "2") for baseline in ("AE", "vec-AE", "untrained encoder", "PCA of pixels")
    ]


@pytest.mark.parametrize("split", [None, "range", "floor_hue >= 5 and wall_hue >= 5"])
def test_make_split_returns_rows_of_run(split):
    spec = make_smoke_spec("ae", split=split, split_seed=3)
    dataset, expected = load_split(spec)
    for source in ("shapes3d-replica", dataset):
        train, test = vecstudy.make_split(source, split, seed=3)
        assert (train[: spec.train_rows] == expected.train).all() and np.isin(expected.test, test[:600]).all()
    assert len(train) == 48_000 and not np.isin(test, train).any()
