"""Select a run's training and test rows, and load their images."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from vecstudy.cpu import get_cpu_count
from vecstudy.datasets import GRIDS
from vecstudy.datasets.base import BLOCK_ROW_COUNT, Dataset
from vecstudy.datasets.splits import Split, check_labels, exclude_training_copies, make_split
from vecstudy.errors import StudyError
from vecstudy.importers.loading import load_dataset
from vecstudy.spec import Spec


def load_split(spec: Spec) -> tuple[Dataset, Split]:
    """Return the dataset of `spec`, and the indices of its training rows and of the test rows that are scored."""
    dataset, split, _ = _select_rows(spec)
    return dataset, split


def get_training_rows(spec: Spec) -> tuple[Dataset, np.ndarray]:
    """Return the dataset of `spec` and its training row indices. Unlike `load_split`, this reads no image."""
    dataset, split = _load_unfiltered_split(spec)
    return dataset, split.train


def count_excluded_rows(spec: Spec) -> int:
    """Return the number of test rows that are not scored because their image equals a training image."""
    return _select_rows(spec)[2]


def _load_unfiltered_split(spec: Spec) -> tuple[Dataset, Split]:
    if "dataset" not in spec.paths and spec.dataset not in GRIDS:
        raise StudyError(
            f"The run {spec.key} needs its dataset {spec.dataset}, which was not found. Give its path, as in "
            f"load_run({spec.key!r}, dataset=PATH)."
        )
    dataset = load_dataset(spec.paths.get("dataset", spec.dataset))
    if dataset.version != spec.data_version:
        raise StudyError(
            f"{spec.dataset} was edited after this run was planned. Run the command again or, for a stored run, "
            f"give the original, as in load_run({spec.key!r}, dataset=PATH)."
        )
    train_indices, test_indices = make_split(dataset, spec.split, spec.split_seed, spec.train_fraction)
    check_labels(spec.labels, len(train_indices), spec.dataset)
    return dataset, Split(train_indices[: spec.train_rows], test_indices[: spec.test_rows])


def _select_rows(spec: Spec) -> tuple[Dataset, Split, int]:
    dataset, (train_indices, test_indices) = _load_unfiltered_split(spec)
    split = _exclude_copies(dataset, train_indices.tobytes(), test_indices.tobytes(), spec.image_size)
    return dataset, split, len(test_indices) - len(split.test)


@functools.lru_cache(maxsize=16)
def _exclude_copies(dataset: Dataset, train_bytes: bytes, test_bytes: bytes, image_size: int) -> Split:
    """Cached, because it reads every image of the split. The row indices are passed as int64 bytes to be hashable."""
    split = Split(np.frombuffer(train_bytes, np.int64), np.frombuffer(test_bytes, np.int64))
    return exclude_training_copies(dataset, split, image_size)


def load_images(dataset: Dataset, row_indices: np.ndarray, image_size: int, device: str) -> Tensor:
    """Return the uint8 images [N, image_size, image_size, 3] of `row_indices`, on the CPU.

    If `device` is "cuda", all cores render, to minimize the GPU's idle time.
    """
    images = np.empty((len(row_indices), image_size, image_size, 3), np.uint8)

    def render_block(start: int) -> None:
        block = slice(start, start + BLOCK_ROW_COUNT)
        images[block] = dataset.images(row_indices[block], image_size)

    with ThreadPoolExecutor(get_cpu_count() if device == "cuda" else 1) as pool:
        list(pool.map(render_block, range(0, len(row_indices), BLOCK_ROW_COUNT)))
    return torch.from_numpy(images)
