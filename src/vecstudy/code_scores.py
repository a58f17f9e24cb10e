"""Add scores to a table of runs, from the runs' stored codes or weights."""

import time
from collections.abc import Iterable

import numpy as np
import pandas as pd

from vecstudy.cpu import limit_threads
from vecstudy.errors import StudyError
from vecstudy.log import logger
from vecstudy.metrics.inference import encode_split
from vecstudy.metrics.score_functions import Score, ScoreFunction, call_score, resolve_scores
from vecstudy.spec import Record, Spec
from vecstudy.store.codes import CodeSample
from vecstudy.store.run_store import Store
from vecstudy.store.sources import attach_paths
from vecstudy.store.suffixes import CODES_SUFFIX, SOURCE_SUFFIX
from vecstudy.sweep.progress import format_duration
from vecstudy.trained_run import open_run

PROGRESS_INTERVAL_SECONDS = 5.0
MAX_LISTED_RUNS = 5


def load_code_sample(record: Record) -> CodeSample | None:
    """Load the code sample of the training that `record` describes, or else compute it from the weights.

    Return None if neither is stored. A custom model is executed only from the copy that its local training stored.
    """
    record = record.get("stored", record)
    spec, stores = Spec(**record["spec"]), (Store(local=False), Store(shipped=False))
    for store in stores:
        if (path := store.find_file(spec, CODES_SUFFIX)) and store.read_record(spec) == record:
            return CodeSample.load(path)
    for store in stores:
        suffixes = [".safetensors", *[SOURCE_SUFFIX] * spec.is_custom]
        has_model = all(store.find_file(spec, suffix) for suffix in suffixes) and store.read_record(spec) == record
        if has_model and (run := open_run(attach_paths(store, spec), store)):
            with limit_threads():
                return CodeSample.from_codes(*encode_split(run.model))
    return None


def list_numeric_columns(runs: pd.DataFrame) -> list[str]:
    return [name for name in runs.select_dtypes(["number", "bool"]) if isinstance(name, str)]


def add_scores(runs: pd.DataFrame, scores: Score | Iterable[Score], warn: bool = True) -> pd.DataFrame:
    """Return `runs` with a column for each of `scores` that it lacks, and the column `has_codes` if there is one.

    A run with neither codes nor weights gets NaN. With `warn`, a warning names those runs.
    """
    return apply_score_functions(runs, resolve_scores(scores, list_numeric_columns(runs)), warn)


def apply_score_functions(
    runs: pd.DataFrame, functions_by_name: dict[str, ScoreFunction | None], warn: bool = True
) -> pd.DataFrame:
    """Like `add_scores`, for the result of `resolve_scores`."""
    if not (functions := {name: function for name, function in functions_by_name.items() if function}):
        return runs
    if reserved_names := [name for name in functions if name in runs]:
        raise StudyError(f"The score function's name {reserved_names[0]!r} is already in use. Rename the function.")
    samples = [_try_load_sample(record) for record in _iterate_with_progress(list(runs["record"]), "Loading codes")]
    has_codes, values = (
        np.array([sample is not None for sample in samples], bool),
        np.full((len(runs), len(functions)), np.nan),
    )
    indexed_samples = [(index, sample) for index, sample in enumerate(samples) if sample]
    with limit_threads():
        for index, sample in _iterate_with_progress(indexed_samples, f"Computing {', '.join(functions)}"):
            z, factors = sample.get_rounded_test_rows()
            subject = f"the run {runs['record'].iloc[index]['key']}"
            values[index] = [call_score(name, function, z, factors, subject) for name, function in functions.items()]
    table = runs.assign(**dict(zip(functions, values.T, strict=True)), has_codes=has_codes)
    if warn and (message := describe_missing_codes(table)):
        logger.warning(message)
    return table


def _try_load_sample(record: Record) -> CodeSample | None:
    try:
        return load_code_sample(record)
    except StudyError as error:
        logger.warning(f"The codes of the run {record['key']} could not be loaded. {error}")
        return None


def _iterate_with_progress[T](items: list[T], description: str) -> Iterable[T]:
    start_time = last_log_time = time.time()
    for index, item in enumerate(items):
        if (now := time.time()) - last_log_time > PROGRESS_INTERVAL_SECONDS:
            last_log_time, remaining_seconds = now, (now - start_time) * (len(items) / max(index, 1) - 1)
            logger.info(f"{description}: {index}/{len(items)} runs, {format_duration(remaining_seconds)} left")
        yield item


def format_ranges(values: pd.Series) -> str:
    """Format the distinct integers of `values` as "0-14, 100"."""
    distinct_values = np.unique(values)
    ranges = np.split(distinct_values, np.flatnonzero(np.diff(distinct_values) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges)


def describe_missing_codes(runs: pd.DataFrame) -> str:
    """Name the finished runs whose `has_codes` is false: individually if they are few, and otherwise by profile."""
    if "has_codes" not in runs or (missing_runs := runs[~runs["has_codes"] & (runs["status"] == "done")]).empty:
        return ""
    if len(missing_runs) <= MAX_LISTED_RUNS:
        descriptions = [str(Spec(**record["spec"])) for record in missing_runs["record"]]
    else:
        descriptions = [
            f"{len(group)} in {profile}, on splits {format_ranges(group['split_seed'])}"
            for profile, group in missing_runs.groupby("profile")
        ]
    return (
        f"{len(missing_runs)} of {len(runs)} runs have neither codes nor weights, so scores that need them are "
        f"undefined: {'; '.join(descriptions)}. The column `has_codes` is false for them, and "
        "`vecstudy sweep --retrain` trains shipped runs again, with codes."
    )
