# %% [markdown]
# # What a unit holds, and what it steers
#
# Vectors may cost disentanglement. The paper's [DCI](glossary.ipynb#dci) sees only a vector's
# [first principal component](glossary.ipynb#first-principal-component). Our [swap score](glossary.ipynb#swap-score)
# tests the whole unit: it is 1 if exchanging a unit between two images changes exactly one thing.

# %% [markdown]
# ## Method
#
# We look at the runs of Table 1 in two more ways. Each gives a matrix of units against factors, and DCI's formula turns
# that into a score from 0 (every unit has to do with everything) to 1 (each with one factor).
#
# - What a unit **holds**: how well each factor can be read from all D numbers of that unit. This gives the
#   [whole-unit score](glossary.ipynb#whole-unit-score).
# - What a unit **steers**: take two images that differ in one factor, and decode the first with this unit taken from
#   the second. How much of the difference appears? This gives the [swap score](glossary.ipynb#swap-score).
#
# The two can differ. A unit may carry a faint trace of every factor, which the decoder ignores. More numbers leave room
# for more such traces, trained or not, so we compare the whole-unit score only between codes of equal D.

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

design = vecstudy.Design.from_namespace(globals())
compared = [*families, *models]
by_dataset = load_experiment("main_comparison", "table1", globals())
both_widths = {"vector_size": [1, vector_size], "fresh": 10}
equal_width = design.grid(family=compared, **both_widths) + design.grid(
    family="ae", variant=["untrained", "pixel-pca"], **both_widths
)
against_plain = design.grid(family=[*families, *models, "ae"], vector_size=vector_size)

# %% [markdown]
# ## Effects

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.metrics.protocol import LABELS
from vecstudy.store.dataframe import filter_runs

runs_by_dataset = [runs for grid in by_dataset if len(runs := vecstudy.runs(grid))]
results = pd.concat(runs_by_dataset, ignore_index=True)
equal_width_runs, ae_comparison_runs = (
    vecstudy.runs(equal_width),
    vecstudy.runs(against_plain),
)

effects = estimate_effects(results, "vector_size", 1, ["dci", "swap"])
unit_dci_effects = estimate_effects(
    equal_width_runs, "model", "PCA of pixels", ["unit_dci"], by=["vector_size"]
)
ae_effects = estimate_effects(
    ae_comparison_runs, "method", "vec-AE", ["dci", "unit_dci", "swap"], by=[]
)

# %% tags=["claims"]
dci_effects = filter_runs(effects, score="dci", dataset=results.dataset[0])
tcvae_effect, factorvae_effect, vct_effect = (
    filter_runs(dci_effects, model=name) for name in ("β-TCVAE", "FactorVAE", "VCT")
)
vae_swap_effects = filter_runs(effects, score="swap", model=["β-TCVAE", "FactorVAE"])
dci_cost_finding = Finding(
    "Vectors cost two families their disentanglement; VCT keeps it",
    f"""β-TCVAE's DCI falls **{formatting.format_change(tcvae_effect)}**, and FactorVAE's
    {formatting.format_change(factorvae_effect)}. VCT's goes {formatting.format_change(vct_effect)}, so
    by the paper's scores, vector VCT has both abilities.""",
    [
        tcvae_effect.high < 0,
        factorvae_effect.high < 0,
        vct_effect.low > -0.05,
        vct_effect["mean"] > 0.6,
        vae_swap_effects.high < 0,
    ],
    pd.concat([tcvae_effect, factorvae_effect, vct_effect]),
)

vector_unit_dci = filter_runs(unit_dci_effects, vector_size=vector_size)
vct_unit_dci, vae_unit_dci = (
    filter_runs(vector_unit_dci, model="VCT"),
    filter_runs(vector_unit_dci, model=["β-TCVAE", "FactorVAE"]),
)
unit_dci_finding = Finding(
    "Every vector unit holds traces of other factors",
    f"""No vector model's whole-unit score exceeds
    {formatting.format_number(vector_unit_dci["mean"].max())}. VCT's is above that of PCA at the same
    width, by {formatting.format_effect(vct_unit_dci)}, and the two VAEs' are below it.""",
    [
        vector_unit_dci["mean"] < 0.4,
        vct_unit_dci.low > 0,
        len(vae_unit_dci) == 2,
        vae_unit_dci.high < 0,
    ],
    vector_unit_dci,
)

tcvae_dci, tcvae_swap = (
    filter_runs(ae_effects, method="vec-β-TCVAE", score=score)
    for score in ("dci", "swap")
)
ae_finding = Finding(
    "vec-β-TCVAE is about as entangled as a plain autoencoder",
    f"""Their DCI differs by {formatting.format_effect(tcvae_dci)}, and their swap score
    by {formatting.format_effect(tcvae_swap)}.""",
    [rows[["low", "high"]].abs() < 0.1 for rows in (tcvae_dci, tcvae_swap)],
    tcvae_dci,
)

# %% tags=["opening"]
from vecbook import page, plots, tables
from vecstudy.plotting import create_panels, draw_matrix


def show_scores(runs):
    page.show_figure(
        f"scores-{runs.dataset.iloc[0]}",
        plots.plot_scores_by_row(runs, ["dci", "swap"]),
        "**Disentanglement.** Means with 95% intervals; small dots are runs. "
        "Circles are scalar models, diamonds vector ones.",
        "DCI and the swap score of each method.",
        runs,
    )


plots.apply_theme()
page.show_html(dci_cost_finding)
show_scores(runs_by_dataset[0])

# %%
page.show_effects("effects-table", effects, tables.PAIRED_CAPTION, results)
rows = tables.summarize_scores(
    results, ["dataset", "method"], ["dci", "swap", "first_share"]
)
page.show_table(
    "means",
    rows,
    f"Mean ± standard deviation. {tables.DAGGER_NOTE}",
    results,
    fold_title="The scores themselves",
)
for runs in runs_by_dataset[1:]:
    page.show_heading(formatting.describe_datasets(runs))
    show_scores(runs)

# %% [markdown]
# ## Do other scores agree?
#
# [InfoMEC](glossary.ipynb#infomec) {cite:p}`hsu2023` asks three questions in terms of information, each answered from 0
# to 1. Is each unit about one factor (InfoM, *modularity*)? Can a linear classifier name the factors (InfoE,
# *explicitness*)? Is each factor in one unit (InfoC, *compactness*)? We compute it after the fact, from each run's
# stored sample of 5,000 test codes. The sample has only each unit's first principal component, rounded to 256 levels.
# So InfoE understates what a whole vector code gives a readout.

# %% tags=["shown"]
import numpy as np

from vecstudy.code_scores import add_scores, load_code_sample
from vecstudy.metrics.infomec import compute_info_m

INFOMEC = ["info_m", "info_e", "info_c"]
infomec_runs = add_scores(results, INFOMEC, warn=False).query("has_codes")
infomec_effects = estimate_effects(infomec_runs, "vector_size", 1, INFOMEC)

# %%
first_infomec_effects = filter_runs(infomec_effects, dataset=results.dataset[0])
vae_infomec = filter_runs(first_infomec_effects, model=["β-TCVAE", "FactorVAE"])
vct_infomec = filter_runs(first_infomec_effects, model="VCT")
page.show_html(
    Finding(
        "By InfoMEC too, vectors cost the two VAEs",
        f"""They lower all three scores in β-TCVAE and FactorVAE, by
        {formatting.format_range(-vae_infomec.difference)}. In VCT no score clearly changes.""",
        [
            len(vae_infomec) == 6,
            vae_infomec.high < 0,
            vct_infomec.low * vct_infomec.high < 0,
        ],
        pd.concat([vae_infomec, vct_infomec]),
    )
)
for dataset_name, runs in infomec_runs.groupby("dataset", sort=False):
    page.show_table(
        f"infomec-{dataset_name}",
        tables.summarize_scores(runs, scores=[*INFOMEC, "dci"]),
        f"**InfoMEC of Table 1's methods.** Mean ± standard deviation. {tables.DAGGER_NOTE}",
        runs,
    )
if len(infomec_runs):
    sample = load_code_sample(infomec_runs.record.iloc[0])
    test_codes, test_factors = sample.get_rounded_test_rows()
    noise_codes = np.random.default_rng(0).normal(size=(5, *test_codes.shape))
    noise_score = np.mean(
        [compute_info_m(z, test_factors.astype(int)) for z in noise_codes]
    )
    page.show_html(
        Finding(
            "Read InfoM with care",
            f"""It is a ratio, so a unit that tells almost nothing can look modular by
            chance. Five codes of pure noise average {formatting.format_number(noise_score)}, not 0.""",
            [noise_score > 0.1],
        )
    )
page.show_effects(
    "infomec-effects", infomec_effects, tables.PAIRED_CAPTION, infomec_runs
)
if missing_count := (results.status == "done").sum() - len(infomec_runs):
    page.show_paragraph(
        f"The other {missing_count} runs of Table 1 have neither codes nor weights stored, so they have no InfoMEC."
    )

# %% [markdown]
# ## What units hold, at equal width
#
# Each model stands beside two [baselines](glossary.ipynb#baseline) of its own D. They have 10 units, where SAE has 12.

# %%
runs_by_size = dict(list(equal_width_runs.groupby("vector_size")))
figure, axes = create_panels([f"D = {size}" for size in runs_by_size], height=2.5)
for ax, runs in zip(axes, runs_by_size.values(), strict=True):
    plots.draw_dots(ax, runs, "unit_dci", by="model")
    ax.set_xlabel(LABELS["unit_dci"])
page.show_html(unit_dci_finding)
page.show_figure(
    "equal-width",
    figure,
    "Means with 95% intervals; small dots are runs.",
    "The whole-unit score of each model and of two baselines, in a panel for each width.",
    equal_width_runs,
)
page.show_effects(
    "holding-effects",
    unit_dci_effects,
    "Each code less PCA of the same D.",
    equal_width_runs,
)

# %% [markdown]
# ## The matrices behind the scores
#
# A disentangled unit has one dark square in its column.

# %%
first_runs = (
    runs_by_dataset[0]
    .dropna(subset=["unit_dci", "swap"])
    .groupby("method", sort=False)
    .head(1)
)
if len(first_runs):
    titles = [
        f"{method} {verb}"
        for method in first_runs.method
        for verb in ("holds", "steers")
    ]
    matrix_entries = [
        (record, key)
        for record in first_runs.record
        for key in ("unit_matrix", "swap_matrix")
    ]
    matrix_figure, axes = create_panels(titles, columns=2, height=1.65, sharey=True)
    for ax, (record, key) in zip(axes, matrix_entries, strict=True):
        image = draw_matrix(ax, record[key], record["factor_names"])
        ax.set_xlabel("unit" if ax in axes[-2:] else "")
    matrix_figure.colorbar(image, ax=axes, shrink=0.25)
    matrix_frames = {
        title: pd.DataFrame(record[key], columns=record["factor_names"])
        for title, (record, key) in zip(titles, matrix_entries, strict=True)
    }
    page.show_figure(
        "matrices",
        matrix_figure,
        "What each unit holds (left) and steers (right), in each method's first run.",
        "Heat maps of factors against units, two for each method.",
        first_runs,
        data=pd.concat(matrix_frames, names=["matrix", "unit"]).reset_index(
            allow_duplicates=True
        ),
    )

# %% [markdown]
# ## Against a model with no reason to disentangle
#
# How low is low? A plain autoencoder of the same width, cut into arbitrary units, shows what each score gives when
# nothing has been separated.

# %%
page.show_html(ae_finding)
page.show_effects(
    "against-plain",
    ae_effects,
    "Each vector model less a plain autoencoder of its width.",
    ae_comparison_runs,
)
