"""The trainer of a model that overrides `build_optimizer`, with checkpoints of an arbitrary optimizer state."""

import inspect
import json
from typing import Any

import torch
from torch import Tensor

from vecstudy.errors import StudyError
from vecstudy.training.trainer import Trainer
from vecstudy.training.weights import Weights

STRUCTURE_NAME = (
    "optimizer/structure"  # the optimizer's state dict as JSON bytes, with each tensor replaced by its name
)


class CustomOptimizerTrainer(Trainer):
    """Trains one model, on a CPU or a GPU. Each parameter group keeps its ratio to the scheduled learning rate."""

    def _build_optimizer(self) -> torch.optim.Optimizer:
        spec = self.model.spec
        if not inspect.signature(self.model.build_optimizer).parameters:
            raise StudyError(f"{spec.family}: the signature must be `build_optimizer(self, learning_rate)`.")
        optimizer = self.model.build_optimizer(spec.learning_rate)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise StudyError(
                f"{spec.family}: `build_optimizer` must return one torch.optim.Optimizer; "
                f"got a {type(optimizer).__name__}."
            )
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise StudyError(
                f"{spec.family}: {type(optimizer).__name__} needs a closure, which the trainer never passes."
            )
        for group in optimizer.param_groups:
            group["lr_scale"] = float(group["lr"]) / spec.learning_rate
        return optimizer

    def get_state_dict(self, run_index: int) -> Weights:
        tensors: Weights = {}

        def extract_tensor(value: object) -> dict[str, str]:
            if not isinstance(value, Tensor):
                raise StudyError(
                    f"{self.model.spec.family}: the optimizer's state holds a {type(value).__name__}, "
                    "but a checkpoint stores only tensors, numbers, strings, lists and dicts."
                )
            tensors[name := f"optimizer/{len(tensors)}"] = value.detach()
            return {"tensor_name": name}

        structure = bytearray(json.dumps(self.optimizer.state_dict(), default=extract_tensor).encode())
        return {**self.model.state_dict(), **tensors, STRUCTURE_NAME: torch.frombuffer(structure, dtype=torch.uint8)}

    def load_state_dicts(self, states: list[Weights], step: int) -> None:
        [state] = states

        def restore_object(entries: dict[str, Any]) -> Any:
            if "tensor_name" in entries:
                return state[entries["tensor_name"]].clone()
            return {int(key) if key.isdigit() else key: value for key, value in entries.items()}  # parameter indices

        self.model.load_state_dict({name: state[name] for name in self.model.state_dict()})
        self.optimizer.load_state_dict(json.loads(state[STRUCTURE_NAME].numpy().tobytes(), object_hook=restore_object))
        self.step = step
        self._start_loop()
