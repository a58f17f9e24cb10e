"""Train the runs that the store lacks: estimate the time, confirm, and launch and supervise the workers."""

import contextlib
import math
import os
import sys
import time
from collections import Counter

from joblib.externals.loky.process_executor import TerminatedWorkerError

from vecstudy.cpu import get_cpu_count
from vecstudy.errors import StudyError
from vecstudy.importers.loading import load_dataset
from vecstudy.log import logger
from vecstudy.spec import Record, Spec
from vecstudy.store.rescore import can_rescore, rescore_run
from vecstudy.store.run_store import Store
from vecstudy.sweep import cost_model, jobs, progress
from vecstudy.sweep.executors import Executor, WorkerHandle
from vecstudy.sweep.process_pool import create_process_pool
from vecstudy.sweep.progress import ProgressMonitor
from vecstudy.sweep.worker import Worker
from vecstudy.versioning.package_code import check_imported_code

CONFIRMATION_THRESHOLD_SECONDS = 30 * 60


def train_missing_runs(
    specs: list[Spec],
    *,
    store: Store | None = None,
    minutes: float | None = None,
    executor: Executor | None = None,
    yes: bool = False,
    start_time: float | None = None,
) -> list[Spec]:
    """Train and score the `specs` that have no record, and rescore those with an older scoring version.

    Args:
        specs: The runs, in scheduling order.
        store: The store to read and write. The default is the user's.
        minutes: The time limit. With one, there is no confirmation prompt.
        executor: Launches the workers. The default is local.
        yes: Skip the confirmation prompt for an estimate above `CONFIRMATION_THRESHOLD_SECONDS`.
        start_time: The Unix time from which `minutes` is measured. The default is now.

    Returns:
        The specs that were unfinished at the time limit.
    """
    if minutes is not None and not minutes > 0:
        raise StudyError(f"minutes must be above 0; got {minutes}.")
    check_imported_code()
    store, executor = store or Store(), executor or Executor()
    end_time = math.inf if minutes is None else (start_time or time.time()) + 60 * minutes
    records = {spec: store.read_record(spec) for spec in specs}
    outdated_specs = [spec for spec, record in records.items() if record and can_rescore(store, spec, record)]
    _rescore_runs(outdated_specs, store, end_time)
    report_precision([record for record in records.values() if record])
    if not (missing_specs := [spec for spec, record in records.items() if not record]):
        return []

    pending_specs = jobs.add_prerequisites(missing_specs, store)
    costs = executor.measure_costs(pending_specs)
    worker_count = executor.get_worker_count(len(missing_specs))
    estimated_seconds = cost_model.STARTUP_SECONDS + costs.estimate_seconds(pending_specs) / worker_count
    family_counts = ", ".join(
        f"{count} {family}" for family, count in Counter(spec.family for spec in missing_specs).items()
    )
    summary = (
        f"{len(missing_specs)} of {len(set(specs))} runs to train ({family_counts}): "
        f"about {progress.format_duration(estimated_seconds)} on {executor.describe_workers(len(missing_specs))}."
    )
    logger.info(summary + (f" Stopping within {minutes:g} minutes." if minutes else ""))
    if estimated_seconds > CONFIRMATION_THRESHOLD_SECONDS and minutes is None and not yes and not _confirm_start():
        raise StudyError("Not started. Pass --yes (`yes=True` in Python) to confirm, or choose a smaller profile.")
    for dataset_name in dict.fromkeys(spec.paths.get("dataset", spec.dataset) for spec in missing_specs):
        load_dataset(dataset_name)  # download once, in the parent process, which can display the progress

    with ProgressMonitor(missing_specs, store, costs, estimated_seconds) as monitor:
        # Workers stop at `deadline` and save checkpoints. Any that still run at `kill_time` are terminated.
        deadline, kill_time = end_time - min(15, 6 * minutes) - 2 if minutes else end_time, end_time - 2
        failure_count, is_eager = 0, False
        while monitor.poll_store() and time.time() < deadline:
            previous_missing_count = len(monitor.missing_specs)
            if not any(_is_unlocked(store, spec) for spec in monitor.missing_specs):  # another sweep holds all locks
                time.sleep(1)
                continue
            worker = Worker(monitor.missing_specs, store, deadline, costs=costs, is_eager=is_eager)
            errors = _supervise_workers(executor.launch_workers(worker), monitor, kill_time)
            failure_count = failure_count + 1 if errors and len(monitor.missing_specs) == previous_missing_count else 0
            if failure_count == 2:  # a faulty kernel can crash the process, which no check can catch
                is_eager = True
                logger.warning("The workers failed twice without finishing a run. Training in eager mode.")
            if failure_count == 3:
                raise StudyError(f"The workers failed three times without finishing a run. Last error: {errors[-1]}")
            if minutes and not errors:
                break
        return monitor.missing_specs


def has_other_precision(record: Record) -> bool:
    """Return whether `record` was trained in bf16 while `VECSTUDY_PRECISION` now requests fp32."""
    is_bf16 = record["environment"]["precision"] != "fp32" and record["spec"]["steps"] > 0
    return is_bf16 and os.environ.get("VECSTUDY_PRECISION") == "fp32"


def report_precision(records: list[Record]) -> None:
    """Log a warning if `has_other_precision` holds for any of `records`."""
    if count := sum(map(has_other_precision, records)):
        logger.warning(
            f"VECSTUDY_PRECISION is fp32, but {count} of {len(records)} stored runs were trained in bf16. The column "
            "`precision` of `results` gives each run's. To train them in fp32, pass `--retrain` to `vecstudy sweep` "
            "with the same parameters, or `retrain=True` to `vecstudy.train`."
        )


def _rescore_runs(specs: list[Spec], store: Store, end_time: float) -> None:
    if not specs:
        return
    logger.info(f"Scoring {len(specs)} runs again from their weights, because an older release scored them.")
    pool = create_process_pool(min(get_cpu_count(), len(specs)))
    try:
        with contextlib.suppress(TimeoutError):
            list(pool.map(rescore_run, [store] * len(specs), specs, timeout=min(end_time - time.time(), 1e8)))
    finally:
        pool.shutdown(kill_workers=True)


def _confirm_start() -> bool:
    try:
        print("Start? [y/N] ", end="", file=sys.stderr, flush=True)
        return input().strip().lower() in ("y", "yes")
    except (EOFError, OSError, NotImplementedError):  # no interactive stdin
        print(file=sys.stderr)
        return False


def _is_unlocked(store: Store, spec: Spec) -> bool:
    if lock := store.try_lock(spec):
        lock.release()
    return lock is not None


def _supervise_workers(handles: list[WorkerHandle], monitor: ProgressMonitor, kill_time: float) -> list[BaseException]:
    """Wait for the workers until `kill_time`. Return the errors of those that crashed, whose runs are now unlocked."""
    errors, running = [], list(handles)
    try:
        while running and time.time() < kill_time:
            time.sleep(0.2)
            for handle in [handle for handle in running if handle.is_done()]:
                running.remove(handle)
                if error := handle.get_error():
                    if (
                        not isinstance(error, TerminatedWorkerError)
                        and type(error).__module__.split(".")[0] != "submitit"
                    ):
                        raise error
                    logger.warning("A worker died. Its runs will continue from their checkpoints.")
                    errors.append(error)
            monitor.poll_store()
    finally:
        for handle in handles:
            handle.stop()
    monitor.poll_store()
    return errors
