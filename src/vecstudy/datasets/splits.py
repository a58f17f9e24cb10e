"""Train/test splits: the paper's random 1:9 split, those of Montero et al. (2021), and user-defined ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vecstudy.datasets import split_expressions
from vecstudy.datasets.base import Dataset
from vecstudy.errors import StudyError, check_choice

SPLITS = ("random", "element", "range", "extrapolation")
PREDEFINED_SPLIT = "given"  # the split stored in a custom dataset
TRAIN_FRACTION = 0.1

# Test masks by (scene, split). `f` is [K, N], in the order of `Dataset.factor_names`.
TEST_MASK_FUNCTIONS: dict[tuple[str, str], Callable[[np.ndarray], np.ndarray]] = {
    ("shapes3d", "element"): lambda f: (f[:3] >= 8).all(0) & (f[3] >= 5) & (f[4] == 1) & (f[5] >= 12),
    ("shapes3d", "range"): lambda f: (f[4] == 3) & (f[2] >= 5),
    ("shapes3d", "extrapolation"): lambda f: f[0] >= 5,
    ("mpi3d", "element"): lambda f: (f[:5].T == (5, 2, 1, 1, 1)).all(1) & (f[5:] >= 36).all(0),
    ("mpi3d", "range"): lambda f: (f[5] <= 19) & (f[1] == 2),
    ("mpi3d", "extrapolation"): lambda f: f[5] >= 21,
}


class Split(NamedTuple):
    """Disjoint row indices. Each subset is shuffled, so any prefix is a random sample."""

    train: np.ndarray
    test: np.ndarray


def resolve_split_name(dataset: Dataset, split: str | None) -> str:
    """Validate `split` and return its value for `Spec.split`. None selects the predefined split, or else "random"."""
    has_predefined_split = dataset.train_mask is not None
    split = split or (PREDEFINED_SPLIT if has_predefined_split else "random")
    if split_expressions.is_rule(split):
        return split_expressions.normalize_rule(split, dataset.values)
    check_choice("split (nor is it a rule such as 'x >= 7')", split, (*SPLITS, PREDEFINED_SPLIT))
    if has_predefined_split != (split == PREDEFINED_SPLIT):
        reason = "marks its own training and test rows" if has_predefined_split else "has no `split` array or column"
        raise StudyError(
            f"{dataset.name} {reason}, so split={split} does not apply. Leave `split` out, or give a rule."
        )
    if split not in ("random", PREDEFINED_SPLIT) and (dataset.scene, split) not in TEST_MASK_FUNCTIONS:
        raise StudyError(f"The {split!r} split is defined for Shapes3D and MPI3D only; use split=random or a rule.")
    return split


def check_labels(label_count: int, train_row_count: int, dataset_name: object) -> None:
    """Raise `StudyError` if `label_count` exceeds `train_row_count`."""
    if label_count > train_row_count:
        raise StudyError(
            f"The readouts need {label_count:,} labels, but {dataset_name} has only {train_row_count:,} training rows. "
            "Lower `labels`, or raise `train_fraction`."
        )


def _compute_test_mask(dataset: Dataset, split: str) -> np.ndarray:
    if split_expressions.is_rule(split):
        test_mask = split_expressions.select_rows(split, dataset.values)
    else:
        test_mask = (
            np.zeros(len(dataset), bool)
            if split == PREDEFINED_SPLIT
            else TEST_MASK_FUNCTIONS[dataset.scene, split](dataset.factors.T)
        )
    if dataset.train_mask is not None:
        test_mask = test_mask | ~dataset.train_mask
    if test_mask.all() or not test_mask.any():
        raise StudyError(f"The split {split!r} holds out {'every' if test_mask.any() else 'no'} row of {dataset.name}.")
    return test_mask


def make_split(dataset: Dataset, split: str | None = None, seed: int = 0, fraction: float | None = None) -> Split:
    """Split the rows of `dataset` by `split`, a name or a rule, and shuffle them with `seed`.

    `fraction` is the training fraction of the entire dataset, so splits differ only in which rows they select.
    It defaults to `TRAIN_FRACTION`, or to all training rows of a predefined split.
    """
    split, rng = resolve_split_name(dataset, split), np.random.default_rng(seed)
    order = rng.permutation(len(dataset))
    train_fraction = fraction or (TRAIN_FRACTION if dataset.train_mask is None else 1)
    train_count = round(train_fraction * len(dataset))
    if split != "random":
        is_held_out = _compute_test_mask(dataset, split)[order]
        train, test = order[~is_held_out], order[is_held_out]
        if (dataset.scene, split) == ("mpi3d", "extrapolation"):
            train = train[dataset.factors[train, 5] != 20]  # the published rule excludes this value from both subsets
        if fraction and train_count > len(train):
            raise StudyError(
                f"train_fraction={fraction:g} requires {train_count:,} rows; the split leaves {len(train):,}."
            )
        train = train[:train_count]
    elif dataset.scene == "own":  # rows with the same factor combination must be in the same subset
        combination_indices = np.unique(dataset.factors, axis=0, return_inverse=True)[1].reshape(-1)[order]
        combination_count = combination_indices.max() + 1
        is_train = np.isin(
            combination_indices, rng.permutation(combination_count)[: round(train_fraction * combination_count)]
        )
        train, test = order[is_train], order[~is_train]
    else:
        train, test = order[len(order) - train_count :], order[: len(order) - train_count]
    if not len(test):
        raise StudyError(f"train_fraction={train_fraction:g} leaves {dataset.name} no rows for testing.")
    return Split(train, test)


def exclude_training_copies(dataset: Dataset, split: Split, image_size: int) -> Split:
    """Return `split` without the test rows whose image equals a training image at `image_size` pixels."""
    if not len(split.test):  # a prerequisite run, such as VCT's VQ-VAE, is not scored
        return split
    training_hashes = set(dataset.hash_images(split.train, image_size))
    is_unseen = np.array([digest not in training_hashes for digest in dataset.hash_images(split.test, image_size)])
    if not is_unseen.any():
        raise StudyError(
            f"All {len(split.test):,} test images of {dataset.name} equal a training image at image_size={image_size}. "
            "Choose another split, or a larger image_size."
        )
    return Split(split.train, split.test[is_unseen])


def get_held_out_factors(dataset: Dataset, split: str) -> list[str]:
    """Return the names of the factors by which `split`, a rule or a name other than "random", selects test rows."""
    if split_expressions.is_rule(split):
        return split_expressions.get_factor_names(split, list(dataset.factor_names))
    held_out = dataset.factors[_compute_test_mask(dataset, split)]
    columns = zip(dataset.factor_names, dataset.factor_sizes, held_out.T, strict=True)
    return [name for name, size, classes in columns if len(np.unique(classes)) < size]
