# %% [markdown]
# # 3. Total correlation
#
# **Goals.** Know what total correlation measures, compute it exactly for a Gaussian, estimate it in the two ways that
# β-TCVAE and FactorVAE do, and stop worrying when the estimate is negative.
#
# <a class="site" download href="student/03-total_correlation.ipynb">A copy for students</a> has no solutions.
#
# ## The closed form
#
# Total correlation (TC) is the KL divergence from a joint distribution to the product of its marginals. It is zero
# exactly when the units are independent. For a Gaussian with correlation matrix $R$,
#
# $$\mathrm{TC} = -\tfrac12 \log\det R.$$
#
# We build a toy encoder whose answer we know. Its means are Gaussian with correlation $\rho$ between three units,
# and each posterior adds independent noise, so that the samples are Gaussian too.

# %% tags=["parameters"]
profile: str = "laptop"  # smoke shortens the live training

# %%
import math

import pandas as pd
import torch
from torch import nn

from vecbook import page, plots
from vecstudy import parameters
from vecstudy.models.losses import discriminator_loss, permute_units, total_correlation
from vecstudy.plotting import create_panels

parameters.check_injected(globals())
plots.apply_theme()
torch.manual_seed(0)
UNIT_COUNT = 3


def make_covariance(rho):
    return (1 - rho) * torch.eye(UNIT_COUNT) + rho


def sample_codes(sample_count, rho, noise_std=0.5):
    """Return samples, means and log variances, each [sample_count, UNIT_COUNT, 1]."""
    mu = (
        torch.randn(sample_count, UNIT_COUNT)
        @ torch.linalg.cholesky(make_covariance(rho)).T
    )[..., None]
    return (
        mu + noise_std * torch.randn_like(mu),
        mu,
        torch.full_like(mu, 2 * math.log(noise_std)),
    )


def compute_exact_tc(rho, noise_std=0.5):
    return (
        -0.5
        * torch.logdet(
            (make_covariance(rho) + noise_std**2 * torch.eye(UNIT_COUNT))
            / (1 + noise_std**2)
        ).item()
    )


def shuffle_units(z):
    return permute_units(z, torch.rand(len(z), UNIT_COUNT).argsort(0))


z = sample_codes(600, 0.9)[0]
samples = [z, shuffle_units(z)]
figure, axes = create_panels(
    [f"as encoded: TC = {compute_exact_tc(0.9):.2f}", "units shuffled: TC = 0"],
    height=3,
    sharey=True,
)
for ax, sample in zip(axes, samples, strict=True):
    ax.plot(sample[:, 0], sample[:, 1], ".", color=plots.get_color("ae"), markersize=3)
    ax.set(xlabel="unit 0", ylabel="unit 1")
page.show_figure(
    "shuffling",
    figure,
    "Shuffling each unit over the batch keeps the marginals and destroys the dependence.",
    "A diagonal cloud of points beside a round one.",
    data=pd.DataFrame(z[..., 0].numpy()).add_prefix("unit_"),
    summary="The correlation of the two units is {:.2f} as encoded, and {:.2f} once shuffled.".format(
        *(float(sample[..., 0].T.corrcoef()[0, 1]) for sample in samples)
    ),
)

# %% [markdown]
# ## FactorVAE: ask a classifier
#
# Train a network to tell the two clouds apart. At its best, the difference between its two logits is the log ratio
# of the two densities, and the mean of that over real samples is the TC.


# %%
def estimate_tc_by_classifier(rho):
    discriminator = nn.Sequential(
        nn.Flatten(), nn.Linear(UNIT_COUNT, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(discriminator.parameters(), 5e-3)
    for _ in range(20 if profile == "smoke" else 1000):
        z = sample_codes(256, rho)[0]
        optimizer.zero_grad()
        discriminator_loss(discriminator(z), discriminator(shuffle_units(z))).backward()
        optimizer.step()
    logits = discriminator(sample_codes(20_000, rho)[0]).detach()
    return (logits[:, 0] - logits[:, 1]).mean().item()


# %% [markdown]
# ## β-TCVAE: use the batch
#
# The density of a code is the average of all images' posteriors. Approximate it by the $B$ posteriors in the batch,
# once for the joint and once for each of the $m$ marginals. The usual implementation takes *sums* over the batch,
# not averages. That leaves out one $\log B$ for the joint and $m$ of them for the marginals, so its value is
# too low by $(m - 1)\log B$. A constant has no gradient, so training does not care.


# %%
def estimate_tc_by_batch(rho, batch_size=256, noise_std=0.5):
    return (
        sum(
            total_correlation(*sample_codes(batch_size, rho, noise_std)).item()
            for _ in range(30)
        )
        / 30
    )


rows = pd.DataFrame({"rho": [0, 0.3, 0.6, 0.8, 0.95]})
rows["exact"], rows["classifier"], rows["batch"] = (
    rows.rho.map(estimator)
    for estimator in (compute_exact_tc, estimate_tc_by_classifier, estimate_tc_by_batch)
)
rows["batch + constant"] = rows.batch + (UNIT_COUNT - 1) * math.log(256)

figure, axes = create_panels(["as reported", "with the constant restored"], height=2.9)
for ax, batch_column in zip(axes, ["batch", "batch + constant"], strict=True):
    ax.plot(rows.rho, rows.exact, color="black", label="exact")
    ax.plot(
        rows.rho,
        rows.classifier,
        label="classifier (FactorVAE)",
        linestyle="",
        **plots.get_marker_style("factorvae", 1),
    )
    ax.plot(
        rows.rho,
        rows[batch_column],
        label="batch (β-TCVAE)",
        linestyle="",
        **plots.get_marker_style("beta-tcvae", 1),
    )
    ax.set(xlabel="correlation ρ of the means", ylabel="total correlation")
plots.add_legend(figure, show_size_markers=False)
page.show_figure(
    "estimators",
    figure,
    "The two estimators against the closed form.",
    "The batch estimate lies far below zero, and near the exact curve once its constant is restored.",
    data=rows,
    summary=f"The classifier is never more than {(rows.classifier - rows.exact).abs().max():.2f} from the truth. "
    "With its constant, the batch estimate is never more than "
    f"{(rows['batch + constant'] - rows.exact).abs().max():.2f} from it.",
)

# %% [markdown]
# For vector units the paper applies the batch estimator to each of the D slices (entry $d$ of every unit) and averages.
#
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** What does the batch estimator give for 10 units and a batch of 32 when all posteriors are the same?

# %% tags=["solution"]
zeros = torch.zeros(32, 10, 1)
answer = total_correlation(torch.randn(32, 10, 1), zeros, zeros).item()
print(
    f"{answer:.2f}, which is -9 log 32. The units are independent, so only the missing constant is left."
)

# %% tags=["check"]
page.check_answer(
    answer,
    lambda tc: abs(tc + 9 * math.log(32)) < 0.1,
    "The true value is 0. What does the estimator omit?",
)

# %% [markdown]
# **2.** Take 3 or 10 independent units, so that the true TC is 0, and shrink the posteriors' noise to 0.01. What is
# the estimate from batches of 32, with its constant restored? Why is it not 0?

# %% tags=["solution"]
for noise_std in (1, 0.3, 0.1, 0.01):
    answer = estimate_tc_by_batch(0, 32, noise_std) + (UNIT_COUNT - 1) * math.log(32)
    print(f"noise {noise_std}: {answer:.2f}")
print(
    "A sharp posterior explains only its own sample, so the estimate also penalises precision."
)


# %% tags=["check"]
def estimate_low_noise_tc(unit_count):
    means, logvar = (
        torch.randn(30, 32, unit_count, 1),
        torch.full((32, unit_count, 1), 2 * math.log(0.01)),
    )
    estimates = [
        total_correlation(mu + 0.01 * torch.randn_like(mu), mu, logvar) for mu in means
    ]
    return torch.stack(estimates).mean().item() + (unit_count - 1) * math.log(32)


page.check_answer(
    answer,
    lambda tc: any(
        math.isclose(tc, estimate_low_noise_tc(m), rel_tol=0.05) for m in (3, 10)
    ),
    "Use `estimate_tc_by_batch`, and add (m - 1) log B.",
)

# %% [markdown]
# **3.** Make two vector units that are copies of each other, in a way that the slice-wise estimator cannot see. Give
# their means, of shape `[256, 2, 2]`.

# %% tags=["solution"]
first_unit = torch.randn(256, 1, 2)
second_units = {
    "independent": torch.randn(256, 1, 2),
    "a copy": first_unit,
    "a copy, entries exchanged": first_unit.flip(2),
}
for name, second_unit in second_units.items():
    answer = torch.cat([first_unit, second_unit], 1)
    tc = total_correlation(
        answer + 0.3 * torch.randn_like(answer),
        answer,
        torch.full((256, 2, 1), 2 * math.log(0.3)),
    )
    print(f"{name}: {tc + math.log(256):.2f}")
print(
    "Dependence between different entries costs nothing, so vec-β-TCVAE has a way round its penalty."
)


# %% tags=["check"]
def is_permuted_copy(mu):
    mu = torch.as_tensor(mu).reshape(256, 2, 2)
    # Rows are the entries of unit 0, and columns those of unit 1.
    cross_correlations = mu.flatten(1).T.corrcoef()[:2, 2:].abs()
    return (
        cross_correlations.diagonal().max() < 0.25
        and cross_correlations.max(1).values.min() > 0.95
    )


page.check_answer(
    answer,
    is_permuted_copy,
    "The estimator compares only entry d of one unit with entry d of the other.",
)
