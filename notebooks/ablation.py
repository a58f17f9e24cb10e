# %% [markdown]
# # Ask your own question
#
# This page varies any one setting, for the families that you choose, and compares each value with the first. As
# published it varies the vector size, which needs no training. To ask whether more units help instead:
#
# ```text
# vecstudy run ablation -p vary=units -p 'values=[5,10,20]' -p families=beta-tcvae
# ```
#
# You can vary `vector_size`, `units`, `gamma`, `width`, `image_size`, `batch_size`, `steps`, `learning_rate`,
# `warmup_steps`, `train_fraction`, `labels`, `split`, `dataset`, `variant`, FactorVAE's `discriminator_width` and
# `discriminator_depth`, or a setting that your own model declares. Runs that are missing are trained first. In the
# `laptop` profile each takes about a minute on one core.
#
# `scores` also takes `sap`, `info_m`, `info_e`, `info_c`, or a function of your own as `FILE.py:function`. Those are
# computed from each run's stored codes. In `desktop` the page then uses the
# [fresh splits](protocol.ipynb#the-amended-rule), whose Table 1 runs come with their codes.
#
# ## The runs

# %% tags=["parameters", "shown"]
vary: str = "vector_size"
values: list = [1, 2, 32, 64]
families: list[str] = ["factorvae", "vct"]
scores: list[str] = ["dci", "r2", "acc"]
vector_size: int = 32  # like every parameter, overridden if `vary` names it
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

# %% tags=["design"]
import vecstudy
from vecstudy.metrics.score_functions import needs_codes

design = vecstudy.Design.from_namespace(globals())
design.validate_ablation(vary, [*families, *models], scores)
split_options = (
    {"more": {"desktop": 0}, "fresh": 5} if any(map(needs_codes, scores)) else {}
)
ablation = design.grid(
    **{"family": [*families, *models], "vector_size": vector_size, vary: values},
    **split_options,
)

# %% [markdown]
# ## The answer

# %% tags=["shown"]
from vecbook.effects import estimate_effects
from vecstudy.code_scores import add_scores, describe_missing_codes
from vecstudy.metrics.protocol import LABELS

results = add_scores(vecstudy.runs(ablation), scores, warn=False)
value_by_key = {
    spec.key: options[vary] for options, spec in ablation.list_labeled_specs()
}
results["value"] = results.key.map(value_by_key)
effects = estimate_effects(
    results, "value", values[0], scores, across_datasets=vary == "dataset"
)

# %%
import pandas as pd

from vecbook import formatting, page, plots, tables

plots.apply_theme()
absent_values = [value for value in values if value not in list(results.value)]
page.show_paragraph(
    describe_missing_codes(results),
    f"No run is shipped yet with {vary} at {formatting.join_with_and(absent_values)}."
    * bool(absent_values),
)
results["name"] = results.model + f", {vary} " + results.value.astype(str)
if pd.api.types.is_numeric_dtype(results.value):
    figure = plots.plot_scores_against(
        results, "value", vary, scores, log_scale=max(values) > 10 * min(values)
    )
    caption = "Means, with bands from the lowest run to the highest."
else:
    figure, caption = (
        plots.plot_scores_by_row(results, scores, "name"),
        "Means with 95% intervals; small dots are runs.",
    )
page.show_figure(
    "figure",
    figure,
    caption,
    f"{formatting.join_with_and(LABELS.get(score, score) for score in scores)} for each value of {vary}.",
    results,
)
caption = f"The change in each score from {vary} at {values[0]}, paired by split."
page.show_effects("differences", effects, caption, results)
rows = tables.summarize_scores(results, ["model", "value"], scores).rename(
    columns={"value": vary}
)
page.show_table(
    "means", rows, f"Mean ± standard deviation. {tables.DAGGER_NOTE}", results
)

# %% [markdown]
# The more comparisons you make, the likelier that one looks clear by luck. Decide which one matters before you look,
# and raise `runs` to narrow the intervals.
#
# ## Did training go well?

# %%
trained_runs = results[results.steps > 0]
for model, group in trained_runs.groupby("model", sort=False):
    test_errors = group.groupby("value", sort=False).test_error.mean().dropna()
    page.show_figure(
        f"losses-{model}",
        vecstudy.loss_curves(group),
        f"Each term of the loss of {model}, with a line for each run.",
        f"The losses of {model} over training.",
        group,
        summary=f"{model} reconstructs best with {vary} at {test_errors.idxmin()}, "
        f"where a pixel's error is {test_errors.min():.3f}."
        if len(test_errors)
        else "Every run diverged.",
    )
