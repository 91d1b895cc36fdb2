"""Distances from CSR rows to dense points, and assignment of those rows to their nearest centers.

A matrix has float64 values, int64 indices and no duplicate entries.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmix._compute.nearest import Assigner, Assignment, CenterState, create_center_shifts
from fastmix._kernels import sparse
from fastmix._kernels.centers import SCAN_ALL, CenterShifts
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._kernels.lloyd import ROW_QUEUE_SIZE, DistanceBounds
from fastmix._runtime.launch import Workload, create_launcher, run_kernel
from fastmix._utils.types import Array

GATHER_COST = 8  # A multiply-add on memory at a random address, relative to one in registers


def compute_sparse_distances(X: Any, points: Array) -> Array:
    """Return the squared distances from the rows of `X` to `points`, shape (rows, points)."""
    points = np.ascontiguousarray(points, np.float64)
    shifts = create_center_shifts(np.ones(len(points)), X.dtype)
    transposed, launch = _prepare_transposition(points, shifts)
    launch()
    out = np.empty((X.shape[0], len(points)))
    job = sparse.SparseDistanceJob(_make_kernel_rows(X), transposed, out)
    run_kernel(sparse.write_sparse_distances, job, X.dtype, _make_row_workload(X, len(points)))
    return out


def create_sparse_assigner(
    X: Any, weights: Array | None, state: CenterState, assignment: Assignment
) -> Assigner:
    """Return a function that updates `assignment`, and the sums in `state`, in place."""
    (k, d), rows = state.centers.shape, _make_kernel_rows(X)
    shifts, mode_buffer = create_center_shifts(state.shifts, X.dtype), np.zeros(1, int)
    transposed, launch_transposition = _prepare_transposition(state.centers, shifts)
    job = sparse.SparseAssignmentJob(
        rows, transposed, DistanceBounds(*assignment), shifts, mode_buffer, weights
    )
    workload = _make_row_workload(X, k)._replace(n_ints=ROW_QUEUE_SIZE, n_sums=1)
    launch_assignment = create_launcher(sparse.update_sparse_assignment, job, X.dtype, workload)

    def assign_rows(scan_mode: int) -> float:
        mode_buffer[0], old_labels = scan_mode, assignment.labels.copy()
        if scan_mode == SCAN_ALL:
            state.shifts[:] = np.inf
        launch_transposition()
        inertia = launch_assignment().item(0)
        if state.cluster_sums is not None:
            sum_job = sparse.SparseSumJob(
                rows, weights, old_labels, assignment.labels, state.centers, state.cluster_sums
            )
            cost = 2 * GATHER_COST * (rows.n + d + X.nnz / k)
            run_kernel(sparse.update_sparse_sums, sum_job, X.dtype, Workload(k, cost))
        return inertia

    return assign_rows


def _make_kernel_rows(X: Any) -> sparse.SparseRows:
    indices, offsets = (np.ascontiguousarray(array, np.int64) for array in (X.indices, X.indptr))
    return sparse.SparseRows(X.data, indices, offsets, *X.shape)


def _make_row_workload(X: Any, k: int) -> Workload:
    item_cost = GATHER_COST * (k + 8) * (X.nnz / X.shape[0] + 4)
    return Workload(X.shape[0], item_cost, n_reals=k + MAX_VECTOR_WIDTH)


def _prepare_transposition(
    points: Array, shifts: CenterShifts
) -> tuple[sparse.TransposedPoints, Callable[[], Array]]:
    """Return a buffer, and a function that copies the points with nonzero shifts into it."""
    n, d = points.shape
    transposed = sparse.TransposedPoints(np.zeros(d * n + MAX_VECTOR_WIDTH), np.zeros(n), n)
    job = sparse.TranspositionJob(points, shifts, transposed, d)
    workload = Workload(1, 4 * GATHER_COST * n * d)
    return transposed, create_launcher(sparse.transpose_points, job, points.dtype, workload)
