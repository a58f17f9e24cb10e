"""Create a run's record, and write its code sample and image grid."""

import functools
import json
import platform
import shutil
import subprocess
from importlib.metadata import version
from typing import Any

import numpy as np

import vecstudy
from vecstudy.atomic_io import write_bytes
from vecstudy.log import logger
from vecstudy.metrics.inference import InferenceOutputs
from vecstudy.metrics.protocol import SCORES, SCORING
from vecstudy.paths import get_project_root
from vecstudy.serialization import to_json_compatible
from vecstudy.spec import Record, Spec
from vecstudy.store.codes import CodeSample
from vecstudy.store.record_format import FORMAT
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import CODES_SUFFIX
from vecstudy.training.backend import Backend
from vecstudy.training.checkpoint import Checkpoint

FIRST_STEP_COUNT = 5  # initial steps whose losses are stored individually, so that a test can reproduce them


def save_inference_outputs(store: Store, spec: Spec, outputs: InferenceOutputs) -> None:
    """Write the code sample of `spec` if its codes are finite, and its image grid if it has one."""
    if outputs.has_finite_codes:
        CodeSample.from_codes(outputs.train[: spec.labels], outputs.test).save(store.get_path(spec, CODES_SUFFIX))
    if outputs.image_grid:
        write_bytes(store.get_path(spec, ".png"), outputs.image_grid)
    if outputs.excluded_row_count:
        logger.warning(
            f"{spec}: {outputs.excluded_row_count:,} test images equal a training image, and are not scored."
        )


@functools.cache
def get_environment(backend: Backend) -> dict[str, Any]:
    """Return a record's `environment` entry: device, hardware, precision, library versions and git commit."""
    commit = None
    if (get_project_root() / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(get_project_root()), "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    versions = {"vecstudy": vecstudy.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("torch", "numpy", "scikit-learn")}
    return {
        "device": backend.device,
        "hardware": backend.hardware,
        "precision": backend.precision,
        "versions": versions,
        "commit": commit,
    }


def detect_divergence(losses: dict[str, Any]) -> str | None:
    """Return a failure message if the finite `losses`, a record's `loss` entry, have diverged, and otherwise None."""
    if not len(losses["means"]):
        return None
    column_index = losses["terms"].index("loss")
    initial_magnitude = np.abs(np.array(losses["first"], float)[0, column_index])
    means = np.array(losses["means"], float)[:, column_index]
    if not np.abs(means).max() <= 1000 * initial_magnitude:
        return "The loss ran away, to over a thousand times its first size."
    return "The loss ended more than ten times higher than it began." if means[-1] > 10 * initial_magnitude else None


def create_record(spec: Spec, checkpoint: Checkpoint, backend: Backend, display_name: str | None = None) -> Record:
    """Create the record of `spec` without scores. For a diverged run, this is the final record."""
    step_windows = [window for window in np.array_split(np.arange(checkpoint.step), 20) if len(window)]
    with np.errstate(all="ignore"):
        means = [checkpoint.log[window].mean(0) for window in step_windows]
    losses = {
        "terms": checkpoint.terms,
        "first": checkpoint.log[:FIRST_STEP_COUNT],
        "steps": [window[-1] + 1 for window in step_windows],
        "means": means,
    }
    failure = checkpoint.failure or detect_divergence(losses)
    return {
        "format": FORMAT,
        "scoring": SCORING,
        "key": spec.key,
        "spec": spec.to_json(),
        "status": "failed" if failure else "done",
        "failure": failure,
        "scores": dict.fromkeys(SCORES),
        "loss": to_json_compatible(losses),
        "seconds": {"train": round(checkpoint.seconds, 2), "score": 0.0},
        "environment": get_environment(backend),
        **({"display_name": display_name} if display_name else {}),
        **({} if json.loads(json.dumps(spec.settings)) == spec.settings else {"settings_repr": repr(spec.settings)}),
    }
