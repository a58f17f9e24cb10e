"""Train runs with the same stack key concurrently.

A run's batches and noise are sampled from its own seeds, in chunks that can be resampled after an interruption.
They therefore depend neither on the other runs in the stack nor on the step at which training resumed.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vecstudy.models.base import Model
from vecstudy.precision import disable_tf32
from vecstudy.training.backend import Backend
from vecstudy.training.cuda.train_step import TrainStep
from vecstudy.training.trainer import CHUNK_STEPS, MAX_LOSS_TERMS, BaseTrainer, sample_batches


class ModelStack(BaseTrainer):
    """`models[k]` trains on `data[k]`, its prepared training rows. Runs may share one tensor."""

    def __init__(self, models: list[Model], data: list[Tensor], backend: Backend):
        super().__init__(models, data, backend)
        if backend.compile:
            torch._dynamo.config.recompile_limit = 256  # one compilation per shape in a sweep
        torch.backends.cudnn.benchmark = True

        device_data_by_id = {id(rows): rows.to(backend.device) for rows in {id(rows): rows for rows in data}.values()}
        self.data = [device_data_by_id[id(rows)] for rows in data]

        is_vectorized = backend.vmap and models[0].vmappable
        group_size = len(models) if is_vectorized else 1
        self.step_groups = [
            (slice(k, k + group_size), TrainStep(models[k : k + group_size], backend, is_vectorized))
            for k in range(0, len(models), group_size)
        ]
        self.streams = [torch.cuda.Stream() for _ in self.step_groups] if backend.device == "cuda" else []
        self.chunk_inputs: dict[str, Tensor] = {}  # row indices and noise, [CHUNK_STEPS, runs, ...]
        self.learning_rates = torch.zeros(CHUNK_STEPS, len(models), device=backend.device)
        self.cursor = torch.zeros(1, dtype=torch.long, device=backend.device)
        self.log = torch.zeros(CHUNK_STEPS, len(models), MAX_LOSS_TERMS, device=backend.device)
        self.sampled_chunk_index = -1
        self.run_step: Callable[[], None] | None = None

    def get_state_dict(self, run_index: int) -> dict[str, Tensor]:
        """Return the weights and Adam state of one run, by checkpoint name. The tensors are not copies."""
        run_slice, train_step = next(entry for entry in self.step_groups if run_index < entry[0].stop)
        return train_step.get_state_dict(run_index - run_slice.start)

    def load_state_dicts(self, states: list[dict[str, Tensor]], step: int) -> None:
        super().load_state_dicts(states, step)
        for _, train_step in self.step_groups:
            train_step.refresh_bf16_weights()

    @disable_tf32()
    def train_steps(self, step_count: int) -> np.ndarray:
        """Train for `step_count` more steps. Returns the logged terms, [runs, step_count, terms]."""
        logs, end_step = [], self.step + step_count
        while self.step < end_step:
            chunk_index, chunk_offset = divmod(self.step, CHUNK_STEPS)
            chunk_step_count = min(end_step - self.step, CHUNK_STEPS - chunk_offset)
            self._sample_chunk(chunk_index)
            if not self.backend.graph or not self.models[0].replayable:
                self.run_step = self._run_eager_step
            run_step = self.run_step = self.run_step or self._capture_graph()
            self.cursor.fill_(chunk_offset)
            for _ in range(chunk_step_count):
                run_step()
                self.step += 1
            self.terms = self.step_groups[0][1].terms
            logs.append(self.log[chunk_offset : chunk_offset + chunk_step_count, :, : len(self.terms)].clone())
        return torch.cat(logs).transpose(0, 1).cpu().numpy()

    def _sample_chunk(self, chunk_index: int) -> None:
        if chunk_index == self.sampled_chunk_index:
            return
        self.sampled_chunk_index = chunk_index
        learning_rates = []
        for run_index, (model, data) in enumerate(zip(self.models, self.data, strict=True)):
            row_indices, noise, run_learning_rates = sample_batches(model, len(data), chunk_index, self.backend.device)
            learning_rates.append(run_learning_rates)
            for name, values in {"rows": row_indices, **noise}.items():
                if name not in self.chunk_inputs:
                    self.chunk_inputs[name] = values.new_empty(CHUNK_STEPS, len(self.models), *values.shape[1:])
                self.chunk_inputs[name][:, run_index] = values
        self.learning_rates.copy_(torch.stack(learning_rates, 1))

    def _run_eager_step(self) -> None:
        """Run one step of every run. On a GPU, each `TrainStep` has its own stream, with no host synchronization."""
        step_inputs = {name: values.index_select(0, self.cursor)[0] for name, values in self.chunk_inputs.items()}
        row_indices, learning_rates = step_inputs.pop("rows"), self.learning_rates.index_select(0, self.cursor)[0]
        batch = self.data[0].new_empty(*row_indices.shape, *self.data[0].shape[1:])  # [runs, batch, ...]
        for data, run_row_indices, run_batch in zip(self.data, row_indices, batch, strict=True):
            torch.index_select(data, 0, run_row_indices, out=run_batch)

        def step_group(run_slice: slice, train_step: TrainStep) -> None:
            if not train_step.models[0].replayable:  # it may use PyTorch's global generator, and read the step
                train_step.models[0].completed_steps = self.step
                torch.manual_seed(train_step.models[0].spec.random_seed("step", self.step))
            train_step.learning_rate.copy_(learning_rates[run_slice.start])
            terms = train_step.run_step(
                batch[run_slice], {name: values[run_slice] for name, values in step_inputs.items()}
            )
            self.log[:, run_slice, : terms.shape[1]].index_copy_(0, self.cursor, terms[None])

        if not self.streams:
            for entry in self.step_groups:
                step_group(*entry)
        forked_streams = []
        try:
            for stream, entry in zip(self.streams, self.step_groups, strict=False):
                stream.wait_stream(torch.cuda.current_stream())
                forked_streams.append(stream)
                with torch.cuda.stream(stream):
                    step_group(*entry)
        finally:  # Join all forked streams, also on OutOfMemoryError: graph capture fails with an unjoined stream.
            for stream in forked_streams:
                torch.cuda.current_stream().wait_stream(stream)
        self.cursor += 1

    def _capture_graph(self) -> Callable[[], None]:
        """Capture the step as a CUDA graph, and restore the state from before the required warm-up steps."""
        saved_states = self.copy_state_dicts()
        for _ in range(3):
            self.cursor.zero_()
            self._run_eager_step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._run_eager_step()
        self.load_state_dicts(saved_states, self.step)
        return graph.replay  # everything that the graph writes to lives as long as `self`
