# %% [markdown]
# # Does anything compose?
#
# To *compose* is to read a combination of familiar values that was never seen together. The paper's random split
# hardly asks for that, since every test image has near neighbours in training. So we hold out a whole *region*: a block
# of values of two factors. Then we ask how often a linear [readout](glossary.ipynb#readout) names those two.

# %% [markdown]
# ## Method
#
# Each value still occurs in training, in other combinations. In the first region, the hues of floor and wall occupy
# different pixels. In the second, shape and size share the object's pixels. Beside each score stands the same score on
# the random split, which shows what the readout can do when nothing is missing.
#
# - **Accuracy** is how often the linear readout names the factor's exact value. *Chance* is a blind guess among all of
#   that factor's values.
# - **R²** here measures the error against the factor's variance in the whole dataset. A region spans few values, so its
#   own variance would make small errors look large.
#
# Scalar codes are also read through [splines](glossary.ipynb#spline-readout), so that a curved code does not pass for a
# failure to compose. [PCA of the pixels](glossary.ipynb#baseline) has the vector models' width. Two
# [pretrained encoders](controls.ipynb#a-pretrained-encoder) never saw these scenes, so for them only the readout's
# labels lack the region. Their inputs are small: 56 and 64 px.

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
families: list[str] = ["beta-tcvae", "vct"]
vector_size: int = 32  # D of the vector models
encoders: list[str] = (
    None  # dinov2-small, resnet-18 or FILE.py:Class; None shows only shipped runs
)
regions: list[str] = None  # split rules; default is `split`, or two Shapes3D rules
splits: list[str] = ["range", "extrapolation"]  # also accepts element

# %% tags=["design"]
import vecstudy
from vecstudy.importers.loading import open_dataset

design = vecstudy.Design.from_namespace(globals())
source = open_dataset(design.datasets[0])
if regions is None and split not in (None, "random", "given"):
    regions = [split]
elif regions is None and source.scene == "shapes3d":
    regions = ["floor_hue >= 5 and wall_hue >= 5", 'shape == "cube" and scale >= 4']


def build_grid(split_names, **options):
    """Build the scalar, vector and PCA runs on `split_names` and the default split."""
    options["split"] = [None, *split_names] if split_names else []
    model_grid = design.grid(
        family=[*families, *models], vector_size=[1, vector_size], **options
    )
    return model_grid + design.grid(
        family="ae", variant="pixel-pca", vector_size=vector_size, **options
    )


new_regions = build_grid(regions, more={"desktop": 0}, fresh=5, priority=1)
new_regions += design.grid_encoders(
    encoders, split=[None, *regions] if regions else [], more={"desktop": 0}, fresh=3
)
published_regions = build_grid(design.filter_splits(splits), priority=3)

# %% [markdown]
# ## Effects
#
# The folded cell turns each record into a row for each readout and factor.

# %% tags=["claims", "folded"]
import functools

import numpy as np
import pandas as pd

from vecstudy.datasets.splits import (
    get_held_out_factors,
    make_split,
    resolve_split_name,
)

DEFAULT_SPLIT = resolve_split_name(source, None)
DIVERGED_SCORES = dict.fromkeys(
    ["acc_per_factor", "mse_per_factor"], [np.nan] * len(source.factor_names)
)
is_numeric = source.values.dtypes != "category"
dataset_variance = np.where(is_numeric, source.targets.var(0, dtype=float), np.nan)


@functools.cache
def get_test_variance(split, split_seed, train_fraction, row_count):
    test_rows = make_split(source, split, split_seed, train_fraction).test[:row_count]
    return source.targets[test_rows].var(0, dtype=float)


def get_squared_errors(record, readout):
    if "mse_per_factor" in readout:
        return np.array(readout["mse_per_factor"], float)
    # Before scoring version 3, records store only R², relative to the test rows' variance.
    spec = vecstudy.Spec(**record["spec"])
    variance = get_test_variance(
        spec.split, spec.split_seed, spec.train_fraction, spec.test_rows
    )
    return (1 - np.array(readout["r2_per_factor"], float)) * variance


def score_factors(runs):
    """Return one row per run, readout and factor."""
    rows = []
    for run in runs.to_dict("records"):
        record = run["record"]
        method = run["model"] if run["variant"] == "pixel-pca" else run["method"]
        readouts = [
            (record if run["status"] == "done" else DIVERGED_SCORES, {"method": method})
        ]
        # A table that pools two scoring versions has only the paper's readouts.
        if "spline" in record and "stored" not in record:
            overrides = {"method": f"{method} + splines", "variant": "splines"}
            readouts.append((record["spline"], overrides))
        for readout, overrides in readouts:
            r2 = 1 - get_squared_errors(record, readout) / dataset_variance
            accuracy = np.array(readout["acc_per_factor"], float)
            for factor_index, factor in enumerate(source.factor_names):
                rows.append(
                    run
                    | overrides
                    | {
                        "factor": factor,
                        "acc": accuracy[factor_index],
                        "r2": r2[factor_index],
                    }
                )
    return pd.DataFrame(rows, columns=[*runs.columns, "factor"])


def select_regions(grid):
    """Map each split to its held-out factors' scores: (on that split, on the default split)."""
    scores = score_factors(vecstudy.runs(grid))
    scores_by_split = {}
    for split_name, held_out in scores[scores.split != DEFAULT_SPLIT].groupby(
        "split", sort=False
    ):
        factors = get_held_out_factors(source, split_name)
        rows = scores[scores.factor.isin(factors) & scores.method.isin(held_out.method)]
        scores_by_split[split_name] = (
            rows[rows.split == split_name],
            rows[rows.split == DEFAULT_SPLIT],
        )
    return scores_by_split


new_scores = select_regions(new_regions)
published_scores = select_regions(published_regions)

# %% tags=["claims"]
from vecbook import formatting
from vecbook.effects import estimate_effects
from vecbook.findings import Finding
from vecstudy.store.dataframe import filter_runs

SCORE_COLUMN = "score in the region"  # accuracy, or R² where the held-out values never occur in training
regions_by_split = new_scores | published_scores
region_scores = pd.concat(
    [
        score_factors(vecstudy.runs([])),
        *(held_out for held_out, _ in regions_by_split.values()),
    ],
    ignore_index=True,
)
region_scores[SCORE_COLUMN] = region_scores.acc.where(
    region_scores.acc.notna(), region_scores.r2
).astype(float)

group_columns = ["split", "factor"]
vector_effects = estimate_effects(
    filter_runs(region_scores, variant="standard"),
    "vector_size",
    1,
    [SCORE_COLUMN],
    by=[*group_columns, "model"],
)
pca_effects = estimate_effects(
    region_scores[
        (region_scores.vector_size == vector_size)
        | (region_scores.variant == "encoder")
    ],
    "model",
    "PCA of pixels",
    [SCORE_COLUMN],
    by=group_columns,
)
mean_scores = (
    region_scores.groupby([*group_columns, "method"], sort=False)[SCORE_COLUMN]
    .mean()
    .rename("value")
    .reset_index()
)

# %% tags=["claims"]
HUE_REGION, CUBE_REGION = (
    "floor_hue >= 5 and wall_hue >= 5",
    "shape == 'cube' and scale >= 4",
)
encoder_names = filter_runs(region_scores, variant="encoder").method.unique()
is_encoder = mean_scores.method.isin(encoder_names)
hue_scores = filter_runs(mean_scores[~is_encoder], split=HUE_REGION).value
cube_scores = filter_runs(
    mean_scores[~is_encoder], split=CUBE_REGION, factor="shape"
).value
capsule_scores = filter_runs(mean_scores, split="range", factor="shape").value
cube_effects = filter_runs(vector_effects, split=CUBE_REGION, factor="shape")
pca_cube_scores = filter_runs(
    mean_scores, split=CUBE_REGION, factor="shape", method="PCA of pixels"
).value
composition_finding = Finding(
    "No model of ours reliably reads a known shape in a new combination",
    f"""The paper's test images closely resemble training images. With all large
    cubes held out, β-TCVAE and VCT name their shape with an accuracy of
    {formatting.format_range(cube_effects.baseline_mean)} as scalars, and
    **{formatting.format_range(cube_effects["mean"])}** as vectors. PCA has
    {formatting.format_range(pca_cube_scores)}, and guessing 0.25. New pairs of floor and wall
    colour are easier: {formatting.format_range(hue_scores)}.""",
    [cube_scores < 0.6, hue_scores > max(0.5, cube_scores.max())],
    filter_runs(
        region_scores[region_scores.variant != "encoder"],
        split=[HUE_REGION, CUBE_REGION],
    ),
)


def average_accuracy(family, split_name, factors):
    """Return the mean accuracy inside the region, and that on the default split."""
    subsets = regions_by_split.get(split_name, [region_scores[:0]] * 2)
    return [
        filter_runs(rows, family=family, factor=factors).acc.mean() for rows in subsets
    ]


def format_drop(accuracies):
    return "from {1} to {0}".format(*map(formatting.format_number, accuracies))


dino_shape = average_accuracy("dinov2-small", CUBE_REGION, "shape")
resnet_shape = average_accuracy("resnet-18", CUBE_REGION, "shape")
encoder_hues = average_accuracy(
    ["dinov2-small", "resnet-18"], HUE_REGION, ["floor_hue", "wall_hue"]
)
encoder_finding = Finding(
    "Pretrained encoders also lose accuracy in a held-out region",
    f"""At small inputs, holding out the large cubes takes DINOv2-small's accuracy on
    shape {format_drop(dino_shape)}. ResNet-18's goes **{format_drop(resnet_shape)}**, which
    is still the best of any code here. On new pairs of floor and wall colour, their
    mean accuracy falls {format_drop(encoder_hues)}, below any of our models'.""",
    [
        [
            region < default - 0.1
            for region, default in (dino_shape, resnet_shape, encoder_hues)
        ],
        resnet_shape[0] > max(dino_shape[0], cube_scores.max()),
        encoder_hues[0] < hue_scores,
    ],
    filter_runs(region_scores, variant="encoder"),
)

unseen_hue_scores = filter_runs(
    mean_scores, split="extrapolation", factor="floor_hue"
).value
published_splits_finding = Finding(
    "The splits of earlier work agree",
    f"""With capsules held out in half of the hues, the twins of β-TCVAE and VCT name
    their shape with an accuracy of {formatting.format_range(capsule_scores)}. Nor do they
    extrapolate: with half of the floor hues held out, R² for that hue is
    {formatting.format_range(unseen_hue_scores)}.""",
    [capsule_scores < 0.5, unseen_hue_scores < 0.5],
    filter_runs(region_scores, split=["range", "extrapolation"]),
)

# %% tags=["opening"]
from vecbook import image_grids, page, plots
from vecstudy.plotting import create_panels
from vecstudy.store.dataframe import records_to_frame

plots.apply_theme()


def get_chance_accuracy(factor):
    return 1 / source.factor_sizes[source.factor_names.index(factor)]


def select_score(rows):
    """Return "acc", or "r2" if the held-out values never occur in training."""
    return "acc" if rows.acc.notna().any() else "r2"


def plot_region(held_out, reference):
    rows_by_factor = dict(list(held_out.groupby("factor", sort=False)))
    methods = list(held_out.method.unique())
    figure, axes = create_panels(
        list(map(formatting.format_factor, rows_by_factor)),
        height=1.3 + 0.28 * len(methods),
        sharey=True,
    )
    for ax, (factor, rows) in zip(axes, rows_by_factor.items(), strict=True):
        score = select_score(rows)
        plots.draw_dots(ax, rows, score)
        reference_means = (
            reference[reference.factor == factor]
            .groupby("method")[score]
            .mean()
            .reindex(methods)
        )
        ax.plot(
            reference_means,
            range(len(methods)),
            "|",
            color="black",
            markersize=11,
            markeredgewidth=1.4,
            label=f"{DEFAULT_SPLIT} split",
        )
        if score == "acc":
            ax.axvline(
                get_chance_accuracy(factor), color="grey", linestyle=":", label="chance"
            )
        ax.set_xlabel(
            "accuracy in the region" if score == "acc" else "R² in the region"
        )
    plots.add_legend(figure, show_size_markers=False)
    return figure


def show_region(split_name):
    held_out, reference = regions_by_split[split_name]
    combined_scores = pd.concat([held_out, reference])
    page.show_figure(
        formatting.make_slug(f"region {split_name}"),
        plot_region(held_out, reference),
        f"**Held out: {formatting.describe_split(split_name)}.** "
        "Means, with 95% intervals where there are several runs; small dots are runs.",
        "Each method's score on each held-out factor, beside chance and its score when no region is held out.",
        records_to_frame(combined_scores.drop_duplicates("key").record),
        data=combined_scores[["split", "split_seed", "method", "factor", "acc", "r2"]],
    )


page.show_html(composition_finding, encoder_finding)
for split_name in reversed(new_scores):
    show_region(split_name)


# %%
def tabulate_region(held_out, reference):
    columns = {}
    for score, label in (("acc", "accuracy"), ("r2", "R²")):
        for factor, rows in held_out.dropna(subset=score).groupby("factor", sort=False):
            region_cells = rows.groupby("method", sort=False)[score].agg(
                formatting.format_mean_std
            )
            reference_means = (
                reference[reference.factor == factor].groupby("method")[score].mean()
            )
            columns[f"{formatting.format_factor(factor)}, {label}"] = {
                method: f"{text} ({formatting.format_number(reference_means[method])})"
                if method in reference_means
                else text
                for method, text in region_cells.items()
            }
    columns["runs"] = (
        held_out.groupby("method", sort=False).key.nunique().astype(str).to_dict()
    )
    return pd.DataFrame(columns).rename_axis("method").reset_index()


def show_reconstructions(anchor, runs):
    tiles_by_method = {
        method: stored_tiles
        for method, group in runs.groupby("method", sort=False)
        if (stored_tiles := image_grids.load_stored_tiles(group))
    }
    if not tiles_by_method:
        page.show_paragraph("These runs kept no reconstructions." * bool(len(runs)))
        return
    tiles = [tiles[:2, :10] for _, tiles in tiles_by_method.values()]
    column_count = min(pair.shape[1] for pair in tiles)
    page.show_figure(
        f"{anchor}-reconstructions",
        image_grids.plot_tiles(
            [row[:column_count] for row in (tiles[0][0], *(pair[1] for pair in tiles))],
            ["held out", *tiles_by_method],
        ),
        "**Reconstructions** of scenes from inside the region.",
        "A row of held-out images above each model's reconstructions of them.",
        runs[runs.key.isin([record["key"] for record, _ in tiles_by_method.values()])],
    )


def show_details(split_name):
    held_out, reference = regions_by_split[split_name]
    anchor, runs = (
        formatting.make_slug(f"region {split_name}"),
        records_to_frame(held_out.drop_duplicates("key").record),
    )
    page.show_heading(f"Held out: {formatting.describe_split(split_name)}")
    caption = f"Mean ± standard deviation inside the region. In brackets, the mean on the {DEFAULT_SPLIT} split."
    page.show_table(f"{anchor}-scores", tabulate_region(held_out, reference), caption)
    show_reconstructions(anchor, runs[runs.steps > 0])


for anchor, effects, caption in (
    ("twin-effects", vector_effects, "Each vector model less its scalar twin."),
    (
        "pca-effects",
        pca_effects,
        "Each vector model and encoder less PCA of the pixels.",
    ),
):
    # Each row covers one factor, so `unlearned` lists only that factor.
    unlearned_factors = [
        (row.factor,) * (row.factor in row.unlearned) for row in effects.itertuples()
    ]
    effects = effects.assign(
        unlearned=unlearned_factors, factor=effects.factor.map(formatting.format_factor)
    )
    page.show_effects(
        anchor,
        effects,
        caption,
        records_to_frame(region_scores.drop_duplicates("key").record),
    )

# %% [markdown]
# ## Two regions
#
# In the `desktop` profile these runs are on the [fresh splits](protocol.ipynb#the-amended-rule). We wrote down our
# [predictions](protocol.ipynb#predictions) before they were trained.

# %%
if regions and source.train_mask is not None:
    page.show_paragraph(
        "**This dataset marks its own test rows,** and they are scored together with each region's."
    )
for split_name in new_scores:
    show_details(split_name)
if not regions:
    page.show_paragraph(
        "Our two regions are defined for Shapes3D. For other data, give `regions` or `split` as a rule."
    )
elif len(new_scores) < len(regions):
    page.show_paragraph("A region that is not shown has no runs yet.")

# %% [markdown]
# ## The published splits
#
# {cite:t}`montero2021` hold out other [regions](protocol.ipynb#splits). On Shapes3D, *range* holds out capsules in half
# of the object's hues. *Extrapolation* holds out half of the floor's hues altogether. No classifier can name a value
# that it never saw, so that split has only an R².

# %%
page.show_html(published_splits_finding)
for split_name in published_scores:
    show_region(split_name)
    show_details(split_name)
if not published_scores:
    page.show_paragraph(
        "There are no runs on a published split: those are defined for Shapes3D and MPI3D."
    )
