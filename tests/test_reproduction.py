"""`vecstudy reproduce` accepts an unchanged installation, and rejects a changed loss."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import make_smoke_spec, run_cli

import vecstudy
from vecstudy import reproduction
from vecstudy.models import losses
from vecstudy.models.vae import BetaTCVAE
from vecstudy.store import run_store
from vecstudy.store.record_format import serialize_record
from vecstudy.store.run_store import Store
from vecstudy.sweep.specs import make_spec
from vecstudy.versioning.package_code import PACKAGE_DIRECTORY


@pytest.fixture
def ship_runs(home, tmp_path, monkeypatch):
    """Returns a function that trains three `smoke` splits of a family, and makes them the only shipped runs."""

    def ship_runs(family):
        runs = vecstudy.runs(make_smoke_spec(family, split_seed=k) for k in range(3))
        (tmp_path / "book").mkdir()
        monkeypatch.setattr(run_store, "SHIPPED_DIRECTORY", (home / "runs").rename(tmp_path / "book" / "results"))
        return runs

    return ship_runs


def test_reproduce_trains_each_time_and_keeps_all_records(ship_runs, home):
    key = ship_runs("beta-tcvae").key[1]
    for arguments in (["--profile", "smoke", "-p", "split_seed=1"], [key]):
        result = run_cli("reproduce", *arguments)
        assert result.stdout.endswith("\nREPRODUCED.\n") and "over 3 shipped splits" in result.stdout
        assert "1 of 1 runs to train" in result.stderr
    assert Store(local=False).find_spec(key) and (home / "runs/smoke" / f"{key}.json.replaced").exists()
    assert (home / "runs/smoke" / f"{key}.json").exists()


def test_reproduce_fails_for_score_outside_spread(ship_runs, monkeypatch):
    runs = ship_runs("ae")
    for record in runs.record:
        record["scores"]["mig"] = 0.9
        (run_store.SHIPPED_DIRECTORY / "smoke" / f"{record['key']}.json").write_bytes(serialize_record(record))
    assert run_cli("reproduce", runs.key[0], ok=False).stdout.endswith("NOT REPRODUCED: the scores differ in mig.\n")


def test_compare_scores_judges_untrained_run_without_other_splits():
    record = Store().read_record(make_spec("laptop", "ae", 32, variant="pixel-pca"))
    changed = record | {"scores": record["scores"] | {"r2": record["scores"]["r2"] - 0.06}}
    scores = reproduction.compare_scores(record, changed, [record])
    assert list(scores.index[~scores.passed]) == ["r2"]


def test_reproduce_checks_losses_of_run_with_shipped_prerequisite(ship_runs):
    runs = ship_runs("vct")
    (run_store.SHIPPED_DIRECTORY / "smoke" / f"{runs.key[1]}.safetensors").unlink()
    report = vecstudy.reproduce(runs.key[1])
    assert report.is_reproduced and report.loss_spec.split_seed != 1 and "VQ-VAE that is not shipped" in str(report)


def test_reproduce_refuses_run_that_is_not_shipped(home):
    assert (
        "In desktop, resnet-18 has runs with split_seed 100-102" in run_cli("reproduce", "resnet-18", ok=False).stderr
    )
    assert "No shipped run" in run_cli("reproduce", "-p", "gamma=3", ok=False).stderr and not (home / "runs").exists()


@pytest.mark.parametrize("vector_size", [1, 32])
@pytest.mark.parametrize(
    ("owner", "name", "change", "expected_term"),
    [
        (losses, "reconstruction", lambda value: 1.001 * value, "reconstruction"),
        (losses, "vector_kl", lambda value: 2 * value, "kl"),
        (BetaTCVAE, "penalty", lambda result: (1.05 * result[0] + 0.1, result[1]), "loss - reconstruction"),
        (BetaTCVAE, "penalty", lambda result: (result[0], {}), "tc"),
    ],
)
def test_compare_first_losses_rejects_changed_loss(owner, name, change, expected_term, vector_size, monkeypatch):
    record = Store().read_record(make_spec("laptop", "beta-tcvae", vector_size))
    assert reproduction.compare_first_losses(record).passed.all()
    original_function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: change(original_function(*args, **kwargs)))
    assert not reproduction.compare_first_losses(record).passed[expected_term]


@pytest.mark.slow
def test_reproduce_fails_after_edit_of_loss_file(ship_runs, tmp_path):
    key = ship_runs("beta-tcvae").key[0]
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "src" / "vecstudy")
    shutil.copy(Path(__file__).parents[1] / "_toc.yml", tmp_path)
    path = tmp_path / "src" / "vecstudy" / "models" / "vae.py"
    path.write_text(path.read_text().replace("(self.gamma - 1) * tc", "self.gamma * tc"))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    command = [sys.executable, "-m", "vecstudy", "reproduce", "--profile", "smoke"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "NOT REPRODUCED: the first losses differ in loss" in result.stdout, result.stderr
    [local_path] = Store().user_directory.glob("smoke/*.json")
    assert json.loads(local_path.read_text())["key"] != key and "was edited" in result.stdout
