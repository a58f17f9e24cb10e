# %% [markdown]
# # 1. Factors and held-out combinations
#
# **Goals.** By the end you can say what a factor is, what a train/test split of a factor grid holds out, and why a
# random split is a gentler test than it sounds.
#
# <a class="site" download href="student/01-factors.ipynb">A copy for students</a> has no solutions.
#
# ## A world with six knobs
#
# Each image of Shapes3D is fixed by six choices. We use a replica that is rendered on the spot, so there is nothing
# to download.

# %% tags=["parameters", "remove-cell"]
# This page has no parameters.

# %%
import numpy as np
import pandas as pd

from vecbook import image_grids, page, plots
from vecstudy import load_dataset, parameters
from vecstudy.datasets.splits import make_split
from vecstudy.plotting import create_panels

parameters.check_injected(globals())
plots.apply_theme()
data = load_dataset("shapes3d-replica")
dict(zip(data.factor_names, data.factor_sizes, strict=True))

# %% [markdown]
# Every combination occurs exactly once. `data.factors[row]` gives a row's six indices, and `data.find` goes the other
# way. Let us start from one scene and turn each knob alone.

# %%
base_factors = np.array([0, 6, 3, 4, 0, 7])
rows = []
for k, size in enumerate(data.factor_sizes):
    scene_factors = np.tile(base_factors, (8, 1))
    scene_factors[:, k] = np.linspace(0, size - 1, 8).round()
    rows.append(data.images(data.find(scene_factors)))
page.show_figure(
    "knobs",
    image_grids.plot_tiles(rows, data.factor_names),
    "One factor changes along each row of the Shapes3D replica.",
    "Six rows of a coloured room with an object; in each row one property changes.",
    summary=f"These {len(rows)} factors make {len(data):,} different scenes.",
)

# %% [markdown]
# ## Holding combinations out
#
# The paper trains on a random tenth of the rows. So nine images in ten are combinations that the model never saw,
# although it has seen each *value* thousands of times. Harder splits remove a whole region instead. To see the
# difference, count the training images for each pair of object hue and shape.

# %%
figure, axes = create_panels(["random split", "range split"], height=2.3, sharey=True)
pair_counts = {}
for ax, name in zip(axes, ["random", "range"], strict=True):
    train_factors = data.factors[make_split(data, name).train]
    pair_counts[name] = pd.crosstab(
        train_factors[:, 4], train_factors[:, 2], rownames=["shape"]
    )
    image = ax.imshow(pair_counts[name], vmin=0, vmax=1500, cmap="mako_r")
    ax.set(
        xlabel="object hue",
        yticks=range(4),
        yticklabels=["cube", "cylinder", "sphere", "capsule"],
    )
    ax.grid(False)
figure.colorbar(image, ax=axes, label="training images")
page.show_figure(
    "counts",
    figure,
    "Training images of the Shapes3D replica, for each pair of shape and object hue.",
    "Two grids of counts. The first is even; the second has an empty block.",
    data=pd.concat(pair_counts, names=["split"]).reset_index(),
    summary=f"The random split shows every pair at least {pair_counts['random'].min().min():,} times. The range split "
    f"never shows {(pair_counts['range'] == 0).sum().sum()} of the {pair_counts['range'].size}.",
)

# %% [markdown]
# ## How new is a test image?
#
# For some test images, count the factors in which each differs from its nearest training image.


# %%
def find_nearest_neighbors(split_name, row_count=300):
    train_rows, test_rows = make_split(data, split_name)
    differences = (
        data.factors[test_rows[:row_count], None] != data.factors[train_rows]
    ).sum(-1)
    return test_rows[:row_count], train_rows[differences.argmin(1)], differences.min(1)


test_rows, neighbor_rows, distances = find_nearest_neighbors("random")
page.show_figure(
    "neighbours",
    image_grids.plot_tiles(
        [data.images(test_rows[:8]), data.images(neighbor_rows[:8])],
        ["held out", "trained on"],
    ),
    "Held-out images of the Shapes3D replica's random split, each above a nearest training image.",
    "Two rows of scenes that differ in one property.",
    summary=f"{(distances == 1).mean():.0%} of test images are one factor away from a training image.",
)

# %% [markdown]
# A model can pass this test by interpolating. Keep that in mind when a score is called *compositional*.
#
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** A row has $\sum_k (n_k - 1)$ neighbours that differ from it in one factor, where $n_k$ are the factor sizes.
# Each is in the training set with probability 0.1. What is the probability that at least one of them is? Give a
# number from 0 to 1.

# %% tags=["solution"]
neighbor_count = sum(size - 1 for size in data.factor_sizes)
answer = 1 - 0.9**neighbor_count
print(
    f"{neighbor_count} neighbours, so at least one is trained on with probability {answer:.1%}, as we found above."
)

# %% tags=["check"]
page.check_answer(
    answer,
    lambda p: abs(p - 1 + 0.9 ** (sum(data.factor_sizes) - 6)) < 0.002,
    "How likely is it that none is?",
)

# %% [markdown]
# **2.** Under the split `"extrapolation"`, which factor has test values that never occur in training? Give its name.
# What does that do to a classifier?

# %% tags=["solution"]
train_factors, test_factors = (
    data.factors[rows] for rows in make_split(data, "extrapolation")
)
[answer] = [
    name
    for k, name in enumerate(data.factor_names)
    if not np.isin(test_factors[:, k], train_factors[:, k]).all()
]
print(
    f"It is {answer}. A classifier cannot name a class that it never saw, so ACC leaves that factor out."
)

# %% tags=["check"]
train_factors, test_factors = (
    data.factors[rows] for rows in make_split(data, "extrapolation")
)
has_unseen_values = dict(
    zip(data.factor_names, test_factors.max(0) > train_factors.max(0), strict=True)
)
page.check_answer(
    answer,
    lambda name: has_unseen_values[
        name.strip().lower().replace(" ", "_").replace("-", "_")
    ],
    "Compare the values on the two sides, with np.isin.",
)
