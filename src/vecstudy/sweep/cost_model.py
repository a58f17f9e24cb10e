"""Estimate the duration of runs from a few timed steps on this machine."""

import contextlib
import time
from dataclasses import dataclass, replace

import torch

from vecstudy.cpu import get_cpu_count, limit_threads
from vecstudy.metrics.inference import LABEL_COUNTS, encode_images
from vecstudy.models import build_model
from vecstudy.spec import Spec
from vecstudy.training.backend import Backend
from vecstudy.training.cpu_compile import MIN_COMPILE_STEPS
from vecstudy.training.model_probe import ENCODER_PROBE_IMAGE_COUNT, make_random_images
from vecstudy.training.setup import fit_model, get_trainer_class

STARTUP_SECONDS = 8.0  # for a worker to import PyTorch and read its data
SCORE_SECONDS = {"full": 25.0, "smoke": 1.0}
STACK_SETUP_SECONDS = 15.0  # on a GPU: compilation and graph capture


def count_steps(spec: Spec) -> int:
    """Return the unit count of a run's progress: optimizer steps or, for an encoder, the maximum of encoded images."""
    return spec.test_rows + max(spec.labels, *LABEL_COUNTS) if spec.is_encoder else spec.steps


@dataclass
class CostModel:
    """Estimated durations on one CPU core, or on one GPU with separate scoring processes."""

    device: str
    step_seconds: dict[str, float]  # by cost key. A model that raised an error while it was timed has no entry

    def estimate_seconds(self, specs: list[Spec]) -> float:
        """Return the estimated seconds to train and score `specs`."""
        training_seconds = sum(count_steps(spec) * self.step_seconds.get(_get_cost_key(spec), 0) for spec in specs)
        # A prerequisite run has no test rows, and is not scored.
        scoring_seconds = sum(SCORE_SECONDS[spec.protocol] for spec in specs if spec.test_rows)
        if self.device == "cpu":
            return training_seconds + scoring_seconds
        stack_count = len({(spec.stack_key, spec.is_priority_run) for spec in specs if spec.steps})
        return stack_count * STACK_SETUP_SECONDS + training_seconds + scoring_seconds / max(1, get_cpu_count() - 1)


@limit_threads()
def measure_costs(specs: list[Spec]) -> CostModel:
    """Time a few uncompiled steps for each cost key of `specs`, on the detected device."""
    backend, step_seconds = replace(Backend.detect(), kernels=False, compile=False), {}
    is_gpu = backend.device == "cuda"
    for cost_key, spec in {_get_cost_key(spec): spec for spec in specs if count_steps(spec)}.items():
        if spec.is_encoder:  # an error, such as a missing library, is raised before any run of the sweep starts
            step_seconds[cost_key] = _time_encoding(spec, backend)
            continue
        is_slow = not is_gpu and (spec.image_size * spec.width >= 64 or spec.batch_size > 64)
        timed_spec = replace(spec, batch_size=4) if is_slow else spec
        with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):  # the worker reports any error
            run_count = 4 if is_gpu and build_model(spec).vmappable else 1
            seconds = _time_steps(timed_spec, backend, run_count)
            step_seconds[cost_key] = seconds * spec.batch_size / timed_spec.batch_size
    return CostModel(backend.device, step_seconds)


def _get_cost_key(spec: Spec) -> str:
    """Runs with equal cost keys have approximately equal step times."""
    return repr((spec.family, spec.net, spec.image_size, spec.batch_size, spec.units, spec.vector_size // 16))


def _time_steps(spec: Spec, backend: Backend, run_count: int) -> float:
    """Return the seconds per step and run, measured on random images."""
    models = [build_model(replace(spec, steps=MIN_COMPILE_STEPS - 1, seed=seed)) for seed in range(run_count)]
    images = make_random_images(8, spec.image_size)
    data = [models[0].prepare_training_data(images)] * run_count
    trainer = get_trainer_class(backend, run_count)(models, data, backend)
    trainer.train_steps(1)
    start_time = time.perf_counter()
    while (seconds := time.perf_counter() - start_time) < 0.05:
        trainer.train_steps(2)
    return seconds / (trainer.step - 1) / run_count


def _time_encoding(spec: Spec, backend: Backend) -> float:
    """Return the seconds per image of an encoder, measured on random images."""
    model = build_model(spec)
    images = make_random_images(ENCODER_PROBE_IMAGE_COUNT, spec.image_size)
    fit_model(model, images)
    model, images = model.eval().to(backend.device), images[:32]
    encode_images(model, images[:2])
    start_time = time.perf_counter()
    encode_images(model, images)
    return (time.perf_counter() - start_time) / len(images)
