# %% [markdown]
# # Was the training sound?
#
# A gap between [twins](glossary.ipynb#twin) could come from the optimiser, and not from the vectors. We found two weak
# points in our own training. SAE started so slowly that it had not finished when its learning rate began to fall, so it
# now has a *warm-up*, in which the rate rises from zero. And vec-FactorVAE's
# [discriminator](glossary.ipynb#discriminator) did worse than chance for part of every run.

# %% [markdown]
# ## Method
#
# We change the training and keep all else. Each setting is
# [chosen by training losses alone](protocol.ipynb#choosing-the-warm-up-and-the-discriminator), never by a score. This
# page has runs in the `desktop` and `smoke` profiles.

# %% tags=["parameters"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has these runs
dataset: str = None  # dataset name, or file or directory path. Here and below, None selects the profile's default
split: str = None  # random, element, range, extrapolation, or a rule for held-out rows
runs: int = None  # runs per configuration
steps: int = None
learning_rate: float = None
batch_size: int = None
units: int = None
image_size: int = None  # 16, 32 or 64
width: float = None  # multiplier of the networks' channel counts
train_fraction: float = None  # fraction of the dataset's rows used for training
labels: int = None  # number of labeled rows for fitting the readouts
gamma: float = 10.0
models: list[str] = []  # custom models as FILE.py:Class, added to `trial_families`
settings: list[str] = []  # values of the settings that `models` declare
vector_size: int = 32  # D of the vector models
trial_warmup_steps: int = 500
trial_families: list[str] = ["beta-tcvae", "factorvae", "vct"]
control_width: int = 1000  # of the control's discriminator; 0 omits the control
control_depth: int = 6  # hidden layers of the control's discriminator

# %% tags=["design"]
import vecstudy

design = vecstudy.Design.from_namespace(globals())
# These experiments test the `desktop` settings, so these profiles get no runs.
SKIPPED = {"laptop": 0, "gpu": 0, "paper": 0}
twins = {"vector_size": [1, vector_size], "priority": 3}

sae_warmup = [
    design.grid(
        family="sae",
        warmup_steps=steps,
        dataset=name,
        optional=dataset is None,
        more=SKIPPED | more,
        **twins,
    )
    for index, name in enumerate(design.datasets)
    for steps, more in (
        (0, {"desktop": 10 if index == 0 else 5}),
        (trial_warmup_steps, {}),
    )
]
warmup_trial = design.grid(
    family=[*trial_families, *models],
    warmup_steps=trial_warmup_steps,
    split_seed=[5, 6],
    more=SKIPPED | {"desktop": 1},
    priority=3,
)
warmup_trial += design.grid(
    family=[*trial_families, *models], warmup_steps=0, more=SKIPPED | {"desktop": 10}
)
discriminator_trial = design.grid(family=[])
for depth, neurons in ((None, None), (3, 256), (3, 512), (3, 1000), (6, 1000)):
    discriminator_trial += design.grid(
        family="factorvae",
        vector_size=vector_size,
        discriminator_depth=depth,
        discriminator_width=neurons,
        split_seed=5,
        more=SKIPPED | {"desktop": 1},
        priority=3,
    )
on_fresh_splits = twins | {
    "family": "factorvae",
    "more": SKIPPED | {"desktop": 0},
    "fresh": 5,
}
discriminator = design.grid(**on_fresh_splits)
if control_width:
    discriminator += design.grid(
        discriminator_width=control_width,
        discriminator_depth=control_depth,
        **on_fresh_splits,
    )

# %% [markdown]
# ## A warm-up for SAE
#
# Both twins take it. Their earlier runs, which had none, show how much that one choice matters.

# %% tags=["claims"]
import numpy as np
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.store.dataframe import filter_runs


def get_loss_curve(record, term="loss"):
    """Return the mean of the loss `term` over each twentieth of training."""
    return np.array(record["loss"]["means"], float)[
        :, record["loss"]["terms"].index(term)
    ]


def load_runs(grid):
    runs = vecstudy.runs(grid).query("steps > 0")  # an encoder has no loss
    return runs.assign(
        final_loss=[get_loss_curve(record)[-1] for record in runs.record]
    )


sae_runs_by_dataset = [
    runs
    for no_warmup_grid, warmup_grid in zip(
        sae_warmup[::2], sae_warmup[1::2], strict=True
    )
    if len(runs := load_runs(no_warmup_grid + warmup_grid))
]
sae_runs = pd.concat([load_runs([]), *sae_runs_by_dataset], ignore_index=True)

warmup_effects = estimate_effects(
    sae_runs, "warmup_steps", 0, ["dci", "r2", "acc"], by=["method"]
)
vector_effects = estimate_effects(
    sae_runs, "vector_size", 1, ["dci", "r2", "acc"], by=["warmup_steps"]
)

# %% tags=["claims"]
scalar_effect, vector_effect = (
    filter_runs(warmup_effects, dataset="shapes3d-replica", method=name, score="r2")
    for name in ("SAE", "vec-SAE")
)
warmup_finding = Finding(
    "One optimiser setting can erase SAE's gain from vectors",
    f"""A warm-up takes scalar SAE's R² **{formatting.format_change(scalar_effect)}**, and its
    twin's {formatting.format_change(vector_effect)}. Few splits have been trained again, so
    the size of this is uncertain.""",
    [
        scalar_effect.difference > 0.1,
        vector_effect["mean"].mean() - scalar_effect["mean"].mean() < 0.1,
        scalar_effect.splits < 5,
    ],
    scalar_effect,
)

# %% tags=["opening"]
from vecbook import page, plots, tables
from vecstudy.plotting import create_panels

plots.apply_theme()
page.show_html(warmup_finding)
if sae_runs_by_dataset:
    runs = sae_runs_by_dataset[0].sort_values(["vector_size", "warmup_steps"])
    runs["name"] = runs.method + runs.warmup_steps.gt(0).map(
        {True: ", warm-up", False: ""}
    )
    page.show_figure(
        "warmup",
        plots.plot_scores_by_row(runs, ["dci", "r2", "acc"], "name"),
        "**SAE with and without a warm-up.** Means with 95% intervals; small dots are runs.",
        "DCI, R² and ACC of both SAE twins, with and without a warm-up.",
        runs,
    )

# %%
page.show_effects(
    "warmup-effects",
    warmup_effects,
    "With a warm-up less without, paired by split.",
    sae_runs,
)
page.show_effects("twin-effects", vector_effects, tables.PAIRED_CAPTION, sae_runs)
if len(sae_runs):
    group_columns = ["dataset", "method", "warmup_steps"]
    rows = tables.summarize_scores(
        sae_runs, group_columns, ["dci", "r2", "acc"]
    ).rename(columns={"warmup_steps": "warm-up steps"})
    rows.insert(
        3,
        "final loss",
        sae_runs.groupby(group_columns, sort=False)
        .final_loss.mean()
        .map("{:,.0f}".format)
        .to_numpy(),
    )
    page.show_table(
        "sae",
        rows,
        f"Mean ± standard deviation. {tables.DAGGER_NOTE}",
        sae_runs,
        fold_title="The scores and losses themselves",
    )

# %% [markdown]
# ## The same warm-up for the other families
#
# Each other scalar family tries it on two splits. We adopt it only if the final loss falls on both, and by more than
# two standard deviations of that family's final losses without it.

# %% tags=["shown"]
trial_runs = load_runs(warmup_trial)
rows = []
for model, runs in trial_runs.groupby("model", sort=False):
    baseline_losses, warmup_losses = (
        filter_runs(runs, warmup_steps=steps).set_index("split_seed").final_loss
        for steps in (0, trial_warmup_steps)
    )
    loss_changes, threshold = (
        (warmup_losses - baseline_losses).dropna(),
        -2 * baseline_losses.std(),
    )
    is_adopted = (loss_changes < 0).all() and loss_changes.mean() < threshold
    rows.append(
        {"model": model, "loss without": baseline_losses.mean()}
        | {
            f"change on split {split_seed}": change
            for split_seed, change in loss_changes.items()
        }
        | {"mean change needed": threshold}
        | {
            "adopted": "too few runs"
            if len(loss_changes) < 2
            else "yes"
            if is_adopted
            else "no"
        }
    )
decisions = pd.DataFrame(rows)

# %%
if len(decisions):
    page.show_table(
        "warmup-trial",
        decisions[
            [
                *decisions.columns.drop(["mean change needed", "adopted"]),
                "mean change needed",
                "adopted",
            ]
        ],
        "The mean loss over the last twentieth of training, and how a warm-up changes it.",
        trial_runs,
    )

# %% [markdown]
# ## A larger discriminator for FactorVAE
#
# FactorVAE's penalty comes from a *discriminator*, a network that tells real codes from codes whose units were
# shuffled. Guessing gives it a loss of 0.69. Above that it is confidently wrong, and the penalty points the wrong way.
# The `desktop` discriminator has three layers of 128 neurons, whether the code has 10 numbers or 320. So we enlarge it
# until its loss stays below 0.69.

# %%
CHANCE_LOSS = np.log(2)


def load_factorvae_runs(grid):
    runs = vecstudy.runs(grid)
    sizes = zip(runs.discriminator_depth, runs.discriminator_width, strict=True)
    return runs.assign(
        discriminator=[f"{depth} layers of {width:,}" for depth, width in sizes]
    )


def plot_discriminator_losses(runs):
    runs_by_size = dict(list(runs.groupby("discriminator", sort=False)))
    figure, axes = create_panels(list(runs_by_size), sharey=True, height=2.9)
    for ax, group in zip(axes, runs_by_size.values(), strict=True):
        for run in group.itertuples():
            steps, losses = (
                run.record["loss"]["steps"],
                get_loss_curve(run.record, "critic"),
            )
            line_style = "--" if run.vector_size == 1 else "-"
            ax.plot(
                steps,
                losses,
                line_style,
                color=plots.get_color(run.family),
                linewidth=1,
                label=run.method,
            )
        ax.axhline(CHANCE_LOSS, color="grey", linestyle=":", label="chance")
        ax.set_xlabel("step")
        ax.locator_params(axis="x", nbins=3)
    axes[0].set_ylabel("discriminator's loss")
    plots.add_legend(figure, show_size_markers=False)
    return figure


def get_peak_loss(record):
    return get_loss_curve(record, "critic").max()


def describe_peaks(runs):
    peaks = runs.record.map(get_peak_loss)
    peak_by_size = peaks.groupby(runs.discriminator, sort=False).max()
    phrases = (f"{peak:.2f} with {size}" for size, peak in peak_by_size.items())
    return f"The highest loss is {formatting.join_with_and(phrases)}."


def show_discriminator_losses(anchor, runs):
    page.show_figure(
        anchor,
        plot_discriminator_losses(runs),
        "The discriminator's mean loss in each twentieth of training, with a line for each run.",
        "The discriminator's loss over training, in a panel for each size, beside the loss of guessing.",
        runs,
        summary=describe_peaks(runs),
    )


if len(discriminator_runs := load_factorvae_runs(discriminator_trial)):
    show_discriminator_losses("discriminator-trial", discriminator_runs)
    peaks = discriminator_runs.record.map(get_peak_loss).to_numpy()
    trial_dci = discriminator_runs.dci.to_numpy()
    scalar_dci = filter_runs(
        trial_runs, family="factorvae", warmup_steps=0, split_seed=5
    ).dci.mean()
    page.show_html(
        Finding(
            "Only the paper's own discriminator stays better than guessing",
            f"""It has 6 layers of 1,000 neurons, and its mean loss peaks at {peaks[-1]:.2f}.
            With it, vec-FactorVAE's DCI goes from {trial_dci[0]:.2f} to {trial_dci[-1]:.2f},
            where the scalar model has {scalar_dci:.2f}. One split cannot settle that gap.""",
            [len(peaks) == 5, peaks[:-1] > CHANCE_LOSS, peaks[-1] < CHANCE_LOSS],
            discriminator_runs,
        )
    )

# %% [markdown]
# The control gives both twins that discriminator, on five fresh splits. If the
# small one caused vec-FactorVAE's low DCI, the gap between the twins should close.

# %%
control_runs = load_factorvae_runs(discriminator)
if control_runs.discriminator.nunique() > 1:
    show_discriminator_losses("discriminator-control", control_runs)
    page.show_table(
        "discriminator-scores",
        tables.summarize_scores(control_runs, ["discriminator", "method"]),
        f"Mean ± standard deviation. {tables.DAGGER_NOTE}",
        control_runs,
    )
    effects = estimate_effects(
        control_runs, "vector_size", 1, ["dci", "r2", "acc"], by=["discriminator"]
    )
    page.show_effects(
        "discriminator-differences", effects, tables.PAIRED_CAPTION, control_runs
    )
elif sae_runs_by_dataset:
    page.show_paragraph(
        "**The control is not trained yet.**",
        "Until it is, our verdicts on vec-FactorVAE's disentanglement may reflect its discriminator.",
    )
