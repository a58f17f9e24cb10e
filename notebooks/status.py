# %% [markdown]
# # Status
#
# What stands behind this edition of the book. Everything here is read from the runs' own records.

# %% tags=["parameters"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has a figure's runs
dataset: str = None  # dataset name, or file or directory path
runs: int = None  # runs per configuration
changes: dict = {}  # any of the chapters' other parameters

# %%
import platform
from importlib.metadata import version

import pandas as pd

from vecbook import formatting, page
from vecstudy import Study, parameters
from vecstudy.store import dataframe
from vecstudy.store.run_store import is_shipped

parameters.check_injected(globals())
results = Study(profile, dataset=dataset, runs=runs, **changes).load_book_runs()
for _, group in results.groupby("profile", sort=False):
    hours = group[["train_seconds", "score_seconds"]].sum() / 3600
    page.show_paragraph(
        f"This edition draws on {len(group)} runs on {formatting.describe_runs(group)}.",
        f"Training took **{hours.train_seconds:.1f} hours** and scoring {hours.score_seconds:.1f}.",
    )
planned_specs = Study("desktop").list_specs()
page.show_paragraph(
    f"The whole desktop study has {len(planned_specs)} runs, "
    f"of which {sum(map(is_shipped, planned_specs))} are shipped."
)

# %% [markdown]
# The hours are by the clock, summed over runs on one CPU core or one GPU each, which other work may have shared. They
# leave out rendering, encoding and the VQ-VAEs that VCT runs share.
#
# ## Hardware and versions

# %%
environments = pd.DataFrame(
    {"hardware": run.hardware, "precision": run.precision}
    | run.record["environment"]["versions"]
    for run in results.itertuples()
)
commits = pd.Series(record["environment"]["commit"] or "–" for record in results.record)
commits_by_environment = commits.groupby([environments[name] for name in environments])
rows = commits_by_environment.agg(
    commits=lambda group_commits: ", ".join(group_commits.unique()), runs=len
)
rows = rows.reset_index().astype(str).T.reset_index()
rows.columns = ["", *(f"set-up {number}" for number in rows.columns[1:] + 1)]
page.show_table("machines", rows, "What trained and scored the runs.")
packages = [
    "vecstudy",
    "torch",
    "numpy",
    "pandas",
    "scikit-learn",
    "jupyter-book",
    "papermill",
]
build_versions = pd.DataFrame(
    [{"python": platform.python_version()} | {name: version(name) for name in packages}]
)
page.show_table("builder", build_versions, "What built these pages.")

# %% [markdown]
# ## Runs of each configuration

# %%
SETTING_LABELS = {
    "warmup_steps": "warm-up",
    "discriminator_width": "discriminator width",
    "discriminator_depth": "depth",
}
for (profile_name, dataset_name), group in results.groupby(
    ["profile", "dataset"], sort=False
):
    rows = dataframe.summarize_configurations(group).drop(
        columns=["profile", "dataset", "dci", "mig", "r2", "acc"]
    )
    # Merge these columns into `variant`, so that the table fits the page width.
    for column, label in SETTING_LABELS.items():
        if column in rows:
            values = rows.pop(column).fillna(0)
            rows["variant"] += values.map(
                lambda value, label=label: f", {label} {value:g}" * bool(value)
            )
    rows = rows.drop(columns="scoring", errors="ignore")
    page.show_heading(f"On {formatting.describe_runs(group)}")
    page.show_table(
        formatting.make_slug(f"{profile_name} {dataset_name}"),
        rows.rename(columns={"vector_size": "D", "failed": "diverged"}),
        "A row for each configuration.",
        group,
    )
