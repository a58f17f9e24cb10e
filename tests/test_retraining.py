"""Runs with two records (shipped and local, or in two precisions), and archives that include their weights."""

import json
import zipfile

import numpy as np
import pytest
from conftest import make_smoke_spec, run_cli

import vecstudy
from vecbook import formatting
from vecstudy import StudyError
from vecstudy.store import run_store
from vecstudy.store.record_format import serialize_record
from vecstudy.store.run_store import Store

SWEEP_ARGUMENTS = ("sweep", "--profile", "smoke", "--experiment", "low_gamma", "-p", "runs=1", "-p", "vector_size=2")


def relabel_as_bf16(path):
    record = json.loads(path.read_text())
    record["environment"] |= {"precision": "bf16"}
    path.write_bytes(serialize_record(record))
    return record


@pytest.fixture
def shipped_record(home, tmp_path, monkeypatch):
    """The record of a shipped `smoke` run that has weights and is labeled as trained in bf16."""
    record = relabel_as_bf16(Store().get_path(vecstudy.train("ae", profile="smoke").spec, ".json"))
    monkeypatch.setattr(run_store, "SHIPPED_DIRECTORY", (home / "runs").rename(tmp_path / "shipped"))
    monkeypatch.setenv("VECSTUDY_PRECISION", "fp32")
    return record


def test_retrained_run_takes_precedence_and_results_lists_both_origins(shipped_record, capsys):
    assert vecstudy.train("ae", profile="smoke").record == shipped_record
    assert "1 of 1 stored runs were trained in bf16" in capsys.readouterr().err
    local_record = vecstudy.train("ae", profile="smoke", retrain=True).record
    assert local_record["environment"]["precision"] == "fp32"
    listed_runs, selected_runs = vecstudy.results("smoke"), vecstudy.runs([make_smoke_spec("ae")])
    assert dict(zip(listed_runs.origin, listed_runs.record, strict=True)) == {
        "shipped": shipped_record,
        "local": local_record,
    }
    assert selected_runs.record.tolist() == [local_record] and "1 trained again here" in formatting.describe_provenance(
        selected_runs
    )
    assert all(word in run_cli("results").stdout for word in ("local", "shipped", "bf16", "fp32"))
    with pytest.raises(StudyError, match="Select one `origin`"):
        vecstudy.compare(listed_runs, listed_runs)


@pytest.mark.parametrize("is_shipped_at_destination", [True, False])
def test_results_export_includes_retrained_and_shipped_runs(
    is_shipped_at_destination, shipped_record, tmp_path, monkeypatch
):
    run = vecstudy.train("ae", profile="smoke", retrain=True)
    run_cli("results", "export", archive_path := tmp_path / "runs.zip")
    with zipfile.ZipFile(archive_path) as archive:
        assert json.loads(archive.read(f"shipped/smoke/{run.spec.key}.json")) == shipped_record
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "other"))
    if not is_shipped_at_destination:
        monkeypatch.setattr(run_store, "SHIPPED_DIRECTORY", tmp_path / "nothing")
    assert "Imported 1 records; 1 were here" in run_cli("results", "import", archive_path).stdout
    loaded_run, images = vecstudy.load_run(run.spec.key), np.full((2, 16, 16, 3), 200, np.uint8)
    assert loaded_run.record == run.record and np.array_equal(loaded_run.encode(images), run.encode(images))


def test_results_export_omits_weights_and_codes_and_later_import_adds_them(tmp_path, monkeypatch):
    spec = vecstudy.train("ae", profile="smoke").spec
    run_cli("results", "export", tmp_path / "small.zip", "--profile", "smoke", "--no-weights", "--no-codes")
    run_cli("results", "export", tmp_path / "full.zip", "--profile", "smoke")
    result = run_cli("results", "export", tmp_path / "full.zip", "--profile", "smoke", "--no-weights", ok=False)
    assert "left alone" in result.stderr
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "other"))
    run_cli("results", "import", tmp_path / "small.zip")
    assert {path.suffix for path in Store().user_directory.glob("smoke/*")} == {".json", ".png"}
    run_cli("results", "import", tmp_path / "full.zip")
    assert vecstudy.load_run(spec).spec == spec and Store().find_file(spec, ".earlier.safetensors")


def test_results_import_writes_nothing_if_weights_are_corrupt(tmp_path, monkeypatch):
    spec = vecstudy.train("ae", profile="smoke").spec
    weights = Store().get_path(spec, ".safetensors").read_bytes()
    run_cli("results", "export", path := tmp_path / "runs.zip", "--profile", "smoke")
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "other"))
    assert (
        "nothing was imported" in run_cli("results", "import", path, ok=False).stderr
        and not Store().user_directory.exists()
    )


def test_sweep_reports_bf16_runs_and_retrains_them_once_with_backups(home, monkeypatch):
    monkeypatch.setenv("VECSTUDY_PRECISION", "fp32")
    run_cli(*SWEEP_ARGUMENTS)
    [path] = home.glob("runs/smoke/*.json")
    bf16_record = relabel_as_bf16(path)
    assert "--retrain" in run_cli(*SWEEP_ARGUMENTS).stderr
    assert (
        "1 of 1 runs to train" in run_cli(*SWEEP_ARGUMENTS, "--retrain").stderr
        and run_cli(*SWEEP_ARGUMENTS, "--retrain").stderr == ""
    )
    assert vecstudy.results("smoke").precision.tolist() == ["fp32"]
    assert json.loads(path.with_suffix(".json.replaced").read_text()) == bf16_record
    assert path.with_suffix(".safetensors.replaced").exists()
