"""Sweeps keep completed runs after a failure, and resume when the same command is repeated."""

import errno
import json
import os
import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from conftest import TRAINER_CLASS, make_smoke_spec, run_cli, start_cli_process, wait_until

import vecstudy
from vecstudy import StudyError
from vecstudy.metrics import scoring
from vecstudy.metrics.protocol import SCORES
from vecstudy.store import recording
from vecstudy.store.run_store import Store
from vecstudy.sweep import executors, jobs
from vecstudy.sweep.scheduler import train_missing_runs
from vecstudy.sweep.worker import Worker
from vecstudy.training import checkpointing
from vecstudy.training.backend import Backend
from vecstudy.training.checkpoint import Checkpoint

requires_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="exact only on a CPU")
SWEEP_ARGUMENTS = (
    "sweep",
    "--profile",
    "smoke",
    "--experiment",
    "gamma_sweep",
    "-p",
    "steps=300",
    "-p",
    "vector_size=2",
    "-p",
    "runs=1",
)


def run_worker(specs, store=None, **options):
    """Run a `Worker` in this process, so that monkeypatches apply. Return the records of `specs`."""
    store = store or Store()
    Worker(specs, store, options.pop("deadline", np.inf), **options)()
    return [store.read_record(spec) for spec in specs]


def drop_timings(record):
    return {key: value for key, value in record.items() if key != "seconds"}


def fail_on_call(monkeypatch, owner, name, call_number, error):
    original, calls = getattr(owner, name), []

    def call_or_raise(*arguments, **options):
        calls.append(arguments)
        if len(calls) == call_number:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call_or_raise)
    return calls


def test_worker_writes_all_record_entries_used_by_book():
    record, vector_record = run_worker([replace(make_smoke_spec(), train_rows=2600), make_smoke_spec("sae", 3)])
    assert all(isinstance(record["scores"][name], float) for name in SCORES)
    assert np.shape(record["importance"]) == np.shape(record["unit_matrix"]) == (10, 6)
    assert set(record["labels"]) == {"100", "500", "2500"} and len(record["nonlinear"]["acc_per_factor"]) == 6
    assert [point["step"] for point in record["curve"]] == [0, 2, 10, 20]
    assert set(record["rescaled"]) == {"factor_vae", "beta_vae"}
    assert record["scores"]["r2"] == pytest.approx(np.mean(np.array(record["r2_per_factor"])[[3, 5]]), abs=1e-3)
    assert record["reconstruction"]["test"] > 0 and Store().find_file(make_smoke_spec("sae", 3), ".png")
    assert set(record["environment"]) >= {"device", "precision", "versions", "commit"}
    assert all(
        record["curve"][-1][name] == record["scores"][name] and record["curve"][0][name] is not None for name in SCORES
    )
    assert np.shape(record["swap_matrix"]) == (10, 6) and 0 <= record["swap"] <= 1
    assert len(vector_record["first_share"]) == 12


@requires_cpu
@pytest.mark.parametrize("family", ["factorvae", "sae", "vct"])
def test_resumed_run_equals_uninterrupted_run(family, tmp_path, monkeypatch):
    spec = make_smoke_spec(family, 2)
    [expected] = run_worker([spec], Store(tmp_path / "other"))
    monkeypatch.setattr(checkpointing, "CHECKPOINT_SECONDS", 0)
    for _ in range(3):  # for VCT, the first interrupts occur during VQ-VAE training
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            fail_on_call(patch, TRAINER_CLASS, "train_steps", 2, KeyboardInterrupt)
            run_worker([spec])
    assert list(Store().root.glob("unfinished/*.npz"))
    assert drop_timings(run_worker([spec])[0]) == drop_timings(expected)
    assert not list(Store().root.glob("unfinished/*.npz"))


@pytest.mark.parametrize(("owner", "name"), [(scoring, "add_scores"), (Store, "write_record")])
def test_worker_does_not_retrain_after_scoring_or_write_error(owner, name, monkeypatch):
    monkeypatch.setattr(checkpointing, "CHECKPOINT_SECONDS", 0)
    fail_on_call(monkeypatch, owner, name, 1, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match="No space"):
        run_worker([make_smoke_spec()])
    fail_on_call(monkeypatch, TRAINER_CLASS, "train_steps", 1, AssertionError("trained again"))
    assert run_worker([make_smoke_spec()])[0]["status"] == "done"


def test_checkpoint_save_keeps_previous_file_on_write_error(home, monkeypatch):
    checkpoint = Checkpoint({"w": torch.ones(3)}, {}, np.ones((4, 1), "f"), ["loss"])
    checkpoint.save(home / "a.npz")
    fail_on_call(monkeypatch, os, "fsync", 1, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError):
        replace(checkpoint, log=np.ones((9, 1), "f")).save(home / "a.npz")
    assert Checkpoint.load(home / "a.npz").step == 4 and not list(home.glob(".*"))


@pytest.mark.parametrize(
    "corrupt_bytes", [lambda b: b[: len(b) // 2], lambda b: b[:200] + b"x" * 99 + b[299:], lambda b: b""]
)
def test_corrupt_checkpoints_and_records_are_quarantined_and_regenerated(corrupt_bytes, capsys):
    spec, store = make_smoke_spec(), Store()
    Checkpoint({"w": torch.ones(999)}, {}, np.ones((99, 1), "f"), ["loss"]).save(
        path := store.get_checkpoint_path(spec, ".npz")
    )
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    [original_record] = run_worker([spec])
    (path := store.get_path(spec, ".json")).write_bytes(corrupt_bytes(path.read_bytes()))
    assert store.read_record(spec) is None
    assert run_worker([spec])[0]["scores"] == pytest.approx(
        original_record["scores"], abs=0.05 if torch.cuda.is_available() else 0
    )
    assert len(list(store.root.rglob("*.damaged"))) == 2 == capsys.readouterr().err.count("renamed")


def test_sweep_records_and_counts_diverged_run():
    result = run_cli(
        "sweep", "--profile", "smoke", "--experiment", "low_gamma", "-p", "learning_rate=1e6", "-p", "runs=1"
    )
    assert "1 of 1 runs are stored; 1 diverged" in result.stdout
    assert vecstudy.results("smoke").r2.isna().all()
    with pytest.raises(StudyError, match=r"diverged.*lower learning_rate"):
        vecstudy.train(make_smoke_spec(size=32, gamma=1, learning_rate=1e6))


@pytest.mark.parametrize("final_loss", [1e18, -1e9])
def test_create_record_marks_finite_divergence_as_failed(final_loss):
    """As observed for vec-FactorVAE: the loss drops to -1e9, and may then rise to 1e18."""
    log = np.r_[np.linspace(8000, 4000, 50), np.full(30, -1e9), np.full(20, final_loss)].astype("f")[:, None]
    record = recording.create_record(make_smoke_spec(), Checkpoint(log=log, terms=["loss"]), Backend())
    assert record["status"] == "failed" and "ran away" in record["failure"]
    assert (
        recording.create_record(make_smoke_spec(), Checkpoint(log=log[:50], terms=["loss"]), Backend())["status"]
        == "done"
    )


def test_train_missing_runs_starts_only_runs_that_fit_deadline():
    long_spec, short_spec = make_smoke_spec(steps=10**8), make_smoke_spec()
    assert train_missing_runs([long_spec, short_spec], minutes=30, executor=executors.Executor(workers=1)) == [
        long_spec
    ]
    assert Store().read_record(short_spec) and not Store().get_checkpoint_path(long_spec, ".step").exists()


def test_train_job_saves_checkpoint_at_deadline():
    spec = make_smoke_spec(steps=10**8)
    with mock.patch.object(checkpointing, "time") as clock, pytest.raises(checkpointing.DeadlineExceededError):
        clock.time.return_value = 0
        jobs.train_job(Store(), {spec: Checkpoint()}, Backend(), 1, lambda: setattr(clock.time, "return_value", 2))
    assert Checkpoint.load(Store().get_checkpoint_path(spec, ".npz")).step == 1


@requires_cpu
@pytest.mark.parametrize("answer", ["", "n\n"])
def test_sweep_prints_estimate_and_requires_confirmation_for_long_runtime(answer, home):
    result = run_cli(
        "sweep", "--profile", "smoke", "--experiment", "low_gamma", "-p", "steps=1000000000", ok=False, input=answer
    )
    assert "days on" in result.stderr and "Start? [y/N]" in result.stderr and "--yes" in result.stderr
    assert not (home / "runs").exists()


@requires_cpu
@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_sweep_keeps_records_and_terminates_workers(stop_signal, home):
    sweep_process = start_cli_process(*SWEEP_ARGUMENTS)
    wait_until(lambda: list(home.glob("runs/smoke/*.json")))
    workers = psutil.Process(sweep_process.pid).children(recursive=True)
    (os.kill if stop_signal == signal.SIGKILL else os.killpg)(sweep_process.pid, stop_signal)
    assert "Traceback" not in sweep_process.communicate()[1]
    wait_until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    original_contents = {path: path.read_bytes() for path in home.glob("runs/smoke/*.json")}
    assert "6 of 6" in run_cli(*SWEEP_ARGUMENTS).stdout
    assert all(path.read_bytes() == content for path, content in original_contents.items())


@pytest.mark.slow
def test_sweep_resumes_runs_of_killed_worker(home):
    sweep_process = start_cli_process(*SWEEP_ARGUMENTS)
    wait_until(lambda: list(home.glob("unfinished/*.step")))
    for child in psutil.Process(sweep_process.pid).children():
        if "popen_loky" in " ".join(child.cmdline()):
            child.kill()
    stdout, stderr = sweep_process.communicate()
    assert "6 of 6" in stdout and "A worker died" in stderr


@pytest.mark.slow
def test_concurrent_sweeps_share_store_and_skip_locked_run(home):
    store = Store()
    locked_spec = vecstudy.Study("smoke", steps=300, vector_size=2, runs=1).list_specs("gamma_sweep")[0]
    lock = store.try_lock(locked_spec)
    sweeps = [start_cli_process(*SWEEP_ARGUMENTS, "--workers", 1) for _ in range(2)]
    try:
        wait_until(lambda: len(list(home.glob("runs/smoke/*.json"))) >= 5)
        assert store.read_record(locked_spec) is None and not store.get_checkpoint_path(locked_spec, ".step").exists()
    finally:
        lock.release()
        outputs = [sweep.communicate()[0] for sweep in sweeps]
    assert all("6 of 6" in output for output in outputs)
    assert [json.loads(path.read_text())["status"] for path in home.glob("runs/smoke/*.json")] == ["done"] * 6


@requires_cpu
@pytest.mark.slow
def test_train_missing_runs_submits_one_job_per_local_gpu(monkeypatch):
    monkeypatch.setattr(executors, "has_gpu", lambda: True)  # this process only: the jobs fall back to the CPU
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert train_missing_runs([make_smoke_spec(seed=seed) for seed in range(4)]) == []
    assert len(list(Store().root.glob("jobs/*/*_result.pkl"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "sizes=[0]"], "at least 1; got 0"),
        (["-p", "sizes=[5000]"], "limit is 1,024"),
        (["-p", "sizes=[]"], "sizes is empty"),
        (["-p", "gamma=-1"], "at least 0; got -1"),
        (["-p", "gamma=nan"], "finite"),
        (["-p", "labels=9999"], "only 512 training rows"),
        (["-p", "runs=0"], "runs must be a whole number of at least 1"),
        (["-p", "steps=1.5"], "must be a whole number"),
        (["-p", "size=3"], "Did you mean 'sizes'"),
        (["-p", "image_size=48"], "16, 32 or 64"),
        (["-p", "train_fraction=1"], "below 1"),
        (["-p", "families=vcd"], "Did you mean 'vct'"),
        (["-p", "steps"], "NAME=VALUE"),
        (["--minutes", "0"], "above 0"),
        (["--executor", "pbs"], "local, slurm"),
    ],
)
def test_sweep_rejects_invalid_parameters_with_cause(arguments, message):
    assert message in run_cli("sweep", "--profile", "smoke", *arguments, ok=False).stderr
