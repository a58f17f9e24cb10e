# %% [markdown]
# # 6. How 15 models train as one
#
# **Goals.** See why small models waste a GPU, train 15 of them as one with `torch.vmap`, and check that each still
# learns exactly what it would alone.
#
# <a class="site" download href="student/06-stacking.ipynb">A copy for students</a> has no solutions.
#
# ## The cost of a step is not its arithmetic
#
# This study needs hundreds of runs of small models at batch 32. A step of one is a few hundred tensor operations,
# each too small to fill a GPU, which then spends most of its time waiting for the next. Let us count them, on a tiny
# β-TCVAE.

# %% tags=["parameters", "remove-cell"]
# This page has no parameters.

# %%
import time

import numpy as np
import pandas as pd
import torch
from torch.func import functional_call, stack_module_state
from torch.utils._python_dispatch import TorchDispatchMode

from vecbook import page, plots
from vecstudy import load_dataset, parameters
from vecstudy.models import build_model
from vecstudy.models.base import to_float
from vecstudy.plotting import create_panels
from vecstudy.sweep.specs import make_spec

parameters.check_injected(globals())
plots.apply_theme()
torch.manual_seed(0)
specs = [make_spec("smoke", "beta-tcvae", seed=seed) for seed in range(15)]
row_indices = torch.randint(480_000, (15 * 32,))
x = to_float(
    torch.from_numpy(load_dataset("shapes3d-replica").images(row_indices, 16))
).unflatten(0, (15, 32))
eps = torch.randn(15, 32, 10, 1)  # each run has its own batch and its own noise


class OperationCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **kwargs or {})


def run_sequential_step(models):
    losses = torch.stack(
        [model(x[k], {"eps": eps[k]})["loss"] for k, model in enumerate(models)]
    )
    losses.sum().backward()
    return losses.detach()


model = build_model(specs[0])
with OperationCounter() as counter:
    run_sequential_step([model])
print(f"One forward and backward pass: {counter.count} operations")

# %% [markdown]
# ## Stack the weights
#
# Give every weight a leading axis of runs. `functional_call` runs the ordinary model with weights that we pass in,
# and `vmap` maps that over the axis. The model's code does not change. The runs share no weights, so the gradient
# of the *sum* of their losses gives each run its own gradient.


# %%
def stack_models(models):
    weights, buffers = stack_module_state(models)

    def compute_loss(weights, buffers, x, eps):
        return functional_call(models[0], (weights, buffers), (x, {"eps": eps}))["loss"]

    def run_step():
        losses = torch.vmap(compute_loss)(
            weights, buffers, x[: len(models)], eps[: len(models)]
        )
        losses.sum().backward()
        return losses.detach()

    return weights, run_step


def measure_step(run_step):
    with OperationCounter() as counter:
        run_step()
    start_time = time.process_time()
    for _ in range(5):
        run_step()
    return {
        "operations": counter.count,
        "milliseconds": 200 * (time.process_time() - start_time),
    }


rows = []
for run_count in (1, 3, 5, 10, 15):
    models = [build_model(spec) for spec in specs[:run_count]]
    rows.append(
        {"runs": run_count, "way": "one by one"}
        | measure_step(lambda models=models: run_sequential_step(models))
    )
    rows.append(
        {"runs": run_count, "way": "stacked"} | measure_step(stack_models(models)[1])
    )
rows = pd.DataFrame(rows)

figure, axes = create_panels(["operations", "milliseconds"], height=2.9)
for ax, column in zip(axes, ["operations", "milliseconds"], strict=True):
    for (mode, group), line_style in zip(rows.groupby("way"), [":", "-"], strict=True):
        ax.plot(
            group.runs,
            group[column],
            line_style,
            marker=".",
            color=plots.get_color("beta-tcvae"),
            label=mode,
        )
    ax.set(xlabel="runs", ylim=0)
plots.add_legend(figure, show_size_markers=False)
page.show_figure(
    "cost",
    figure,
    "One step of all runs (smoke profile), measured on the CPU that built this page.",
    "The number of operations grows with the runs when they go one by one, and stays flat when they are stacked.",
    data=rows,
    summary=f"For 15 runs, going one by one takes {rows.operations.iloc[-2]:,} operations, and the stack "
    f"{rows.operations.iloc[-1]:,}.",
)

# %% [markdown]
# The stack needs the same number of operations however many runs it holds. On a CPU that helps only models as tiny as
# this: at the study's sizes one run keeps a core busy, so the package gives each core its own.
#
# On a GPU each operation has a
# fixed cost, and three more steps follow from the same idea:
#
# 1. Keep the training images on the device, and draw batches and noise there.
# 2. Record the whole step once as a *CUDA graph*, and replay it without Python.
# 3. Replace the grouped convolutions that `vmap` produces by kernels written for stacks.
#
# `python -m benchmarks` times these against stock PyTorch on your hardware.
#
# ## Is it the same training?
#
# Adam treats every number separately, so one optimiser can serve the stack. Train both ways and compare.

# %%
models = [build_model(spec) for spec in specs]
weights, run_step = stack_models(models)
stacked_optimizer = torch.optim.Adam(weights.values(), 1e-3)
sequential_optimizer = torch.optim.Adam(
    [weight for model in models for weight in model.parameters()], 1e-3
)
for _ in range(10):
    losses = run_step(), run_sequential_step(models)
    for optimizer in (stacked_optimizer, sequential_optimizer):
        optimizer.step()
        optimizer.zero_grad()
torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
print(
    f"After 10 steps the losses differ by at most {(losses[0] / losses[1] - 1).abs().max():.5%}."
)

# %% [markdown]
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** One run diverges. Does it take its neighbours with it? Put a NaN in run 0's weights, and list the runs whose
# gradients then hold one.

# %% tags=["solution"]
weights["head.0.weight"].data[0] = float("nan")
run_step()
answer = (
    weights["stem.0.weight"].grad.flatten(1).isnan().any(1).nonzero().flatten().tolist()
)
print(
    f"Only {answer}. The sum of the losses is NaN, but the derivative of a sum does not depend on its value."
)

# %% tags=["check"]
page.check_answer(
    answer,
    lambda run_indices: (
        np.ravel(
            list(run_indices) if isinstance(run_indices, set) else run_indices
        ).tolist()
        == [0]
    ),
    "Each weight's gradient has a leading axis of runs.",
)

# %% [markdown]
# **2.** Clipping the gradient's norm is a common safeguard. Why is `clip_grad_norm_` wrong for a stack? Write a
# function of `weights` that clips each run's gradient, in place, to a norm of at most 1, and name it `answer`.


# %% tags=["solution"]
def answer(weights):
    gradients = torch.cat([weight.grad.flatten(1) for weight in weights.values()], 1)
    norms = gradients.norm(dim=1)  # one per run
    for weight in weights.values():
        weight.grad *= (1 / norms).clamp(max=1).view(-1, *[1] * (weight.ndim - 1))


print(
    "A single norm would tie the runs together: one run's large gradient would shrink all the others'."
)


# %% tags=["check"]
def clips_each_run(clip_gradients):
    weights, run_step = stack_models([build_model(spec) for spec in specs])
    run_step()
    for weight in weights.values():
        weight.grad[0] *= 1e-6  # run 0 is below the clipping threshold

    def flatten_gradients():
        return torch.cat([weight.grad.flatten(1) for weight in weights.values()], 1)

    unclipped = flatten_gradients()
    clip_gradients(weights)
    expected = unclipped / unclipped.norm(dim=1, keepdim=True).clamp(min=1)
    return flatten_gradients().allclose(expected, 0.01)


page.check_answer(
    answer, clips_each_run, "Take one norm for each run, over all of its weights."
)
