# %% [markdown]
# # 5. Structure in place of a penalty
#
# **Goals.** See how SAE and VCT push units apart without a total-correlation term, and test what each model's
# architecture promises.
#
# <a class="site" download href="student/05-structure.ipynb">A copy for students</a> has no solutions.
#
# ## SAE: one unit per stage
#
# SAE's decoder starts from a learned constant and grows it into an image in 12 stages. Unit $k$ enters at stage $k$
# only, where it scales and shifts the channels. Its loss is reconstruction and nothing else. To see what the stages
# do, hand them over from image A to image B one by one.

# %% tags=["parameters", "remove-cell"]
# This page has no parameters.

# %%
import math

import numpy as np
import pandas as pd
import torch

from vecbook import image_grids, page, plots
from vecstudy import load_run, parameters
from vecstudy.models.base import to_float, to_uint8
from vecstudy.plotting import create_panels, draw_matrix

parameters.check_injected(globals())
plots.apply_theme()
torch.manual_seed(0)
sae = load_run("sae", 32)
images = sae.test_images(64)
a, b = sae.encode(images[:4]), sae.encode(images[4:8])
mixed_codes = np.stack([np.concatenate([b[:, :k], a[:, k:]], 1) for k in range(13)], 1)
scenes = sae.decode(mixed_codes)
pixel_changes = np.abs(np.diff(scenes.astype(float), axis=1)).mean((0, 2, 3, 4))
page.show_figure(
    "stages",
    image_grids.plot_tiles(scenes, columns=["A", *range(1, 12), "B"]),
    "vec-SAE on the Shapes3D replica (laptop profile). "
    "The column counts the stages, from the first, that take their unit from B.",
    "Four rows in which one scene turns into another.",
    summary=f"The first six stages make {pixel_changes[:6].sum() / pixel_changes.sum():.0%} of the change in pixels.",
)

# %% [markdown]
# Early stages work on a coarse grid and have many layers after them; late ones can do little more than recolour.
# That asymmetry is the whole inductive bias.
#
# ## VCT: concepts that cannot read one another
#
# VCT works on tokens. A frozen VQ-VAE first turns the image into a small grid of codebook entries, which limits how
# good any reconstruction can be.

# %%
vct = load_run("vct", 32)
model, x = vct.model, to_float(torch.from_numpy(images))
tokens = model.frozen.compute_tokens(x)  # [64, 16]
token_reconstructions = to_uint8(
    model.frozen.decode_to_images(model.frozen.codebook[tokens[:10]])
)
rows = np.array(
    [images[:10], token_reconstructions.numpy(), vct.decode(vct.encode(images[:10]))]
)
pixel_errors = np.abs(rows[1:].astype(float) - rows[0]).mean((1, 2, 3, 4))
page.show_figure(
    "two-stages",
    image_grids.plot_tiles(rows, ["held out", "from tokens", "from concepts"]),
    "The two stages of vec-VCT on the Shapes3D replica (laptop profile).",
    "Held-out images above their reconstructions from tokens and from concepts.",
    summary=f"A pixel is off by {pixel_errors[0]:.0f} grey levels from the tokens, "
    f"and by {pixel_errors[1]:.0f} from the concepts.",
)

# %% [markdown]
# Each concept starts as a learned prototype and reads the image tokens by cross-attention. No attention runs between
# concepts. So concept 3 should depend on prototype 3 alone, and the gradient can confirm it.

# %%
concept_squared_norm = model.encode_tokens(tokens)[:, 3].square().sum()
[gradient] = torch.autograd.grad(concept_squared_norm, model.tokenizer.prototypes)
print(
    "Concept 3 depends on prototypes", gradient.norm(dim=1).nonzero().flatten().tolist()
)

# %% [markdown]
# ## The Concept Disentangling Loss
#
# Nothing so far stops two concepts from reading the *same* thing. VCT adds a game: swap one concept, decode to an
# image, encode that image again, and see which concept moved. It should be the swapped one. Let us play it for every
# unit, with VCT and with a β-TCVAE that never trained on it.


# %%
def measure_round_trip(run):
    """Return code distances [swapped unit, unit], divided by each row's maximum."""
    original_codes = run.encode(run.decode(run.encode(images[:32])))
    swapped_images = run.swap(images[:32], images[32:])  # [32, units, H, W, 3]
    swapped_codes = np.stack(
        [run.encode(swapped_images[:, k]) for k in range(swapped_images.shape[1])]
    )
    distances = np.linalg.norm(swapped_codes - original_codes, axis=-1).mean(1)
    return distances / distances.max(1, keepdims=True).clip(1e-9)


distances_by_method = {
    "vec-VCT": measure_round_trip(vct),
    "vec-β-TCVAE": measure_round_trip(load_run("beta-tcvae", 32)),
}
figure, axes = create_panels(list(distances_by_method), height=3.2)
for ax, distances in zip(axes, distances_by_method.values(), strict=True):
    image = draw_matrix(ax, distances.T, [f"swap {k}" for k in range(10)])
figure.colorbar(image, ax=axes)
page.show_figure(
    "round-trip",
    figure,
    "Which units move after a swap and a round trip, on the Shapes3D replica (laptop profile). "
    "The loss rewards a dark diagonal.",
    "Two heat maps of the swapped unit against the unit that moved.",
    data=pd.concat(
        {name: pd.DataFrame(matrix) for name, matrix in distances_by_method.items()},
        names=["model", "swapped"],
    ).reset_index(),
    summary=" ".join(
        f"In {name}, the swapped unit moves most in {(distances.argmax(1) == np.arange(10)).sum()} of 10 cases."
        for name, distances in distances_by_method.items()
    ),
)

# %% [markdown]
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** The loss is a cross-entropy whose logits are those movements, scaled to unit length. What is the lowest value
# that it can take with 10 units?

# %% tags=["solution"]
# The swapped unit's logit is 1, and the other nine are 0.
answer = math.log(1 + 9 / math.e)
loss_log = vct.record["loss"]
final_loss = loss_log["means"][-1][loss_log["terms"].index("disentangling")]
print(
    f"Chance is {math.log(10):.2f} and the best {answer:.2f}; this run reached {final_loss:.2f}."
)
print("Logits of length 1 cannot make a softmax sharp, so the loss never nears 0.")

# %% tags=["check"]
min_loss = torch.nn.functional.cross_entropy(torch.eye(10), torch.arange(10))
page.check_answer(
    answer,
    lambda loss: abs(loss - min_loss) < 0.01,
    "At best, only the swapped unit moves.",
)

# %% [markdown]
# **2.** Which of SAE's stages matters most? Measure how far the image moves when each unit is swapped, and give the
# stage's number, counting from 1.

# %% tags=["solution"]
reconstructions = sae.decode(sae.encode(images[:32])).astype(float)
pixel_changes = np.abs(
    sae.swap(images[:32], images[32:]) - reconstructions[:, None]
).mean((0, 2, 3, 4))
answer = int(pixel_changes.argmax()) + 1
print(
    f"Stage {answer} moves a pixel by {pixel_changes.max():.0f} grey levels, and stage {pixel_changes.argmin() + 1} by "
    f"{pixel_changes.min():.0f}."
)
print("Nothing in the loss shares the work out evenly.")

# %% tags=["check"]
pixel_distances = np.abs(
    sae.swap(images[:32], images[32:]).astype(float)
    - sae.decode(sae.encode(images[:32]))[:, None]
)
pixel_distances = pixel_distances.mean((0, 2, 3, 4))
page.check_answer(
    answer,
    lambda stage: (
        stage in 1 + np.flatnonzero(pixel_distances > 0.85 * pixel_distances.max())
    ),
    "Compare each swap with A's own reconstruction.",
)
