"""Memory limits: the number of runs per GPU stack, and the number of scoring processes on the host."""

import functools
import os
from typing import NamedTuple

import torch

from vecstudy import models
from vecstudy.models.base import to_float
from vecstudy.spec import Spec
from vecstudy.training.data import get_training_rows

MAX_VECTORIZED_RUNS, MAX_STREAM_RUNS = 60, 6
GPU_MEMORY_FRACTION = 0.7  # of the free memory. The rest is for cuDNN workspaces and the CUDA graph's memory pool.
# Host memory for a stack's checkpoint, the codes queued for scoring, the training process, and each scoring process.
CHECKPOINT_BYTES, BACKLOG_BYTES, TRAINER_BYTES, SCORER_BYTES = 2e9, 2e9, 4e9, 1.2e9


class MemoryEstimate(NamedTuple):
    run_bytes: int  # GPU bytes per run
    split_bytes: int  # GPU bytes for the training rows of one split
    max_run_count: int  # maximum runs per stack, regardless of GPU memory


@functools.lru_cache(maxsize=1)
def estimate_memory(spec: Spec) -> MemoryEstimate:
    """Estimate the GPU memory of `spec` from a forward pass on the meta device, which allocates nothing."""
    model = models.build_model(spec)
    if not model.replayable or not spec.steps:
        return MemoryEstimate(0, 0, 1)
    activation_bytes = 0

    def count_bytes(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal activation_bytes
        activation_bytes += tensor.nbytes
        return tensor

    model.to("meta")
    images = torch.empty(spec.batch_size, spec.image_size, spec.image_size, 3, dtype=torch.uint8, device="meta")
    batch = model.prepare_training_data(images)
    noise = {name: values[0].to("meta") for name, values in model.noise(1, torch.Generator()).items()}
    with torch.autograd.graph.saved_tensors_hooks(count_bytes, lambda tensor: tensor):
        model(to_float(batch), noise)
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    max_run_count = min(
        MAX_VECTORIZED_RUNS if model.vmappable else MAX_STREAM_RUNS, int(CHECKPOINT_BYTES / (3 * weight_bytes))
    )
    run_bytes = 2 * activation_bytes + 5 * weight_bytes  # with gradients, Adam's moments and a bf16 copy
    return MemoryEstimate(run_bytes, batch[0].nbytes * len(get_training_rows(spec)[1]), max_run_count)


def fits_gpu_memory(stack: list[Spec], free_bytes: int) -> bool:
    """Return whether `stack` fits in `free_bytes`. Runs on the same split share its training rows."""
    run_bytes, split_bytes, max_run_count = estimate_memory(stack[0])
    required_bytes = run_bytes * len(stack) + split_bytes * len({(spec.split, spec.split_seed) for spec in stack})
    return len(stack) <= max_run_count and required_bytes <= GPU_MEMORY_FRACTION * free_bytes


def get_host_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def get_scorer_count(cpu_count: int, memory_bytes: float) -> int:
    """Return the number of scoring processes for one GPU worker that has `cpu_count` cores and `memory_bytes`."""
    available_bytes = memory_bytes - CHECKPOINT_BYTES - BACKLOG_BYTES - TRAINER_BYTES
    return int(max(1, min(cpu_count - 1, available_bytes / SCORER_BYTES)))
