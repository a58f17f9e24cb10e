"""Detect the hardware, and select the fastest backend that it supports without user configuration."""

import functools
import importlib.util
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import torch

from vecstudy.errors import check_choice


@functools.cache
def find_unsupported_gpu() -> str | None:
    """Return the GPU's name if this PyTorch build does not support it, as for a GTX 10xx or a V100, or else None."""
    major, minor = torch.cuda.get_device_capability()
    for prefix, _, version in (architecture.rstrip("af").partition("_") for architecture in torch.cuda.get_arch_list()):
        if prefix not in ("sm", "compute"):  # not an NVIDIA architecture
            return None
        # `sm` binaries run on later GPUs of the same major version, and `compute` (PTX) code on all later GPUs.
        if (capability := divmod(int(version), 10)) <= (major, minor) and (
            prefix == "compute" or capability[0] == major
        ):
            return None
    return torch.cuda.get_device_name()


def has_gpu() -> bool:
    """Return whether a GPU is available that this PyTorch build supports."""
    return torch.cuda.is_available() and not find_unsupported_gpu()


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error` or its context is a GPU OOM error. Graph capture or a compiler may raise over one."""
    return error is not None and (isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error.__context__))


@dataclass(frozen=True)
class Backend:
    """The device, precision and optimizations of a trainer."""

    device: str = "cpu"
    bf16: bool = False
    vmap: bool = False  # run the VAEs of a stack as one vectorized model
    kernels: bool = False  # with `vmap`, use the Triton kernels for the convolutions and the discriminator
    compile: bool = False
    graph: bool = False  # replay the step as a CUDA graph
    cpu_layers: bool = True  # on a CPU, apply `cpu_compile.optimize_model`

    @classmethod
    def detect(cls) -> "Backend":
        """Return the fastest supported backend.

        `VECSTUDY_PRECISION=fp32` disables bf16; an empty `CUDA_VISIBLE_DEVICES` hides the GPUs.
        """
        precision = os.environ.get("VECSTUDY_PRECISION", "auto")
        check_choice("VECSTUDY_PRECISION", precision, ("auto", "fp32"))
        if not has_gpu():
            return cls(bf16=precision == "auto" and torch.cpu._is_avx512_bf16_supported())
        is_ampere_or_later = torch.cuda.get_device_capability() >= (8, 0)
        bf16 = is_ampere_or_later and precision == "auto"
        has_triton = is_ampere_or_later and importlib.util.find_spec("triton") is not None
        return cls("cuda", bf16, vmap=True, kernels=bf16 and has_triton, compile=has_triton, graph=True)

    def to_eager(self) -> "Backend":
        """Return a backend with the same device and precision, which runs the models' code without optimizations."""
        return Backend(self.device, self.bf16, cpu_layers=False)

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    @property
    def hardware(self) -> str:
        if self.device == "cuda":
            return torch.cuda.get_device_name()
        cpuinfo_path = Path("/proc/cpuinfo")
        lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
        model_names = [line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")]
        return f"{model_names[0] if model_names else platform.machine()} (CPU)"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16, cache_enabled=not self.graph)
