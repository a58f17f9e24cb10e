"""Read and write a run's weights as safetensors files."""

import safetensors.torch

from vecstudy.atomic_io import quarantine_file, write_bytes
from vecstudy.spec import Spec
from vecstudy.store.run_store import Store
from vecstudy.store.suffixes import SNAPSHOTS_SUFFIX
from vecstudy.training.weights import Weights


def save_weights(store: Store, spec: Spec, weights: Weights) -> None:
    write_bytes(store.get_path(spec, ".safetensors"), safetensors.torch.save(weights))


def save_snapshots(store: Store, spec: Spec, snapshots: dict[int, Weights]) -> None:
    """Write `snapshots`, the weights by step. Intermediate steps go to a separate file, which only scoring reads."""
    intermediate_weights = {
        f"{step}/{name}": tensor
        for step, weights in snapshots.items()
        if step < spec.steps
        for name, tensor in weights.items()
    }
    write_bytes(store.get_path(spec, SNAPSHOTS_SUFFIX), safetensors.torch.save(intermediate_weights))
    save_weights(store, spec, snapshots[spec.steps])


def load_weights(store: Store, spec: Spec, suffix: str = ".safetensors") -> Weights | None:
    """Return the weights of `spec`, or None if the file is missing or corrupt. A corrupt file is quarantined."""
    if not (path := store.find_file(spec, suffix)):
        return None
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        quarantine_file(path, f"{path} is damaged ({error}).")
        return None
