"""The worker loop: lock unfinished runs, train them, score them, and repeat.

Workers share only the store, so the same loop runs on a CPU core, on a GPU and in a cluster job.
"""

import contextlib
import gc
import math
import os
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch
from filelock import FileLock

from vecstudy.cpu import limit_threads
from vecstudy.errors import StudyError
from vecstudy.log import logger
from vecstudy.metrics import scoring
from vecstudy.metrics.inference import InferenceOutputs, run_inference
from vecstudy.models.base import Model
from vecstudy.spec import Record, Spec
from vecstudy.store import recording
from vecstudy.store.run_store import Store
from vecstudy.store.sources import save_sources
from vecstudy.store.weights import save_snapshots
from vecstudy.sweep import cost_model, jobs, memory
from vecstudy.sweep.process_pool import create_process_pool
from vecstudy.training.backend import Backend, is_out_of_memory
from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.checkpointing import DeadlineExceededError


def _score_run(record: Record, outputs: InferenceOutputs) -> Record:
    with limit_threads():
        return scoring.add_scores(record, outputs)


@dataclass
class Worker:
    """A callable that trains `specs` in order, until no run can be locked or the Unix time `deadline` passes."""

    specs: list[Spec]
    store: Store
    deadline: float
    scorer_count: int = 0  # processes that score while a GPU trains
    gpu: str | None = None  # the value for `CUDA_VISIBLE_DEVICES`
    costs: cost_model.CostModel | None = None  # measured on this machine
    is_eager: bool = False  # use no optimized backend

    def __call__(self) -> None:
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        self.backend = Backend.detect().to_eager() if self.is_eager else Backend.detect()
        self.costs = self.costs or self._measure_costs()
        self.estimate_seconds = self.costs.estimate_seconds
        self.locks: dict[Spec, FileLock] = {}
        self.pending_scores: dict[Spec, Future[Record]] = {}
        self.max_stack_sizes: dict[str, int] = {}  # by stack key, set after an out-of-memory error
        self.runtime_ratios: dict[str, float] = {}  # by family: measured time / estimated time
        self.pool = create_process_pool(self.scorer_count) if self.scorer_count else None
        try:
            with limit_threads():
                with contextlib.suppress(DeadlineExceededError):
                    while job := self._lock_next_job():
                        self._attempt_job(job)
                self._collect_scores(max_pending=0)
        finally:
            for lock in self.locks.values():
                lock.release()
            if self.pool:
                self.pool.shutdown(kill_workers=True)

    def checkpoint(self) -> Any:
        """Return the job to requeue. submitit calls this on Slurm preemption or timeout."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(
            Worker(self.specs, self.store, self.deadline, self.scorer_count, is_eager=self.is_eager)
        )

    def _measure_costs(self) -> cost_model.CostModel:
        """A cluster job times its own node. Without a deadline, it needs no estimate."""
        return cost_model.measure_costs(self.specs if self.deadline < math.inf else [])

    def _fits_gpu_memory(self, job: list[Spec]) -> bool:
        """Always False on a CPU, which trains one run at a time."""
        return self.backend.device == "cuda" and memory.fits_gpu_memory(job, torch.cuda.mem_get_info()[0])

    def _is_prerequisite_locked(self, spec: Spec) -> bool:
        """Whether another process is still training the prerequisite of `spec`."""
        if not (prerequisite := jobs.get_prerequisite_spec(spec)) or self.store.find_file(prerequisite, ".safetensors"):
            return False
        if lock := self.store.try_lock(prerequisite):
            lock.release()
        return not lock

    def _fits_deadline(self, job: list[Spec]) -> bool:
        estimated_seconds = self.estimate_seconds(job) * self.runtime_ratios.get(job[0].family, 1.2)
        return time.time() + estimated_seconds < self.deadline

    def _lock_next_job(self) -> list[Spec]:
        """Lock the first unlocked run that fits the deadline, and others with its `stack_key` and `is_priority_run`.

        If no run fits and no job has finished yet, lock the first run regardless, so that its checkpoint advances.
        """
        self.specs = [spec for spec in self.specs if not self.store.find_file(spec, ".json")]
        for must_fit in (True, False) if not self.runtime_ratios else (True,):
            job: list[Spec] = []
            for spec in sorted(self.specs, key=self._is_prerequisite_locked):
                if job and (spec.stack_key, spec.is_priority_run) != (job[0].stack_key, job[0].is_priority_run):
                    continue
                if job and (
                    len(job) == self.max_stack_sizes.get(spec.stack_key) or not self._fits_gpu_memory([*job, spec])
                ):
                    continue
                if spec in self.locks or (not self._fits_deadline([*job, spec]) and (must_fit or job)):
                    continue
                if lock := self.store.try_lock(spec):
                    if self.store.find_file(spec, ".json"):  # another worker has just finished it
                        lock.release()
                    else:
                        self.locks[spec] = lock
                        job.append(spec)
            if job:
                return job
        return []

    def _attempt_job(self, job: list[Spec]) -> None:
        start_time = time.time()
        try:
            self._run_job(job)
            self.runtime_ratios[job[0].family] = 1.1 * (time.time() - start_time) / self.estimate_seconds(job)
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if len(job) == 1:
                raise StudyError(f"The GPU has too little free memory for even one run of {job[0]}.") from error
        self.max_stack_sizes[job[0].stack_key] = len(job) // 2
        logger.warning(f"A stack of {len(job)} runs did not fit in the GPU's memory; continuing with {len(job) // 2}.")
        for spec in job:
            if spec in self.locks and spec not in self.pending_scores:
                self.locks.pop(spec).release()
        gc.collect()
        torch.cuda.empty_cache()

    def _run_job(self, job: list[Spec]) -> None:
        checkpoints_by_step: dict[int, dict[Spec, Checkpoint]] = {}  # a stack's runs must be at the same step
        for spec in sorted(job, key=lambda spec: (spec.split, spec.split_seed)):
            save_sources(self.store, spec)
            checkpoint = Checkpoint.load(self.store.get_checkpoint_path(spec, ".npz"))
            checkpoints_by_step.setdefault(checkpoint.step, {})[spec] = checkpoint
        for _, checkpoints in sorted(checkpoints_by_step.items()):
            models = jobs.train_job(self.store, checkpoints, self.backend, self.deadline, self._collect_scores)
            for model, (spec, checkpoint) in zip(models, checkpoints.items(), strict=True):
                if time.time() > self.deadline:
                    raise DeadlineExceededError
                self._evaluate_run(spec, model, checkpoint)
        if self.backend.device == "cuda":  # a stack and its CUDA graph form a reference cycle
            gc.collect()
            torch.cuda.empty_cache()

    def _evaluate_run(self, spec: Spec, model: Model, checkpoint: Checkpoint) -> None:
        """Store the run's weights and codes, and then score it, in the pool if there is one."""
        record = recording.create_record(spec, checkpoint, self.backend, model.display_name)
        if record["status"] == "failed":
            self._finish_run(spec, record)
            return
        image_count = 0

        def report_progress(batch_size: int) -> None:
            nonlocal image_count
            image_count += batch_size
            if spec.is_encoder:
                self.store.get_checkpoint_path(spec, ".step").write_text(str(image_count))

        outputs = run_inference(model, checkpoint.snapshots, report_progress)
        save_snapshots(self.store, spec, checkpoint.snapshots)
        recording.save_inference_outputs(self.store, spec, outputs)
        if self.pool:
            self.pending_scores[spec] = self.pool.submit(_score_run, record, outputs)
            self._collect_scores(max_pending=memory.BACKLOG_BYTES / outputs.nbytes)
        else:
            self._finish_run(spec, scoring.add_scores(record, outputs))

    def _collect_scores(self, max_pending: float = float("inf")) -> None:
        """Store the scores that are ready, and wait until at most `max_pending` are pending."""
        for spec, future in list(self.pending_scores.items()):
            if future.done() or len(self.pending_scores) > max_pending:
                self._finish_run(spec, self.pending_scores.pop(spec).result())

    def _finish_run(self, spec: Spec, record: Record) -> None:
        self.store.write_record(record)
        self.locks.pop(spec).release()
