"""Train a shipped run again, and judge the result against its record."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from vecstudy import models
from vecstudy.api import resolve_spec
from vecstudy.code_scores import format_ranges
from vecstudy.cpu import limit_threads
from vecstudy.errors import StudyError
from vecstudy.log import logger
from vecstudy.models.recipes import get_code_version
from vecstudy.spec import Record, Spec
from vecstudy.store.dataframe import get_configuration_ids, records_to_frame
from vecstudy.store.migrations import pool_scorings
from vecstudy.store.run_store import Store
from vecstudy.store.weights import load_weights
from vecstudy.sweep.jobs import get_prerequisite_spec
from vecstudy.sweep.retraining import retrain_runs
from vecstudy.training.backend import Backend, has_gpu
from vecstudy.training.setup import build_trainer

COMPARED_SCORES = ["factor_vae", "beta_vae", "dci", "mig", "r2", "acc"]
SCORE_CONFIDENCE = 0.99
MIN_SCORE_TOLERANCE = 0.05  # a saturated score has almost no spread
REGULARIZER_TERM = "loss - reconstruction"  # a changed weight of a small term would vanish in the total
LOSS_RULE = "5% of the term plus 0.02, and at most the larger of 0.2 and 0.05% of the term"
SCORE_RULE = (
    f"The tolerance is the {SCORE_CONFIDENCE:.0%} limit of a difference between two such runs, and at least "
    f"{MIN_SCORE_TOLERANCE}.\n"
    "With few splits it is wide, and with one there is none: the first losses are the strict test."
)


def get_loss_tolerance(magnitudes: pd.Series) -> pd.Series:
    """Implement `LOSS_RULE`. It is over twice the rounding differences that were measured between CPUs in bf16."""
    return (0.05 * magnitudes + 0.02).clip(upper=(0.0005 * magnitudes).clip(lower=0.2))


@dataclass(repr=False)
class Reproduction:
    """The result of `reproduce`. Its text is the report that `vecstudy reproduce` prints.

    Attributes:
        shipped: The shipped record.
        retrained: The new local record.
        losses: One row per loss term: its largest `difference` in the first steps, its `tolerance`, and `passed`.
        scores: One row per score: `shipped`, `retrained`, their `difference`, the `min`, `max` and `std` over the
            shipped splits, the `tolerance`, and `passed`.
        loss_spec: The run whose first losses were checked.
        split_count: The number of shipped runs of the configuration.
    """

    shipped: Record
    retrained: Record
    losses: pd.DataFrame
    scores: pd.DataFrame
    loss_spec: Spec
    split_count: int

    @property
    def failures(self) -> list[str]:
        """The reasons why the run did not reproduce."""
        reasons = [
            f"{description} {', '.join(table.index[~table['passed']])}"
            for description, table in (
                ("the first losses differ in", self.losses),
                ("the scores differ in", self.scores),
            )
            if not table["passed"].all()
        ]
        if self.retrained["status"] != self.shipped["status"]:
            reasons.append(f"only the {'new' if self.retrained['failure'] else 'shipped'} run diverged")
        return reasons

    @property
    def is_reproduced(self) -> bool:
        """Whether all first losses and all scores are within their tolerances."""
        return not self.failures

    def __repr__(self) -> str:
        spec = Spec(**self.shipped["spec"])
        lines = [f"{spec} ({spec.profile} profile)"]
        for origin, record in (("Shipped", self.shipped), ("Retrained", self.retrained)):
            environment = record["environment"]
            lines.append(f"{origin}: {record['key']}, on {environment['hardware']} in {environment['precision']}")
        if self.retrained["key"] != self.shipped["key"]:
            lines.append("The keys differ because the code of this installation was edited.")
        if len(self.losses):
            lines.append(f"\nFirst losses. The tolerance is {LOSS_RULE}.")
            if self.loss_spec != spec:
                lines.append(f"They depend on a VQ-VAE that is not shipped, so these are of {self.loss_spec}.")
            lines.append(_format_table(self.losses, 4))
        lines.append(f"\nScores, beside their spread over {self.split_count} shipped splits.")
        lines.append(SCORE_RULE if spec.steps else f"Without training, the tolerance is {MIN_SCORE_TOLERANCE}.")
        lines.append(_format_table(self.scores, 3))
        lines.append("\nBoth records are kept: `vecstudy results` lists them, and the notebooks prefer a local run.")
        failure_text = f"NOT REPRODUCED: {'; '.join(self.failures)}."
        return "\n".join([*lines, "REPRODUCED." if self.is_reproduced else failure_text])


def _format_table(table: pd.DataFrame, decimals: int) -> str:
    table = table.assign(passed=table["passed"].map({True: "yes", False: "NO"}).where(table["tolerance"].notna(), "-"))
    return table.to_string(float_format=f"{{:z.{decimals}f}}".format, na_rep="-")


def reproduce(
    family: str | Spec = "beta-tcvae",
    vector_size: int = 1,
    *,
    profile: str = "laptop",
    yes: bool = False,
    **options: Any,
) -> Reproduction:
    """Train a shipped run again with the installed code, and compare the result with the shipped record.

    The new run is stored locally. The shipped record, and any earlier local one, are kept.

    Args:
        family: A family name, a `Spec`, or the key of a shipped run.
        vector_size: D, the number of dimensions per unit.
        profile: The profile of the shipped run.
        yes: Skip the confirmation prompt for training that is estimated at over 30 minutes.
        **options: The other settings, as in `train`, such as `split_seed` or `dataset`.

    Returns:
        The `Reproduction`, whether or not the run reproduced.

    Raises:
        StudyError: If no such run is shipped.
    """
    spec = resolve_spec(family, vector_size, profile, options)
    shipped_spec = replace(spec, recipe=spec.recipe.partition("+")[0])  # without the hash of local edits
    if not (shipped := Store(local=False).read_record(shipped_spec)):
        raise StudyError(
            f"No shipped run of the {spec.profile} profile is {spec} with these settings. "
            f"{_describe_shipped(spec.family)}"
            "`vecstudy results --csv FILE` lists the shipped runs and their keys."
        )
    shipped_records = list(Store(local=False).iterate_records(spec.profile))
    loss_record = _select_loss_record(shipped, shipped_records)
    losses = compare_first_losses(loss_record)
    if len(losses):
        logger.info(f"The first losses {'match' if losses['passed'].all() else 'do NOT match'} the shipped record.")

    retrain_runs([spec := _use_installed_code(spec)], yes=yes)
    if not (retrained := Store(shipped=False).read_record(spec)):
        raise StudyError(f"The retraining of {spec} stored no record.")
    configuration_ids = get_configuration_ids(records_to_frame([shipped, *shipped_records]))
    siblings = [r for r, id_ in zip(shipped_records, configuration_ids[1:], strict=True) if id_ == configuration_ids[0]]
    scores = compare_scores(shipped, retrained, siblings)
    return Reproduction(shipped, retrained, losses, scores, Spec(**loss_record["spec"]), len(siblings))


def _describe_shipped(family: str) -> str:
    """Name the profiles and splits in which `family` has shipped runs."""
    runs = records_to_frame(Store(local=False).iterate_records())
    return "".join(
        f"In {profile}, {family} has runs with split_seed {format_ranges(group['split_seed'])}. "
        for profile, group in runs[runs["family"] == family].groupby("profile")
    )


def _use_installed_code(spec: Spec) -> Spec:
    return replace(spec, recipe=get_code_version(models.load_class(spec)))


def _select_loss_record(shipped: Record, shipped_records: list[Record]) -> Record:
    """Return `shipped` or, if its first losses depend on weights that are not shipped, the nearest run with them."""
    spec = Spec(**shipped["spec"])
    if not get_prerequisite_spec(_use_installed_code(spec)):
        return shipped
    candidates = [
        record
        for record in (shipped, *shipped_records)
        if record["spec"]["family"] == spec.family
        and Store(local=False).find_file(Spec(**record["spec"]), ".safetensors")
    ]
    if not candidates:
        raise StudyError(f"The first losses of {spec} cannot be checked without shipped {spec.family} weights.")
    return min(candidates, key=lambda record: abs(record["spec"]["vector_size"] - spec.vector_size))


@limit_threads()
def _compute_first_losses(record: Record) -> pd.DataFrame:
    """Repeat the first steps of the shipped `record`, on its device and in its precision. Return [steps, terms]."""
    shipped_spec, environment = Spec(**record["spec"]), record["environment"]
    if environment["device"] == "cuda" and not has_gpu():
        raise StudyError(f"{shipped_spec} was trained on a GPU, whose random batches a CPU cannot repeat.")
    spec, frozen_weights = _use_installed_code(shipped_spec), None
    if get_prerequisite_spec(spec):
        weights = load_weights(Store(local=False), shipped_spec) or {}
        frozen_weights = {name.removeprefix("frozen."): w for name, w in weights.items() if name.startswith("frozen.")}
    backend = Backend(environment["device"], bf16=environment["precision"] == "bf16")  # any CPU can emulate bf16
    trainer = build_trainer([replace(spec, steps=100)], backend, [frozen_weights])  # too short to be compiled
    log = trainer.train_steps(len(record["loss"]["first"]))[0]
    return pd.DataFrame(log, columns=trainer.terms, dtype=float)


def compare_first_losses(record: Record) -> pd.DataFrame:
    """Return `Reproduction.losses` for the shipped `record`. A term that only one side has fails."""
    expected = pd.DataFrame(record["loss"]["first"], columns=record["loss"]["terms"], dtype=float)
    actual = _compute_first_losses(record) if len(expected) else expected
    for log in (expected, actual):
        if "reconstruction" in log:
            log[REGULARIZER_TERM] = log["loss"] - log["reconstruction"]
    expected, actual = expected.align(actual, axis=1)
    magnitudes, differences = expected.abs().max(), (actual - expected).abs().max(skipna=False)
    table = pd.DataFrame(
        {"size": magnitudes, "difference": differences, "tolerance": get_loss_tolerance(magnitudes.fillna(0))}
    )
    return table.assign(passed=table["difference"] <= table["tolerance"])


def compare_scores(shipped: Record, retrained: Record, siblings: list[Record]) -> pd.DataFrame:
    """Return `Reproduction.scores`. `siblings` are the shipped runs of the configuration, on any split."""
    values = pool_scorings(records_to_frame([shipped, retrained, *siblings]))[COMPARED_SCORES]
    sibling_values = values.iloc[2:]
    table = pd.DataFrame({"shipped": values.iloc[0], "retrained": values.iloc[1]})
    table["difference"] = table["retrained"] - table["shipped"]
    table = table.join(sibling_values.agg(["min", "max", "std"]).T)
    limits = stats.t.ppf((1 + SCORE_CONFIDENCE) / 2, sibling_values.count() - 1) * np.sqrt(2) * table["std"]
    is_trained = shipped["spec"]["steps"] > 0  # otherwise rounding errors do not grow
    table["tolerance"] = limits.clip(lower=MIN_SCORE_TOLERANCE) if is_trained else MIN_SCORE_TOLERANCE
    table["tolerance"] = table["tolerance"].where(table["shipped"].notna())
    return table.assign(passed=(table["difference"].abs() <= table["tolerance"]) | table["tolerance"].isna())
