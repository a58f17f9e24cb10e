"""A sweep on a real single-node Slurm cluster, which `slurm.sh` starts on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import run_cli, start_cli_process, wait_until

import vecstudy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("sbatch") and Path("/usr/sbin/slurmctld").exists() and os.geteuid() == 0),
        reason="needs root and Debian's Slurm packages",
    ),
]


def run_slurm_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory() as state_directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{state_directory}/slurm.conf")
        daemons = subprocess.Popen(["bash", Path(__file__).with_name("slurm.sh"), state_directory])
        try:
            wait_until(
                lambda: (
                    Path(state_directory, "slurmd.pid").exists()
                    and run_slurm_command("sinfo", "-h", "-o", "%T") == "idle"
                )
            )
            yield
        finally:
            daemons.terminate()
            daemons.wait()


SWEEP_ARGUMENTS = ("sweep", "--profile", "smoke", "--executor", "slurm")


def test_sweep_stores_all_runs_with_job_array(home):
    result = run_cli(*SWEEP_ARGUMENTS, "--workers", 2, "--experiment", "gamma_sweep", "--slurm", "time=04:00:00")
    assert "2 Slurm jobs" in result.stderr and "12 of 12 runs are stored" in result.stdout
    assert len(vecstudy.results("smoke")) == 12
    assert {path.parent.name.split("_")[1] for path in home.glob("jobs/*/*_result.pkl")} == {"0", "1"}
    assert all("#SBATCH --mem=4G" in path.read_text() for path in home.glob("jobs/*/*_submission.sh"))


def test_sweep_requeues_preempted_job_and_replaces_canceled_job(home):
    long_run_arguments = (
        "--experiment",
        "low_gamma",
        "-p",
        "low_gammas=[2,3]",
        "-p",
        "runs=1",
        "-p",
        "steps=2000",
        "-p",
        "vector_size=2",
    )
    sweep_process = start_cli_process(*SWEEP_ARGUMENTS, "--workers", 1, "--slurm", "time=1-00", *long_run_arguments)
    wait_until(lambda: list(home.glob("unfinished/*.step")))
    job_id = run_slurm_command("squeue", "-h", "-o", "%i")
    run_slurm_command("scancel", "--signal=USR2", job_id)  # the signal that Slurm sends before preemption
    wait_until(
        lambda: (
            "Restarts=1" in (state := run_slurm_command("scontrol", "show", "job", job_id))
            and "JobState=RUNNING" in state
        )
    )
    run_slurm_command("scancel", "--signal=KILL", "--full", job_id)
    stdout, stderr = sweep_process.communicate()
    assert "2 of 2 runs are stored" in stdout and "A worker died" in stderr


def test_sweep_reports_rejected_submission():
    result = run_cli(*SWEEP_ARGUMENTS, "--slurm", "partition=nowhere", "--experiment", "low_gamma", ok=False)
    assert "could not be submitted" in result.stderr and "nowhere" in result.stderr
