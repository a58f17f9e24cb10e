# %% [markdown]
# # What a few runs can decide
#
# A test is worth something only if it can come out either way, and seldom says "holds" by luck. Here we try the
# [rule for verdicts](protocol.ipynb#verdicts) on made-up runs whose truth we know. Nothing on this page comes from a
# trained model.
#
# The claims use three kinds of estimate: a *difference* between two configurations, a *correlation* between two scores
# over runs, and a comparison of two *spreads*. The code below makes up each kind, with a true value that we choose.

# %% tags=["parameters"]
trials: int = 400  # simulated studies per table entry
counts: list[int] = [3, 5, 10, 15]  # runs per configuration

# %% tags=["simulation", "shown"]
import numpy as np

from vecstudy.metrics import intervals, verdicts


def simulate_difference(true_effect, run_count, rng, noise_std=0.05):
    """`noise_std` is the standard deviation, over splits, of the difference between two configurations."""
    return intervals.estimate_mean(true_effect + noise_std * rng.normal(size=run_count))


def simulate_correlation(true_effect, run_count, rng, configuration_count=1):
    """If `configuration_count` > 1, runs on the same split share an offset in both scores."""
    x, noise = rng.normal(size=(2, configuration_count, run_count))
    split_effect = rng.normal(size=run_count) * (configuration_count > 1)
    y = true_effect * x + np.sqrt(1 - true_effect**2) * noise
    return intervals.estimate_correlation(
        (x + split_effect).ravel(),
        (y + split_effect).ravel(),
        np.tile(np.arange(run_count), configuration_count),
    )


def simulate_spread(true_effect, run_count, rng):
    """`true_effect` is the log2 ratio of the two standard deviations."""
    return intervals.compare_spreads(
        2**true_effect * rng.normal(size=run_count), rng.normal(size=run_count)
    )


def compute_verdict_rate(verdict, simulate, expect, true_effect, run_count, **options):
    """Return the fraction of the `trials` simulated studies that end in `verdict`."""
    rng = np.random.default_rng(0)
    return np.mean(
        [
            verdicts.get_verdict(
                simulate(true_effect, run_count, rng, **options), expect
            )
            == verdict
            for _ in range(trials)
        ]
    )


# Each test is (simulator, expected direction, true effects, simulator options).
# The three effects make the claim clearly true, marginally false and clearly false.
TESTS = {
    "a score rises": (simulate_difference, "rise", (0.3, 0, -0.3), {}),
    "a score does not change": (
        simulate_difference,
        "no change",
        (0, 0.05, 0.3),
        {"noise_std": 0.01},
    ),
    "a score does not rise": (simulate_difference, "no rise", (-0.2, 0.05, 0.3), {}),
    "a correlation is positive, over runs": (
        simulate_correlation,
        "rise",
        (0.95, 0, -0.95),
        {},
    ),
    "a correlation is not positive": (
        simulate_correlation,
        "no rise",
        (-0.9, 0.3, 0.98),
        {},
    ),
    "a correlation is positive, over three configurations": (
        simulate_correlation,
        "rise",
        (0.95, 0, -0.95),
        {"configuration_count": 3},
    ),
    "a spread shrinks": (simulate_spread, "fall", (-4, 0, 4), {}),
}

# %% [markdown]
# ## Can each test hold, and fail?

# %%
import pandas as pd

from vecbook import formatting, page
from vecstudy import parameters

parameters.check_injected(globals())
rows = pd.DataFrame(
    {
        "the claim says": name,
        "runs": run_count,
        "holds when right": compute_verdict_rate(
            verdicts.HOLDS, simulate, expect, valid_effect, run_count, **options
        ),
        "fails when wrong": compute_verdict_rate(
            verdicts.FAILS, simulate, expect, invalid_effect, run_count, **options
        ),
        "holds when just wrong": compute_verdict_rate(
            verdicts.HOLDS, simulate, expect, boundary_effect, run_count, **options
        ),
    }
    for name, (
        simulate,
        expect,
        (valid_effect, boundary_effect, invalid_effect),
        options,
    ) in TESTS.items()
    for run_count in counts
)
zero_power_rows = rows[rows["holds when right"] == 0]
max_false_positive_rate = rows["holds when just wrong"].max()
summary = f"A wrong claim is said to hold in **at most {max_false_positive_rate:.1%}** of the simulated studies."
if len(zero_power_rows):
    summary += f" With {zero_power_rows.runs.max()} runs, {len(zero_power_rows)} of these tests can never hold."
formatted_rows = rows.assign(
    **{name: rows[name].map("{:.0%}".format) for name in rows.columns[2:]}
)
page.show_table(
    "outcomes",
    formatted_rows,
    f"Shares of {trials} simulated studies.",
    summary=summary,
)

# %% [markdown]
# ## The smallest effect that we can detect
#
# This is the true effect at which four simulated studies in five end in "holds". For a difference it depends on
# how much that difference varies from split to split, so we try a steady one and a noisy one.


# %%
def find_min_effect(simulate, expect, max_effect, run_count, **options):
    low, high = 0, max_effect
    if (
        compute_verdict_rate(
            verdicts.HOLDS, simulate, expect, high, run_count, **options
        )
        < 0.8
    ):
        return np.nan
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (
            (low, middle)
            if compute_verdict_rate(
                verdicts.HOLDS, simulate, expect, middle, run_count, **options
            )
            >= 0.8
            else (middle, high)
        )
    return high


rows = pd.DataFrame(
    {
        "runs": run_count,
        "difference that varies by 0.02": find_min_effect(
            simulate_difference, "rise", 0.2, run_count, noise_std=0.02
        ),
        "difference that varies by 0.1": find_min_effect(
            simulate_difference, "rise", 0.8, run_count, noise_std=0.1
        ),
        "correlation over runs": find_min_effect(
            simulate_correlation, "rise", 0.999, run_count
        ),
        "correlation over three configurations": find_min_effect(
            simulate_correlation, "rise", 0.999, run_count, configuration_count=3
        ),
        "ratio of spreads": 2
        ** -find_min_effect(simulate_spread, "fall", -6, run_count),
    }
    for run_count in counts
)
first_phrase, last_phrase = (
    f"{formatting.format_number(row.iloc[2])} with {row.runs:.0f} runs"
    for row in (rows.iloc[0], rows.iloc[-1])
)
summary = (
    f"A noisy difference must be about **{first_phrase}**, and {last_phrase}. "
    "Smaller ones will often be inconclusive."
)
page.show_table(
    "smallest",
    rows,
    "The smallest effect that is detected four times in five. A dash: none is.",
    summary=summary,
)

# %% [markdown]
# A correlation across methods has one point for each method, however many runs each has. With the paper's four vector
# methods, only an r above 0.96 can hold.
