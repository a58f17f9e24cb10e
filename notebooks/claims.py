# %% [markdown]
# # The claims, one by one
#
# Here is every claim that the chapters test. Select one to see its least favourable estimate, and a link to its
# figure. A claim holds only if each of its comparisons does, by a [rule](protocol.ipynb#verdicts) that we amended after
# we had seen the first splits. A verdict speaks only of our data and model sizes, and
# [those differ from the paper's](departures.ipynb).

# %% tags=["parameters", "remove-cell"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has a figure's runs
dataset: str = None  # dataset name, or file or directory path
runs: int = None  # runs per configuration
changes: dict = {}  # any of the chapters' other parameters

# %% tags=["remove-input"]
from vecbook import page, summary, verdict_table
from vecstudy import parameters

parameters.check_injected(globals())
study = summary.collect_chapters(profile=profile, dataset=dataset, runs=runs, **changes)
claim_groups = summary.list_claims(study)
page.show_paragraph(summary.describe_progress(claim_groups))
verdict_table.show_verdicts(claim_groups)

# %% [markdown]
# ## What the verdicts mean
#
# - **holds**: the 95% interval lies on the side that the paper claims;
# - **no effect to speak of**: the paper claims a change, and the interval shows that any change is tiny;
# - **holds in part**: some parts hold, and the rest have no effect to speak of;
# - **does not hold**: the interval rules the claim out;
# - **inconclusive**: the interval allows both. The online table says how many splits would decide it, if any
#   feasible number would;
# - **not tested**: these runs cannot test it, for instance because they are too few for an interval.

# %% [markdown]
# ## Every comparison

# %%
page.show_table(
    "every-comparison",
    verdict_table.tabulate_parts(claim_groups),
    "Each part of each claim.",
    fold_title="Show them all",
)

# %% [markdown]
# ## Our own predictions
#
# We wrote [six predictions](protocol.ipynb#predictions) before any fresh split was trained. Each is judged on means
# over those splits, without an interval. One counts as *not tested* while a model that it names has no runs.

# %%
import math

import pandas as pd

from vecbook import formatting
from vecstudy.metrics.verdicts import FAILS, HOLDS, UNTESTED
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.store.dataframe import filter_runs, records_to_frame


def select_fresh_rows(rows):
    is_fresh = rows.split_seed >= FIRST_FRESH_SPLIT
    return filter_runs(rows[is_fresh], profile="desktop", dataset="shapes3d-replica")


def check_prediction(text, values, low, high, expected_count):
    """Return a table row. The prediction is that all `values` lie in `low`..`high`."""
    values = values.dropna()
    outcome = HOLDS if len(values) >= expected_count else UNTESTED
    return {
        "prediction": text,
        "observed": formatting.format_range(values),
        "cases": f"{len(values)} of {expected_count}",
        "outcome": outcome if values.between(low, high).all() else FAILS,
    }


def check_spline_predictions(rows):
    r2 = rows.pivot_table("r2", "family", "code").reindex(
        columns=["scalar", "splines", "vector"]
    )
    gains, gaps = r2.splines - r2.scalar, r2.vector - r2.splines
    return [
        check_prediction("1. Splines raise R² in every family", gains, 0, math.inf, 4),
        check_prediction(
            "2. VCT and FactorVAE then trail their twins by at most 0.10",
            gaps.reindex(["vct", "factorvae"]),
            -0.1,
            0.1,
            2,
        ),
        check_prediction(
            "3. β-TCVAE still trails by over 0.10",
            gaps.reindex(["beta-tcvae"]),
            0.1,
            math.inf,
            1,
        ),
    ]


def check_region_predictions(rows):
    def average_accuracy(**criteria):
        selected_rows = filter_runs(rows, **criteria)
        return selected_rows.groupby(["split", "factor", "method"]).acc.mean()

    hues = average_accuracy(split=study.composition.HUE_REGION)
    cubes = average_accuracy(split=study.composition.CUBE_REGION, factor="shape")
    vectors, pca = (
        average_accuracy(variant=variant, vector_size=32)
        for variant in ("standard", "pixel-pca")
    )
    leads = (vectors - pca.droplevel("method")).groupby(["split", "method"]).mean()
    return [
        check_prediction("4. Held-out hues: at least 0.75", hues, 0.75, 1, 10),
        check_prediction("5. Held-out cubes: at most 0.50", cubes, 0, 0.5, 5),
        check_prediction("6. Vectors lead PCA by at most 0.10", leads, -1, 0.1, 4),
    ]


spline_rows = select_fresh_rows(study.ideal_representations.readout_scores)
region_rows = select_fresh_rows(study.composition.region_scores)
if len(spline_rows) and len(region_rows):
    is_spline = region_rows.variant == "splines"
    spline_hues = filter_runs(
        region_rows[is_spline], split=study.composition.HUE_REGION
    )
    lowest_accuracy = spline_hues.groupby(["factor", "method"]).acc.mean().min()
    page.show_table(
        "predictions",
        pd.DataFrame(
            check_spline_predictions(spline_rows)
            + check_region_predictions(
                filter_runs(region_rows, variant=["standard", "pixel-pca"])
            )
        ),
        "Our predictions and their outcomes. A case is one model, on one factor or region where those differ. "
        "Predictions 4 to 6 name no readout, and we chose the linear one after seeing the runs. "
        "Through splines, the lowest accuracy on the hues is "
        f"{formatting.format_number(lowest_accuracy)}.",
        records_to_frame(
            pd.concat([spline_rows, region_rows]).drop_duplicates("key").record
        ),
    )
else:
    page.show_paragraph("These parameters use no run on a fresh split.")

# %% [markdown]
# ## Under the original rule
#
# These are the verdicts of release 0.2.0, on the first splits. Its rule had been fixed before those runs were scored,
# and its SAE had no warm-up. *Undertrained* meant that a model missed a factor, and then no verdict was given.

# %%
from vecstudy.store.run_store import SHIPPED_DIRECTORY

page.show_table(
    "original-verdicts",
    pd.read_csv(SHIPPED_DIRECTORY / "original-verdicts.csv"),
    "The original rule's verdicts. They do not change with this page's parameters.",
    fold_title="Show them",
)
