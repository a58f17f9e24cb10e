# %% [markdown]
# # Scalars against vectors
#
# Give each [unit](glossary.ipynb#unit) of a model 32 numbers instead of one. Does it generalise better, and does it
# still disentangle? This is the paper's Table 1. Its [R²](glossary.ipynb#r2) and [ACC](glossary.ipynb#acc) say how well
# a linear readout names the factors of unseen images. The first four scores measure
# [disentanglement](glossary.ipynb#disentanglement). Higher is better throughout.

# %% [markdown]
# ## Method
#
# Four [families](glossary.ipynb#family) train on a random tenth of each dataset, each as a scalar model and as its
# vector [twin](glossary.ipynb#twin). All scores come from the other nine tenths. Cars3D is our addition: its images
# are the published ones, where the other two datasets are our [replicas](glossary.ipynb#replica).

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
scores: list[str] = ["dci", "r2", "acc"]  # on which a custom model is compared

# %% tags=["design"]
import vecstudy
from vecstudy.spec import is_custom_family

design = vecstudy.Design.from_namespace(globals())
design.validate_scores(scores)
compared = [*families, *models]


def build_panel(index, dataset_name):
    options = {
        "vector_size": [1, vector_size],
        "dataset": dataset_name,
        "priority": 1 if index == 0 else 2,
        "optional": dataset is None,  # `smoke` and `laptop` have no Cars3D
    }
    grid = design.grid(family=compared, fresh=5 if index == 2 else 10, **options)
    if index == 0:  # SAE trains slowest, so it uses only five of the first splits
        fast_families = [family for family in compared if family != "sae"]
        grid += design.grid(family=fast_families, more={"desktop": 10}, **options)
    return grid


table1 = [build_panel(index, name) for index, name in enumerate(design.datasets)]

with_baselines = []  # only a custom model is compared with the baselines here
if any(map(is_custom_family, compared)):
    baselines = {
        "family": "ae",
        "variant": ["untrained", "pixel-pca"],
        "vector_size": vector_size,
        "fresh": 10,
    }
    with_baselines = [
        table1[0] + design.grid(**baselines) + design.grid_encoders(None, fresh=3),
        *table1[1:],
    ]

# %% [markdown]
# ## Effects
#
# We subtract each scalar model's score from its twin's, on every split that both have. We also read the scalar model
# with decision trees, which can follow a curve where the linear readout cannot.

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.metrics.protocol import LABELS
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.store.dataframe import filter_runs
from vecstudy.store.migrations import select_one_scoring

runs_by_dataset = [runs for grid in table1 if len(runs := vecstudy.runs(grid))]
results = pd.concat(runs_by_dataset, ignore_index=True)
fresh_runs = pd.concat(
    select_one_scoring(runs[runs.split_seed >= FIRST_FRESH_SPLIT])
    for runs in runs_by_dataset
)
is_vector = results.vector_size > 1
tree_readout_runs = results.assign(
    r2=results.r2.where(is_vector, results.r2_nonlinear),
    acc=results.acc.where(is_vector, results.acc_nonlinear),
)

effects = estimate_effects(results, "vector_size", 1, ["r2", "acc", "dci"])
fresh_effects = estimate_effects(fresh_runs, "vector_size", 1, ["r2", "acc", "dci"])
tree_effects = estimate_effects(tree_readout_runs, "vector_size", 1, ["r2", "acc"])

# %% tags=["claims"]
gains, r2_effects = (
    filter_runs(effects, score=["r2", "acc"]),
    filter_runs(effects, score="r2"),
)
first_dataset_r2 = filter_runs(r2_effects, dataset=results.dataset[0])
gain_finding = Finding(
    "Vectors raise the paper's generalisation scores",
    f"""All {len(gains)} estimates favour the vector model: R² and ACC, by family
    and dataset. In {(gains.low > 0).sum()} the 95% interval lies above zero. On
    {formatting.describe_datasets(first_dataset_r2)}, the families' mean R² goes
    **{formatting.format_change(first_dataset_r2)}**.""",
    [gains.difference > 0, (gains.low > 0).mean() > 0.5],
    gains,
)

mean_columns = ["baseline_mean", "mean", "difference"]
linear_means, tree_means = (
    rows.groupby(["score", "dataset"], sort=False)[mean_columns].mean()
    for rows in (gains, tree_effects)
)
gap_ratios = tree_means.difference / linear_means.difference
closed_fractions = (1 - gap_ratios).rename("fraction").reset_index()
r2_closed, acc_closed = (
    filter_runs(closed_fractions, score=name).fraction for name in ("r2", "acc")
)
tree_finding = Finding(
    "Scalars hold the geometry too, but along curves",
    f"""When decision trees replace their linear fit, scalar models close **at least
    {r2_closed.min():.0%} of the gap** in R² on each dataset, averaged over families.
    In ACC they close only {acc_closed.min():.0%} to {acc_closed.max():.0%}.""",
    [r2_closed > 0.5, acc_closed.between(0, 0.7), r2_effects.difference > 0],
    tree_effects,
)

sae_effects = filter_runs(r2_effects, model="SAE")
sae_finding = Finding(
    "SAE is still open",
    f"""We are training it again, with a warm-up of the learning rate. So far
    vectors change its R² by {formatting.format_effect(sae_effects)}, and the paper's claim
    about every family cannot yet be judged.""",
    [~(sae_effects.low > 0), sae_effects.splits < 5],
    sae_effects,
)
fresh_splits_finding = Finding(
    "The fresh splits agree so far",
    f"""In each family that has such runs, vectors raise R². The gain is
    {formatting.format_range(filter_runs(fresh_effects, score="r2").difference)}.""",
    [filter_runs(fresh_effects, score="r2").difference > 0],
    fresh_effects,
)

# %% tags=["opening"]
from vecbook import page, plots, tables


def show_panel(letter, runs):
    caption = (
        f"**Table 1{letter}.** Mean ± standard deviation. "
        f"R² averages {formatting.describe_averaged_factors(runs, 'r2')}, "
        f"and ACC {formatting.describe_averaged_factors(runs, 'acc')}. "
        f"{tables.DAGGER_NOTE}"
    )
    rows = tables.summarize_scores(runs)
    page.show_table(
        f"table-1-{runs.dataset.iloc[0]}", rows, caption, runs, has_verdicts=True
    )


plots.apply_theme()
page.show_html(gain_finding)
show_panel("a", runs_by_dataset[0])

# %%
page.show_effects("effects-table", effects, tables.PAIRED_CAPTION, results)
page.show_html(sae_finding, tree_finding)
means_by_readout = {
    "scalar": linear_means.baseline_mean,
    "scalar, read by trees": tree_means.baseline_mean,
    "vector": linear_means["mean"],
}
rows = (
    pd.DataFrame(means_by_readout)
    .reset_index()
    .sort_values("score", ascending=False, kind="stable")
)
page.show_table(
    "trees",
    rows.replace({"score": LABELS, "dataset": formatting.DATASET_NAMES}),
    "Means over families. The vector models keep their linear readout.",
    results,
)
page.show_effects(
    "tree-effects",
    tree_effects,
    "Each vector model's linear readout less its scalar twin's trees.",
    results,
    fold_title="What remains of the gain against trees",
)

# %% [markdown]
# ## The other datasets
#
# Scores on Cars3D are low for every model. Its azimuth is circular, which a linear readout cannot follow all the way
# round, and 500 labels give under three for each of its 183 cars.

# %%
for letter, runs in zip("bc", runs_by_dataset[1:], strict=False):
    page.show_heading(formatting.describe_datasets(runs))
    show_panel(letter, runs)

# %% [markdown]
# ## Your own model
#
# Name a model of your own in `models`, as `FILE.py:Class`, and it gets its rows in Table 1. It is then compared here
# with each other method and with the [baselines](glossary.ipynb#baseline), on the splits that both have. A pretrained
# network needs only an `encode` method. `scores` chooses the columns, and takes a function of your own as
# `FILE.py:function`.

# %%
from vecbook.effects import compare_custom_methods
from vecstudy.code_scores import add_scores, describe_missing_codes

for grid in with_baselines:
    if len(panel_runs := add_scores(vecstudy.runs(grid), scores, warn=False)):
        page.show_paragraph(describe_missing_codes(panel_runs))
        page.show_effects(
            f"custom-{panel_runs.dataset.iloc[0]}",
            compare_custom_methods(panel_runs, scores),
            "Your model less each baseline, paired by split.",
            panel_runs,
        )

# %% [markdown]
# ## The fresh splits on their own
#
# We amended our rule after we had seen the first splits. The [fresh splits](protocol.ipynb#the-amended-rule) were
# trained afterwards, so only they can confirm what the first ones suggested.

# %%
page.show_html(fresh_splits_finding)
page.show_effects("fresh-effects", fresh_effects, tables.PAIRED_CAPTION, fresh_runs)

# %% [markdown]
# ## Verdicts
#
# Each of the paper's claims is a set of comparisons, and a [rule](protocol.ipynb#verdicts) turns their intervals into
# a verdict. "Disentanglement" means [DCI](glossary.ipynb#dci), and "generalisation" means both R² and ACC. The
# [next chapter](model_checks.ipynb) checks that these models learned the scenes.

# %% tags=["claims"]
from vecbook.claims import Claims
from vecbook.effects import estimate_correlation
from vecstudy.comparison import estimate_difference
from vecstudy.store.dataframe import FAMILY_NAMES

PAPER_FAMILIES = ["beta-tcvae", "factorvae", "sae", "vct"]


def build_claims(results):
    claims = Claims(f"table-1-{results.dataset.iloc[0]}", results)
    paper_runs = filter_runs(results, family=PAPER_FAMILIES)
    # Include families without runs, so that their comparisons are reported as untested.
    claimed_families = [family for family in families if family in PAPER_FAMILIES]

    def compare_vector_sizes(scores, *selected_families):
        return {
            f"{FAMILY_NAMES[family]}, {LABELS[score]}": estimate_difference(
                filter_runs(paper_runs, family=family, vector_size=vector_size),
                filter_runs(paper_runs, family=family, vector_size=1),
                score,
            )
            for family in claimed_families
            for score in scores
            if family in selected_families or not selected_families
        }

    claims.add_claim(
        "Each vector model generalises better than its scalar twin.",
        "rise",
        compare_vector_sizes(["r2", "acc"]),
    )
    vec_vct_runs = filter_runs(paper_runs, method="vec-VCT")
    methods = [
        prefix + FAMILY_NAMES[family]
        for family in claimed_families
        for prefix in ("", "vec-")
    ]
    vec_vct_effects = {
        f"vec-VCT − {method}, {LABELS[score]}": estimate_difference(
            vec_vct_runs, filter_runs(paper_runs, method=method), score
        )
        for method in methods
        for score in ("dci", "r2", "acc")
        if method != "vec-VCT" and len(vec_vct_runs)
    }
    claims.add_claim(
        "vec-VCT is best at both disentanglement and generalisation.",
        "rise",
        vec_vct_effects,
    )
    claims.add_claim(
        "Vectorising costs SAE and VCT some disentanglement.",
        "fall",
        compare_vector_sizes(["dci"], "sae", "vct"),
    )
    claims.add_claim(
        "Vectorising costs β-TCVAE disentanglement.",
        "fall",
        compare_vector_sizes(["dci"], "beta-tcvae"),
    )
    if results.dataset.iloc[0] in ("shapes3d", "shapes3d-replica"):
        claims.add_claim(
            "Vectorising improves FactorVAE's disentanglement.",
            "rise",
            compare_vector_sizes(["dci"], "factorvae"),
        )
    vector_runs = filter_runs(paper_runs, vector_size=vector_size)
    correlations = {
        f"r of DCI with {LABELS[score]}": estimate_correlation(
            vector_runs, "dci", score
        )
        for score in ("r2", "acc")
    }
    has_multiple_methods = vector_runs.method.nunique() > 1
    claims.add_claim(
        "Among vector methods, the better disentangled generalise better.",
        "rise",
        correlations if has_multiple_methods else {},
    )
    return claims


verdicts = [build_claims(runs) for runs in runs_by_dataset]

# %%
from vecbook.verdict_table import show_verdicts

show_verdicts(verdicts)
