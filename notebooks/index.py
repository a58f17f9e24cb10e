# %% [markdown]
# # Are vectors the key?

# %% tags=["parameters", "remove-cell"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has a figure's runs
dataset: str = None  # dataset name, or file or directory path
runs: int = None  # runs per configuration
changes: dict = {}  # any of the chapters' other parameters

# %% tags=["summary", "remove-input"]
import pandas as pd

from vecbook import formatting, image_grids, plots, summary
from vecbook.findings import Finding
from vecstudy import parameters
from vecstudy.plotting import create_panels
from vecstudy.store.dataframe import filter_runs

parameters.check_injected(globals())
plots.apply_theme()
study = summary.collect_chapters(profile=profile, dataset=dataset, runs=runs, **changes)
table1, controls = study.main_comparison, study.controls
findings = [
    table1.gain_finding,
    controls.pca_finding,
    table1.tree_finding,
    study.composition.composition_finding,
    study.inside_units.dci_cost_finding,
]

abstract = Finding(
    "Abstract",
    f"""Models that learn the concepts in an image, such as colour and size,
    usually store each as one number, a scalar. Yang et al. (2023) claim that a
    **vector** for each concept lets a model both keep concepts apart and generalise
    to unseen combinations. We rebuilt their study at a small scale. **Vectors do
    raise the generalisation scores**, clearly in {(table1.gains.low > 0).sum()} of
    {len(table1.gains)} comparisons. **But the scores come from a linear fit, which
    favours having many numbers.** Principal components (PCA) of the pixels do about
    as well. For geometry, though not for categories, a nonlinear fit gives scalar
    models most of the gain. The models mostly handle new pairs of colours, but
    none reliably recognises a shape at a new size. Of four model families, one keeps
    its concepts apart with vectors, two lose that ability, and one is still open.""",
    [finding.holds for finding in (*findings, table1.sae_finding)],
)


def plot_result(results, pca_runs):
    """Plot the mean R² of each readout, with one panel per dataset and one row per family."""
    runs_by_dataset = dict(list(results.groupby("dataset", sort=False)))
    titles = list(map(formatting.format_dataset_name, runs_by_dataset))
    models = list(results.model.unique())
    figure, axes = create_panels(
        titles, height=1.45 + 0.33 * len(models), sharex=True, sharey=True
    )
    for ax, (dataset_name, runs) in zip(axes, runs_by_dataset.items(), strict=True):
        pca_r2 = filter_runs(pca_runs, dataset=dataset_name).r2.mean()
        ax.axvline(
            pca_r2,
            color=plots.get_color("ae", "pixel-pca"),
            linewidth=2,
            label="PCA of the pixels",
        )
        for y, model in enumerate(models):
            draw_model_pair(ax, y, filter_runs(runs, model=model))
        ax.set(
            xlabel="generalisation (R²)",
            xticks=[0, 0.5, 1],
            xlim=(min(0, ax.get_xlim()[0]), 1.04),
        )
        ax.set_yticks(range(len(models)), models)
        ax.set_ylim(len(models) - 0.3, -0.5)
    for marker, label in (
        ("^", "scalar, read by trees"),
        ("s", "scalar, read by splines"),
    ):
        axes[0].plot(
            [], [], marker, color="#555555", markerfacecolor="white", label=label
        )
    plots.add_legend(figure, column_count=3)
    return figure


def draw_model_pair(ax, y, runs):
    if runs.empty:
        ax.text(0.03, y, "no runs yet", va="center", color="grey", fontsize=8)
        return
    family, scalar_runs, vector_runs = (
        runs.family.iloc[0],
        runs[runs.vector_size == 1],
        runs[runs.vector_size > 1],
    )
    color = plots.get_color(family)
    ax.plot(
        [scalar_runs.r2.mean(), vector_runs.r2.mean()],
        [y, y],
        color=color,
        linewidth=1.6,
    )
    ax.plot(
        scalar_runs.r2.mean(),
        y,
        markersize=7,
        markeredgewidth=1.4,
        **plots.get_marker_style(family, 1),
    )
    ax.plot(
        vector_runs.r2.mean(), y, markersize=6.5, **plots.get_marker_style(family, 2)
    )
    for marker, score in (("^", "r2_nonlinear"), ("s", "r2_spline")):
        ax.plot(
            scalar_runs[score].mean(),
            y + 0.32,
            marker,
            color=color,
            markerfacecolor="white",
            markersize=5,
            markeredgewidth=1,
        )


results, pca_runs = (
    table1.results,
    filter_runs(controls.vector_runs, variant="pixel-pca"),
)
result_figure = plot_result(results, pca_runs)
RESULT_CAPTION = """**From one number per concept (circle) to a vector (diamond),**
    in each model family. R² is the share of the variation in geometry, such as
    size and angle, that a linear fit recovers from a model's numbers for unseen
    images. Trees and splines are nonlinear fits; splines rest on fewer
    runs. A replica is our rendering of a published dataset."""

# %% tags=["remove-input"]
from vecbook import page

page.show_html(
    f'<p class="abstract" id="abstract">{page.format_text(abstract.text)}</p>'
    if abstract.holds
    else abstract
)
page.show_figure(
    "result",
    result_figure,
    RESULT_CAPTION,
    "For each dataset and family, the vector model's R² is above the scalar model's, and near that of PCA.",
    data=pd.concat([results, pca_runs]),
)

# %% [markdown]
# ## What we found
#
# β-TCVAE, FactorVAE, SAE and VCT are four [families](background.ipynb) of autoencoder, each built to keep concepts
# apart. [DCI](glossary.ipynb#dci), from 0 to 1, measures that ability, called *disentanglement*.
# [ACC](glossary.ipynb#acc) is how often the linear fit names a category, such as the shape. A *split* is one random
# choice of training images; an interval needs several.

# %% tags=["remove-input"]
import numpy as np

page.show_html(*(finding.format_html(as_section=True) for finding in findings))

(scalar_vct, vector_vct), (_, vector_tcvae) = image_grids.load_shipped_pairs(
    ["vct", "beta-tcvae"]
)
example_runs, concepts = (
    (scalar_vct, vector_vct, vector_tcvae),
    ["wall_hue", "object_hue"],
)
tiles = image_grids.make_concept_swaps(example_runs, concepts)
page.show_figure(
    "idea",
    image_grids.plot_tiles(
        tiles,
        [f"take B's\n{formatting.format_factor(concept)}" for concept in concepts],
        [
            "scene A",
            "scene B",
            "the right\nanswer",
            "scalar\nVCT",
            "vector\nVCT",
            "vector\nβ-TCVAE",
        ],
    ),
    "Three trained models redraw scene A with one concept taken from scene B, on the Shapes3D replica.",
    "Two rows of scenes: A, B, the right mixture of them, and what three models draw.",
)
pixel_errors = np.abs(tiles[:, 3:].astype(float) - tiles[:, 2:3]).mean((2, 3, 4)).T
page.show_html(
    Finding(
        "In this example, vector VCT comes closest",
        "Scalar VCT misses both hues; vector β-TCVAE changes the whole scene.",
        [
            pixel_errors[0] > 1.5 * pixel_errors[1],
            pixel_errors[2] > 1.5 * pixel_errors[0],
        ],
    )
)

# %% [markdown]
# ## How sure are we?

# %% tags=["remove-input"]
page.show_paragraph(
    summary.describe_progress(table1.verdicts),
    f"The first finding rests on {len(results)} trained models.",
    f"The models are small, and see {results.image_size.iloc[0]} px images where the paper has 64.",
    "A claim that fails here may hold at full size."
    * (results.profile.iloc[0] != "paper"),
)

# %% [markdown]
# This reproduction of [*Vector-based Representation is the Key*](https://arxiv.org/abs/2305.18063) is independent of
# its authors. We do not have the values in its tables, so we test the claims in its text.
#
# Read the [conclusion](conclusion.ipynb), or <a class="site" href="paper.pdf">the paper as a PDF</a>
# ([BibTeX](references.ipynb#citing-this-study)). Or start with the [introduction](introduction.ipynb),
# [ask your own question](ablation.ipynb), or [teach a class](teachers.ipynb).
