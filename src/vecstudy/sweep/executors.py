"""Launch workers on local CPU cores, local GPUs or a Slurm cluster."""

import functools
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from vecstudy.cpu import get_cpu_count
from vecstudy.errors import StudyError, check_choice
from vecstudy.spec import Spec
from vecstudy.sweep import cost_model, memory, slurm_options
from vecstudy.sweep.process_pool import create_process_pool
from vecstudy.sweep.worker import Worker
from vecstudy.training.backend import find_unsupported_gpu, has_gpu


@dataclass
class WorkerHandle:
    """A running worker. `get_error` returns None after a clean exit; a `StudyError` or `OSError` aborts the sweep."""

    is_done: Callable[[], bool]
    get_error: Callable[[], BaseException | None]
    stop: Callable[[], object]


@dataclass
class Executor:
    """Launches workers locally or on Slurm."""

    executor_type: str = "local"
    workers: int | None = None  # by default one per GPU, or else per core; 4 on Slurm
    options: dict[str, Any] = field(default_factory=dict)  # for submitit's SlurmExecutor

    def __post_init__(self) -> None:
        check_choice("executor", self.executor_type, ("local", "slurm"))
        if self.workers is not None and self.workers < 1:
            raise StudyError(f"workers must be at least 1; got {self.workers}.")
        if self.options and self.executor_type != "slurm":
            raise StudyError("--slurm options need --executor slurm.")

    @property
    def device(self) -> str:
        if self.executor_type == "slurm":
            return "cuda" if slurm_options.requests_gpu(self.options) else "cpu"
        return "cuda" if has_gpu() else "cpu"

    def get_worker_count(self, run_count: int) -> int:
        if self.executor_type == "local" and self.device == "cuda":
            return min(run_count, self.workers or run_count, torch.cuda.device_count())
        return min(run_count, self.workers or (4 if self.executor_type == "slurm" else get_cpu_count()))

    def describe_workers(self, run_count: int) -> str:
        """Describe the workers for `run_count` runs in the time estimate, such as "2 CPU cores"."""
        worker_count = self.get_worker_count(run_count)
        worker_type = "Slurm job" if self.executor_type == "slurm" else "GPU" if self.device == "cuda" else "CPU core"
        description = f"{worker_count} {worker_type}{'s' * (worker_count != 1)}"
        if self.executor_type == "slurm":
            return f"{description}, if each is as fast as this machine's {'GPU' if has_gpu() else 'CPU core'}"
        if torch.cuda.is_available() and (gpu_name := find_unsupported_gpu()):
            return f"{description}, since this build of PyTorch cannot use the {gpu_name}"
        return description

    def measure_costs(self, specs: list[Spec]) -> cost_model.CostModel:
        """Time `specs` on this machine. A cluster's nodes cannot be timed before submission."""
        if not has_gpu():
            return cost_model.measure_costs(specs)
        with create_process_pool(1) as pool:  # a process that has used the GPU retains GPU memory until it exits
            return pool.submit(cost_model.measure_costs, specs).result()

    def launch_workers(self, worker: Worker) -> list[WorkerHandle]:
        """Start copies of `worker`, and return their handles."""
        worker_count = self.get_worker_count(len(worker.specs))
        if self.executor_type == "slurm":
            return self._launch_slurm_jobs(worker, worker_count)
        if self.device == "cuda":
            worker = replace(
                worker,
                scorer_count=memory.get_scorer_count(
                    get_cpu_count() // worker_count, memory.get_host_bytes() / worker_count
                ),
            )
            if worker_count > 1:
                visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
                return launch_on_gpus(
                    worker,
                    visible_devices.split(",")[:worker_count]
                    if visible_devices
                    else [str(i) for i in range(worker_count)],
                )
        return [_launch_subprocess(worker) for _ in range(worker_count)]

    def _launch_slurm_jobs(self, worker: Worker, job_count: int) -> list[WorkerHandle]:
        import submitit

        worker = replace(worker, costs=None)  # each job times its own node
        if self.device == "cuda":
            cpu_count = slurm_options.get_cpu_count(self.options)
            worker = replace(
                worker, scorer_count=memory.get_scorer_count(cpu_count, slurm_options.get_memory_bytes(self.options))
            )
        try:
            executor = submitit.SlurmExecutor(worker.store.root / "jobs" / "%j", max_num_timeout=100)
            executor.update_parameters(**self.options)
            return [_wrap_slurm_job(job) for job in executor.submit_array([worker] * job_count)]
        except (RuntimeError, ValueError) as error:
            raise StudyError(f"The jobs could not be submitted to Slurm: {error}") from error


def launch_on_gpus(worker: Worker, gpu_ids: list[str]) -> list[WorkerHandle]:
    """Start one copy of `worker` per entry of `gpu_ids`, which are values for `CUDA_VISIBLE_DEVICES`."""
    import submitit

    executor = submitit.LocalExecutor(worker.store.root / "jobs" / "%j")
    executor.update_parameters(timeout_min=365 * 24 * 60)
    return [_wrap_local_job(executor.submit(replace(worker, gpu=gpu_id))) for gpu_id in gpu_ids]


def _wrap_local_job(job: Any) -> WorkerHandle:
    return WorkerHandle(job.done, job.exception, lambda: job.done() or job.cancel(check=False))


def _wrap_slurm_job(job: Any) -> WorkerHandle:
    """Poll `squeue`, which every cluster has. submitit detects a killed job with `sacct`, which needs accounting."""
    from submitit.core.utils import UncompletedJobError

    @functools.lru_cache(1)
    def is_queued(_time_bucket: float) -> bool:
        result = subprocess.run(["squeue", "-h", "-j", job.job_id], capture_output=True, text=True, check=False)
        return bool(result.stdout.strip()) or (result.returncode != 0 and "Invalid job id" not in result.stderr)

    def is_done() -> bool:
        return job.paths.result_pickle.exists() or not is_queued(time.time() // 10)

    def get_error() -> BaseException | None:
        if job.paths.result_pickle.exists():
            return job.exception()
        return UncompletedJobError(f"Slurm job {job.job_id} ended early; see {job.paths.stderr}.")

    return WorkerHandle(is_done, get_error, lambda: is_done() or job.cancel(check=False))


def _launch_subprocess(worker: Worker) -> WorkerHandle:
    pool = create_process_pool(1)  # one pool per worker, so that a crash does not terminate the other workers
    future = pool.submit(worker)
    return WorkerHandle(future.done, future.exception, lambda: pool.shutdown(kill_workers=True))
