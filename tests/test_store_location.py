"""Runs are stored in the user's data directory, and a legacy store in the cache directory is migrated there."""

import errno
import fcntl
import itertools
import shutil
from pathlib import Path

import pytest
from conftest import make_smoke_spec, run_cli

import vecstudy
from vecstudy import StudyError
from vecstudy.locks import make_lock
from vecstudy.store.run_store import Store

SAMPLE_DIRECTORY = Path(__file__).parent / "data" / "store-2" / "home"


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def directories(tmp_path, monkeypatch, render_cache):
    """The default cache and data directories."""
    monkeypatch.delenv("VECSTUDY_HOME")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data" / name)
    (cache_directory := tmp_path / "cache" / "vecstudy").mkdir(parents=True)
    (cache_directory / "cache").symlink_to(render_cache)
    return cache_directory, tmp_path / "data" / "vecstudy"


def read_run_files(root):
    paths = (path for name in ("runs", "unfinished") for path in (root / name).rglob("*"))
    return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file() and path.suffix != ".lock"}


def test_load_run_works_after_cache_deletion(directories):
    record = vecstudy.train("ae", profile="smoke").record
    shutil.rmtree(directories[0])
    assert vecstudy.load_run("ae", profile="smoke").record == record


@pytest.mark.parametrize("is_other_device", [False, True])
def test_store_migration_completes_after_kill_at_any_step(is_other_device, directories, monkeypatch):
    cache_directory, data_directory = directories
    for kill_index in itertools.count():
        shutil.rmtree(data_directory, ignore_errors=True)
        shutil.copytree(SAMPLE_DIRECTORY, cache_directory, dirs_exist_ok=True)
        call_indices = itertools.count()

        def wrap_operation(operation, kill_index=kill_index, call_indices=call_indices):
            def call_operation(path, *arguments, **options):
                if next(call_indices) == kill_index:
                    raise SimulatedKill
                if is_other_device and arguments and path.is_relative_to(cache_directory):
                    raise OSError(errno.EXDEV, "Invalid cross-device link")
                return operation(path, *arguments, **options)

            return call_operation

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, wrap_operation(getattr(Path, name)))
            try:
                Store()
                break
            except SimulatedKill:
                Store()
        assert read_run_files(data_directory) == read_run_files(SAMPLE_DIRECTORY) and not read_run_files(
            cache_directory
        )
    assert kill_index >= len(read_run_files(SAMPLE_DIRECTORY)) and len(vecstudy.results("smoke")) == 2


def test_store_migration_backs_up_conflicting_run_files(directories):
    cache_directory, data_directory = directories
    run = vecstudy.train("ae", profile="smoke")
    expected = read_run_files(data_directory)
    (cache_directory / "runs/smoke").mkdir(parents=True)
    for suffix in (".json", ".safetensors", ".json.scoring-1"):
        (cache_directory / "runs/smoke" / f"{run.spec.key}{suffix}").write_text("older")
    assert vecstudy.load_run(run.spec).record == run.record
    actual = read_run_files(data_directory)
    assert [actual.pop(path) for path in list(actual) if path.suffix == ".replaced"] == [b"older"] * 3
    assert actual == expected


def test_store_migration_fails_while_earlier_release_holds_lock(directories):
    shutil.copytree(SAMPLE_DIRECTORY, directories[0], dirs_exist_ok=True)
    with make_lock(next(directories[0].glob("unfinished/*.step")).with_suffix(".lock")):
        assert "still training" in run_cli("results", ok=False).stderr
    assert read_run_files(directories[0]) == read_run_files(SAMPLE_DIRECTORY)
    assert "Moving your runs" in run_cli("results", "--profile", "smoke").stderr


def test_runs_rejects_file_system_without_flock(monkeypatch, home):
    def fail_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    with pytest.raises(StudyError, match="does not support flock"):
        vecstudy.runs([make_smoke_spec("ae")])
    assert not list(home.glob("unfinished/*"))
