"""Replace a model's most expensive layers with equivalent Triton kernels, without changing the model's code.

This applies only to released code (`models/recipes.py`): an edited or custom model runs its own `forward`.
Under `torch.vmap`, a replaced layer accesses the stacked tensors through `call_on_stack`, and passes them to
kernels that process all runs in one launch.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vecstudy.models.base import Model
from vecstudy.models.layers import LossModule
from vecstudy.models.vae import ConvStack, DiscriminatorLayer
from vecstudy.training.backend import Backend
from vecstudy.training.weights import copy_modules


class _VmapDispatch(torch.autograd.Function):
    """Only the vmap rule is used. Autograd records the operations inside `function`."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, function: Callable[..., Tensor], *tensors: Tensor) -> tuple[Tensor, int]:
        return function(*(tensor.movedim(dim, 0) for tensor, dim in zip(tensors, in_dims[1:], strict=True))), 0


def call_on_stack(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Inside `torch.vmap`, call `function` once on the unwrapped `tensors`, which have a leading run axis."""
    return _VmapDispatch.apply(function, *tensors)


class ConvStackFunction(torch.autograd.Function):
    """All layers of a `ConvStack`, on [runs, B, H, W, C], composed of three kernels.

    Each ReLU's gradient mask is applied by the kernel that produces that gradient.
    """

    @staticmethod
    def forward(ctx: Any, ops: ModuleType, is_transposed: bool, x: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases, activations = parameters[::2], parameters[1::2], [x]
        for w, b in zip(weights, biases, strict=True):
            relu = not is_transposed or w is not weights[-1]
            activations.append((ops.conv_transpose2d if is_transposed else ops.conv2d)(activations[-1], w, b, relu))
        ctx.ops, ctx.is_transposed = ops, is_transposed
        ctx.save_for_backward(*weights, *activations)
        return activations[-1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ops, is_transposed, saved_tensors = ctx.ops, ctx.is_transposed, ctx.saved_tensors
        weights, activations = saved_tensors[: len(saved_tensors) // 2], saved_tensors[len(saved_tensors) // 2 :]
        grad = (grad if is_transposed else grad * (activations[-1] > 0)).contiguous()
        gradients: list[Tensor] = []
        for i in reversed(range(len(weights))):
            x, w = activations[i], weights[i]
            gradients[:0] = ops.compute_weight_gradients(*((grad, x) if is_transposed else (x, grad)), w, is_transposed)
            if i or is_transposed:  # the decoder's input also comes from a ReLU; an image needs no gradient
                grad = (ops.conv2d if is_transposed else ops.conv_transpose2d)(grad, w, mask=x)
        return None, None, grad if is_transposed else None, *gradients


def _apply_conv_stack(
    ops: ModuleType, dtype: torch.dtype, is_transposed: bool, x: Tensor, *parameters: Tensor
) -> Tensor:
    tensors = [p.movedim(2, -1).contiguous() if p.ndim == 5 else p for p in parameters]
    x = x.movedim(2, -1).to(dtype)
    if channel_padding := ops.IMAGE_CHANNELS - 3:
        for i in (-2, -1) if is_transposed else (0,):
            tensors[i] = F.pad(tensors[i], (0, channel_padding))
        x = x if is_transposed else F.pad(x, (0, channel_padding))
    with torch.autocast(x.device.type, enabled=False):
        y = ConvStackFunction.apply(ops, is_transposed, x.contiguous(), *tensors)
    return (y[..., :3] if is_transposed and channel_padding else y).movedim(-1, 2)


class _DeferredWeightGrad(torch.autograd.Function):
    """Computes x @ w.T + b, and defers the weight gradient to `FusedLinear.update_weights`."""

    @staticmethod
    def forward(ctx: Any, layer: "FusedLinear", is_trainable: bool, x: Tensor, bias: Tensor) -> Tensor:
        ctx.layer, ctx.is_trainable, ctx.x = layer, is_trainable, x.detach()
        return torch.baddbmm(bias.to(x.dtype)[:, None], x, layer.weight_bf16.mT)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.is_trainable:
            ctx.layer.input_and_grad = (ctx.x.contiguous(), grad_output.contiguous())
        grad_bias = grad_output.sum(1, dtype=torch.float32) if ctx.is_trainable else None
        return None, None, grad_output @ ctx.layer.weight_bf16 if ctx.needs_input_grad[2] else None, grad_bias


class FusedLinear:
    """A stacked discriminator layer whose weight gradient is fused with the Adam update.

    Its weights dominate a step's memory traffic, so they are read from a bf16 copy.
    """

    input_and_grad: tuple[Tensor, Tensor]

    def __init__(self, ops: ModuleType, weight: Tensor, dtype: torch.dtype):
        self.ops, self.weight, self.weight_bf16 = ops, weight.detach(), weight.detach().to(dtype, copy=True)

    def refresh_bf16_weights(self) -> None:
        self.weight_bf16.copy_(self.weight)

    def update_weights(
        self, moments: tuple[Tensor, Tensor], step_count: Tensor, learning_rate: Tensor, betas: tuple[float, float]
    ) -> None:
        self.ops.update_linear_adam(
            *self.input_and_grad, self.weight, self.weight_bf16, moments, step_count.add_(1), learning_rate, betas
        )


def _supports_kernels(model: Model) -> bool:
    return all(c >= 16 and c.bit_count() == 1 for c in model.spec.net["channels"])


def replace_layers(
    model: Model, stacked_tensors: dict[str, Tensor], backend: Backend
) -> tuple[Model, dict[str, FusedLinear]]:
    """Replace layers by the Triton kernels in a copy of `model` that shares its tensors.

    `stacked_tensors` holds the tensors of all runs, by name.

    Returns:
        The copy, and the layers that apply their own Adam update, by weight name.
    """
    from vecstudy.training.cuda import kernels as ops

    model_copy = copy_modules(model)
    dtype, fused_layers = torch.bfloat16 if backend.bf16 else torch.float32, {}

    def forward_conv_stack(module: nn.Module, x: Tensor) -> Tensor:
        is_transposed = isinstance(next(module.children()), nn.ConvTranspose2d)
        return call_on_stack(functools.partial(_apply_conv_stack, ops, dtype, is_transposed), x, *module.parameters())

    def forward_linear(module: DiscriminatorLayer, layer: FusedLinear, x: Tensor, is_trainable: bool) -> Tensor:
        return call_on_stack(
            functools.partial(_DeferredWeightGrad.apply, layer, is_trainable), x.to(dtype), module.bias
        )

    for name, module in model_copy.named_modules():
        forward: Callable[..., Tensor] = module.forward
        if isinstance(module, ConvStack) and _supports_kernels(model):
            forward = functools.partial(forward_conv_stack, module)
        elif isinstance(module, DiscriminatorLayer):
            layer = fused_layers[f"{name}.weight"] = FusedLinear(ops, stacked_tensors[f"{name}.weight"], dtype)
            forward = functools.partial(forward_linear, module, layer)
        elif backend.compile and isinstance(module, LossModule):
            forward = functools.partial(call_on_stack, torch.compile(module.function, dynamic=False))
        module.forward = forward
    return model_copy, fused_layers
