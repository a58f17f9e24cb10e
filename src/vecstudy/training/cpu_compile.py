"""Faster layers for a CPU, and selective `torch.compile` for runs that are long enough to amortize it.

Compiling a whole convolutional model gives no speedup, because the compiled pooling and upsampling are slower
than PyTorch's eager kernels. Such models have individual layers compiled; a transformer is compiled whole.
"""

import functools
import shutil
import sysconfig
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from vecstudy.models.base import Model
from vecstudy.models.layers import LossModule
from vecstudy.models.recipes import is_released
from vecstudy.models.vae import AE
from vecstudy.training.weights import copy_modules

MIN_COMPILE_STEPS = 2500


def optimize_model(model: Model) -> Callable[..., Any]:
    """Return a faster equivalent of `model` that shares its parameters. Edited and custom models are unchanged."""
    if not is_released(type(model)):
        return model
    model_copy = copy_modules(model)
    reconstruction = model_copy.reconstruction
    vars(reconstruction)["forward"] = functools.partial(_call_channels_last, reconstruction.function)
    for layer in model_copy.up if isinstance(model_copy, AE) else ():
        vars(layer)["forward"] = functools.partial(SubpixelConvTranspose.apply, layer.weight, layer.bias)
    return compile_layers(model_copy) if model.spec.steps >= MIN_COMPILE_STEPS and has_compiler() else model_copy


class SubpixelConvTranspose(torch.autograd.Function):
    """A 4 x 4 transposed convolution of stride 2, as a 2 x 2 convolution with four output pixels per position.

    oneDNN's transposed convolution is several times slower than its ordinary one.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
        in_channels, out_channels = weight.shape[:2]
        phases = weight.view(in_channels, out_channels, 2, 2, 2, 2).flip(2, 4).permute(3, 5, 1, 0, 2, 4)
        phases = phases.reshape(4 * out_channels, in_channels, 2, 2).contiguous(memory_format=torch.channels_last)
        y = F.conv2d(F.pad(x, (1, 1, 1, 1)), phases, bias.repeat(4))  # [B, 4 * out_channels, H + 1, W + 1]
        ctx.save_for_backward(weight.to(y.dtype), x.to(y.dtype))
        size = 2 * y.shape[-1]
        y = y.permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3).reshape(-1, size, size, out_channels)
        return y[:, 1:-1, 1:-1].contiguous().permute(0, 3, 1, 2).detach()  # not a view, for the in-place ReLU

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, x = ctx.saved_tensors
        weight_gradient = conv2d_weight(gradient, weight.shape, x, stride=2, padding=1)
        column_sums = gradient.permute(0, 2, 3, 1).flatten(2).sum((0, 1))  # faster than one reduction to channels
        bias_gradient = column_sums.view(-1, gradient.shape[1]).float().sum(0)
        return weight_gradient, bias_gradient, F.conv2d(gradient, weight, stride=2, padding=1)


def _call_channels_last(reconstruction: Callable[..., Tensor], logits: Tensor, x: Tensor) -> Tensor:
    """Pass the images in their memory order, [B, H, W, 3]. The cross-entropy would copy them in any other order."""
    return reconstruction(logits.movedim(-3, -1), x.movedim(-3, -1))


def has_compiler() -> bool:
    """Return whether g++ and the Python headers, which `torch.compile` needs, are installed."""
    return bool(shutil.which("g++")) and Path(sysconfig.get_path("include"), "Python.h").exists()


def _compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    torch._dynamo.config.recompile_limit = 256  # one compilation per shape in a sweep
    # The pattern matcher would substitute flash attention, whose backward pass is slow on a CPU.
    return torch.compile(function, dynamic=False, options={"pattern_matcher": False, "compile_threads": 1})


def group_norm_mish(x: Tensor, weight: Tensor, bias: Tensor, averaging_matrix: Tensor, eps: float) -> Tensor:
    """Apply `GroupNorm` and `Mish` to `x` [B, C, H, W], in a form that compiles to a few passes over memory.

    `averaging_matrix` [C, C] averages the channels of each group.
    """
    batch_size, channels, height, width = x.shape
    h = x.permute(0, 2, 3, 1).reshape(batch_size, -1, channels).float()
    with torch.autocast("cpu", enabled=False):
        mean = (h.mean(1) @ averaging_matrix)[:, None]  # [B, 1, C]
        mean_square = ((h * h).mean(1) @ averaging_matrix)[:, None]
    scale = weight * ((mean_square - mean * mean).clamp(min=0) + eps).rsqrt()
    h = h * scale + (bias - mean * scale)
    e = h.clamp(max=20).exp()
    n = e * (e + 2)  # tanh(softplus(h)) = n / (n + 2), from one exponential
    return (h * n / (n + 2)).to(x.dtype).view(batch_size, height, width, channels).permute(0, 3, 1, 2)


def _fuse_norm_mish(norm: nn.GroupNorm) -> Callable[[Tensor], Tensor]:
    group_size = norm.num_channels // norm.num_groups
    averaging_matrix = torch.block_diag(*[torch.full((group_size, group_size), 1 / group_size)] * norm.num_groups)
    return functools.partial(
        _compile_function(group_norm_mish),
        weight=norm.weight,
        bias=norm.bias,
        averaging_matrix=averaging_matrix,
        eps=norm.eps,
    )


def compile_layers(model_copy: Model) -> Callable[..., Any]:
    """Compile the layers of `model_copy` in place, or the whole model if it trains no convolution, and return it.

    Only PyTorch's built-in layers are replaced; the model's code is compiled but not replaced.
    """
    if not any(weight.ndim == 4 and weight.requires_grad for weight in model_copy.parameters()):
        return _compile_function(model_copy)
    for module in model_copy.modules():
        if type(module) is nn.Sequential:
            for norm, activation in pairwise(module):
                if type(norm) is nn.GroupNorm and norm.affine and type(activation) is nn.Mish:
                    vars(norm)["forward"], vars(activation)["forward"] = _fuse_norm_mish(norm), lambda x: x
        elif (
            isinstance(module, LossModule)
            and module is not model_copy.reconstruction
            and model_copy.spec.vector_size > 2
        ):
            vars(module)["forward"] = _compile_function(module.function)
    return model_copy
