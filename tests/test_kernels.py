"""The Triton kernels: on a GPU if there is one, and otherwise in Triton's interpreter."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_smoke_spec
from torch.nn import functional as F

from vecstudy.store.run_store import Store
from vecstudy.sweep import jobs
from vecstudy.training.backend import Backend

HAS_TRITON = importlib.util.find_spec("triton") is not None
if HAS_TRITON or os.environ.get("CI"):  # in CI, a missing Triton is an error
    from vecstudy.training.cuda import kernels

pytestmark = pytest.mark.slow
requires_triton = pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"


@requires_triton
@pytest.mark.parametrize(
    ("high_res_channels", "low_res_channels", "low_res_size", "kernel_size"),
    [(4, 32, 8, 4), (32, 32, 4, 4), (32, 64, 4, 2), (64, 64, 2, 4), (4, 16, 32, 4)],
)
def test_conv_kernels_match_float64_convolutions(high_res_channels, low_res_channels, low_res_size, kernel_size):
    torch.manual_seed(0)
    run_count, device = 2, DEVICE
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    x = torch.randn(run_count, 3, 2 * low_res_size, 2 * low_res_size, high_res_channels, device=device).to(dtype)
    y = torch.randn(run_count, 3, low_res_size, low_res_size, low_res_channels, device=device).to(dtype)
    w = (
        torch.randn(run_count, low_res_channels, kernel_size, kernel_size, high_res_channels, device=device)
        .to(dtype)
        .float()
    )
    bias_y, bias_x = (
        torch.randn(run_count, low_res_channels, device=device),
        torch.randn(run_count, high_res_channels, device=device),
    )

    def apply_per_run(function, *tensors):
        """Apply `function` to each run's tensors in NCHW layout and float64."""
        inputs = zip(*(t.double().movedim(-1, 2) for t in tensors), strict=True)
        return torch.stack(
            [function(*run_inputs, stride=2, padding=kernel_size // 2 - 1) for run_inputs in inputs]
        ).movedim(2, -1)

    conv_output, transposed_output = apply_per_run(F.conv2d, x, w), apply_per_run(F.conv_transpose2d, y, w)
    weight_gradient = apply_per_run(
        lambda a, b, **options: torch.nn.grad.conv2d_weight(
            a, (low_res_channels, high_res_channels, kernel_size, kernel_size), b, **options
        ),
        x,
        y,
    )
    pairs = [
        (kernels.conv2d(x, w, bias_y, relu=True), (conv_output + bias_y[:, None, None, None]).relu()),
        (kernels.conv_transpose2d(y, w, bias_x), transposed_output + bias_x[:, None, None, None]),
        (kernels.conv2d(x, w, mask=y), conv_output * (y > 0)),
        (kernels.conv_transpose2d(y, w, mask=x), transposed_output * (x > 0)),
        *zip(
            kernels.compute_weight_gradients(x, y, w, False), (weight_gradient, y.double().sum((1, 2, 3))), strict=True
        ),
        *zip(
            kernels.compute_weight_gradients(x, y, w, True), (weight_gradient, x.double().sum((1, 2, 3))), strict=True
        ),
    ]
    for actual, expected in pairs:
        assert actual.shape == expected.shape
        assert (actual - expected).norm() < (1e-2 if device == "cuda" else 1e-5) * expected.norm()


@requires_triton
def test_update_linear_adam_matches_torch_adam():
    torch.manual_seed(0)
    w = torch.randn(2, 40, 130, device=DEVICE)
    reference, weight_copy = w.clone().requires_grad_(), w.clone()
    optimizer = torch.optim.Adam([reference], 0.01, (0.5, 0.9))
    moments = torch.zeros_like(w), torch.zeros_like(w)
    for step in (1.0, 2.0, 3.0):
        x, g = (torch.randn(2, 24, n, device=DEVICE).bfloat16().float() for n in (130, 40))
        reference.grad = g.mT @ x
        optimizer.step()
        step_count, learning_rate = torch.tensor(step, device=DEVICE), torch.tensor(0.01, device=DEVICE)
        kernels.update_linear_adam(x, g, w, weight_copy, moments, step_count, learning_rate, (0.5, 0.9))
    torch.testing.assert_close((w, weight_copy), (reference.detach(),) * 2, rtol=0, atol=1e-4)


@requires_triton
@pytest.mark.parametrize(("family", "is_compiled"), [("factorvae", False), ("beta-tcvae", True)])
def test_model_stack_with_kernels_matches_default_backend(family, is_compiled):
    net = make_smoke_spec(family).net | {"channels": [16, 16]}
    specs = [replace(make_smoke_spec(family, 2, seed=seed, gamma=5 + seed), net=net, batch_size=4) for seed in (0, 1)]
    optimized_backend = Backend(DEVICE, bf16=HAS_GPU, vmap=True, kernels=True, compile=is_compiled, graph=HAS_GPU)
    optimized_trainer, reference_trainer = (
        jobs.prepare_job(Store(), specs, backend) for backend in (optimized_backend, Backend(DEVICE))
    )
    assert optimized_trainer.backend == optimized_backend, "it failed its own check"
    np.testing.assert_allclose(
        optimized_trainer.train_steps(3),
        reference_trainer.train_steps(3),
        rtol=0.02 if HAS_GPU else 1e-4,
        atol=0.1 if HAS_GPU else 1e-3,
    )
    for name, actual in optimized_trainer.get_state_dict(1).items():
        expected = reference_trainer.get_state_dict(1)[name]
        if not name.startswith("adam/square"):
            assert (actual - expected).norm() <= (0.3 if HAS_GPU else 5e-3) * expected.norm() + 1e-5, name


@requires_triton
def test_gpu_profile_kernels_compile_for_hopper_and_ampere():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py")],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert int(result.stdout.split()[0]) >= 40
