"""Estimates with 95% confidence intervals, from one value (or one pair of values) per run or split."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

# Effects smaller than these are negligible. The margins were fixed before the study's runs were scored.
MARGIN = 0.05  # of a difference in score
CORRELATION_MARGIN = 0.3
SPREAD_MARGIN = 1 / 3  # of a difference between two spreads, relative to their mean: a factor of 1.4


@dataclass(frozen=True)
class Effect:
    """An estimate with its confidence interval. `low` and `high` are NaN if there are too few runs for an interval."""

    value: float
    low: float = np.nan
    high: float = np.nan
    margin: float = MARGIN
    runs: int = 0
    unlearned: tuple[str, ...] = ()  # factors in the score's average that one of the models did not learn
    is_comparable: bool = True  # False across scoring versions, and for whole-unit scores at different D
    split_count: int = 0
    # Maps a split count to the projected interval. None if more splits would not narrow it.
    get_interval: Callable[[int], tuple[float, float]] | None = field(default=None, compare=False, repr=False)

    def project_to_splits(self, split_count: int) -> "Effect":
        """Return a copy with the interval for the same estimate and variance on at least `split_count` splits."""
        if self.get_interval is None or split_count <= self.split_count:
            return self
        low, high = self.get_interval(split_count)
        return replace(self, low=low, high=high, split_count=split_count)

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        is_narrow, is_near_zero = abs(self.high - self.low) < 0.04, min(abs(self.low), abs(self.high)) < 0.005
        decimal_count = 3 if is_narrow or is_near_zero else 2  # enough to show the sign of each bound
        value, low, high = (f"{number:+z.{decimal_count}f}" for number in (self.value, self.low, self.high))
        return f"{value} {'(no interval)' if np.isnan(self.low) else f'[{low}, {high}]'}".replace("-", "\N{MINUS SIGN}")


def _drop_nan(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    return values[~np.isnan(values)]


def _get_t_interval(value: float, deviation: float, sample_count: int, split_count: int) -> tuple[float, float]:
    """Return Student's t interval for `value`, from `sample_count` samples of `split_count` values each."""
    half_width = special.stdtrit(sample_count * (split_count - 1), 0.975) * deviation / np.sqrt(split_count)
    return float(value - half_width), float(value + half_width)


def _get_fisher_interval(r: float, rows_per_split: float, offset: int, split_count: int) -> tuple[float, float]:
    degrees_of_freedom = round(rows_per_split * split_count) - offset
    half_width = 1.96 / np.sqrt(degrees_of_freedom) if degrees_of_freedom else np.nan
    z = np.arctanh(np.clip(r, -0.9999, 0.9999))
    return float(np.tanh(z - half_width)), float(np.tanh(z + half_width))


def estimate_mean(values: ArrayLike) -> Effect:
    """Return the mean of the non-NaN `values`, with Student's t interval."""
    x = _drop_nan(values)
    if len(x) < 2:
        return Effect(float(x[0]) if len(x) else np.nan, split_count=len(x))
    get_interval = partial(_get_t_interval, x.mean(), x.std(ddof=1), 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # precision loss on nearly equal values
        low, high = stats.ttest_1samp(x, 0).confidence_interval() if np.ptp(x) else (x[0], x[0])
    return Effect(float(x.mean()), float(low), float(high), split_count=len(x), get_interval=get_interval)


def estimate_correlation(x: ArrayLike, y: ArrayLike, splits: ArrayLike) -> Effect:
    """Return Pearson's r with Fisher's interval. If `splits` repeats, `x` and `y` are centered within each split."""
    pairs = np.stack([np.asarray(x, float), np.asarray(y, float)], 1)
    is_defined = ~np.isnan(pairs).any(1)
    pairs, split_indices = pairs[is_defined], np.unique(np.asarray(splits)[is_defined], return_inverse=True)[1]
    split_count = len(set(split_indices))
    is_grouped = split_count < len(split_indices)
    groups = [split_indices == k for k in range(split_count)] if is_grouped else [split_indices >= 0]
    if len(pairs) - len(groups) < 2:
        return Effect(np.nan, margin=CORRELATION_MARGIN)
    centered = np.concatenate([pairs[group] - pairs[group].mean(0) for group in groups])
    if centered.std(0).min() < 1e-12:
        return Effect(np.nan, margin=CORRELATION_MARGIN)
    r = float(np.corrcoef(centered.T)[0, 1])
    rows_per_split, offset = (len(pairs) / split_count - 1, 2) if is_grouped else (1, 3)
    get_interval = partial(_get_fisher_interval, r, rows_per_split, offset)
    low, high = get_interval(split_count)
    return Effect(r, low, high, CORRELATION_MARGIN, split_count=split_count, get_interval=get_interval)


def compare_spreads(a: ArrayLike, b: ArrayLike) -> Effect:
    """Return the spread of `a` minus the spread of `b`, relative to the mean of the two.

    A spread is the mean absolute deviation from the median. The result is in -2..2, and -2/3 means half the spread.
    The interval excludes 0 when the Brown-Forsythe test rejects.
    """
    samples = _drop_nan(a), _drop_nan(b)
    counts = np.array([len(sample) for sample in samples])
    if counts.min() < 3:  # two values are equidistant from their median
        return Effect(np.nan, margin=SPREAD_MARGIN)
    distances = [np.abs(sample - np.median(sample)) for sample in samples]
    spreads = np.array([distance.mean() for distance in distances])
    if not spreads.mean() > 0:
        return Effect(np.nan, margin=SPREAD_MARGIN)
    pooled_variance = counts @ [distance.var() for distance in distances] / (counts.sum() - 2)
    value, deviation = np.array([spreads[0] - spreads[1], np.sqrt(2 * pooled_variance)]) / spreads.mean()
    half_width = special.stdtrit(counts.sum() - 2, 0.975) * deviation * np.sqrt((1 / counts).mean())
    effect = Effect(float(value), max(float(value - half_width), -2), min(float(value + half_width), 2), SPREAD_MARGIN)
    return replace(effect, split_count=int(counts.max()), get_interval=partial(_get_t_interval, value, deviation, 2))
