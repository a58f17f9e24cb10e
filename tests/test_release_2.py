"""Compatibility with a store and an archive written by release 0.2.0. Never regenerate these files."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import run_cli

import vecstudy
from vecstudy import Spec, StudyError
from vecstudy.store.run_store import Store
from vecstudy.training.checkpoint import Checkpoint

SAMPLE_DIRECTORY = Path(__file__).parent / "data" / "store-2"
RECORDS = {path.stem: json.loads(path.read_text()) for path in SAMPLE_DIRECTORY.glob("home/runs/smoke/*.json")}
[CUSTOM_MODEL_KEY] = [key for key, record in RECORDS.items() if ":" in record["spec"]["family"]]
[CUSTOM_DATA_KEY] = set(RECORDS) - {CUSTOM_MODEL_KEY}


@pytest.fixture
def stored_sample(home, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "project"))
    shutil.copytree(SAMPLE_DIRECTORY / "home", home, dirs_exist_ok=True)


@pytest.mark.parametrize("key", RECORDS)
def test_results_lists_and_load_run_loads_every_run_by_key_and_spec(key, stored_sample):
    assert dict(zip((runs := vecstudy.results("smoke")).key, runs.record, strict=True)) == RECORDS
    for argument in (key, Spec(**RECORDS[key]["spec"])):
        run = vecstudy.load_run(argument)
        images = run.test_images(600)
        assert run.record == RECORDS[key] and run.traverse(images[0]).shape == (10, 7, 16, 16, 3)
        codes = run.encode(images)
        unit_std = [np.linalg.svd(unit - unit.mean(0))[1][0] / 600**0.5 for unit in codes.swapaxes(0, 1)]
        np.testing.assert_allclose(unit_std, run.record["unit_std"], rtol=0.01)


def test_load_run_error_names_old_key_of_custom_model(stored_sample):
    with pytest.raises(StudyError, match=CUSTOM_MODEL_KEY):
        vecstudy.load_run("beta_vae.py:BetaVAE", 2, profile="smoke", beta=2.0, seed=1, steps=60, width=0.5)


def test_load_run_accepts_changed_model_file_only_if_it_reproduces_run(stored_sample):
    path = Path("beta_vae.py")
    path.write_text(path.read_text().replace("- 1)", "- 2)"))
    assert vecstudy.load_run(CUSTOM_MODEL_KEY).scores == RECORDS[CUSTOM_MODEL_KEY]["scores"]
    path.write_text(path.read_text().replace("nn.Tanh", "nn.ReLU"))
    with pytest.raises(StudyError, match="reconstruction error is"):
        vecstudy.load_run(CUSTOM_MODEL_KEY)
    assert vecstudy.load_run(CUSTOM_MODEL_KEY, model=SAMPLE_DIRECTORY / "beta_vae.py").spec.key == CUSTOM_MODEL_KEY


def test_checkpoints_load_and_built_in_family_resumes(stored_sample):
    custom_spec = replace(Spec(**RECORDS[CUSTOM_MODEL_KEY]["spec"]), seed=2)
    spec = (
        vecstudy.Design("smoke")
        .grid(family="beta-tcvae", vector_size=2, seed=2, steps=60, width=0.5)
        .list_labeled_specs()[0][1]
    )
    custom_checkpoint, checkpoint = (
        Checkpoint.load(Store().get_checkpoint_path(run_spec, ".npz")) for run_spec in (custom_spec, spec)
    )
    assert custom_checkpoint.step == checkpoint.step == 1 and "adam/mean/head.0.weight" in custom_checkpoint.state
    checkpoint.log[0, 0] += 1  # a restart from step 0 would discard this change
    checkpoint.save(Store().get_checkpoint_path(spec, ".npz"))
    assert vecstudy.train(spec).record["loss"]["first"][0] == pytest.approx(checkpoint.log[0], rel=1e-5)


def test_results_import_reads_old_archive_and_export_overwrites_it(tmp_path):
    archive_path = shutil.copy(SAMPLE_DIRECTORY / "archive-2.zip", tmp_path)
    assert "Imported 2 records" in run_cli("results", "import", archive_path).stdout
    assert {record["key"]: record for record in Store().iterate_records("smoke")} == RECORDS
    assert "Wrote 2 records" in run_cli("results", "export", archive_path, "--profile", "smoke").stdout
