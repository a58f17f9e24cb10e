"""Group duplicate rows, so that no row occurs in both the fit subset and the test subset."""

import numpy as np

MIN_DISTINCT_ROWS = 20  # with fewer, the test subset would be too small
MAX_DISCRETE_VALUES = 256
BLOCK_VALUE_COUNT = 2**22  # values hashed per block


def find_duplicate_groups(codes: np.ndarray, factors: np.ndarray) -> np.ndarray | None:
    """Return group indices [N] that are equal for rows with equal `codes` [N, ...] and `factors` [N, K].

    Return None if the rows can be treated as independent: no row repeats, fewer than `MIN_DISTINCT_ROWS` are
    distinct, or the code is discrete, so that different samples are expected to have equal codes.
    """
    flat_codes = codes.reshape(len(codes), -1)
    hashes = _hash_rows(flat_codes, seed=0) + _hash_rows(factors, seed=1)
    _, first_indices, groups, group_sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if not MIN_DISTINCT_ROWS <= len(first_indices) < len(codes) or _is_discrete(
        flat_codes, first_indices, group_sizes > 1
    ):
        return None
    return groups


def _hash_rows(values: np.ndarray, seed: int) -> np.ndarray:
    """Return a uint64 hash of the float32 bits of each row of `values` [N, d]."""
    weights = np.random.default_rng(seed).integers(2**64, size=values.shape[1], dtype=np.uint64)
    blocks = np.array_split(values, 1 + values.size // BLOCK_VALUE_COUNT)
    return np.concatenate([block.astype(np.float32).view(np.uint32).astype(np.uint64) @ weights for block in blocks])


def _is_discrete(codes: np.ndarray, distinct_indices: np.ndarray, is_repeated: np.ndarray) -> bool:
    """Return whether the repeated rows of `codes` [N, d] have few distinct values, mostly shared with other rows."""
    has_unique_value = np.zeros(len(distinct_indices), bool)
    for column in codes.T:
        _, value_indices, counts = np.unique(column[distinct_indices], return_inverse=True, return_counts=True)
        has_unique_value |= counts[value_indices] == 1
        value_count = len(np.unique(value_indices[is_repeated]))
        if value_count > MAX_DISCRETE_VALUES or has_unique_value[is_repeated].mean() > 0.5:
            return False
    return True


def select_groups(groups: np.ndarray, fraction: float, seed: int = 0) -> np.ndarray:
    """Return a row mask [N] for a random `fraction` of the groups, sampled uniformly regardless of their size."""
    group_count = groups.max() + 1
    return np.random.default_rng(seed).permutation(group_count)[groups] < round(fraction * group_count)


def partition_rows(codes: np.ndarray, factors: np.ndarray, fit_count: int) -> tuple[np.ndarray, int]:
    """Split shuffled rows into a fit subset of about `fit_count` rows and a test subset, with no duplicate in both.

    Return the row indices [N], fit subset first, and the size of the fit subset.
    """
    groups = find_duplicate_groups(codes, factors)
    if groups is None:
        return np.arange(len(codes)), fit_count
    is_fit_row = select_groups(groups, fit_count / len(groups))
    return np.argsort(~is_fit_row, kind="stable"), int(is_fit_row.sum())
