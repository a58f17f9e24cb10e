"""The decision rule that maps a confidence interval to a verdict.

book/protocol.md states it, and how it was amended before the fresh splits were trained. Do not tune it.
"""

from collections.abc import Collection, Iterable

import numpy as np

from vecstudy.errors import check_choice
from vecstudy.metrics.intervals import Effect

MIN_EFFECT = 0.01  # a claimed gain fails if the upper bound of its interval is below this
MIN_RECONSTRUCTION_SCORE = 0.25  # a factor is unlearned if a smaller fraction of its effect is reconstructed
MAX_FEASIBLE_SPLITS = 100

HOLDS, PARTLY, NO_EFFECT, FAILS = "holds", "holds in part", "no effect to speak of", "does not hold"
INCONCLUSIVE, UNTESTED = "inconclusive", "not tested"
VERDICTS = (HOLDS, PARTLY, NO_EFFECT, FAILS, INCONCLUSIVE, UNTESTED)
EXPECTATIONS = ("rise", "fall", "no change", "no rise", "no fall")


def get_verdict(effect: Effect, expectation: str) -> str:
    """Return the entry of `VERDICTS` that the interval of `effect` gives for `expectation`, one of `EXPECTATIONS`."""
    check_choice("expectation", expectation, EXPECTATIONS)
    if np.isnan(effect.low):
        return UNTESTED
    low, high, margin = effect.low, effect.high, effect.margin
    if expectation.endswith("fall"):
        low, high, expectation = -high, -low, expectation.replace("fall", "rise")
    is_within_margin = -margin < low and high < margin
    if expectation == "rise" and is_within_margin:
        return NO_EFFECT
    holds, fails = {
        "rise": (low > 0, high < MIN_EFFECT),
        "no rise": (high < margin, low > margin),
        "no change": (is_within_margin, low > margin or high < -margin),
    }[expectation]
    return HOLDS if holds else FAILS if fails else INCONCLUSIVE


def combine_verdicts(verdicts: Iterable[str]) -> str:
    """Return a claim's verdict from the `verdicts` of its parts.

    It holds only if every part holds, and fails if any part fails. Otherwise an inconclusive or untested part makes
    the claim inconclusive or untested.
    """
    distinct_verdicts = set(verdicts) or {UNTESTED}
    for verdict in (FAILS, INCONCLUSIVE, UNTESTED):
        if verdict in distinct_verdicts:
            return verdict
    return distinct_verdicts.pop() if len(distinct_verdicts) == 1 else PARTLY


def estimate_required_splits(effects: Collection[Effect], expectation: str) -> int | None:
    """Return the minimum split count at which the combined verdict of `effects` is no longer inconclusive.

    The observed estimates and variances are held fixed. Return None if `MAX_FEASIBLE_SPLITS` would not suffice.
    """
    for split_count in range(2, MAX_FEASIBLE_SPLITS + 1):
        verdicts = (get_verdict(effect.project_to_splits(split_count), expectation) for effect in effects)
        if combine_verdicts(verdicts) != INCONCLUSIVE:
            return split_count
    return None
