# %% [markdown]
# # Is the replica a fair stand-in?
#
# Our Shapes3D is a [replica](glossary.ipynb#replica). If the models leaned on some quirk of our
# renderer, what we find would say little about the published dataset. Do they?

# %% [markdown]
# ## Method
#
# We had 50 published images at their native quality, from the dataset's own notebook
# {cite:p}`burgess2018`. Their factors are model-labelled: each has the factors of the render that matches it best. We
# fit a linear [readout](glossary.ipynb#readout) on codes of the replica alone. Then we let it read the published
# images, and our renders of the same 50 scenes. If the replica is fair, it reads both equally well.
#
# The images do not come with this book, but the figures do. To measure again, give `images` an `.npz` file with the
# arrays `images` (uint8, 64 px) and `labels` (the six factors' indices).

# %% tags=["parameters"]
images: str = None  # path to an .npz of published images; None uses stored scores

# %% tags=["shown"]
import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from vecstudy.store.dataframe import records_to_frame
from vecstudy.training.data import load_split


def score_readouts(run, published_images, labels):
    """Yield each factor's R² or ACC on `published_images` and on the matching renders."""
    dataset, split = load_split(run.spec)
    labeled_rows = split.train[: run.spec.labels]
    train_codes, published_codes, replica_codes = (
        run.encode(x).reshape(len(x), -1)
        for x in (
            dataset.images(labeled_rows),
            published_images,
            dataset.images(dataset.find(labels)),
        )
    )
    [method] = records_to_frame([run.record]).method
    for k, factor in enumerate(dataset.factor_names):
        is_regressed = factor in dataset.regressed
        readout = (
            RidgeCV() if is_regressed else LogisticRegression(alpha=0.01, max_iter=500)
        )
        readout.fit(train_codes, dataset.factors[labeled_rows, k])
        yield {
            "method": method,
            "profile": run.spec.profile,
            "factor": factor,
            "score": "R²" if is_regressed else "ACC",
            "published": round(readout.score(published_codes, labels[:, k]), 4),
            "replica": round(readout.score(replica_codes, labels[:, k]), 4),
        }


# %% tags=["claims", "wording"]
import warnings

import pandas as pd

from vecbook import formatting, image_grids
from vecbook.findings import Finding
from vecstudy.metrics import intervals
from vecstudy.store.run_store import SHIPPED_DIRECTORY

if images:
    archive = np.load(images)
    run_pairs = image_grids.load_shipped_pairs(
        ["beta-tcvae", "factorvae", "sae", "vct"]
    )
    with warnings.catch_warnings(action="ignore"):  # solver convergence warnings
        readout_scores = pd.DataFrame(
            row
            for pair in run_pairs
            for run in pair
            for row in score_readouts(run, archive["images"], archive["labels"])
        )
else:
    readout_scores = pd.read_csv(SHIPPED_DIRECTORY / "replica.csv")

score_gaps = readout_scores.replica - readout_scores.published
max_gap_row = readout_scores.loc[score_gaps.idxmax()]
mean_gap = intervals.estimate_mean(score_gaps.groupby(readout_scores.method).mean())
replica_finding = Finding(
    "The models read published images as well as our renders",
    f"""Readouts fitted on the Shapes3D replica score
    **{readout_scores.published.mean():.2f} on published images and
    {readout_scores.replica.mean():.2f} on our renders** of the same scenes, whose factors
    are model-labelled. With each method as one sample, our renders lead by
    {mean_gap}. The largest lead is {score_gaps.max():.2f}, for {max_gap_row.method} and
    {formatting.format_factor(max_gap_row.factor)}.""",
    [max(abs(mean_gap.low), abs(mean_gap.high)) < 0.05],
)

# %% tags=["opening"]
from vecbook import page, plots
from vecstudy import parameters
from vecstudy.plotting import create_panels

parameters.check_injected(globals())
plots.apply_theme()
figure, axes = create_panels(
    ["R², of scale and orientation", "ACC, of hues and shape"], height=3.6
)
for ax, score in zip(axes, ("R²", "ACC"), strict=True):
    ax.axline((1, 1), slope=1, color="#999999", linewidth=1)
    for method, group in readout_scores[readout_scores.score == score].groupby(
        "method", sort=False
    ):
        family = method.removeprefix("vec-").lower().replace("β", "beta")
        is_vector = method.startswith("vec-")
        ax.plot(
            group.replica,
            group.published,
            linestyle="",
            **plots.get_marker_style(family, 1 + is_vector),
        )
        ax.plot(
            [],
            [],
            color=plots.get_color(family),
            linewidth=4,
            label=method.removeprefix("vec-"),
        )
    ax.set(xlabel="on our renders", ylabel="on the published images")
plots.add_legend(figure)
page.show_html(replica_finding)
page.show_figure(
    "published-against-replica",
    figure,
    f"A mark for each method and factor, from the first run of each method ({readout_scores.profile[0]} profile). "
    "On the line, both are read equally well.",
    "Scores on published images against scores on the replica's renders of the same scenes.",
    data=readout_scores,
)

# %% [markdown]
# ## What this does not show
#
# With 50 images, one mistake moves an accuracy by 0.02. The replica's geometry was fitted on these same images, so
# they are not an independent test of the renderer. And a model that *reads* both alike might still *learn* differently
# from the published dataset. That is why the study also takes Cars3D, whose images are the published ones.
#
# We have not made this test for the MPI3D replica. It lacks the photographs' noise and shadows, and is likely to be
# the less faithful of the two.
