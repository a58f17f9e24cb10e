# %% [markdown]
# # 2. From a scalar VAE to a vector one
#
# **Goals.** Write a VAE's loss by hand, turn it into the vector version by changing three lines, check it against
# the package, and look inside trained models with traversals and swaps.
#
# <a class="site" download href="student/02-scalar_to_vector.ipynb">A copy for students</a> has no solutions.
#
# ## One number per unit
#
# The encoder gives each of 10 units a mean and a log variance. We sample, decode, and pay for two things: the
# reconstruction's error, and the distance (KL) from each unit's Gaussian to the standard normal.

# %% tags=["parameters"]
profile: str = "laptop"  # smoke shortens the live training

# %%
import torch
from torch.nn import functional as F

from vecbook import image_grids, page, plots
from vecstudy import load_run, parameters
from vecstudy.models import build_model
from vecstudy.models.base import to_float, to_uint8
from vecstudy.training.data import load_split

parameters.check_injected(globals())
plots.apply_theme()
torch.manual_seed(0)
scalar_run, vector_run = load_run("beta-tcvae", 1), load_run("beta-tcvae", 32)
x = to_float(torch.from_numpy(scalar_run.test_images(32)))  # [32, 3, 32, 32]


def reconstruction_loss(logits, x):
    """Cross-entropy per image. The factor 4 scales 32 px images to the paper's 64 px."""
    return 4 * F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)


def scalar_vae_loss(model, x, eps):
    output = model.compute_encoder_output(x)
    mu, logvar = output[:, :10], output[:, 10:]  # [B, 10] each
    z = mu + (logvar / 2).exp() * eps
    kl = 0.5 * (mu**2 + logvar.exp() - logvar - 1).sum(1).mean()
    return reconstruction_loss(model.decode(z), x), kl


# %% [markdown]
# ## D numbers per unit
#
# Now each unit has D means that share one variance. Three lines change: the means get a third axis, the variance is
# broadcast along it, and the KL *averages* the squared means of a unit.


# %%
def vector_vae_loss(model, x, eps):
    output = model.compute_encoder_output(x)
    # mu is [B, 10, D], and logvar is [B, 10].
    mu, logvar = output[:, :-10].view(len(x), 10, -1), output[:, -10:]
    z = mu + (logvar / 2).exp()[..., None] * eps
    kl = 0.5 * ((mu**2).mean(2) + logvar.exp() - logvar - 1).sum(1).mean()
    return reconstruction_loss(model.decode(z), x), kl


# %% [markdown]
# Given the same weights and noise, both must agree with the package.

# %%
with torch.no_grad():
    for run, loss_function in [
        (scalar_run, scalar_vae_loss),
        (vector_run, vector_vae_loss),
    ]:
        eps = torch.randn(32, 10, run.spec.vector_size)
        actual = loss_function(run.model, x, eps.squeeze(2))
        expected = run.model.loss(x, {"eps": eps})
        torch.testing.assert_close(
            actual, (expected["reconstruction"], expected["kl"]), rtol=1e-4, atol=1e-3
        )
        print(
            f"D = {run.spec.vector_size}: reconstruction {actual[0]:.1f} and KL {actual[1]:.1f}, as in the package"
        )

# %% [markdown]
# ## Train it
#
# Our hand-written loss is enough to train a fresh model. Watch the hues arrive before the geometry.

# %%
data, split = load_split(vector_run.spec)
images = torch.from_numpy(data.images(split.train[:10_000], 32))
model = build_model(vector_run.spec)
optimizer = torch.optim.Adam(model.parameters(), 2e-3)
snapshot_steps = [10, 20] if profile == "smoke" else [200, 500, 1500]
rows = [to_uint8(x[:10])]
for step in range(1, snapshot_steps[-1] + 1):
    batch = to_float(images[torch.randint(len(images), (32,))])
    optimizer.zero_grad()
    sum(vector_vae_loss(model, batch, torch.randn(32, 10, 32))).backward()
    optimizer.step()
    if step in snapshot_steps:
        rows.append(to_uint8(model.decode_to_images(model.encode(x[:10])).detach()))
pixel_errors = [(row.float() - rows[0]).abs().mean() for row in rows[1:]]
page.show_figure(
    "learning",
    image_grids.plot_tiles(
        torch.stack(rows), ["held out", *(f"step {step}" for step in snapshot_steps)]
    ),
    "A vector VAE learning the Shapes3D replica (laptop profile).",
    "Held-out images above reconstructions that sharpen with training.",
    summary=f"The mean error of a pixel falls from {pixel_errors[0]:.0f} to {pixel_errors[-1]:.0f} grey levels.",
)

# %% [markdown]
# ## Look inside
#
# The two stored models also had β-TCVAE's penalty, which the [next walkthrough](total_correlation.ipynb) explains.
# A *traversal* moves one unit and holds the rest still. A vector unit has many directions, so we take the one along
# which it varies most.

# %%
a, b = scalar_run.test_images(2)
for run, name in [(scalar_run, "β-TCVAE"), (vector_run, "vec-β-TCVAE")]:
    traversals = run.traverse(a, steps=5)
    pixel_changes = abs(traversals[:, 0].astype(float) - traversals[:, -1]).mean(
        (1, 2, 3)
    )
    page.show_figure(
        f"traversals-{run.spec.vector_size}",
        image_grids.plot_tiles(
            traversals.swapaxes(0, 1), columns=[f"unit {k}" for k in range(10)]
        ),
        f"Traversals of {name} on the Shapes3D replica (laptop profile): each column moves one unit.",
        f"Ten columns of decoded scenes, one for each unit of {name}.",
        summary=f"{(pixel_changes > 2).sum()} of the 10 units visibly change the image.",
    )

# %% [markdown]
# A *swap* takes a whole unit from another image, so it tests all D directions at once.

# %%
page.show_figure(
    "swaps",
    image_grids.plot_tiles(
        [[a, b, *run.swap(a, b)[0]] for run in (scalar_run, vector_run)],
        ["scalar", "vector"],
        ["A", "B", *range(10)],
    ),
    "Image A of the Shapes3D replica, with the column's unit taken from B (laptop profile).",
    "Two rows of scenes, decoded after swapping each unit.",
    summary="The swap score, which is 1 if each unit changes one thing, "
    f"is {scalar_run.record['swap']:.2f} for the scalar model "
    f"and {vector_run.record['swap']:.2f} for the vector one.",
)

# %% [markdown]
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** Compute the true KL of the vector posterior with `torch.distributions`. How many times ours is it?

# %% tags=["solution"]
with torch.no_grad():
    mu, logvar = vector_run.model.posterior(x)
    normal = torch.distributions.Normal
    exact_kl = (
        torch.distributions.kl_divergence(normal(mu, (logvar / 2).exp()), normal(0, 1))
        .sum((1, 2))
        .mean()
    )
    answer = float(exact_kl / vector_vae_loss(vector_run.model, x, 0)[1])
print(f"The true KL is {answer:.1f} times ours: the prior is D times weaker.")

# %% tags=["check"]
page.check_answer(
    answer,
    lambda ratio: abs(ratio - vector_run.spec.vector_size) < 0.5,
    "Sum over units and over their entries.",
)

# %% [markdown]
# **2.** The paper's scores see only each unit's first principal component. What share of a unit's variance lies along
# it, averaged over the vector model's units? Give a number from 0 to 1.

# %% tags=["solution"]
codes = torch.from_numpy(vector_run.encode(vector_run.test_images(2000)))
codes = codes.transpose(0, 1)  # [units, N, D]
variance = torch.linalg.svdvals(codes - codes.mean(1, keepdim=True)) ** 2
answer = float((variance[:, 0] / variance.sum(1)).mean())
print(
    f"The first component has {answer:.0%} of the variance, so the scores never see the other {1 - answer:.0%}."
)

# %% tags=["check"]
page.check_answer(
    answer,
    lambda fraction: abs(fraction - sum(vector_run.record["first_share"]) / 10) < 0.04,
    "Centre each unit first.",
)
