"""Backward compatibility with the store location and the scoring versions of earlier releases."""

import contextlib
import errno
import filecmp
from collections import defaultdict
from pathlib import Path

import pandas as pd
from filelock import Timeout

from vecstudy.atomic_io import copy_file, delete_temporary_files, require_disk_space
from vecstudy.errors import StudyError
from vecstudy.locks import make_lock
from vecstudy.log import logger
from vecstudy.metrics.protocol import SCORES
from vecstudy.spec import Record
from vecstudy.store.relocation import get_backup_path

CHANGED_IN_SCORING_2 = ("dci", "dci_completeness", "dci_informativeness")  # and the whole-unit score


def pool_scorings(runs: pd.DataFrame) -> pd.DataFrame:
    """Return `runs` under one scoring version. Mixed versions become scoring 2, which later records also store."""
    if len({get_scoring_version(record) for record in runs["record"]}) < 2:
        return runs
    return _replace_records(runs, [_convert_to_scoring_2(record) for record in runs["record"]])


def select_one_scoring(runs: pd.DataFrame) -> pd.DataFrame:
    """Select, for each method, the runs with its most frequent scoring version, and restore their stored scores.

    A record has its curves, label counts and widened codes only under its original scoring version.
    """
    stored_runs = _replace_records(runs, [record.get("stored", record) for record in runs["record"]])
    selected_versions = stored_runs.groupby(["model", "vector_size"])["scoring"].transform(
        lambda versions: versions.mode().max()
    )
    return stored_runs[(stored_runs["scoring"] == selected_versions).to_numpy()]


def _convert_to_scoring_2(record: Record) -> Record:
    """The entry "stored" holds the original record. A score that scoring 1 defined differently becomes None."""
    if get_scoring_version(record) == 2:
        return record
    if get_scoring_version(record) == 1:
        entries = {"unit_dci": None, **dict.fromkeys(CHANGED_IN_SCORING_2)}
    else:
        entries = record.get("paper_grid", {}) | record.get("first_unit_ties", {})
    scores = {name: entries.pop(name, value) for name, value in record["scores"].items()}
    return record | entries | {"scores": scores, "scoring": 2, "stored": record}


def _replace_records(runs: pd.DataFrame, records: list[Record]) -> pd.DataFrame:
    columns = {name: [record["scores"][name] for record in records] for name in SCORES}
    columns["unit_dci"] = [record.get("unit_dci") for record in records]
    table = runs.assign(**columns, record=records, scoring=list(map(get_scoring_version, records)))
    return table.astype(dict.fromkeys(columns, float))


RUN_DIRECTORIES = ("runs", "unfinished", "again")


def move_store(source: Path, destination: Path) -> None:
    """Move the runs that releases up to 0.2.0 stored in the cache directory `source` to `destination`."""
    if source == destination or not _list_run_files(source) or source.resolve() == destination.resolve():
        return
    with make_lock(destination / "move.lock"), contextlib.ExitStack() as run_locks:
        if not (paths := _list_run_files(source)):  # another process has moved them
            return
        for step_path in (path for path in paths if path.suffix == ".step"):
            try:
                run_locks.enter_context(make_lock(step_path.with_suffix(".lock")).acquire(blocking=False))
            except Timeout:
                raise StudyError(
                    f"An earlier release is still training in {source}. Stop it, so that its runs can move to "
                    f"{destination}; or set VECSTUDY_HOME={source}."
                ) from None
        if source.stat().st_dev != destination.stat().st_dev:
            require_disk_space(destination, sum(path.stat().st_size for path in paths))
        logger.info(f"Moving your runs from the cache directory {source} to {destination}.")
        paths_by_run = defaultdict(list)
        for path in paths:
            paths_by_run[path.parent.relative_to(source), path.name.partition(".")[0]].append(path)
        for (directory, key), run_paths in paths_by_run.items():
            _merge_run(key, run_paths, destination / directory)


def _list_run_files(root: Path) -> list[Path]:
    paths = (path for name in RUN_DIRECTORIES for path in (root / name).rglob("*"))
    return [path for path in paths if path.is_file() and path.suffix not in (".lock", ".part")]


def _merge_run(key: str, paths: list[Path], directory: Path) -> None:
    """If `directory` has a different record for `key`, that record stays current. The record file moves last."""
    record_path, existing_path = paths[0].with_name(f"{key}.json"), directory / f"{key}.json"
    has_other_record = (
        record_path.exists() and existing_path.exists() and not _have_equal_content(record_path, existing_path)
    )
    for path in sorted(paths, key=lambda path: path == record_path):
        target_path = directory / path.name
        if has_other_record:
            target_path = get_backup_path(target_path)
        elif target_path.exists() and not _have_equal_content(path, target_path):
            target_path.replace(get_backup_path(target_path))
        _move_file(path, target_path)


def _have_equal_content(a: Path, b: Path) -> bool:
    return filecmp.cmp(a, b, shallow=False)


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        delete_temporary_files(destination)
        copy_file(source, destination)
        source.unlink()


def get_scoring_version(record: Record) -> int:
    """Return the scoring version of `record`. Format 1 has no such entry, and used scoring 1."""
    return int(record.get("scoring", 1))
