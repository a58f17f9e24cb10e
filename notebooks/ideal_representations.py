# %% [markdown]
# # Is it just more numbers?
#
# A [readout](glossary.ipynb#readout) that gets 320 inputs has more to work with than one that gets 10. Could width
# alone explain a vector model's advantage? The paper's Table 2 says no, because widening a scalar code by a linear map
# gains nothing. We repeat that, and then widen it with curves, called [splines](glossary.ipynb#spline-readout).

# %% [markdown]
# ## Method
#
# In Table 2(a) there is no model. The code is the true factors, scaled to 0..1, and the vector version multiplies each
# by a fixed random vector. Two corruptions follow. *Shifted* codes pass through different maps $y = \alpha x + \beta$
# on the training and test sides, which should spoil generalisation. *Mixed* codes are multiplied by a random
# invertible matrix, which should spoil disentanglement.
#
# In Table 2(b) the scalars that a VAE learned are widened, by repeating each or by multiplying it with a random vector.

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
families: list[str] = ["beta-tcvae", "factorvae"]
vector_size: int = 32  # D of the vector models
spline_families: list[str] = ["beta-tcvae", "factorvae", "sae", "vct"]

# %% tags=["design"]
import vecstudy

design = vecstudy.Design.from_namespace(globals())
ideal = design.grid(
    family="ideal", variant=["exact", "shifted", "mixed"], vector_size=[1, vector_size]
)
ideal += design.grid(family=[*families, *models], vector_size=1)
splines = design.grid(
    family=[*spline_families, *models],
    vector_size=[1, vector_size],
    more={"desktop": 0},  # most runs on the first splits store no weights or codes
    fresh=10,
)

# %% [markdown]
# ## The vector, or the straight line?
#
# The paper widens scalar codes by linear maps, and finds no gain. But those give a linear readout nothing new to
# express. A scalar can hold a factor perfectly and still lay it out along a curve, where a straight line cannot follow.
# So we expand each unit, alone, in eight cubic splines: smooth bumps, placed at quantiles of the unit's values. Nothing
# is trained and no label is used. The same linear readouts then get eight numbers for each unit.

# %% tags=["claims"]
import pandas as pd

from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.metrics.protocol import LABELS
from vecstudy.store.dataframe import filter_runs
from vecstudy.store.migrations import select_one_scoring

paired_runs = select_one_scoring(vecstudy.runs(splines))
scalar_runs = filter_runs(paired_runs, vector_size=1).assign(code="scalar")
spline_runs = scalar_runs.assign(
    r2=scalar_runs.r2_spline,
    acc=scalar_runs.acc_spline,
    code="splines",
    variant="splines",
)
vector_runs = filter_runs(paired_runs, vector_size=vector_size).assign(code="vector")
readout_scores = pd.concat(
    [
        scalar_runs,
        spline_runs.assign(method=spline_runs.method + " + splines"),
        vector_runs,
    ]
)

spline_effects = estimate_effects(readout_scores, "code", "scalar", ["r2", "acc"])
remaining_effects = estimate_effects(
    filter_runs(readout_scores, code=["splines", "vector"]),
    "code",
    "splines",
    ["r2", "acc"],
)

# %% tags=["claims"]
spline_r2_effects = filter_runs(spline_effects, code="splines", score="r2")
vct_spline_effect, vct_vector_effect = (
    filter_runs(spline_effects, model="VCT", code=code, score="r2")
    for code in ("splines", "vector")
)
tcvae_spline_effect = filter_runs(spline_r2_effects, model="β-TCVAE")
spline_finding = Finding(
    "Fixed curves give scalar VCT most of its twin's gain",
    f"""Splines take its R² **{formatting.format_change(vct_spline_effect)}**, where its vector twin
    has {formatting.format_number(vct_vector_effect["mean"].mean())}. No training is involved. Scalar
    β-TCVAE gains less: it goes {formatting.format_change(tcvae_spline_effect)}.""",
    [
        spline_r2_effects.difference > 0,
        tcvae_spline_effect.difference.mean() < vct_spline_effect.difference.mean(),
        vct_spline_effect.difference.mean() > vct_vector_effect.difference.mean() / 2,
    ],
    spline_r2_effects,
)

# %% tags=["opening"]
from vecbook import page, plots, tables

plots.apply_theme()
page.show_html(spline_finding)
if len(readout_scores):
    scores_by_model = pd.concat(
        runs for _, runs in readout_scores.groupby("model", sort=False)
    )
    page.show_figure(
        "splines",
        plots.plot_scores_by_row(scores_by_model, ["r2", "acc"]),
        "**A nonlinear widening.** Means, with 95% intervals where there are several runs; small dots are runs. "
        "A family that is not shown has no run on a fresh split yet.",
        "R² and ACC of each scalar model, of its code in a spline basis, and of its vector twin.",
        paired_runs,
        data=scores_by_model[["method", "split_seed", "r2", "acc"]],
    )

# %%
page.show_effects(
    "spline-effects",
    spline_effects,
    "Each code less the scalar one, paired by split.",
    paired_runs,
)
page.show_effects(
    "remaining-effects",
    remaining_effects,
    "Each vector model less its scalar twin with splines.",
    paired_runs,
)

# %% [markdown]
# ## Table 2: linear widenings
#
# This is all that makes these codes.

# %%
import inspect

from IPython.display import Markdown

from vecbook.widening import make_expansion_matrices
from vecstudy.models.ideal import Ideal

Markdown(
    f"```python\n{inspect.getsource(Ideal)}\n\n{inspect.getsource(make_expansion_matrices)}```"
)

# %% tags=["claims"]
from vecbook.widening import score_widened_runs

results = vecstudy.runs(ideal)
ideal_runs = results[results.family == "ideal"]
learned_runs = select_one_scoring(results[results.family != "ideal"])
widening_scores = score_widened_runs(learned_runs, vector_size)
unwidened_scores = filter_runs(widening_scores, entry="as learned")
widened_scores = filter_runs(widening_scores, entry=["repeated", "embedded"])

ideal_effects = estimate_effects(
    ideal_runs, "vector_size", 1, ["dci", "r2", "acc"], by=["variant"]
)
widening_effects = estimate_effects(
    widening_scores, "entry", "as learned", ["dci", "r2", "acc"]
)

# %% tags=["claims"]
mixed_dci_effect = filter_runs(ideal_effects, variant="mixed", score="dci")
widening_finding = Finding(
    "A linear widening gains nothing, as the paper says",
    f"""It moves a learned code's DCI, R² and ACC by at most
    {widening_effects.difference.abs().max():.3f}. But once ideal codes are mixed,
    vectors raise their DCI by {formatting.format_effect(mixed_dci_effect)}, although every unit
    still holds every factor.""",
    [widening_effects.difference.abs() < 0.01, mixed_dci_effect.low > 0],
    widening_effects,
)

# %%
page.show_html(widening_finding)
page.show_table(
    "table-2a",
    tables.summarize_scores(
        ideal_runs.assign(code=ideal_runs.variant, D=ideal_runs.vector_size),
        ["code", "D"],
    ),
    "**Table 2(a).** Mean ± standard deviation over runs, each with its own random vectors and corruptions.",
    ideal_runs,
    has_verdicts=True,
)
page.show_effects(
    "ideal-effects", ideal_effects, "Each vector code less the scalar one.", ideal_runs
)

# %% [markdown]
# Two things can favour vectors here for reasons of arithmetic alone. The shift $\beta$ is added to every entry of a
# vector, in a direction that the readout mostly ignores. And after mixing, a vector unit's first component follows
# its strongest factor, while a scalar has to hold all of them.
#
# Widening also multiplies a unit's first component by about $\sqrt{D}$. That alone can lift a dead unit over the fixed
# cut-off in the FactorVAE score, so the folded table brings every code to one scale. Widening needs a run's codes or
# weights. Most shipped runs kept neither, only these scores at D = 32, so the table leaves them out at any other D.

# %%
rows = widening_scores.sort_values("method", kind="stable")
included_runs = learned_runs[learned_runs.key.isin(rows.key)]
if len(rows):
    rows = rows.assign(code=rows.method + ", " + rows.entry)
    page.show_table(
        "table-2b",
        tables.summarize_scores(rows, ["code"]),
        f"**Table 2(b).** Widened to D = {vector_size}. Mean ± standard deviation. {tables.DAGGER_NOTE}",
        included_runs,
        has_verdicts=True,
    )
    scores = ["factor_vae", "factor_vae_rescaled", "beta_vae", "beta_vae_rescaled"]
    page.show_table(
        "rescaled",
        tables.summarize_scores(rows, ["code"], scores),
        "Mean ± standard deviation.",
        included_runs,
        fold_title="Table 2(b), rescaled",
    )
else:
    page.show_paragraph(
        "**None of these runs kept its codes,** so there is no Table 2(b). Train them again with the option --retrain "
        "of vecstudy sweep."
    )

# %% [markdown]
# An encoder with 320 outputs offers 320 distinct nonlinear features of the image, trained or not. The
# [controls](controls.ipynb) test that kind of width.
#
# ## Verdicts

# %% tags=["claims"]
from vecbook.claims import Claims
from vecstudy.comparison import estimate_contrast, estimate_difference

SCORE_LABELS = {score: LABELS[score] for score in ("dci", "r2", "acc")}

exact_code_effects = {
    f"D = {size}, {label} − 1": estimate_contrast(
        [(1, filter_runs(ideal_runs, variant="exact", vector_size=size))],
        score,
        baseline=1,
    )
    for size in (1, vector_size)
    for score, label in SCORE_LABELS.items()
}
corrupted_code_effects = {
    f"{variant}, {label}": estimate_difference(
        *(
            filter_runs(ideal_runs, variant=variant, vector_size=size)
            for size in (vector_size, 1)
        ),
        score,
    )
    for variant in ("shifted", "mixed")
    for score, label in SCORE_LABELS.items()
}
table2a_claims = Claims("table-2a", ideal_runs)
table2a_claims.add_claim(
    "Ideal codes score perfectly, as scalars or as vectors.",
    "no change",
    exact_code_effects,
)
table2a_claims.add_claim(
    "Corrupted ideal codes do no better as vectors than as scalars.",
    "no rise",
    corrupted_code_effects,
)

widening_gains = {
    f"{method}, {widening}, {label}": estimate_difference(
        group, filter_runs(unwidened_scores, method=method), score
    )
    for (method, widening), group in filter_runs(
        widened_scores, family=["beta-tcvae", "factorvae"]
    ).groupby(["method", "entry"], sort=False)
    for score, label in SCORE_LABELS.items()
}
table2b_claims = Claims("table-2b", learned_runs)
table2b_claims.add_claim(
    "Repeating or randomly embedding learned scalars gives no real gain.",
    "no rise",
    widening_gains,
)

# %%
from vecbook.verdict_table import show_verdicts

show_verdicts([table2a_claims, table2b_claims])
