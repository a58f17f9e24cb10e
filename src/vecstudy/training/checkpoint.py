"""The checkpoint of an unfinished run. It is stored as `.npz`, which has checksums and needs no pickle."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from vecstudy.atomic_io import quarantine_file, write_atomically
from vecstudy.errors import StudyError, translate_read_errors
from vecstudy.training.weights import Weights


@dataclass
class Checkpoint:
    """The training state and loss history of one run."""

    state: Weights = field(default_factory=dict)  # weights and optimizer state
    snapshots: dict[int, Weights] = field(default_factory=dict)  # weights at the steps to be scored
    log: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # [steps, terms]
    terms: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def step(self) -> int:
        return len(self.log)

    @property
    def failure(self) -> str | None:
        if not self.step:
            return None
        loss = self.log[:, self.terms.index("loss")]
        if len(nonfinite_indices := np.flatnonzero(~np.isfinite(loss))):
            return f"The loss was not finite at step {nonfinite_indices[0] + 1}."
        return None

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        arrays = {f"state/{name}": tensor.numpy() for name, tensor in self.state.items()}
        for step, weights in self.snapshots.items():
            arrays |= {f"{step}/{name}": tensor.numpy() for name, tensor in weights.items()}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, log=self.log, terms=self.terms, seconds=self.seconds, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read `path`. If it is missing or corrupt, return a checkpoint at step 0; a corrupt file is quarantined."""
        if not path.exists():
            return cls()
        try:
            with translate_read_errors(path), np.load(path) as file:
                checkpoint = cls(log=file["log"], terms=file["terms"].tolist(), seconds=float(file["seconds"]))
                for group, _, name in (member.partition("/") for member in file if "/" in member):
                    state_dict = (
                        checkpoint.state if group == "state" else checkpoint.snapshots.setdefault(int(group), {})
                    )
                    state_dict[name] = torch.from_numpy(file[f"{group}/{name}"])
                return checkpoint
        except StudyError as error:
            quarantine_file(path, error)
            return cls()
