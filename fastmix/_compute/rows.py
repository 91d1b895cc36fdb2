"""Preparation of arrays as kernel input: row selection, centering and padding."""

import numpy as np

from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._kernels.panels import RowSelection
from fastmix._runtime.threads import map_in_threads
from fastmix._utils.types import Array

COPY_CHUNK_VALUES = 1 << 19  # Copied by one thread at a time


def make_kernel_rows(X: Array, origin: Array, row_indices: Array | None = None) -> RowSelection:
    """Describe `X[row_indices] - origin` to a kernel, without copying `X`."""
    if row_indices is None:
        return RowSelection(X, len(X), X.shape[1], None, len(X), origin)
    indices = np.ascontiguousarray(row_indices)
    return RowSelection(X, len(X), X.shape[1], indices, len(row_indices), origin)


def copy_centered_rows(
    X: Array, row_indices: Array | None, origin: Array, dtype: np.dtype
) -> Array:
    """Return `X[row_indices] - origin`, rounded to `dtype` only after the subtraction."""
    out = np.empty((len(X) if row_indices is None else len(row_indices), X.shape[1]), dtype)
    chunk_size = max(1, COPY_CHUNK_VALUES // X.shape[1])

    def copy_chunk(start: int) -> None:
        span = slice(start, start + chunk_size)
        rows = X[span if row_indices is None else row_indices[span]]
        np.subtract(rows, origin, out[span], casting="unsafe")

    list(map_in_threads(copy_chunk, range(0, len(out), chunk_size)))
    return out


def compute_median(values: Array) -> float:
    """Return the median. `np.median` imports `numpy.ma`, which takes as long as a small fit."""
    sorted_values = np.sort(values)
    return float(sorted_values[(len(values) - 1) // 2] / 2 + sorted_values[len(values) // 2] / 2)


def round_up(count: int, multiple: int = MAX_VECTOR_WIDTH) -> int:
    return -(-count // multiple) * multiple


def find_exact_origin(dtype: np.dtype, *matrices: Array) -> Array:
    """Return a point that can be subtracted from every row of `matrices` without rounding.

    It is the column median of a few rows, with 0 in the columns where that could be inexact.
    """
    sorted_sample = np.sort(matrices[0][:: max(1, len(matrices[0]) // 9)], axis=0)
    origin = sorted_sample[len(sorted_sample) // 2].astype(dtype)
    for matrix in sorted_sample, *matrices:
        if np.count_nonzero(origin):
            with np.errstate(all="ignore"):  # The caller reports non-finite values.
                extents = np.maximum(matrix.max(axis=0) - origin, origin - matrix.min(axis=0))
                is_exact = 2 * extents <= abs(origin)  # Sterbenz's lemma
                origin[~is_exact] = 0
    return origin
