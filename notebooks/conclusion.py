# %% [markdown]
# # Conclusion
#
# We asked whether a vector for each concept lets a model both disentangle and generalise, and why.

# %% tags=["parameters", "remove-cell"]
profile: str = "auto"  # smoke, laptop, desktop, gpu or paper; auto is the largest that has a figure's runs
dataset: str = None  # dataset name, or file or directory path
runs: int = None  # runs per configuration
changes: dict = {}  # any of the chapters' other parameters

# %% tags=["remove-input"]
from collections import Counter

from vecbook import page, summary
from vecbook.findings import Finding
from vecstudy import parameters
from vecstudy.metrics.verdicts import FAILS, HOLDS, INCONCLUSIVE, UNTESTED

parameters.check_injected(globals())
study = summary.collect_chapters(profile=profile, dataset=dataset, runs=runs, **changes)
table1, claim_groups = study.main_comparison, summary.list_claims(study)
explanatory_findings = [
    study.controls.pca_finding,
    study.model_checks.initial_gap_finding,
    table1.tree_finding,
    study.ideal_representations.spline_finding,
]
answer = Finding(
    "The paper's effect is real, but it says more about the readout than about composition",
    """A linear readout does better on many features of an image than on a few, even
    random ones, and PCA's are about as good as a vector model's. Vector VCT is still
    worth having: it gives that readout many features, and is as disentangled as its
    scalar twin.""",
    [
        finding.holds
        for finding in (
            table1.gain_finding,
            *explanatory_findings,
            study.composition.composition_finding,
            study.inside_units.dci_cost_finding,
        )
    ],
)
page.show_html(answer)
page.show_html(
    f'<p id="progress">{page.format_text(summary.describe_progress(claim_groups))}</p>'
)

# %% [markdown]
# ## Do vectors raise the paper's scores?

# %% tags=["remove-input"]
page.show_html(table1.gain_finding, table1.sae_finding)

# %% [markdown]
# ## How much of the gain needs vector training?

# %% tags=["remove-input"]
page.show_html(*explanatory_findings, study.controls.pretrained_finding)

# %% [markdown]
# ## Does any model compose?

# %% tags=["remove-input"]
page.show_html(study.composition.composition_finding)

# %% [markdown]
# ## What do vectors cost?

# %% tags=["remove-input"]
page.show_html(study.inside_units.dci_cost_finding)

# %% [markdown]
# ## Where we disagree with the paper

# %% tags=["remove-input"]
claims = [claim for group in claim_groups for claim in group.claims]
verdict_counts = Counter(claim.verdict for claim in claims)
failed_texts = [claim.text for claim in claims if claim.verdict == FAILS]
FAILED_CLAIM_PREFIXES = (
    "Vectorising improves FactorVAE",
    "Disentanglement rises",
    "vec-VCT is best",
    "Against the plain AE",
    "Corrupted",
)
page.show_html(
    Finding(
        "Five of the paper's claims do not hold here",
        f"""Vectors lower FactorVAE's disentanglement, and longer ones do not raise it. Vector VCT is not best at
        everything. A bias towards disentanglement does not help R², and vectors do inflate the DCI of mixed
        codes. Of all {len(claims)} verdicts, which count each dataset apart,
        {verdict_counts[HOLDS]} hold, {verdict_counts[FAILS]} do not,
        {verdict_counts[INCONCLUSIVE]} are inconclusive and {verdict_counts[UNTESTED]} are not yet tested.""",
        [
            len(set(failed_texts)) == 5,
            [text.startswith(FAILED_CLAIM_PREFIXES) for text in failed_texts],
        ],
    )
)

# %% [markdown]
# The [claims page](claims.ipynb) has each one.
#
# ## Limits
#
# - **The scale is small.** Our models are far smaller than the paper's and see 32 px images, and its two datasets are
#   [replicas](replica.ipynb) here. Our SAE and VCT are
#   [not as disentangled as their authors'](model_checks.ipynb#are-our-scalar-models-as-good-as-other-peoples). A claim
#   that fails here may hold at full size, which the `paper` profile would settle.
# - **Few runs [detect only large effects](power.ipynb).** Each interval is taken alone, so a few may exclude zero by
#   chance, and one run can [end differently on another machine](departures.ipynb#rounding).
# - **We saw some results before we fixed the method.** We amended our rule after the first splits, and added the
#   comparison with trees after we had seen Table 1. Only the [fresh splits](protocol.ipynb#the-amended-rule) test our
#   predictions.
# - **Vector FactorVAE's discriminator is [too weak](sound_training.ipynb#a-larger-discriminator-for-factorvae)** for
#   part of every run, and three of our disagreements with the paper rest on that model.
#
# ## Three habits
#
# Whatever larger models show, we recommend three habits.
#
# - Report PCA and an untrained encoder of the same width beside any generalisation score.
# - Try a nonlinear readout before you say that a code has lost a factor.
# - To test composition, hold out a region, and score the factors that define it.
