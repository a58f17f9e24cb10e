"""Model-steps per second of several training implementations, compared in one subprocess per model."""

import contextlib
import itertools
import time
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import torch

from vecstudy import load_dataset
from vecstudy.cpu import limit_threads
from vecstudy.models import build_model
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend
from vecstudy.training.setup import get_trainer_class
from vecstudy.training.trainer import train_model

REPEAT_COUNT = 3
# Stock PyTorch's GPU optimizations, as overrides of the detected backend. None uses vecstudy's kernels.
STOCK_BACKEND_OPTIONS = {
    "compile + graph": {"vmap": False, "kernels": False},  # one CUDA stream per run
    "grouped cuDNN": {"kernels": False},
}


def _make_eager_trainer(model, data, autocast):
    """Wrap `train_model`: eager float32 in PyTorch's default layout, or with `autocast`, bf16 and channels-last."""
    model.to(data.device, memory_format=torch.preserve_format if autocast else torch.contiguous_format)
    if autocast:
        model.forward = torch.autocast(data.device.type, torch.bfloat16)(model.forward)
    else:
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(), inputs[1]))
    groups = [{"params": group["params"], "betas": group["betas"]} for group in model.build_optimizer(0).param_groups]
    loop = train_model(model, data, torch.optim.Adam(groups), model)

    def train_steps(step_count):
        *_, last_losses = itertools.islice(loop, step_count)
        last_losses["loss"].item()  # synchronize with the device

    return train_steps


def _prepare_training_data(spec, device):
    """Return preprocessed training data. On a GPU, tile it to the size of a real training set."""
    row_indices = torch.randperm(480_000)[:1000]
    images = torch.from_numpy(load_dataset(spec.dataset).images(row_indices, spec.image_size))
    data = build_model(spec).to(device).prepare_training_data(images.to(device))
    if spec.family == "vct":  # an untrained VQ-VAE outputs the same token at every position
        data = torch.randint_like(data, spec.net["vq"]["codes"])
    return torch.cat([data] * 48) if device == "cuda" else data


def _make_trainer(implementation, run_count, spec, data):
    """Return a function that trains `run_count` models for a given step count, after any compilation."""
    models = [build_model(replace(spec, seed=seed)) for seed in range(run_count)]
    if implementation.startswith("plain"):
        train_steps = _make_eager_trainer(models[0], data, autocast=implementation == "plain bf16")
    else:
        backend = replace(Backend.detect(), **STOCK_BACKEND_OPTIONS.get(implementation, {}))
        train_steps = get_trainer_class(backend, run_count)(models, [data] * run_count, backend).train_steps
    train_steps(3)
    return train_steps


def _measure_step_rate(train_steps, seconds, clock):
    start, step_count = clock(), 0
    while clock() - start < seconds:
        train_steps(steps_per_call := max(1, step_count // 2))
        step_count += steps_per_call
    return step_count / (clock() - start)


@limit_threads()
def _measure_case(profile, family, vector_size, configurations, seconds, ready_barrier, gpu_lock):
    spec, device = make_spec(profile, family, vector_size, steps=10**7), Backend.detect().device
    is_gpu, trainers, peak_memory = device == "cuda", {}, {}
    try:
        data = _prepare_training_data(spec, device)
        for configuration in configurations:
            if is_gpu:
                torch.cuda.reset_peak_memory_stats()
            allocated_bytes = torch.cuda.memory_allocated()
            trainers[configuration] = _make_trainer(*configuration, spec, data)
            peak_memory[configuration] = (
                {"peak GB": (torch.cuda.max_memory_allocated() - allocated_bytes) / 1e9} if is_gpu else {}
            )
    finally:
        ready_barrier.wait()
    clock, rates = (
        time.perf_counter if is_gpu else time.process_time,
        {configuration: [] for configuration in configurations},
    )
    with gpu_lock if is_gpu else contextlib.nullcontext():
        for _, configuration in itertools.product(range(REPEAT_COUNT), configurations):  # interleave the configurations
            rates[configuration].append(configuration[1] * _measure_step_rate(trainers[configuration], seconds, clock))
    return [
        {
            "way": configuration[0],
            "runs": configuration[1],
            "steps/s": np.median(samples),
            "range": np.ptp(samples) / np.median(samples),
        }
        | peak_memory[configuration]
        for configuration, samples in rates.items()
    ]


def measure_throughput(profile, cases, seconds=0.7):
    """Yield, for each case (family, D, configurations), a row per configuration (implementation, run count).

    A row holds the median rate and its relative range. The cases compile concurrently, and timing starts when all are
    ready. Each then has exclusive use of one core, or of the GPU.
    """
    spawn_context = get_context("spawn")
    with spawn_context.Manager() as manager, spawn_context.Pool(len(cases)) as pool:
        shared_arguments = seconds, manager.Barrier(len(cases)), manager.Lock()
        pending = [pool.apply_async(_measure_case, (profile, *case, *shared_arguments)) for case in cases]
        yield from (result.get() for result in pending)
