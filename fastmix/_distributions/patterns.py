"""Grouping of rows by their pattern of missing values."""

import numpy as np

from fastmix._utils.types import Array


def group_rows_by_pattern(is_missing: Array) -> tuple[Array, Array]:
    """Return the row indices sorted by missing count and pattern, and the patterns' boundaries.

    Pattern i has the sorted rows from `boundaries[i]` to `boundaries[i + 1]`.
    """
    packed_masks = np.packbits(is_missing, axis=1)
    order = np.lexsort([*packed_masks.T, np.count_nonzero(is_missing, axis=1)])
    is_boundary = np.ones(len(order) + 1, bool)
    is_boundary[1:-1] = np.diff(packed_masks[order], axis=0).any(axis=1)
    return order, np.flatnonzero(is_boundary)
