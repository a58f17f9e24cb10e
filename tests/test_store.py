import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from conftest import TRAINER_CLASS, make_smoke_spec, run_cli, write_squares_dataset

import vecstudy
from vecstudy import Spec, StudyError
from vecstudy.metrics.protocol import SCORING
from vecstudy.store import archive, csv_export, dataframe
from vecstudy.store.record_format import FORMAT, serialize_record
from vecstudy.store.run_store import Store
from vecstudy.sweep import scheduler
from vecstudy.sweep.scheduler import train_missing_runs
from vecstudy.training.checkpoint import Checkpoint

# Written by release 0.1.0. Never regenerate it: every later release must load it unmodified.
SAMPLE_DIRECTORY = Path(__file__).parent / "data" / "store-1"


@pytest.fixture
def sample_records(home):
    shutil.copytree(SAMPLE_DIRECTORY, home, dirs_exist_ok=True)
    return {record["status"]: record for record in Store().iterate_records("smoke")}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content)
    return path


def test_format_1_store_loads_records_weights_and_checkpoints(sample_records, home):
    stored_records = [json.loads(path.read_text()) for path in SAMPLE_DIRECTORY.glob("runs/smoke/*.json")]
    assert sorted(sample_records) == ["done", "failed"] and all(
        record == sample_records[record["status"]] for record in stored_records
    )
    assert vecstudy.results("smoke").r2.dropna().tolist() == [sample_records["done"]["scores"]["r2"]]
    run = vecstudy.load_run(Spec(**sample_records["done"]["spec"]))
    assert run.encode(run.test_images(2)).shape == (2, 10, 2)

    unfinished_spec = Spec(**sample_records["done"]["spec"] | {"seed": 1})
    checkpoint = Checkpoint.load(Store().get_checkpoint_path(unfinished_spec, ".npz"))
    assert 0 < checkpoint.step < unfinished_spec.steps and train_missing_runs([unfinished_spec]) == []
    assert Store().read_record(unfinished_spec)["loss"]["first"][0] == pytest.approx(checkpoint.log[0], rel=1e-5)


def test_runs_rescores_outdated_record_from_weights(sample_records, monkeypatch):
    spec, store = Spec(**sample_records["done"]["spec"]), Store()
    assert (
        set(vecstudy.results("smoke").scoring) == {1} and "scoring" in run_cli("results", "--profile", "smoke").stdout
    )
    monkeypatch.setattr(scheduler, "create_process_pool", lambda size: mock.Mock(map=lambda *a, timeout: map(*a)))
    monkeypatch.setattr(TRAINER_CLASS, "train_steps", mock.Mock(side_effect=AssertionError("trained again")))
    [rescored_record] = vecstudy.runs([spec]).record
    assert (rescored_record["format"], rescored_record["scoring"], rescored_record["loss"]) == (
        FORMAT,
        SCORING,
        sample_records["done"]["loss"],
    )
    assert rescored_record["swap_matrix"] and rescored_record["scores"]["r2"] == pytest.approx(
        sample_records["done"]["scores"]["r2"], abs=0.01
    )
    assert json.loads(store.get_path(spec, ".json.scoring-1").read_text()) == sample_records["done"]


def test_results_command_rejects_newer_format_and_keeps_file(sample_records):
    path = Store().get_path(Spec(**sample_records["done"]["spec"]), ".json")
    path.write_bytes(serialize_record(sample_records["done"] | {"format": FORMAT + 1}))
    assert "Upgrade vecstudy" in run_cli("results", ok=False).stderr and path.exists()


def test_spec_key_changes_only_with_effective_settings():
    assert make_smoke_spec(gamma=10).key == make_smoke_spec(gamma=10.0).key == make_smoke_spec().key
    changed_specs = [
        make_smoke_spec(size=2),
        make_smoke_spec(gamma=5),
        make_smoke_spec(seed=1),
        make_smoke_spec(steps=5),
        make_smoke_spec(split="range"),
        make_smoke_spec(labels=50),
    ]
    assert len({spec.key for spec in [make_smoke_spec(), *changed_specs]}) == 7


def test_results_export_and_import_preserve_records_and_images(sample_records, tmp_path, monkeypatch):
    run_cli("results", "export", tmp_path / "runs.zip", "--profile", "smoke")
    monkeypatch.setenv("VECSTUDY_HOME", str(tmp_path / "elsewhere"))
    assert "Imported 2 records" in run_cli("results", "import", tmp_path / "runs.zip").stdout
    assert "Imported 0 records; 2" in run_cli("results", "import", tmp_path / "runs.zip").stdout
    assert {record["status"]: record for record in Store().iterate_records("smoke")} == sample_records
    assert Store().find_file(Spec(**sample_records["done"]["spec"]), ".png")


def test_results_import_rejects_conflicting_record(sample_records, tmp_path):
    conflicting_record = sample_records["done"] | {"scores": sample_records["done"]["scores"] | {"r2": 0.999}}
    result = run_cli(
        "results", "import", write_zip(tmp_path / "a.zip", {"x.json": serialize_record(conflicting_record)}), ok=False
    )
    assert (
        conflicting_record["key"] in result.stderr
        and Store().read_record(Spec(**conflicting_record["spec"])) == sample_records["done"]
    )


def test_import_archive_cannot_write_outside_store(sample_records, tmp_path):
    store = Store(tmp_path / "deep" / "store", shipped=False)
    members = {
        "../../out.json": serialize_record(sample_records["done"]),
        "../../out.png": "x",
        str(tmp_path / "abs.txt"): "x",
    }
    assert archive.import_archive(store, write_zip(tmp_path / "a.zip", members))[0] == 1
    spec = Spec(**sample_records["failed"]["spec"] | {"profile": "../.."})
    traversal_record = serialize_record(sample_records["failed"] | {"spec": spec.to_json(), "key": spec.key})
    with pytest.raises(StudyError, match="not a valid run record"):
        archive.import_archive(
            store,
            write_zip(
                tmp_path / "a.zip",
                {"good.json": serialize_record(sample_records["failed"]), "bad.json": traversal_record},
            ),
        )
    written_paths = [path for path in (tmp_path / "deep").rglob("*") if path.is_file()]
    assert {path.parent for path in written_paths} == {store.user_directory / "smoke"} and len(written_paths) == 2
    assert not list(tmp_path.glob("out.*")) and not (tmp_path / "abs.txt").exists()


def test_results_neither_imports_nor_overwrites_non_archive_file(tmp_path):
    (notes_path := tmp_path / "notes.txt").write_text("mine")
    assert "another kind of file" in run_cli("results", "import", notes_path, ok=False).stderr
    assert (
        "left alone" in run_cli("results", "export", notes_path, ok=False).stderr and notes_path.read_text() == "mine"
    )


def test_results_export_does_not_overwrite_file_with_other_content(sample_records, tmp_path):
    write_squares_dataset(dataset_path := tmp_path / "data.npz")
    other_archive_path = write_zip(tmp_path / "gpu.zip", {"gpu/0123.json": "{}"})
    for path in (dataset_path, other_archive_path):
        expected = path.read_bytes()
        for arguments in (
            ["export", path, "--profile", "smoke"],
            ["export", path, "--profile", "paper"],
            ["--profile", "smoke", "--csv", path],
        ):
            assert "left alone" in run_cli("results", *arguments, ok=False).stderr and path.read_bytes() == expected
    for _ in range(2):  # overwriting an export of the same runs loses no data
        assert "Wrote 2 records" in run_cli("results", "--profile", "smoke", "export", tmp_path / "runs.zip").stdout


def test_train_keeps_imported_record_until_replacement_is_complete(sample_records, monkeypatch):
    spec, store = Spec(**sample_records["done"]["spec"]), Store()
    store.get_path(spec, ".safetensors").unlink()
    with monkeypatch.context() as patch, pytest.raises(StudyError, match="Not started"):
        patch.setattr(scheduler, "CONFIRMATION_THRESHOLD_SECONDS", 0)
        vecstudy.train(spec)
    assert store.read_record(spec) == sample_records["done"]
    assert vecstudy.train(spec).record == store.read_record(spec) != sample_records["done"]
    assert json.loads(store.get_path(spec, ".json.replaced").read_text()) == sample_records["done"]


def test_summarize_configurations_includes_only_settings_that_differ(sample_records):
    for overrides in ({"learning_rate": 0.5}, {"units": 7}):
        spec = Spec(**sample_records["done"]["spec"] | overrides)
        Store().write_record(sample_records["done"] | {"spec": spec.to_json(), "key": spec.key})
    summary = dataframe.summarize_configurations(vecstudy.results("smoke"))
    assert {"learning_rate", "units"} <= set(summary) and "labels" not in summary and set(summary.runs) == {1}


def test_results_csv_has_documented_columns(sample_records, tmp_path):
    run_cli("results", "--profile", "smoke", "--csv", tmp_path / "runs.csv")
    expected = "profile dataset family vector_size gamma variant split split_seed seed steps factor_vae beta_vae dci"
    assert list(pd.read_csv(tmp_path / "runs.csv").columns[:13]) == expected.split()


def test_to_csv_escapes_spreadsheet_formulas():
    assert csv_export.to_csv(pd.DataFrame({"=a": ["=1+1", "@x"], "r2": [-0.5, 1]})) == "'=a,r2\n'=1+1,-0.5\n'@x,1.0\n"


def test_cli_import_and_results_do_not_import_torch():
    code = (
        "import sys, vecstudy.cli; assert 'numpy' not in sys.modules; vecstudy.results('gpu'); assert 'torch' "
        "not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_results_csv_does_not_overwrite_extra_columns_or_other_runs(sample_records, tmp_path):
    for _ in range(2):
        run_cli("results", "--profile", "smoke", "--csv", path := tmp_path / "runs.csv")
    assert "holds the run" in run_cli("results", "--profile", "gpu", "--csv", path, ok=False).stderr
    pd.read_csv(path).assign(notes="mine").to_csv(path, index=False)
    assert "the column 'notes'" in run_cli("results", "--profile", "smoke", "--csv", path, ok=False).stderr
    assert pd.read_csv(path).notes.tolist() == ["mine"] * 2


def test_results_import_keeps_newer_scoring_and_backs_up_older(sample_records, tmp_path):
    older_record, store, spec = sample_records["done"], Store(), Spec(**sample_records["done"]["spec"])
    newer_record = older_record | {
        "format": FORMAT,
        "scoring": SCORING,
        "scores": older_record["scores"] | {"r2": 0.999},
    }
    for record in (newer_record, older_record):
        run_cli("results", "import", write_zip(tmp_path / "runs.zip", {"run.json": serialize_record(record)}))
        assert (
            store.read_record(spec) == newer_record
            and json.loads(store.get_path(spec, ".json.scoring-1").read_text()) == older_record
        )
