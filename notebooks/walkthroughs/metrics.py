# %% [markdown]
# # 4. What the metrics reward, and how to fool them
#
# **Goals.** Know what each score looks at, predict how a change to a code will move it, and build codes that score
# well without deserving to.
#
# <a class="site" download href="student/04-metrics.ipynb">A copy for students</a> has no solutions.
#
# ## A code with nothing to hide
#
# No images are needed: a metric sees only codes and factors. Take four factors with six values each, and let each
# unit be one factor plus a little noise.

# %% tags=["parameters"]
profile: str = "laptop"  # smoke uses fewer factors

# %%
import numpy as np
import pandas as pd

from vecbook import page, plots, tables
from vecstudy import evaluate, heatmap, parameters
from vecstudy.metrics import protocol

parameters.check_injected(globals())
plots.apply_theme()
rng = np.random.default_rng(0)
FACTOR_COUNT = 2 if profile == "smoke" else 4
factors = rng.integers(6, size=(6000, FACTOR_COUNT))
clean_code = (factors - 2.5) / 1.7 + 0.05 * rng.normal(size=factors.shape)


def show_scores(codes_by_name):
    """Show one table row per code, and return the `evaluate` results by name."""
    results = {name: evaluate(code, factors) for name, code in codes_by_name.items()}
    rows = [
        {"code": name}
        | {
            protocol.LABELS[score]: result[score]
            for score in (*tables.PAPER_SCORES, "unit_dci")
        }
        for name, result in results.items()
    ]
    page.show_table(
        next(iter(codes_by_name)), pd.DataFrame(rows), "Scores of made-up codes."
    )
    return results


_ = show_scores({"clean": clean_code, "pure noise": rng.normal(size=clean_code.shape)})

# %% [markdown]
# - The **β-VAE score** fixes one factor in pairs of images, and asks a linear classifier which it was.
# - The **FactorVAE score** fixes one factor, and asks which unit then varies least.
# - **DCI** trains boosted trees for each factor, and asks whether each unit matters for only one.
# - **MIG** asks, for each factor, how far its best unit is ahead of its second best.
# - **R²** and **ACC** ask only whether a linear readout recovers the factors, from all units together.
#
# The first two cannot go below chance, which is one over the number of factors.
#
# ## Three ways to change a code
#
# *Rotate* it, so that each unit mixes all factors. *Duplicate* every unit. Or *scramble* the order of each factor's
# values, so that each unit still holds exactly one factor. Predict the table before you read it.

# %%
rotation = np.linalg.qr(rng.normal(size=(FACTOR_COUNT, FACTOR_COUNT)))[0]
scrambled_code = np.array([0.3, -1.5, 1.5, -0.3, -0.9, 0.9])[
    factors
] + 0.05 * rng.normal(size=factors.shape)
duplicated_code = np.hstack(
    [clean_code, clean_code + 0.01 * rng.normal(size=clean_code.shape)]
)
_ = show_scores(
    {
        "rotated": clean_code @ rotation,
        "duplicated": duplicated_code,
        "scrambled": scrambled_code,
    }
)

# %% [markdown]
# A rotation loses nothing that a linear readout can use, so the readouts cannot tell you about disentanglement.
# Duplicates erase MIG's gap, although every unit is still pure. And scrambling defeats ridge regression alone: a low
# R² need not mean that a factor is missing.
#
# ## Fooling the protocol for vectors
#
# For a vector unit the four metrics see only the first principal component. So put one factor there, loudly, and
# put *every* factor in the other directions, quietly.

# %%
minor_components = 0.2 * np.broadcast_to(
    clean_code[:, None], (len(clean_code), FACTOR_COUNT, FACTOR_COUNT)
)
# The shape is [N, units, 1 + FACTOR_COUNT].
adversarial_code = np.concatenate([clean_code[..., None], minor_components], 2)
results = show_scores({"smuggler": adversarial_code})
page.show_figure(
    "smuggler-matrices",
    heatmap(results["smuggler"]),
    "The same code, as DCI sees it and as it is.",
    "A diagonal heat map beside one that is dark all over.",
    data=pd.DataFrame(results["smuggler"]["unit_matrix"]).add_prefix("factor_"),
    summary=f"DCI is {results['smuggler']['dci']:.2f}, and the whole-unit score {results['smuggler']['unit_dci']:.2f}.",
)

# %% [markdown]
# Every unit knows everything, and the paper's scores do not notice. The whole-unit score does. A
# [later chapter](inside_units.ipynb) applies it to trained models.
#
# ## Exercises
#
# Each asks for a value named `answer`. In the copy for students, a folded cell then checks it.
#
# **1.** Raise the scrambled code's R² above 0.9 without using the factors, by making each unit wider. Write a function
# from a code `[rows, units]` to a code `[rows, units, D]`, and name it `answer`. The check tries it on new rows.


# %% tags=["solution"]
def answer(code):
    frequencies, phases = rng.normal(0, 3, size=16), rng.uniform(0, 6.3, size=16)
    return np.cos(code[..., None] * frequencies + phases)


_ = show_scores({"scrambled, with 16 random features a unit": answer(scrambled_code)})
print(
    "Random nonlinear features let a linear readout bend. An untrained wide encoder does just this."
)


# %% tags=["check"]
def is_readable_when_widened(widen):
    permutation = rng.permutation(len(factors))
    code = np.asarray(widen(scrambled_code[permutation]))
    return (
        code.shape[1:-1] == (FACTOR_COUNT,)
        and evaluate(code, factors[permutation], scores="r2")["r2"] > 0.9
    )


page.check_answer(answer, is_readable_when_widened, "Linear copies add nothing.")

# %% [markdown]
# **2.** The FactorVAE score ignores units whose standard deviation is below 0.05. Multiply one unit of the clean code
# by 0.01. What is its DCI now? Guess before you compute it.

# %% tags=["solution"]
result = show_scores(
    {"one quiet unit": clean_code * [0.01, *[1] * (FACTOR_COUNT - 1)]}
)["one quiet unit"]
answer = result["dci"]
print(*result["notices"])
print(
    f"DCI is still {answer:.2f}: trees and histograms ignore a unit's scale. The FactorVAE score does not."
)

# %% tags=["check"]
expected_dci = evaluate(clean_code, factors, scores="dci")["dci"]
page.check_answer(
    answer,
    lambda dci: abs(dci - expected_dci) < 0.02,
    "What does a decision tree make of a unit's scale?",
)
