"""Retrain stored runs. The stored record stays current until the new one is complete."""

from typing import Any

from vecstudy.locks import make_lock
from vecstudy.log import logger
from vecstudy.spec import Spec
from vecstudy.store.relocation import replace_run
from vecstudy.store.run_store import Store
from vecstudy.sweep.scheduler import has_other_precision, train_missing_runs


def select_retrained_runs(specs: list[Spec]) -> list[Spec]:
    """Return the `specs` that `retrain` applies to: those without a local record in the requested precision."""
    store = Store(shipped=False)
    return [spec for spec in specs if not (record := store.read_record(spec)) or has_other_precision(record)]


def retrain_runs(specs: list[Spec], **options: Any) -> list[Spec]:
    """Call `train_missing_runs` with `options` in a staging store, and move in the results. Return unfinished specs."""
    store = Store(shipped=False)
    staging_store = Store(store.root / "again", shipped=False)
    try:
        return train_missing_runs(specs, store=staging_store, **options)
    finally:
        for spec in specs:
            with make_lock(store.root / "again" / "replace.lock"):
                if staging_store.find_file(spec, ".json"):
                    if store.find_file(spec, ".json"):
                        logger.warning(
                            f"The earlier files of {spec} are kept as {store.get_path(spec, '.*.replaced')}."
                        )
                    replace_run(
                        spec.key, staging_store.user_directory / spec.profile, store.user_directory / spec.profile
                    )
