"""Score user-supplied codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from vecstudy.cpu import limit_threads
from vecstudy.errors import StudyError, validate_int
from vecstudy.importers.codes import read_codes
from vecstudy.importers.factors import Factors, read_factors
from vecstudy.importers.table_normalization import find_split_name, merge_splits, read_split
from vecstudy.log import logger
from vecstudy.metrics import unit_probes
from vecstudy.metrics.disentanglement import MIN_ACTIVE_STD
from vecstudy.metrics.duplicates import find_duplicate_groups, select_groups
from vecstudy.metrics.infomec import count_uninformative_units
from vecstudy.metrics.protocol import DISENTANGLEMENT, FULL, MIN_ROWS, SCORES
from vecstudy.metrics.score_functions import Score, ScoreFunction, call_score, resolve_scores
from vecstudy.metrics.scores import (
    LabeledCodes,
    compute_disentanglement_scores,
    compute_readout_scores,
    compute_unit_scores,
    get_undefined_reason,
    make_averaging_masks,
)
from vecstudy.serialization import to_json_compatible
from vecstudy.settings import MIN_LABELS

SCORE_CHOICES = (*SCORES, "unit_dci")
RECORD_ONLY_KEYS = ("mse_per_factor", "first_unit_ties")
DETAIL_KEYS = (
    *("r2_per_factor", "acc_per_factor", "importance", "unit_matrix", "first_share", "unit_std"),
    *("factor_names", "rows", "units", "vector_size", "labels", "notices", *RECORD_ONLY_KEYS),
)
PROGRESS_UNIT_COUNT = 64  # with at least this many units, scoring is slow enough to log progress
# Range of the highest standard deviation of any unit. Outside it, the metrics' fixed thresholds bias the scores.
VALID_STD_RANGE = (5 * MIN_ACTIVE_STD, 100)


@limit_threads()
def evaluate(
    codes: Any,
    factors: Any,
    *,
    split: Any = None,
    factor_names: Sequence[str] | None = None,
    regress: Sequence[str | int] | None = None,
    labels: int = 500,
    seed: int = 0,
    scores: Score | Sequence[Score] | None = None,
) -> dict[str, Any]:
    """Compute the study's eight scores and the whole-unit score for a set of codes.

    Args:
        codes: An array, a tensor or a DataFrame of shape [N, units] or [N, units, D].
        factors: Indices, real values (also continuous ones) or strings, of shape [N, K].
        split: "train" or "test" for each row, or true for train. A DataFrame may contain it as a column. The readouts
            are fitted on training rows, and every score is computed on the test rows. Without a split, the
            disentanglement metrics use all rows, and the readouts are tested on the unlabeled rows.
        factor_names: The K names of the columns of `factors`.
        regress: The factors, by name or index, that R2 averages over; ACC averages over the others. By default both
            average over all factors.
        labels: The number of labeled rows that the readouts are fitted on.
        seed: The seed of all sampling.
        scores: The scores to compute: result keys, `sap`, `info_m`, `info_e`, `info_c`, or custom scores, each a
            `function(codes, factors)` or its name as `FILE.py:function`. The default is the nine standard scores.

    Returns:
        A JSON-compatible dict of the scores, their per-factor and per-unit details, and a list of `notices`. A score
        that is undefined or was not computed is None.

    Raises:
        StudyError: If an argument is invalid, or there are too few rows.
    """
    labels, seed = validate_int("labels", labels, MIN_LABELS), validate_int("seed", seed, 0)
    requested_scores = resolve_scores(scores or SCORE_CHOICES, SCORE_CHOICES, seed)
    functions = {name: function for name, function in requested_scores.items() if function}
    if reserved_names := [name for name in functions if name in DETAIL_KEYS]:
        raise StudyError(f"The score function's name {reserved_names[0]!r} is a result key. Rename the function.")
    notices: list[str] = []
    code_array, code_split = read_codes(codes, notices)
    z = torch.from_numpy(code_array)
    parsed_factors = factors if isinstance(factors, Factors) else read_factors(factors, factor_names)
    names, notices = parsed_factors.names, notices + parsed_factors.notices
    if len(z) != len(parsed_factors.index):
        raise StudyError(f"There are {len(z):,} rows of codes but {len(parsed_factors.index):,} rows of factors.")
    table_indexes = [table.index for table in (codes, factors, split) if isinstance(table, pd.DataFrame | pd.Series)]
    if any(not table_indexes[0].equals(index) and set(table_indexes[0]) == set(index) for index in table_indexes[1:]):
        raise StudyError("The codes, factors and split have the same rows in different orders. Align their indexes.")
    if split is not None:  # the name of a Series, such as `is_test`, determines what true means
        split = read_split(split, len(z), find_split_name([getattr(split, "name", None)]) or "split")
    split = merge_splits(split, code_split, parsed_factors.split)
    averaging_masks = make_averaging_masks(names, parsed_factors.resolve_regressed(regress))

    row_order = np.random.default_rng(seed).permutation(len(z))
    train_indices, test_indices = _split_rows(row_order, split, labels)
    if (groups := find_duplicate_groups(z.numpy(), parsed_factors.index)) is not None:
        notices.append(
            f"Only {groups.max() + 1:,} of the {len(z):,} rows are distinct. "
            "Duplicates of fit rows are excluded from testing."
        )
        if split is None:
            train_indices = row_order[select_groups(groups, 0.5, seed)[row_order]][:labels]
            test_indices, labels = np.flatnonzero(~np.isin(groups, groups[train_indices])), len(train_indices)
        else:
            test_indices = _exclude_duplicates(groups, train_indices, test_indices, notices)
    _normalize_scale(z, row_order[:10_000], notices)
    if z.shape[1] >= max(PROGRESS_UNIT_COUNT, 10 * len(names)):
        notices.append(
            f"There are {z.shape[1]} units for {len(names)} factors. So many flatter the disentanglement scores: "
            "among many random mixtures of all factors, some correlate with a single factor by chance."
        )

    def start_stage(stage: str, score_names: Sequence[str]) -> bool:
        """Return whether any of `score_names` is requested. If so, log `stage` for large inputs."""
        is_requested = bool(set(score_names) & set(requested_scores))
        if is_requested and (z.shape[1] >= PROGRESS_UNIT_COUNT or z.numel() > 5e7):
            logger.info(f"Scoring {len(z):,} rows of {z[0].numel():,} values: {stage} ...")
        return is_requested

    all_rows = LabeledCodes(z, parsed_factors.index, parsed_factors.targets)
    test_rows = all_rows[test_indices]
    disentanglement_rows = all_rows if split is None else test_rows
    result: dict[str, Any] = dict.fromkeys(SCORE_CHOICES)
    for stage, score_names in (
        ("FactorVAE, beta-VAE and MIG", ("factor_vae", "beta_vae", "mig")),
        ("DCI", DISENTANGLEMENT[2:5]),
    ):
        if start_stage(stage, score_names):
            result |= compute_disentanglement_scores(
                disentanglement_rows, FULL, seed, set(score_names) & set(requested_scores)
            )
    if start_stage("whole units", ["unit_dci"]):
        result |= compute_unit_scores(disentanglement_rows, FULL, seed)
    if start_stage("the readouts", ["r2", "acc"]):
        averaging_masks[1] &= "acc" in requested_scores
        train_factors = parsed_factors.index if split is None else parsed_factors.index[train_indices]
        result |= compute_readout_scores(
            all_rows[train_indices[:labels]],
            test_rows,
            train_factors,
            averaging_masks,
            FULL,
            classify_all_factors="acc" in requested_scores,
        )
        if "acc" in requested_scores:
            unseen_value_factors = np.array(names)[np.isnan(result["acc_per_factor"])].tolist()
            notices += [
                f"ACC excludes {name!r}: some of its test values never occur in the training rows."
                for name in unseen_value_factors
            ]
        is_constant = np.isnan(result["r2_per_factor"]) & ~np.isnan(parsed_factors.targets[0])
        constant_factors = np.array(names)[is_constant].tolist()
        notices += [f"R2 excludes {name!r}: it is constant in the test rows." for name in constant_factors]
    if functions:
        start_stage(", ".join(functions), list(functions))
        result |= _compute_function_scores(functions, disentanglement_rows, seed, notices)
    if reason := get_undefined_reason(disentanglement_rows.factors):
        notices.insert(0, f"The disentanglement scores are undefined: {reason}.")
    elif "factor_vae" in requested_scores and (inactive_count := int((result["unit_std"] < MIN_ACTIVE_STD).sum())):
        notices.append(
            f"The FactorVAE score ignores {inactive_count} of {z.shape[1]} units, "
            f"which vary by less than {MIN_ACTIVE_STD}."
        )
    metadata = {"factor_names": names, "rows": len(z), "units": z.shape[1], "vector_size": z.shape[2], "labels": labels}
    result = {key: value for key, value in result.items() if key not in RECORD_ONLY_KEYS}
    return to_json_compatible(result | metadata | {"notices": notices})


def _compute_function_scores(
    functions: dict[str, ScoreFunction], rows: LabeledCodes, seed: int, notices: list[str]
) -> dict[str, float]:
    z = unit_probes.compute_first_components(rows.codes)[0]
    scores = {name: call_score(name, function, z, rows.factors, "these codes") for name, function in functions.items()}
    notices += [f"{name} is undefined for these codes." for name, value in scores.items() if np.isnan(value)]
    has_ratios = any(np.isfinite(scores.get(name, np.nan)) for name in ("info_m", "info_c"))
    if has_ratios and (unit_count := count_uninformative_units(z, rows.factors, seed)):
        notices.append(
            f"{unit_count} active units have almost no information about any factor. InfoM and InfoC are ratios of "
            "estimates, so such units can raise them by chance."
        )
    return scores


def _split_rows(row_order: np.ndarray, split: np.ndarray | None, label_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the shuffled training row indices and the sorted test row indices."""
    if split is None:
        train_indices, test_indices = row_order[:label_count], np.sort(row_order[label_count:])
    else:
        train_indices, test_indices = row_order[split[row_order]], np.flatnonzero(~split)
    min_test_count = MIN_ROWS if split is None else 2
    if len(train_indices) < label_count or len(test_indices) < min_test_count:
        available_rows = (
            f"{len(row_order):,} rows"
            if split is None
            else f"{len(train_indices):,} training and {len(test_indices):,} test rows"
        )
        raise StudyError(
            f"Too few rows: there are {available_rows}, and the readouts need {label_count:,} labeled rows "
            f"and {min_test_count} test rows. Add rows or lower `labels`."
        )
    return train_indices, test_indices


def _exclude_duplicates(
    groups: np.ndarray, train_indices: np.ndarray, test_indices: np.ndarray, notices: list[str]
) -> np.ndarray:
    """Return the `test_indices` whose duplicate group contains no training row."""
    is_duplicate = np.isin(groups[test_indices], groups[train_indices])
    if (~is_duplicate).sum() < 2:
        raise StudyError(f"{is_duplicate.sum():,} of the {len(test_indices):,} test rows are copies of training rows.")
    if is_duplicate.any():
        notices.append(f"{is_duplicate.sum():,} test rows equal a training row and were excluded.")
    return test_indices[~is_duplicate]


def _normalize_scale(z: torch.Tensor, sample_indices: np.ndarray, notices: list[str]) -> None:
    """Divide `z` in place by the highest standard deviation of any unit, if that is outside `VALID_STD_RANGE`."""
    max_std = float(unit_probes.compute_first_components(z[sample_indices])[0].std(0).max())
    if not max_std > 0:
        raise StudyError("The codes are the same in every row, so there is nothing to score.")
    if not VALID_STD_RANGE[0] <= max_std <= VALID_STD_RANGE[1]:
        z /= max_std
        notices.append(
            f"The codes were divided by {max_std:.3g}, the highest standard deviation of any unit: the metrics' "
            f"constants, such as the FactorVAE score's threshold of {MIN_ACTIVE_STD}, assume a scale near 1."
        )


def format_result(result: dict[str, Any]) -> str:
    """Format the result of `evaluate` as text: a table of mean scores and a table of per-factor scores."""
    scores = {name: value for name, value in result.items() if name not in DETAIL_KEYS}
    mean_scores = pd.DataFrame({"score": scores}, dtype=float)
    per_factor_scores = pd.DataFrame(
        {name: result.get(f"{name}_per_factor") for name in ("r2", "acc")}, result["factor_names"], dtype=float
    )
    tables = (table.to_string(float_format="{:.3f}".format, na_rep="-") for table in (mean_scores, per_factor_scores))
    return "\n\n".join([f"{result['rows']:,} rows, {result['units']} units of size {result['vector_size']}", *tables])
