# %% [markdown]
# # The controls that the paper lacks
#
# A vector model differs from its scalar [twin](glossary.ipynb#twin) in several ways at once: it is wider, its numbers
# are grouped, and its prior is weaker. Which of these does the work? The first control has width and nothing else. It
# is principal component analysis (PCA) of the pixels, a linear summary with no network.

# %% [markdown]
# ## Method
#
# We change one thing at a time, with the same data, readouts and intervals as everywhere else.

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
sizes: list[int] = [1, 2, 32, 64]  # vector sizes of the baselines
encoders: list[str] = (
    None  # dinov2-small, resnet-18 or FILE.py:Class; None shows only shipped runs
)
prior_families: list[str] = ["beta-tcvae"]  # the VAEs of sections 2 and 3
split_families: list[str] = ["beta-tcvae", "vct"]  # the families of section 5
splits: list[str] = ["range", "extrapolation"]  # also accepts element, or rules

# %% tags=["design"]
import vecstudy

design = vecstudy.Design.from_namespace(globals())
twins = design.grid(family=[*families, *models], vector_size=[1, vector_size], fresh=10)
against_baselines = twins + design.grid(
    family="ae", variant=["untrained", "pixel-pca"], vector_size=vector_size, fresh=10
)
other_datasets = [
    design.grid(family=[*families, *models], **options)
    + design.grid(family="ae", variant="pixel-pca", **options)
    for options in (
        {"dataset": name, "vector_size": vector_size, "optional": True, "fresh": count}
        for name, count in zip(design.datasets[1:], (10, 5), strict=False)
    )
]
on_fresh_splits = {"more": {"desktop": 0}, "fresh": 3}
reference_options = on_fresh_splits | {"shipped_only": encoders is None}
pretrained = (
    design.grid(
        family=[*families, *models], vector_size=[1, vector_size], **reference_options
    )
    + design.grid(
        family="ae", variant="pixel-pca", vector_size=vector_size, **reference_options
    )
    + design.grid_encoders(encoders, **on_fresh_splits)
)
by_width = design.grid(
    family="ae", variant=["untrained", "pixel-pca"], vector_size=sizes
)

priors = design.grid(
    family=prior_families,
    variant=["wide", "exact-kl", "summed-kl"],
    vector_size=vector_size,
    priority=3,
)
priors += design.grid(
    family=prior_families, variant="weak-kl", weaker_by=vector_size, priority=3
)
against_priors = priors + design.grid(
    family=prior_families, vector_size=[1, vector_size]
)

# The named splits are defined only for Shapes3D and MPI3D.
possible = design.filter_splits(splits)
harder_splits = design.grid(
    family=[*split_families, *models],
    vector_size=[1, vector_size],
    split=possible,
    priority=3,
)

# %% [markdown]
# ## 1. No training at all
#
# An encoder with random weights, or a principal component analysis (PCA) of the pixels, sets a baseline. A trained
# model has earned only what it scores above the baseline of its own width. The untrained encoder here is the VAEs'.
# The [learning curves](model_checks.ipynb#what-training-added) show each family's own. PCA is fitted on the training
# images of each run's split.

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.metrics.protocol import LABELS
from vecstudy.store.dataframe import filter_runs

runs_by_dataset = [
    runs
    for grid in (against_baselines, *other_datasets)
    if len(runs := vecstudy.runs(grid))
]
all_runs = pd.concat(runs_by_dataset, ignore_index=True)
vector_runs = all_runs[
    (all_runs.vector_size == vector_size) | (all_runs.variant == "encoder")
]

pca_effects = estimate_effects(
    vector_runs, "model", "PCA of pixels", ["r2", "acc"], by=[]
)

# %% tags=["claims"]
vector_vs_pca_effects = filter_runs(
    pca_effects[pca_effects.model != "untrained encoder"], score=["r2", "acc"]
)
first_dataset_leads = filter_runs(
    vector_vs_pca_effects, dataset=runs_by_dataset[0].dataset.iloc[0], score="r2"
)
pca_r2 = filter_runs(runs_by_dataset[0], variant="pixel-pca").r2.mean()
pca_finding = Finding(
    "Plain PCA of the pixels does about as well",
    f"""With as many numbers as a vector model and no network, PCA has an R² of
    **{formatting.format_number(pca_r2)}** on {formatting.describe_datasets(first_dataset_leads)}, which no vector model
    clearly beats. On no dataset does one lead it by more than
    {formatting.format_number(vector_vs_pca_effects.difference.max())}, in R² or ACC.""",
    [
        ~(first_dataset_leads.low > 0),
        vector_vs_pca_effects.difference < 0.15,
        first_dataset_leads.difference.max() > -0.05,
    ],
    vector_vs_pca_effects,
)

# %% tags=["opening"]
from vecbook import page, plots, tables

SCORES = ["dci", "r2", "acc"]


def show_scores(anchor, runs, caption, scores=SCORES):
    """Plot one row per value of `runs["name"]`, and one panel per score."""
    page.show_figure(
        anchor,
        plots.plot_scores_by_row(runs, scores, "name"),
        f"{caption} Means with 95% intervals; small dots are runs.",
        f"{formatting.join_with_and(map(LABELS.get, scores))} of {formatting.join_with_and(runs['name'].unique())}.",
        runs,
    )


def show_baselines(dataset_name):
    runs = filter_runs(vector_runs, dataset=dataset_name)
    runs = runs.assign(name=runs.method.where(runs.variant == "standard", runs.model))
    show_scores(
        f"baselines-{dataset_name}", runs, "**The vector models and their baselines.**"
    )


plots.apply_theme()
page.show_html(pca_finding)
show_baselines(vector_runs.dataset.iloc[0])

# %%
page.show_effects(
    "pca-effects", pca_effects, "Each vector model less PCA of the pixels.", vector_runs
)
for runs in runs_by_dataset[1:]:
    page.show_heading(formatting.describe_datasets(runs))
    show_baselines(runs.dataset.iloc[0])
baseline_runs = vecstudy.runs(by_width).rename(columns={"vector_size": "D"})
page.show_table(
    "baselines-by-width",
    tables.summarize_scores(baseline_runs, ["model", "D"], SCORES),
    "Mean ± standard deviation.",
    baseline_runs,
    fold_title="The baselines at other widths",
)

# %% [markdown]
# ### A pretrained encoder
#
# Does a general-purpose network already do what the vector models do? We take two that were trained on photographs,
# and do not train them further.
# [DINOv2-small](https://huggingface.co/facebook/dinov2-small) learned without labels, and gives 384 numbers.
# [ResNet-18](https://huggingface.co/microsoft/resnet-18) learned to classify ImageNet, and gives 512.
# A vector model gives 320, or 384 in SAE.
#
# **Their inputs are small.** They see the same images as our models, enlarged to 56 and 64 px, where their usual input
# has 224. So a run takes minutes, and they may do better at full size. We cut their numbers into arbitrary units of
# 32, so read only their R² and ACC.

# %% tags=["claims"]
pretrained_runs = vecstudy.runs(pretrained)
pretrained_runs["name"] = pretrained_runs.method.where(
    pretrained_runs.variant == "standard", pretrained_runs.model
)
encoder_runs = filter_runs(pretrained_runs, variant="encoder")
is_scalar_model = (pretrained_runs.vector_size == 1) & (
    pretrained_runs.variant != "encoder"
)
wide_runs = pretrained_runs[~is_scalar_model]
encoder_effects = {
    name: estimate_effects(wide_runs, "name", name, ["r2", "acc"], by=[])
    for name in encoder_runs["name"].unique()
}

# %% tags=["claims"]
GAINING_FAMILIES = ["beta-tcvae", "factorvae", "vct"]
encoder_means = encoder_runs.groupby("name")[["r2", "acc"]].mean()
scalar_means, vector_means = (
    filter_runs(pretrained_runs, family=GAINING_FAMILIES, vector_size=size)[
        ["r2", "acc"]
    ].mean()
    for size in (1, vector_size)
)
pretrained_finding = Finding(
    "A pretrained encoder gets much of the gain in R², and none in ACC",
    f"""At small inputs, DINOv2-small and ResNet-18 have an R² of
    **{formatting.format_range(encoder_means.r2)}**. That is between the means of
    β-TCVAE, FactorVAE and VCT as scalars, {formatting.format_number(scalar_means.r2)},
    and as vectors, {formatting.format_number(vector_means.r2)}. Their ACC of
    {formatting.format_range(encoder_means.acc)} is below even the scalars'
    {formatting.format_number(scalar_means.acc)}.""",
    [
        set(encoder_runs.family) == {"dinov2-small", "resnet-18"},
        set(pretrained_runs.family) >= set(GAINING_FAMILIES),
        encoder_means.r2.between(
            (scalar_means.r2 + vector_means.r2) / 2, vector_means.r2
        ),
        encoder_means.acc < scalar_means.acc,
    ],
    encoder_runs,
)

# %%
page.show_html(pretrained_finding)
if encoder_effects:
    show_scores(
        "pretrained",
        pretrained_runs,
        "**Pretrained encoders, at small inputs.**",
        ["r2", "acc"],
    )
else:
    page.show_paragraph(
        "No pretrained encoder has shipped runs with these parameters. Name them in “encoders” to run them."
    )
for name, effects in encoder_effects.items():
    page.show_effects(
        f"against-{name}",
        effects.rename(columns={"name": "method"}),
        f"Each wide code less {name}.",
        wide_runs,
    )

# %% [markdown]
# ## 2. Width without grouping
#
# A *wide* VAE has 10 × D scalar units, each with its own variance and the ordinary losses. It has a vector model's
# width without its units, and so without its weaker prior. For DCI its numbers are cut into 10 arbitrary groups, so
# read its R² and ACC.

# %% tags=["claims"]
vae_runs = vecstudy.runs(against_priors)
vae_runs["code"] = vae_runs.variant.where(
    vae_runs.variant != "standard",
    vae_runs.vector_size.gt(1).map({True: "vector", False: "scalar"}),
)

variant_effects = estimate_effects(vae_runs, "code", "scalar", ["dci", "r2", "acc"])
variant_vs_vector_effects = estimate_effects(
    vae_runs[vae_runs.vector_size > 1], "code", "vector", ["dci", "r2", "acc"]
)

# %% tags=["claims"]
tcvae_effects = filter_runs(variant_effects, model="β-TCVAE", score="r2")
wide_effect, exact_kl_effect, weak_kl_effect = (
    filter_runs(tcvae_effects, code=code) for code in ("wide", "exact-kl", "weak-kl")
)
wide_vs_vector_effect = filter_runs(
    variant_vs_vector_effects, model="β-TCVAE", score="r2", code="wide"
)
grouping_finding = Finding(
    "Our runs cannot separate width from grouping",
    f"""A wide β-TCVAE's R² differs from the scalar model's by
    {formatting.format_effect(wide_effect)}, and from the vector model's by
    {formatting.format_effect(wide_vs_vector_effect)}.""",
    [rows.low * rows.high < 0 for rows in (wide_effect, wide_vs_vector_effect)],
    wide_effect,
)
prior_finding = Finding(
    "The gain does not need the weaker prior",
    f"""With the exact KL in both β-TCVAE twins, vectors still add
    {formatting.format_effect(exact_kl_effect)} to R². Giving the scalar twin the weak prior
    changes its R² by {formatting.format_effect(weak_kl_effect)}.""",
    [exact_kl_effect.low > 0, weak_kl_effect.low < 0],
    exact_kl_effect,
)

# %%
VARIANT_LABELS = {
    "exact-kl": "vector, exact KL",
    "summed-kl": "vector, summed KL",
    "weak-kl": "scalar, weak KL",
}
vae_runs["name"] = vae_runs.model + ", " + vae_runs.code.replace(VARIANT_LABELS)
page.show_html(grouping_finding)
if len(vae_runs):
    show_scores(
        "wide",
        filter_runs(vae_runs, code=["scalar", "wide", "vector"]),
        "**Width with and without grouping.**",
    )

# %% [markdown]
# ## 3. The weaker prior
#
# The paper drops the factor D from the KL term, which [divides the true KL by D](method.ipynb#the-vector-kl). So we
# give a scalar model that weak prior, and a vector model the exact KL. We also try the other way to read the paper's
# text, in which the squared means are *summed* over a unit and only the variance term is divided.

# %%
page.show_html(prior_finding)
if len(vae_runs):
    show_scores(
        "priors",
        vae_runs[vae_runs.code != "wide"],
        "**The strength of the prior.**",
    )
page.show_effects(
    "variant-effects",
    variant_effects,
    "Each variant less the scalar model, paired by split.",
    vae_runs,
)
page.show_effects(
    "against-vector",
    variant_vs_vector_effects,
    "Each variant less the vector model.",
    vae_runs,
    fold_title="Against the vector model",
)

# %% [markdown]
# ## 4. Other readouts
#
# A scalar can hold a factor perfectly and still defeat a linear readout, if it encodes the factor along a curve.
# Extremely randomised trees can follow a curve. They cut along one number at a time, which suits a scalar code better
# than a vector one, so compare each model's better readout too. And a wide code may simply need fewer labels, or more.

# %% tags=["shown"]
from vecbook.frames import explode_field

standard_runs, untrained_runs = (
    filter_runs(runs_by_dataset[0], variant=name) for name in ("standard", "untrained")
)
label_count_scores = explode_field(
    pd.concat([standard_runs, untrained_runs]), "labels"
).assign(labels=lambda rows: rows.entry.astype(int))

tree_effects = estimate_effects(
    standard_runs, "vector_size", 1, ["r2_nonlinear", "acc_nonlinear"]
)
label_effects = estimate_effects(
    filter_runs(label_count_scores, variant="standard"),
    "vector_size",
    1,
    ["r2", "acc"],
    by=["model", "labels"],
)

# %%
from vecstudy.store.migrations import pool_scorings, select_one_scoring

rows = tables.summarize_scores(
    standard_runs, scores=["r2", "r2_nonlinear", "acc", "acc_nonlinear"]
)
page.show_table(
    "trees",
    rows,
    f"Linear readouts and trees. Mean ± standard deviation. {tables.DAGGER_NOTE}",
    standard_runs,
)
page.show_effects(
    "tree-effects",
    tree_effects,
    tables.PAIRED_CAPTION,
    standard_runs,
    fold_title="With trees on both twins",
)
if len(label_count_scores):
    page.show_figure(
        "labels",
        plots.plot_scores_against(
            label_count_scores,
            "labels",
            "labels",
            ["r2", "acc"],
            by=["method", "variant"],
        ),
        "Linear readouts with fewer and more labels. Dashed lines are scalar models; bands span the runs.",
        "R² and ACC against the number of labels, for each method and the untrained encoder.",
        select_one_scoring(standard_runs),
        data=label_count_scores,
    )
page.show_effects(
    "label-effects",
    label_effects,
    tables.PAIRED_CAPTION,
    standard_runs,
    fold_title="The gain at each number of labels",
)

# %% [markdown]
# ## 5. Harder splits
#
# A random split holds out exact combinations, but every test image has near neighbours in training. The
# [harder splits](protocol.ipynb#splits) hold out whole regions. Some scores are then undefined, and show as a dash.
#
# The paper's means need not include the factors that a split holds out. On the range split of Shapes3D, R² averages
# scale and orientation, while shape and object hue are held out. So a gain here does not show that a model composes.
# [Does anything compose?](composition.ipynb) scores the held-out factors alone.
#
# Whether a model [misses a factor](glossary.ipynb#missed-factor) is measured on test images. Here it means that the
# model fails to draw the held-out region. Below an R² of zero, the readout does worse than guessing the test rows'
# mean.

# %% tags=["shown"]
harder_split_runs = vecstudy.runs(harder_splits)
split_effects = estimate_effects(
    harder_split_runs, "vector_size", 1, ["r2", "acc"], by=["split", "model"]
)

# %%
if unsupported_splits := [name for name in splits if name not in possible]:
    page.show_paragraph(
        f"This dataset has no {formatting.join_with_and(unsupported_splits)} split: "
        "those are defined for Shapes3D and MPI3D."
    )
if len(harder_split_runs):
    matching_filters = {
        column: list(harder_split_runs[column].unique())
        for column in ("profile", "model", "split_seed")
    }
    runs = pool_scorings(
        pd.concat([filter_runs(standard_runs, **matching_filters), harder_split_runs])
    )
    runs = pd.concat(
        group
        for _, group in runs.assign(name=runs.split + ": " + runs.method).groupby(
            "split", sort=False
        )
    )
    caption = "The twins on each split. The factors that ACC averages differ from split to split."
    show_scores("by-split", runs, caption, ["r2", "acc"])
page.show_effects(
    "split-effects", split_effects, tables.PAIRED_CAPTION, harder_split_runs
)
for split_number, (name, runs) in enumerate(
    harder_split_runs.groupby("split", sort=False), 1
):
    for score, title in (
        ("r2", "R² of each factor"),
        ("learned", "share of each factor's effect that is reconstructed"),
    ):
        caption = f"{title[0].upper()}{title[1:]}. A dash marks one that is undefined."
        page.show_table(
            f"split-{split_number}-{score}",
            tables.summarize_factors(runs, score),
            caption,
            runs,
            fold_title=f"Split {name}: {title}",
        )
