"""Compare the learning curves in bf16 and in fp32."""

from dataclasses import replace

import numpy as np

from vecstudy.cpu import limit_threads
from vecstudy.store.run_store import Store
from vecstudy.sweep import jobs
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend


def compare_precisions(profile, family, step_count, seed_count):
    """Return the mean loss in each quarter of training, with its standard deviation over seeds."""
    specs = [make_spec(profile, family, 32, seed=seed) for seed in range(seed_count)]
    optimized_backend, curves = Backend.detect(), {}
    for backend in (replace(optimized_backend, bf16=False, kernels=False), optimized_backend):
        with limit_threads():
            loss_log = jobs.prepare_job(Store(), specs, backend).train_steps(step_count)
        curves[backend.precision] = np.stack([quarter.mean(1) for quarter in np.array_split(loss_log[..., 0], 4, 1)], 1)
    return [
        {"family": family, "up to step": step_count * (i + 1) // 4}
        | {name: f"{curve[:, i].mean():.2f} ± {curve[:, i].std(ddof=1):.2f}" for name, curve in curves.items()}
        for i in range(4)
    ]
