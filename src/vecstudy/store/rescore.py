"""Update a record to the current scoring version from its stored weights, without training."""

from vecstudy import models
from vecstudy.atomic_io import write_bytes
from vecstudy.cpu import limit_threads
from vecstudy.datasets import GRIDS
from vecstudy.metrics import scoring
from vecstudy.metrics.inference import run_inference
from vecstudy.metrics.protocol import SCORES, SCORING
from vecstudy.models import base
from vecstudy.spec import Record, Spec
from vecstudy.store import recording
from vecstudy.store.migrations import get_scoring_version
from vecstudy.store.record_format import FORMAT, serialize_record
from vecstudy.store.recording import save_inference_outputs
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import SNAPSHOTS_SUFFIX
from vecstudy.store.weights import load_weights
from vecstudy.training.data import load_images, load_split
from vecstudy.training.setup import fit_model
from vecstudy.training.weights import Weights, copy_state_dict

PRESERVED_ENTRIES = ("key", "spec", "loss", "seconds", "environment", "settings_repr", "display_name")


def can_rescore(store: Store, spec: Spec, record: Record) -> bool:
    """Return whether `record` is local, has an older scoring, and has its weights, dataset and unedited code."""
    if (
        get_scoring_version(record) >= SCORING
        or record["status"] != "done"
        or not store.get_path(spec, ".safetensors").exists()
    ):
        return False
    has_dataset = "dataset" in spec.paths or spec.dataset in GRIDS
    return store.get_path(spec, ".json").exists() and has_dataset and models.can_build(spec)


def _load_snapshots(store: Store, model: base.Model, final_weights: Weights) -> dict[int, Weights]:
    """Return weights by step. Format 1 stored only the final weights, but step 0 can be rebuilt from the spec."""
    spec, snapshots = model.spec, {}
    dataset, split = load_split(spec)
    model.load_state_dict(
        {name: tensor for name, tensor in final_weights.items() if name.startswith("frozen.")}, strict=False
    )
    fit_model(model, load_images(dataset, split.train, spec.image_size, "cpu"))
    snapshots[0] = copy_state_dict(model)
    for name, tensor in (load_weights(store, spec, SNAPSHOTS_SUFFIX) or {}).items():
        step, _, weight_name = name.partition("/")
        snapshots.setdefault(int(step), {})[weight_name] = tensor
    return snapshots | {spec.steps: final_weights}


@limit_threads()
def rescore_run(store: Store, spec: Spec) -> None:
    """Rescore `spec` unless another process holds its lock. The old record is kept as KEY.json.scoring-N."""
    if not (lock := store.try_lock(spec)):
        return
    try:
        old_record, final_weights = store.read_record(spec), load_weights(store, spec)
        if old_record is None or final_weights is None or not can_rescore(store, spec, old_record):
            return
        failure = recording.detect_divergence(old_record["loss"])
        new_record = {"format": FORMAT, "scoring": SCORING} | {
            name: old_record[name] for name in PRESERVED_ENTRIES if name in old_record
        }
        new_record |= {"status": "failed" if failure else "done", "failure": failure, "scores": dict.fromkeys(SCORES)}
        if not failure:
            model = models.build_model(spec)
            outputs = run_inference(model, _load_snapshots(store, model, final_weights))
            save_inference_outputs(store, spec, outputs)
            new_record = scoring.add_scores(new_record, outputs)
        write_bytes(
            store.get_path(spec, f".json.scoring-{get_scoring_version(old_record)}"), serialize_record(old_record)
        )
        store.write_record(new_record)
    finally:
        lock.release()
