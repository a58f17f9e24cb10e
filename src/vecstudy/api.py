"""The Python API for training and loading runs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from vecstudy.datasets import splits
from vecstudy.datasets.base import Dataset
from vecstudy.errors import StudyError, validate_int
from vecstudy.importers.loading import open_dataset
from vecstudy.settings import validate_setting
from vecstudy.spec import Spec
from vecstudy.store.dataframe import records_to_frame
from vecstudy.store.migrations import pool_scorings
from vecstudy.store.run_store import Store
from vecstudy.store.sources import attach_paths, check_model_path
from vecstudy.store.weights import load_weights
from vecstudy.sweep.retraining import retrain_runs, select_retrained_runs
from vecstudy.sweep.scheduler import report_precision, train_missing_runs
from vecstudy.sweep.specs import make_spec
from vecstudy.trained_run import Run, open_run
from vecstudy.versioning.package_code import check_imported_code


def runs(specs: Iterable[Spec], *, yes: bool = False) -> pd.DataFrame:
    """Train the runs of `specs` that the store lacks, and return a table of all of them.

    Args:
        specs: The runs, such as a grid from `Design.grid`. Duplicates are dropped.
        yes: Skip the confirmation prompt for training that is estimated at over 30 minutes.

    Returns:
        One row per run, with the columns of `results`. If the runs have several scoring versions, all scores use the
        definitions of scoring 2.
    """
    store = Store()
    specs = [attach_paths(store, spec) for spec in dict.fromkeys(specs)]
    for spec in specs:
        if not store.find_file(spec, ".json"):
            check_model_path(store, spec)
    train_missing_runs(specs, store=store, yes=yes)
    return pool_scorings(records_to_frame(record for spec in specs if (record := store.read_record(spec))))


def resolve_spec(family: str | Spec, vector_size: int, profile: str, options: dict[str, Any]) -> Spec:
    """`family` is a family name, `FILE.py:Class`, a `Spec`, or the key of a stored run."""
    store = Store()
    if isinstance(family, str) and re.fullmatch(r"[0-9a-f]{16}", key := family.strip().lower()):
        if not (spec := store.find_spec(key)):
            raise StudyError(f"No stored run has the key {key}. The column `key` of `vecstudy.results()` lists them.")
    elif isinstance(family, Spec):
        spec = family
    else:
        return make_spec(profile, family, vector_size, **options)
    if options.keys() - {"model", "dataset"} or vector_size != 1 or profile not in ("laptop", spec.profile):
        raise StudyError(
            "A key or a Spec fixes every setting, so it takes only the paths `model` and `dataset`. "
            "Use `dataclasses.replace` on the Spec."
        )
    check_imported_code()
    check_model_path(store, spec := attach_paths(store, spec, **options))
    return spec


def train(
    family: str | Spec = "beta-tcvae",
    vector_size: int = 1,
    *,
    profile: str = "laptop",
    yes: bool = False,
    retrain: bool = False,
    **options: Any,
) -> Run:
    """Train and score one run, unless its weights are already stored.

    Args:
        family: `ae`, `beta-tcvae`, `factorvae`, `sae`, `vct`, `dinov2-small`, `resnet-18`, `FILE.py:Class`, a
            `Spec`, or the key of a stored run.
        vector_size: D, the number of dimensions per unit. An `Encoder` takes it from its output instead.
        profile: `smoke`, `laptop`, `desktop`, `gpu` or `paper`. It supplies the default settings.
        yes: Skip the confirmation prompt for training that is estimated at over 30 minutes.
        retrain: Ignore shipped weights, and also bf16 weights if `VECSTUDY_PRECISION=fp32`.
        **options: `dataset`, `split`, `split_seed`, `seed`, `variant`, `gamma`, `steps`, `learning_rate`,
            `warmup_steps`, `labels`, `units`, `batch_size`, `image_size`, `width`, `train_fraction`, `weaker_by`,
            `discriminator_width`, `discriminator_depth`, and the settings that a custom model declares. With a key or a
            `Spec`, only the paths `model` and `dataset`, as in `load_run`.

    Returns:
        The trained `Run`.

    Raises:
        StudyError: If a setting is invalid, the prompt is declined, or training diverges.
    """
    spec, store = resolve_spec(family, vector_size, profile, options), Store(shipped=False)
    record = store.read_record(spec)
    lacks_weights = record and record["status"] == "done" and load_weights(store, spec) is None
    if (retrain and (lacks_weights or select_retrained_runs([spec]))) or (lacks_weights and not open_run(spec)):
        retrain_runs([spec], yes=yes)
    elif record or not (run := open_run(spec)):
        train_missing_runs([spec], store=store, yes=yes)
    else:
        report_precision([run.record])
        return run
    return _load_run(spec)


def make_split(
    dataset: Dataset | str | Path, split: str | None = None, seed: int = 0, *, train_fraction: float | None = None
) -> splits.Split:
    """Return the row indices on which a run with `split_seed=seed` trains and is tested.

    Args:
        dataset: A `Dataset`, or a name or path as for `load_dataset`.
        split: `random`, `element`, `range`, `extrapolation` or a rule. None selects a custom dataset's own split, or
            else `random`.
        seed: The run's `split_seed`.
        train_fraction: The fraction of the dataset that trains, by default 0.1.

    Returns:
        The named tuple `(train, test)`, each shuffled. A run labels the first `spec.labels` training rows. It scores
        the first `spec.test_rows` test rows, except those whose image equals a training image.
    """
    if train_fraction is not None:
        train_fraction = validate_setting("train_fraction", train_fraction)
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    return splits.make_split(dataset, split, validate_int("seed", seed, 0), train_fraction)


def load_run(family: str | Spec, vector_size: int = 1, *, profile: str = "laptop", **options: Any) -> Run:
    """Load a run from local or shipped weights, without training.

    Args:
        family: A family name, `FILE.py:Class`, a `Spec`, or the key of a stored run. `results` lists the keys.
        vector_size: D, the number of dimensions per unit.
        profile: The profile in which the run was trained.
        **options: The settings, as in `train`. With a key or a `Spec`, only `model` and `dataset`: the paths of a
            custom model's file and of a custom dataset, where the store does not have them.

    Returns:
        The `Run`.

    Raises:
        StudyError: If the run has no stored weights, or it diverged.
    """
    return _load_run(resolve_spec(family, vector_size, profile, options))


def _load_run(spec: Spec) -> Run:
    if run := open_run(spec):
        return run
    if (record := Store().read_record(spec)) and record["failure"]:
        raise StudyError(f"{spec} diverged. {record['failure']} Try a lower learning_rate.")
    stored_specs = (Spec(**record["spec"]) for record in Store(shipped=False).iterate_records(spec.profile))
    matching_keys = [
        stored_spec.key
        for stored_spec in stored_specs
        if stored_spec.key != spec.key == replace(stored_spec, recipe=spec.recipe).key
    ]
    hint = (
        f" With other code, it is stored as {', '.join(matching_keys)}; `load_run` takes such a key."
        if matching_keys
        else ""
    )
    raise StudyError(f"There are no weights for {spec}. `vecstudy.train`, with the same arguments, trains it.{hint}")
