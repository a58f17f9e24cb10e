"""A sample of each run's codes, from which new scores can be computed without the weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from vecstudy.atomic_io import write_atomically
from vecstudy.errors import translate_read_errors
from vecstudy.metrics.scores import LabeledCodes
from vecstudy.metrics.unit_probes import compute_first_components

TEST_ROW_COUNT = 5_000


def _quantize_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return uint8 values, and each unit's offset and step, such that `values * step + offset` approximates `codes`."""
    offset, step = codes.min(0), np.maximum(np.ptp(codes, axis=0) / 255, np.float32(1e-30))
    return ((codes - offset) / step).round().astype(np.uint8), offset, step


@dataclass
class CodeSample:
    """Each unit's first principal component [N, units] and the factor classes [N, K]. Labeled rows come first."""

    codes: np.ndarray
    factors: np.ndarray
    label_count: int

    @classmethod
    def from_codes(cls, labeled: LabeledCodes, test: LabeledCodes) -> "CodeSample":
        """Build the sample. The components are fitted on all of `test`, as for the disentanglement scores."""
        sample = test[:TEST_ROW_COUNT]
        components = compute_first_components(torch.cat([labeled.codes, sample.codes]), reference=test.codes)[0]
        return cls(components, np.concatenate([labeled.factors, sample.factors]), len(labeled))

    def get_rounded_test_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the test rows' codes and factors. The codes are rounded as shipped ones are, to be comparable.

        Rounding removes fine structure, which moves InfoM of a tightly clustered code by about 0.05.
        """
        values, offset, step = _quantize_codes(self.codes)
        return (values * step + offset)[self.label_count :], self.factors[self.label_count :]

    def save(self, path: Path, quantize: bool = False) -> None:
        """Write an .npz file. `quantize` rounds each unit to 256 uniform levels, which cuts the size to a third."""
        values, offset, step = self.codes, np.zeros(1, np.float32), np.ones(1, np.float32)
        if quantize:
            values, offset, step = _quantize_codes(values)
        arrays = {"values": np.asfortranarray(values), "factors": np.asfortranarray(self.factors)}  # compresses better
        arrays |= {"offset": offset, "step": step, "label_count": np.array(self.label_count)}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "CodeSample":
        with translate_read_errors(path), np.load(path) as file:
            return cls(file["values"] * file["step"] + file["offset"], file["factors"], int(file["label_count"]))
