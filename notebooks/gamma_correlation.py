# %% [markdown]
# # Do the two abilities go together?
#
# Earlier work found that better disentanglement ([DCI](glossary.ipynb#dci)) does not bring better generalisation. The
# paper's Figures 3 and 4 say that for vector models it does, at least for classification
# ([ACC](glossary.ipynb#acc)).

# %% [markdown]
# ## Method
#
# There are two ways to get models that differ in disentanglement and in little else. One is to train again, from
# other random weights and on another random split. The other is to turn γ, the weight of the penalty on
# [total correlation](glossary.ipynb#total-correlation). We do both, and see whether the readouts follow.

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
families: list[str] = ["beta-tcvae", "factorvae", "vct"]
vector_size: int = 32  # D of the vector models
gammas: list[float] = [5.0, 10.0, 20.0]
low_gammas: list[float] = [1.0]  # a control, outside the paper's main range
low_gamma_families: list[str] = ["beta-tcvae"]

# %% tags=["design"]
import vecstudy

design = vecstudy.Design.from_namespace(globals())
penalised = design.filter_families("gamma", [*families, *models])
gamma_sweep = design.grid(
    family=penalised, vector_size=vector_size, gamma=gammas, fresh=5, defer_fresh=True
)
correlation = design.grid(
    family=[*families, *models], vector_size=vector_size, more={"desktop": 15}
)
low_gamma = design.grid(
    family=low_gamma_families, vector_size=vector_size, gamma=low_gammas, priority=3
)
weak_penalty = low_gamma + design.grid(
    family=low_gamma_families, vector_size=vector_size
)

# %% [markdown]
# ## Effects

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting, tables
from vecbook.effects import (
    compare_spreads,
    compute_setting_effects,
    estimate_correlation,
    estimate_effects,
)
from vecbook.findings import Finding
from vecstudy.metrics.protocol import LABELS
from vecstudy.store.dataframe import filter_runs

gamma_runs, repeated_runs, low_gamma_runs = map(
    vecstudy.runs, (gamma_sweep, correlation, weak_penalty)
)
min_gamma, max_gamma = min(gammas), max(gammas)

effects = estimate_effects(
    gamma_runs, "gamma", min_gamma, ["dci", "r2", "acc"], by=["method"]
)
low_gamma_effects = estimate_effects(
    low_gamma_runs, "gamma", gamma, ["dci", "r2", "acc"], by=["method"]
)
correlations = pd.DataFrame(
    {
        "method": method,
        "readout": readout,
        "score": score,
        "effect": estimate_correlation(runs, score, readout),
    }
    for method, runs in repeated_runs.groupby("method", sort=False)
    for readout in ("acc", "r2")
    for score in tables.PAPER_SCORES[:4]
)

# %% tags=["claims"]
acc_correlations = filter_runs(correlations, readout="acc", score="dci")
vct_r, tcvae_r, factorvae_r = (
    filter_runs(acc_correlations, method=f"vec-{name}")
    for name in ("VCT", "β-TCVAE", "FactorVAE")
)
correlation_finding = Finding(
    "We cannot tell whether better disentangled runs generalise better",
    f"""Over repeated runs, the correlation of DCI with ACC is
    {formatting.format_effect(tcvae_r)} for vec-β-TCVAE,
    {formatting.format_effect(factorvae_r)} for vec-FactorVAE and
    {formatting.format_effect(vct_r)} for vec-VCT. Only the last interval excludes zero,
    and all are wide.""",
    [
        [effect.low > 0 for effect in vct_r.effect],
        *(
            [effect.low < 0 < effect.high for effect in rows.effect]
            for rows in (tcvae_r, factorvae_r)
        ),
    ],
    repeated_runs,
)

max_gamma_effects = filter_runs(effects, gamma=max_gamma)
factorvae_dci, factorvae_r2 = (
    filter_runs(max_gamma_effects, method="vec-FactorVAE", score=score)
    for score in ("dci", "r2")
)
tcvae_dci = filter_runs(max_gamma_effects, method="vec-β-TCVAE", score="dci")
penalty_finding = Finding(
    "A stronger penalty does not clean up vector units",
    f"""From γ = {min_gamma:g} to {max_gamma:g}, vec-β-TCVAE's DCI changes by
    {formatting.format_effect(tcvae_dci)}. In vec-FactorVAE, both DCI
    ({formatting.format_effect(factorvae_dci)}) and R² ({formatting.format_effect(factorvae_r2)}) fall.""",
    [
        tcvae_dci.low < 0,
        tcvae_dci.high < 0.15,
        factorvae_dci.high < 0,
        factorvae_r2.high < 0,
    ],
    max_gamma_effects,
)

# %% tags=["opening"]
from vecbook import page, plots
from vecstudy.plotting import create_panels

plots.apply_theme()
runs_by_method = dict(list(repeated_runs.groupby("method", sort=False)))
figure, axes = create_panels(
    [*runs_by_method, *[""] * len(runs_by_method)],
    columns=len(runs_by_method),
    height=2.1,
)
panel_inputs = [
    (score, runs) for score in ("acc", "r2") for runs in runs_by_method.values()
]
for ax, (score, runs) in zip(axes, panel_inputs, strict=True):
    plots.draw_scatter(ax, runs, "dci", score)
    ax.locator_params(nbins=3)
page.show_html(correlation_finding)
page.show_figure(
    "figure-4",
    figure,
    "**Figure 4.** Each mark is one run. Note the narrow range of the axes.",
    "ACC and R² against DCI over repeated runs of each vector method.",
    repeated_runs,
    has_verdicts=True,
)

# %%
rows = correlations.replace({"readout": LABELS, "score": LABELS})
rows = rows.pivot_table(
    "effect", ["method", "readout"], "score", lambda cell: str(cell.iloc[0]), sort=False
)
caption = "Pearson's r between each disentanglement score and each readout, with its 95% interval."
page.show_table(
    "correlations", rows.rename_axis(columns=None).reset_index(), caption, repeated_runs
)

# %% [markdown]
# ## Turning γ
#
# The paper keeps weaker penalties for its appendix, so they enter no verdict. At γ = 1, β-TCVAE is a plain VAE.

# %%
page.show_html(penalty_finding)
if len(gamma_runs):
    page.show_figure(
        "figure-3",
        plots.plot_scores_against(gamma_runs, "gamma", "γ", tables.PAPER_SCORES),
        f"**Figure 3.** Vector models, D = {vector_size}. Means, with bands from the lowest run to the highest.",
        "Six scores against the penalty's weight, for each vector VAE.",
        gamma_runs,
        has_verdicts=True,
    )
    caption = f"Mean ± standard deviation. {tables.DAGGER_NOTE}"
    page.show_table(
        "by-gamma",
        tables.summarize_scores(gamma_runs, ["method", "gamma"]),
        caption,
        gamma_runs,
        fold_title="Figure 3 as a table",
    )
page.show_effects(
    "effects-table",
    effects,
    f"Each γ less γ = {min_gamma:g}, paired by split.",
    gamma_runs,
)
page.show_effects(
    "low-gamma",
    low_gamma_effects,
    f"A weak penalty less γ = {gamma:g}, paired by split.",
    low_gamma_runs,
)

# %% [markdown]
# ## Verdicts

# %% tags=["claims"]
from vecbook.claims import Claims

vae_runs = filter_runs(gamma_runs, family=["beta-tcvae", "factorvae"])
tcvae_runs, factorvae_runs = (
    filter_runs(gamma_runs, family="beta-tcvae"),
    filter_runs(gamma_runs, family="factorvae"),
)


def estimate_dci_correlations(score, results):
    groups = results.groupby("method", sort=False)
    return {
        f"{method}, r": estimate_correlation(group, "dci", score)
        for method, group in groups
    }


spread_effects = {
    f"relative change of the spread in {LABELS[score]}": compare_spreads(
        filter_runs(tcvae_runs, gamma=max_gamma),
        filter_runs(tcvae_runs, gamma=min_gamma),
        score,
    )
    for score in ("dci", "r2", "acc")
    if min_gamma < max_gamma and len(tcvae_runs)
}
if len(gamma_runs):
    gamma_claims = Claims("figure-3", gamma_runs)
    gamma_claims.add_claim(
        "As γ grows, vec-FactorVAE's disentanglement falls.",
        "fall",
        compute_setting_effects(factorvae_runs, "gamma", min_gamma, max_gamma, ["dci"]),
    )
    gamma_claims.add_claim(
        "As γ grows, vec-β-TCVAE's disentanglement rises.",
        "rise",
        compute_setting_effects(tcvae_runs, "gamma", min_gamma, max_gamma, ["dci"]),
    )
    gamma_claims.add_claim(
        "As γ grows, R² barely changes.",
        "no change",
        compute_setting_effects(vae_runs, "gamma", min_gamma, max_gamma, ["r2"]),
    )
    gamma_claims.add_claim(
        "Across γ, ACC moves with disentanglement.",
        "rise",
        estimate_dci_correlations("acc", vae_runs) if min_gamma < max_gamma else {},
    )
    gamma_claims.add_claim(
        "As γ grows, vec-β-TCVAE's spread over runs shrinks.", "fall", spread_effects
    )

paper_runs = filter_runs(repeated_runs, family=["beta-tcvae", "factorvae", "vct"])
correlation_claims = Claims("figure-4", repeated_runs)
correlation_claims.add_claim(
    "Across runs, ACC correlates positively with disentanglement.",
    "rise",
    estimate_dci_correlations("acc", paper_runs),
)
correlation_claims.add_claim(
    "Across runs, R²'s correlation with disentanglement is zero or negative.",
    "no rise",
    estimate_dci_correlations("r2", paper_runs),
)

# %%
from vecbook.verdict_table import show_verdicts

show_verdicts(
    [gamma_claims, correlation_claims] if len(gamma_runs) else [correlation_claims]
)
