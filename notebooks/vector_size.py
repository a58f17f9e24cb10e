# %% [markdown]
# # How long should a vector be?
#
# The paper's Figure 2 varies the vector size D. It reports that generalisation ([R²](glossary.ipynb#r2) and
# [ACC](glossary.ipynb#acc)) rises up to D = 32 and slips at 64, and that disentanglement
# ([DCI](glossary.ipynb#dci)) rises too.

# %% [markdown]
# ## Method
#
# FactorVAE and VCT train with 10 units of D numbers each. Beside them stands a plain autoencoder (AE) with the same
# 10 × D numbers and no reason to disentangle. We add two [baselines](glossary.ipynb#baseline) of each width that
# involve no training at all: a randomly initialised encoder, and the leading principal components of the pixels.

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
families: list[str] = ["factorvae", "vct", "ae"]
sizes: list[int] = [1, 2, 32, 64]

# %% tags=["design"]
import vecstudy

design = vecstudy.Design.from_namespace(globals())
shared = {"vector_size": sizes, "fresh": 5, "defer_fresh": True}
size_sweep = design.grid(family=[*families, *models], **shared)
# The untrained-encoder and PCA baselines.
floors = design.grid(family="ae", variant=["untrained", "pixel-pca"], **shared)
figure2 = size_sweep + floors

# %% [markdown]
# ## Effects

# %% tags=["claims"]
from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.store.dataframe import filter_runs

results = vecstudy.runs(figure2)
trained_runs = filter_runs(results, variant="standard")
min_size, max_size = min(sizes), max(sizes)
peak_size = max([size for size in sizes if size <= 32], default=min_size)

effects = estimate_effects(results, "vector_size", min_size, ["r2", "acc", "dci"])
post_peak_effects = estimate_effects(
    trained_runs[trained_runs.vector_size >= peak_size],
    "vector_size",
    peak_size,
    ["r2", "acc"],
)

# %% tags=["claims"]
r2_gains = filter_runs(
    effects, model=["FactorVAE", "VCT", "AE"], vector_size=peak_size, score="r2"
)
dci_effects = filter_runs(effects, vector_size=max_size, score="dci")
factorvae_dci, vct_dci = (
    filter_runs(dci_effects, model="FactorVAE"),
    filter_runs(dci_effects, model="VCT"),
)
size_finding = Finding(
    "Longer vectors generalise better, and disentangle no better",
    f"""From D = {min_size} to {peak_size}, R² rises in FactorVAE, VCT and the plain
    autoencoder: the gain is {formatting.format_range(r2_gains.difference)}. Beyond that,
    neither R² nor ACC moves by more than
    {formatting.format_number(post_peak_effects.difference.abs().max())}. From D = {min_size} to
    {max_size}, DCI changes by {formatting.format_effect(factorvae_dci)} in FactorVAE and by
    {formatting.format_effect(vct_dci)} in VCT.""",
    [
        len(r2_gains) == 3,
        r2_gains.low > 0,
        post_peak_effects.difference.abs() < 0.05,
        factorvae_dci.high < 0,
        vct_dci.low < 0,
    ],
    r2_gains,
)

# %% tags=["opening"]
from vecbook import interactive, page, plots, tables

plots.apply_theme()
page.show_html(size_finding)
page.show_figure(
    "figure-2",
    plots.plot_scores_against(
        results, "vector_size", "vector size D", tables.PAPER_SCORES
    ),
    "**Figure 2.** Means, with bands from the lowest run to the highest. The broken lines involve no training. "
    f"R² averages {formatting.describe_averaged_factors(results, 'r2')}.",
    "Six scores against the vector size, for each family and for two untrained baselines.",
    results,
    has_verdicts=True,
)

# %%
page.show_effects(
    "effects-table",
    effects,
    f"Each size less D = {min_size}, paired by split.",
    results,
)
page.show_effects(
    "slip-effects",
    post_peak_effects,
    f"Each size less D = {peak_size}.",
    trained_runs,
    fold_title=f"Beyond D = {peak_size}",
)
rows = tables.summarize_scores(results.assign(D=results.vector_size), ["model", "D"])
page.show_table(
    "by-size",
    rows,
    f"Mean ± standard deviation. {tables.DAGGER_NOTE}",
    results,
    fold_title="Figure 2 as a table",
)

# %% [markdown]
# ## Both abilities at once
#
# The paper's hope is the top right corner of this plot, where a model both disentangles and generalises. Watch where
# each one goes as its vectors grow.

# %%
interactive.show_size_slider(results)

# %% [markdown]
# ## Verdicts
#
# To judge disentanglement by another score, such as MIG, change the first line after the imports.

# %% tags=["claims"]
from vecbook.claims import Claims
from vecbook.effects import compute_setting_effects
from vecstudy.comparison import estimate_contrast

disentanglement_scores, generalization_scores = ["dci"], ["r2", "acc"]
builtin_runs = filter_runs(
    trained_runs, family=["beta-tcvae", "factorvae", "sae", "vct", "ae"]
)
ae_runs, disentangling_runs = (
    builtin_runs[builtin_runs.family == "ae"],
    builtin_runs[builtin_runs.family != "ae"],
)


def compare_with_ae(score):
    """Estimate each family's `score` minus the AE's, averaged over `sizes`."""
    return {
        f"{model} − AE": estimate_contrast(
            [
                (sign / len(sizes), filter_runs(subset, vector_size=size))
                for size in sizes
                for sign, subset in ((1, group), (-1, ae_runs))
            ],
            score,
        )
        for model, group in disentangling_runs.groupby("model", sort=False)
        if len(ae_runs)
    }


verdicts = Claims("figure-2", results)
verdicts.add_claim(
    "Generalisation rises with D, up to 32.",
    "rise",
    compute_setting_effects(
        builtin_runs, "vector_size", min_size, peak_size, generalization_scores
    ),
)
verdicts.add_claim(
    "Generalisation slips beyond D = 32.",
    "fall",
    compute_setting_effects(
        builtin_runs, "vector_size", 32, max(32, max_size), generalization_scores
    ),
)
verdicts.add_claim(
    "Disentanglement rises with D.",
    "rise",
    compute_setting_effects(
        disentangling_runs, "vector_size", min_size, max_size, disentanglement_scores
    ),
)
verdicts.add_claim(
    "Against the plain AE, a disentangling bias hurts ACC.",
    "fall",
    compare_with_ae("acc"),
)
verdicts.add_claim(
    "Against the plain AE, a disentangling bias helps R².",
    "rise",
    compare_with_ae("r2"),
)

# %%
from vecbook.verdict_table import show_verdicts

show_verdicts([verdicts])
