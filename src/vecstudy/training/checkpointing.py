"""Run a trainer to its last step, saving checkpoints and the weights that will be scored."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from vecstudy.training.checkpoint import Checkpoint
from vecstudy.training.trainer import BaseTrainer
from vecstudy.training.weights import copy_state_dict

CHECKPOINT_SECONDS = 40.0
CHECKPOINT_BYTES = 400e6  # a larger state is saved less often, in proportion
FINAL_CHECKPOINT_SECONDS = 2.0  # a finished run is saved too, if a kill during scoring would lose more than this
MILESTONES = (0, 0.1, 0.5, 1)  # fractions of training at which a run is scored


class DeadlineExceededError(Exception):
    """The deadline passed. Each unfinished run is saved in its checkpoint."""


def train_with_checkpoints(
    trainer: BaseTrainer,
    checkpoints: list[Checkpoint],
    paths: list[Path],
    deadline: float = math.inf,
    on_progress: Callable[[], None] = lambda: None,
) -> None:
    """Continue the trainer's runs until they finish or all diverge.

    Args:
        trainer: A trainer at step 0. It resumes from `checkpoints`.
        checkpoints: One per run, all at the same step. They are updated in place.
        paths: The file of each checkpoint. The current step is written to the same path with the suffix `.step`.
        deadline: The `time.time()` after which the runs are saved and `DeadlineExceededError` is raised.
        on_progress: Called about once a second.
    """
    _resume_trainer(trainer, checkpoints)
    total_steps = trainer.models[0].spec.steps
    milestones = sorted({round(fraction * total_steps) for fraction in MILESTONES})
    state_bytes = len(checkpoints) * sum(tensor.nbytes for tensor in trainer.get_state_dict(0).values())
    save_interval = CHECKPOINT_SECONDS * max(1, state_bytes / CHECKPOINT_BYTES)
    last_save_time, steps_per_call = time.time(), 1
    pending_writes: list[Future[None]] = []
    with ThreadPoolExecutor(2) as executor:  # training continues while checkpoints are written
        while True:
            if trainer.step in milestones:
                for model, checkpoint in zip(trainer.models, checkpoints, strict=True):
                    checkpoint.snapshots[trainer.step] = copy_state_dict(model)
            is_finished = trainer.step == total_steps or all(checkpoint.failure for checkpoint in checkpoints)
            is_past_deadline = time.time() > deadline
            min_elapsed = min(save_interval, FINAL_CHECKPOINT_SECONDS) if is_finished else save_interval
            is_due = time.time() - last_save_time >= min_elapsed
            if trainer.step and (is_past_deadline or is_due):
                _wait_for_writes(pending_writes)
                pending_writes, last_save_time = _submit_writes(executor, trainer, checkpoints, paths), time.time()
            if is_finished or is_past_deadline:
                break
            next_milestone = next(step for step in milestones if step > trainer.step)
            step_count = min(steps_per_call, next_milestone - trainer.step)
            seconds = _train_and_log(trainer, checkpoints, step_count)
            steps_per_call = max(1, min(8 * steps_per_call, int(step_count / max(seconds, 1e-3))))  # about 1 s
            for path in paths:
                path.with_suffix(".step").write_text(str(trainer.step))
            on_progress()
    _wait_for_writes(pending_writes)
    if not is_finished:
        raise DeadlineExceededError


def _resume_trainer(trainer: BaseTrainer, checkpoints: list[Checkpoint]) -> None:
    if checkpoints[0].step:
        trainer.load_state_dicts([checkpoint.state for checkpoint in checkpoints], checkpoints[0].step)
        trainer.terms = checkpoints[0].terms
        for checkpoint in checkpoints:
            checkpoint.state = {}


def _train_and_log(trainer: BaseTrainer, checkpoints: list[Checkpoint], step_count: int) -> float:
    """Append the losses of `step_count` steps to each checkpoint. Returns the elapsed seconds."""
    start_time = time.time()
    logs = trainer.train_steps(step_count)
    seconds = time.time() - start_time
    for checkpoint, log in zip(checkpoints, logs, strict=True):
        checkpoint.log = np.concatenate([checkpoint.log, log]) if checkpoint.step else log
        checkpoint.terms = trainer.terms
        checkpoint.seconds += seconds / len(checkpoints)
    return seconds


def _submit_writes(
    executor: ThreadPoolExecutor, trainer: BaseTrainer, checkpoints: list[Checkpoint], paths: list[Path]
) -> list[Future[None]]:
    return [
        executor.submit(replace(checkpoint, state=state, snapshots=dict(checkpoint.snapshots)).save, path)
        for checkpoint, state, path in zip(checkpoints, trainer.copy_state_dicts(), paths, strict=True)
    ]


def _wait_for_writes(writes: list[Future[None]]) -> None:
    for write in writes:
        write.result()
