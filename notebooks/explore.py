# %% [markdown]
# # Explore the runs
#
# ## Disentanglement against generalisation
#
# If the two abilities went together, the marks would rise to the right. Try other scores, and take families away to
# see whether a trend holds within one family or only between them.

# %% tags=["parameters"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has a figure's runs
dataset: str = None  # dataset name, or file or directory path
runs: int = None  # runs per configuration
changes: dict = {}  # any of the chapters' other parameters

# %%
from vecbook import formatting, image_grids, interactive, plots
from vecstudy import Study, parameters
from vecstudy.store.dataframe import records_to_frame

parameters.check_injected(globals())
plots.apply_theme()
results = Study(profile, dataset=dataset, runs=runs, **changes).load_book_runs()
run_groups = [group for _, group in results.groupby(["dataset", "profile"], sort=False)]
count_phrases = [
    f"{len(group)} on {formatting.describe_runs(group)}" for group in run_groups
]
interactive.show_all_runs(
    run_groups,
    summary=f"The book draws on {len(results)} runs: {formatting.join_with_and(count_phrases)}.",
)

# %% [markdown]
# ## Swap a concept
#
# Scores are summaries. The direct test of a unit is to take it from one image, put it in the code of another, and
# decode. If the unit stands for one concept, one thing changes. Each unit is named after the factor that it
# [steers](inside_units.ipynb) most. These are the trained models that come with the book, whatever the parameters
# above.

# %%
run_pairs = image_grids.load_shipped_pairs(["vct", "beta-tcvae", "factorvae", "sae"])
swap_scores = (
    records_to_frame(run.record for pair in run_pairs for run in pair)
    .set_index("method")
    .swap
)
interactive.show_concept_swap(
    run_pairs,
    summary=f"By the swap score, **{swap_scores.idxmax()}** swaps most cleanly ({swap_scores.max():.2f}) "
    f"and {swap_scores.idxmin()} least ({swap_scores.min():.2f}).",
)
