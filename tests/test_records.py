"""Record entries in addition to the paper's scores: other readouts, the code sample, and excluded test rows."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec, run_cli, write_squares_dataset

import vecstudy
from vecstudy import StudyError
from vecstudy.metrics import readouts
from vecstudy.metrics.protocol import FULL, SCORES
from vecstudy.metrics.unit_probes import compute_first_components
from vecstudy.store.codes import CodeSample
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import CODES_SUFFIX
from vecstudy.training.data import count_excluded_rows, load_split

FROZEN_MODEL_SOURCE = """import torch
import vecstudy


class Frozen(vecstudy.Model):
    def __init__(self, spec):
        super().__init__(spec)
        self.register_buffer("projection", 1e-4 * torch.randn(3 * spec.image_size**2, spec.units))
        self.bias = torch.nn.Parameter(torch.zeros(1, 3, spec.image_size, spec.image_size))

    def encode(self, x):
        return (x.flatten(1) @ self.projection)[..., None]

    def decode(self, z):
        return self.bias.expand(len(z), -1, -1, -1)
"""


def test_predict_splines_fits_nonlinear_unit_that_predict_linear_cannot():
    codes = torch.rand(1000, 4, generator=torch.Generator().manual_seed(0)) * 2 - 1
    codes[:, 2], codes[:, 3] = 1, codes[:, 3].round()  # constant and discrete units have repeated knots
    targets = torch.stack([codes[:, 0].square(), codes[:, 0] * codes[:, 1]], 1).numpy()
    labels = (targets[:, :1] > 0.25).astype(int)

    def compute_scores(readout):
        values, classes = readout(codes[:500], targets[:500], labels[:500], codes[500:], FULL)
        return *(1 - np.square(values - targets[500:]).mean(0) / targets[500:].var(0)), (classes == labels[500:]).mean()

    curve_r2, interaction_r2, accuracy = compute_scores(readouts.predict_splines)
    assert curve_r2 > 0.999 and accuracy > 0.97
    assert interaction_r2 < 0.05, "each unit is expanded alone"
    linear_r2, _, linear_accuracy = compute_scores(readouts.predict_linear)
    assert linear_r2 < 0.05 and linear_accuracy < 0.8


def test_runs_has_spline_scores_only_for_scalar_runs():
    runs = vecstudy.runs(
        [make_smoke_spec("sae", 1), make_smoke_spec("ae", 1, variant="pixel-pca"), make_smoke_spec("sae", 2)]
    )
    assert runs[["r2_spline", "acc_spline"]].notna().all(axis=1).tolist() == [True, True, False]
    assert runs.r2_spline[0] == runs.record[0]["spline"]["r2"] != runs.r2[0]
    assert runs.r2_paper_grid.tolist() == [record["paper_grid"]["r2"] for record in runs.record]


def test_frozen_encoder_has_equal_scores_before_and_after_training(tmp_path):
    (path := tmp_path / "frozen.py").write_text(FROZEN_MODEL_SOURCE)
    first_point, *_, last_point = vecstudy.train(f"{path}:Frozen", profile="smoke").record["curve"]
    assert last_point["r2"] > 0 and all(first_point[name] == last_point[name] for name in (*SCORES, "unit_dci"))


def test_stored_codes_are_first_components_of_labeled_and_test_rows():
    run = vecstudy.train("beta-tcvae", 3, profile="smoke")
    dataset, split = load_split(run.spec)
    row_indices = np.concatenate([split.train[: run.spec.labels], split.test])
    codes = torch.from_numpy(run.encode(dataset.images(row_indices, run.spec.image_size)))
    sample = CodeSample.load(Store().get_path(run.spec, CODES_SUFFIX))
    assert sample.label_count == 100 and np.array_equal(sample.factors, dataset.factors[row_indices])
    np.testing.assert_allclose(sample.codes[100:], compute_first_components(codes[100:])[0], atol=1e-4)
    np.testing.assert_allclose(sample.codes[:100], compute_first_components(codes[:100], codes[100:])[0], atol=1e-4)
    np.testing.assert_allclose(sample.codes[100:].std(0), run.record["unit_std"], rtol=1e-3)


def test_code_sample_quantization_error_is_at_most_half_a_level(tmp_path):
    codes = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32) * np.float32([100, 1e-3, 0])
    CodeSample(codes, np.zeros((500, 2), np.uint8), 100).save(path := tmp_path / "codes.npz", quantize=True)
    assert (np.abs(CodeSample.load(path).codes - codes) <= np.ptp(codes, axis=0) / 500).all()


def test_results_export_and_import_preserve_codes(tmp_path, monkeypatch):
    spec = vecstudy.train("ae", profile="smoke").spec
    expected = Store().get_path(spec, CODES_SUFFIX).read_bytes()
    run_cli("results", "export", archive_path := tmp_path / "runs.zip", "--profile", "smoke")
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "other"))
    run_cli("results", "import", archive_path)
    assert Store().get_path(spec, CODES_SUFFIX).read_bytes() == expected


def test_load_split_excludes_test_images_equal_to_training_images_at_run_size(tmp_path, capsys):
    rng = np.random.default_rng(0)
    factors = np.indices((20, 20)).reshape(2, -1).T
    images = rng.integers(256, size=(400, 64, 64, 3), dtype=np.uint8)
    images[200:250] = images[:50]
    images[250:280] = images[50:80].reshape(30, 32, 2, 64, 3)[:, :, ::-1].reshape(30, 64, 64, 3)  # equal at 32 px
    np.savez(path := tmp_path / "copies.npz", images=images, factors=factors, split=np.arange(400) < 200)
    spec = make_smoke_spec("ae", dataset=path, image_size=32)
    assert count_excluded_rows(replace(spec, image_size=64)) == 50
    assert sorted(load_split(spec)[1].test) == list(range(280, 400))
    assert vecstudy.train(spec).record["excluded_test_rows"] == 80
    assert "80 test images equal a training image" in capsys.readouterr().err


def test_load_split_rejects_split_whose_test_images_are_all_duplicates(tmp_path):
    images, factors = write_squares_dataset(tmp_path / "unused.npz")
    is_train = np.arange(2 * len(images)) < len(images)
    path = tmp_path / "twice.npz"
    np.savez(path, images=np.tile(images[:400], (6, 1, 1)), factors=np.tile(factors, (2, 1)), split=is_train)
    with pytest.raises(StudyError, match=r"test images of twice\.npz equal a training image"):
        load_split(replace(make_smoke_spec("ae", dataset=path), train_rows=None))
