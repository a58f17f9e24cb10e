"""One forward pass, backward pass and Adam update, of a single model or of a vectorized stack."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

from vecstudy.models.base import Losses, Model, Noise, to_float
from vecstudy.models.recipes import is_released
from vecstudy.training.backend import Backend
from vecstudy.training.cuda.kernel_dispatch import FusedLinear, replace_layers
from vecstudy.training.trainer import check_losses


def stack_in_place(tensors: list[Tensor]) -> Tensor:
    """Return `tensors` stacked with their strides preserved, and make each a view of its slice of the result."""
    first_tensor = tensors[0]
    stacked = first_tensor.new_empty_strided(
        (len(tensors), *first_tensor.shape), (first_tensor.numel(), *first_tensor.stride())
    )
    for tensor, view in zip(tensors, stacked, strict=True):
        tensor.data = view.copy_(tensor.detach())
    return stacked.detach().requires_grad_(first_tensor.requires_grad)


class TrainStep:
    """Trains `models` together, one step at a time. Unless `is_vectorized`, there is exactly one model.

    The models remain usable during training: their tensors are views of the stacked tensors.
    """

    def __init__(self, models: list[Model], backend: Backend, is_vectorized: bool):
        self.models, self.backend, self.is_vectorized = models, backend, is_vectorized
        first_model = models[0]
        tensors: dict[str, Tensor] = {**dict(first_model.named_parameters()), **dict(first_model.named_buffers())}
        self.fused_layers: dict[str, FusedLinear] = {}  # by weight name; their gradient kernel also applies Adam
        self.forward: Callable[[Tensor, Noise], Losses] = first_model
        self.to_float = torch.compile(to_float, dynamic=False) if backend.compile else to_float
        if is_vectorized:
            states = [model.state_dict(keep_vars=True) for model in models]
            tensors = {name: stack_in_place([state[name] for state in states]) for name in tensors}
            template = first_model
            if backend.kernels and is_released(type(first_model)):
                template, self.fused_layers = replace_layers(first_model, tensors, backend)
            vmapped_forward = torch.vmap(
                lambda run_tensors, *inputs: torch.func.functional_call(template, run_tensors, inputs)
            )
            self.forward = functools.partial(vmapped_forward, tensors)
        elif backend.compile and first_model.replayable:
            self.forward = torch.compile(first_model, dynamic=False)

        self.weights = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        self.moments = {name: (torch.zeros_like(w), torch.zeros_like(w)) for name, w in self.weights.items()}
        self.step_counts = {name: torch.zeros((), device=backend.device) for name in self.weights}
        self.learning_rate = torch.zeros((), device=backend.device)
        self.names_by_betas: dict[tuple[float, float], list[str]] = {}
        for name in self.weights:
            if name not in self.fused_layers:
                self.names_by_betas.setdefault(first_model.get_adam_betas(name), []).append(name)
        self.terms: list[str] = []

    def get_state_dict(self, run_index: int) -> dict[str, Tensor]:
        """Return one run's weights and Adam state, not copied. Call `refresh_bf16_weights` after modifying them."""
        state = dict(self.models[run_index].state_dict())
        for name, (exp_avg, exp_avg_sq) in self.moments.items():
            state[f"adam/mean/{name}"] = exp_avg[run_index] if self.is_vectorized else exp_avg
            state[f"adam/square/{name}"] = exp_avg_sq[run_index] if self.is_vectorized else exp_avg_sq
            state[f"adam/count/{name}"] = self.step_counts[name]
        return state

    def refresh_bf16_weights(self) -> None:
        for layer in self.fused_layers.values():
            layer.refresh_bf16_weights()

    def run_step(self, batch: Tensor, noise: Noise) -> Tensor:
        """Train on `batch` and `noise`, which have a leading run axis. Returns the logged terms, [runs, terms]."""
        if not self.is_vectorized:
            batch, noise = batch[0], {name: values[0] for name, values in noise.items()}
        x = self.to_float(batch)
        with self.backend.autocast():
            losses = self.forward(x, noise)
        check_losses(losses, (len(self.models),) if self.is_vectorized else ())
        self.terms = list(losses)
        losses["loss"].sum().backward()
        with torch.no_grad():
            self._update_weights()
            return torch.stack([torch.as_tensor(v, device=x.device).float() for v in losses.values()], -1).view(
                len(self.models), -1
            )

    def _update_weights(self) -> None:
        for (beta1, beta2), group in self.names_by_betas.items():
            grads = {name: grad for name in group if (grad := self.weights[name].grad) is not None}
            adam(
                [self.weights[name] for name in grads],
                list(grads.values()),
                [self.moments[name][0] for name in grads],
                [self.moments[name][1] for name in grads],
                [],
                [self.step_counts[name] for name in grads],
                fused=True,
                amsgrad=False,
                beta1=beta1,
                beta2=beta2,
                lr=self.learning_rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
            for name in grads:
                self.weights[name].grad = None
        for name, layer in self.fused_layers.items():
            layer.update_weights(
                self.moments[name], self.step_counts[name], self.learning_rate, self.models[0].get_adam_betas(name)
            )
