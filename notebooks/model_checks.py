# %% [markdown]
# # Did the models learn the scene?
#
# A score means little if the model never learned to see what it measures, or if its scalar twin is weaker than other
# people's. This chapter checks the runs of [Table 1](main_comparison.ipynb), and asks how much of their scores was
# there before any training.

# %% [markdown]
# ## Method
#
# Each run is also scored before its first step and along the way. The start shows what a network of that width gives
# for free. VCT starts on top of a trained VQ-VAE, so its start already knows something of the scene. Each method's
# curves have one [scoring](protocol.ipynb#scorings): the one that most of its runs have.

# %% tags=["parameters"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has these runs
dataset: str = None  # dataset name, or file or directory path. Here and below, None selects the profile's default
split: str = None  # random, element, range, extrapolation, or a rule for held-out rows
runs: int = None  # runs per configuration
steps: int = None
learning_rate: float = None
warmup_steps: int = None  # steps over which the learning rate rises from zero
batch_size: int = None
units: int = None
image_size: int = None  # 16, 32 or 64
width: float = None  # multiplier of the networks' channel counts
train_fraction: float = None  # fraction of the dataset's rows used for training
labels: int = None  # number of labeled rows for fitting the readouts
gamma: float = 10.0
models: list[str] = []  # custom models as FILE.py:Class, added to `families`
settings: list[str] = []  # values of the settings that `models` declare
families: list[str] = ["beta-tcvae", "factorvae", "sae", "vct"]
vector_size: int = 32  # D of the vector models

# %% tags=["design"]
import vecstudy
from vecstudy.sweep.notebook_cells import load_experiment

vecstudy.Design.from_namespace(globals())
checked = load_experiment("main_comparison", "table1", globals())

# %% [markdown]
# ## What training added
#
# We compare the twins before the first step, and each model with its own start. To see what stopping early would have
# got wrong, we also take the gap between twins at the end, less their gap at a tenth of the steps.

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecbook.frames import explode_field
from vecstudy.metrics.protocol import LABELS
from vecstudy.store.dataframe import filter_runs

SCORES = ["r2", "acc", "dci"]
runs_by_dataset = [runs for grid in checked if len(runs := vecstudy.runs(grid))]
results = pd.concat(runs_by_dataset, ignore_index=True)
curves = pd.concat(
    [explode_field(runs, "curve") for runs in runs_by_dataset], ignore_index=True
)
curves["share"] = (curves.entry / curves.steps).astype(float).round(2)

index_columns = ["dataset", "model", "split_seed", "seed", "share", "scoring"]
vector_curves, scalar_curves = (
    filter_runs(curves, vector_size=size).set_index(index_columns)
    for size in (vector_size, 1)
)
gap_curves = vector_curves.assign(
    **{score: vector_curves[score] - scalar_curves[score] for score in SCORES}
).reset_index()

initial_effects = estimate_effects(
    filter_runs(curves, share=0), "vector_size", 1, ["r2"]
)
training_effects = estimate_effects(
    filter_runs(curves, share=[0, 1]), "share", 0, ["r2"], by=["method"]
)
gap_effects = estimate_effects(
    filter_runs(gap_curves, share=[0.1, 1]), "share", 0.1, SCORES
)

# %% tags=["claims"]
dataset_filter = {"dataset": results.dataset[0]}
initial_gaps = filter_runs(initial_effects, model=["β-TCVAE", "VCT"], **dataset_filter)
vct_training_gain = filter_runs(training_effects, method="vec-VCT", **dataset_filter)
mpi3d_initial_gap = filter_runs(
    initial_effects, model="β-TCVAE", dataset="mpi3d-replica"
)
initial_gap_finding = Finding(
    "On Shapes3D, the gap precedes training in the VAEs and VCT",
    f"""With random weights, vectors already add
    {formatting.format_effect(filter_runs(initial_gaps, model="β-TCVAE"))} to the VAEs' R², and
    {formatting.format_effect(filter_runs(initial_gaps, model="VCT"))} to VCT's. Training then adds
    only {formatting.format_effect(vct_training_gain)} to vec-VCT's, whose VQ-VAE is trained
    beforehand. On the MPI3D replica the VAEs start level
    ({formatting.format_effect(mpi3d_initial_gap)}), so there their gap is learned.""",
    [
        len(initial_gaps) == 2,
        initial_gaps.low > 0.2,
        vct_training_gain.high < 0.1,
        mpi3d_initial_gap.low * mpi3d_initial_gap.high < 0,
    ],
    pd.concat([initial_gaps, mpi3d_initial_gap]),
)

r2_gap, dci_gap = (
    filter_runs(gap_effects, model="β-TCVAE", score=score, **dataset_filter)
    for score in ("r2", "dci")
)
acc_gap = filter_runs(
    gap_effects, model="β-TCVAE", score="acc", dataset="mpi3d-replica"
)
early_stopping_finding = Finding(
    "A short training would have misjudged the gap",
    f"""Between a tenth of the steps and the end, on {formatting.describe_datasets(r2_gap)},
    β-TCVAE's gain in R² shrinks {formatting.format_change(r2_gap)}, and its change in
    DCI goes {formatting.format_change(dci_gap)}. On the MPI3D replica its gain in ACC
    instead grows {formatting.format_change(acc_gap)}.""",
    [r2_gap.high < 0, dci_gap.high < 0, acc_gap.low > 0],
    pd.concat([r2_gap, acc_gap]),
)

# %% tags=["opening"]
from vecbook import image_grids, page, plots, tables
from vecstudy.store.migrations import select_one_scoring


def show_curves(runs):
    name = runs.dataset.iloc[0]
    if len(rows := filter_runs(curves, dataset=name)):
        figure = plots.plot_scores_against(
            rows, "share", "share of training", SCORES, by=["method"], log_scale=False
        )
        figure.axes[0].set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        page.show_figure(
            f"curves-{name}",
            figure,
            "**Scores during training.** Dashed lines are scalar models; bands run from the lowest run to the highest.",
            "R², ACC and DCI of each method from the first step of training to the last.",
            select_one_scoring(runs),
            data=rows.rename(columns={"entry": "scored_at_step"}),
        )


plots.apply_theme()
page.show_html(initial_gap_finding)
show_curves(runs_by_dataset[0])

# %%
page.show_effects(
    "start-effects",
    initial_effects,
    "Each untrained vector model less its untrained twin.",
    results,
)
page.show_html(early_stopping_finding)
for anchor, rows, caption in (
    ("training-effects", training_effects, "Each model less its own start"),
    (
        "gap-effects",
        gap_effects,
        "The gap between twins at the end, less that at a tenth of the steps",
    ),
):
    page.show_effects(anchor, rows, f"{caption}.", results, fold_title=caption)
for runs in runs_by_dataset[1:]:
    page.show_heading(formatting.describe_datasets(runs))
    show_curves(runs)

# %% [markdown]
# ## Which factors are reconstructed?
#
# We change one factor of a test image, and measure what share of the change in pixels the reconstruction follows: 1 is
# all of it, and 0 is none. Below 0, the reconstruction changes, but mostly in the wrong places. Under a quarter, the
# model [misses the factor](glossary.ipynb#missed-factor), and we name it beside every comparison that it affects.

# %% tags=["claims"]
from vecstudy.comparison import find_unlearned_factors

unlearned_factors = pd.DataFrame(
    [
        (*key, find_unlearned_factors(runs, "dci"))
        for key, runs in results.groupby(["dataset", "method"], sort=False)
    ],
    columns=["dataset", "method", "factors"],
)
shapes3d_miss_counts, mpi3d_miss_counts = (
    filter_runs(unlearned_factors, dataset=f"{name}-replica").factors.map(len)
    for name in ("shapes3d", "mpi3d")
)
reconstruction_finding = Finding(
    "The models learn Shapes3D, and only part of MPI3D",
    f"""On the Shapes3D replica every method reconstructs every factor. On the
    MPI3D replica, {(mpi3d_miss_counts > 0).sum()} of {len(mpi3d_miss_counts)} methods miss at least one.""",
    [shapes3d_miss_counts == 0, (mpi3d_miss_counts > 0).any()],
    results,
)

# %%
page.show_html(reconstruction_finding)
for runs in runs_by_dataset:
    name = runs.dataset.iloc[0]
    page.show_heading(formatting.describe_datasets(runs))
    caption = "Share of each factor's effect that is reconstructed."
    page.show_table(
        f"learned-{name}", tables.summarize_factors(runs, "learned"), caption, runs
    )
    caption = f"R² of each factor. The paper's mean covers {formatting.describe_averaged_factors(runs, 'r2')}."
    page.show_table(
        f"r2-by-factor-{name}",
        tables.summarize_factors(runs, "r2"),
        caption,
        runs,
        fold_title="R², factor by factor",
    )

# %% [markdown]
# Pictures give a second check. The first of each pair shows held-out images and what each method makes of them. In the
# second, image A is decoded with one unit at a time taken from image B. In a disentangled model, each swap changes
# one thing or nothing.

# %%
for runs in runs_by_dataset:
    tiles_by_method = {
        method: stored_tiles
        for method, group in runs.groupby("method", sort=False)
        if (stored_tiles := image_grids.load_stored_tiles(group))
    }
    if not tiles_by_method:
        continue
    records, tiles = zip(*tiles_by_method.values(), strict=True)
    name, example_runs = (
        runs.dataset.iloc[0],
        filter_runs(runs, key=[record["key"] for record in records]),
    )
    credit = " Images: Reed et al. (2015)." * (name == "cars3d")
    column_count = min(grid.shape[1] for grid in tiles)
    page.show_heading(formatting.describe_datasets(runs))
    page.show_figure(
        f"reconstructions-{name}",
        image_grids.plot_tiles(
            [row[:column_count] for row in (tiles[0][0], *(grid[1] for grid in tiles))],
            ["held out", *tiles_by_method],
        ),
        "**Reconstructions** of combinations that were never trained on." + credit,
        "A row of held-out images above each method's reconstructions of them.",
        example_runs,
    )
    tile_labels = [
        ["A", "B", "no swap", *image_grids.get_unit_labels(record)]
        for record in records
    ]
    page.show_figure(
        f"swaps-{name}",
        image_grids.plot_labeled_tiles(
            list(map(image_grids.make_swap_row, tiles)),
            list(tiles_by_method),
            tile_labels,
        ),
        "**Unit swaps.** Under each is the factor that the unit steers most, or a dash if it steers none."
        + credit,
        "For each method, image A decoded with each unit in turn taken from image B.",
        example_runs,
    )

# %% [markdown]
# ## Are our scalar models as good as other people's?
#
# A gain over a weak baseline proves nothing. So here are our scalar VAEs beside the scores that {cite:t}`yang2024`
# report for the same methods. Those are their figures, not ours and not the paper's. They trained larger networks at
# 64 px on whole datasets, so this is a check on our pipeline and not a contest.

# %% tags=["claims"]
PUBLISHED_SCORES = {  # mean and standard deviation
    ("shapes3d", "β-TCVAE"): {"dci": (0.613, 0.114), "factor_vae": (0.873, 0.074)},
    ("shapes3d", "FactorVAE"): {"dci": (0.611, 0.082), "factor_vae": (0.840, 0.066)},
    ("cars3d", "β-TCVAE"): {"dci": (0.140, 0.019), "factor_vae": (0.855, 0.082)},
    ("cars3d", "FactorVAE"): {"dci": (0.161, 0.019), "factor_vae": (0.906, 0.052)},
    ("mpi3d", "β-TCVAE"): {"dci": (0.237, 0.056), "factor_vae": (0.179, 0.017)},
    ("mpi3d", "FactorVAE"): {"dci": (0.240, 0.051), "factor_vae": (0.152, 0.025)},
}
rows = []
for (name, method), runs in results.groupby(["dataset", "method"], sort=False):
    if reported_scores := PUBLISHED_SCORES.get((name.removesuffix("-replica"), method)):
        row = {"dataset": name, "method": method}
        for score, (mean, std) in reported_scores.items():
            row[f"our {LABELS[score]}"] = formatting.format_mean_std(runs[score])
            row[f"their {LABELS[score]}"] = f"{mean:.2f}\xa0±\xa0{std:.2f}"
        rows.append(
            row
            | {
                "DCI gap": (runs.dci.mean() - reported_scores["dci"][0])
                / reported_scores["dci"][1]
            }
        )
comparison = pd.DataFrame(
    rows, columns=None if rows else ["dataset", "method", "DCI gap"]
)

dci_gaps = comparison.set_index(["dataset", "method"])["DCI gap"]
published_scores_finding = Finding(
    "Our scalar VAEs are mostly near the published ones",
    """Their DCI is within two of the published standard deviations in five of six
    cases. It is lower for β-TCVAE on the MPI3D replica, and only just within that
    range for FactorVAE on the Shapes3D replica.""",
    [
        (dci_gaps.abs() <= 2).sum() == 5,
        dci_gaps.get(("mpi3d-replica", "β-TCVAE"), 0) < -2,
        -2 <= dci_gaps.get(("shapes3d-replica", "FactorVAE"), 0) < -1.5,
    ],
    filter_runs(results, method=["β-TCVAE", "FactorVAE"]),
)

# %%
page.show_html(published_scores_finding)
if len(comparison):
    caption = "Mean ± standard deviation. The gap is our mean less theirs, in their standard deviations."
    page.show_table(
        "published",
        comparison,
        caption,
        filter_runs(results, method=list(comparison.method)),
    )

# %% [markdown]
# SAE and VCT are another matter. Their authors report a DCI of 0.88 or more on Shapes3D, with far larger networks.
# Compare that with Table 1a before you carry a result about those two families over to full size.
