"""The row order in which the EM pass handles missing values fastest."""

import numpy as np

from fastmix._compute.rows import make_kernel_rows
from fastmix._kernels.missing_patterns import PatternHashJob, hash_missing_patterns
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array


class InfiniteValueError(ValueError):
    """X contains an infinite value. The caller, which has the column names, builds the message."""


def compute_pattern_keys(X: Array) -> tuple[Array, Array]:
    """Return each row's hash of its missing columns, and their count: keys for `np.lexsort`."""
    missing_counts, hashes = np.empty((2, len(X)), np.int64)
    job = PatternHashJob(make_kernel_rows(X, None), missing_counts, hashes)
    workload = Workload(len(X), 20 * X.shape[1], n_sums=1)
    if run_kernel(hash_missing_patterns, job, X.dtype, workload)[0]:
        raise InfiniteValueError
    # Keys of at most 16 bits allow a radix sort.
    return hashes.astype(np.uint16), missing_counts.astype(np.min_scalar_type(X.shape[1]))
