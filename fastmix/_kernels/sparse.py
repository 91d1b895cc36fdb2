"""Distances and the assignment step of k-means for CSR rows. Reals are always float64 here."""

from typing import NamedTuple

from fastmix._kernels.centers import SCAN_ALL, CenterShifts, compute_bound_changes
from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    broadcast,
    compute_scalar_sqrt,
    float64_kernel,
    fma,
    is_not_null,
    load_vector,
    store_vector,
)
from fastmix._kernels.lloyd import ROW_QUEUE_SIZE, DistanceBounds, compute_inertia, queue_rows
from fastmix._kernels.tasks import Task

TRANSPOSE_COLUMNS = 64  # Transposed at a time, so that the target stays in cache


class SparseRows(NamedTuple):
    """A CSR matrix without duplicate entries."""

    values: Reals
    column_indices: Ints
    row_offsets: Ints
    n: int
    d: int


class TransposedPoints(NamedTuple):
    """Points stored so that one nonzero of a row reads consecutive memory."""

    values: Reals  # (d, n), followed by VECTOR_WIDTH reals of padding
    squared_norms: Reals  # (n,)
    n: int


def write_row_distances(rows: SparseRows, row: int, points: TransposedPoints, out: Reals) -> None:
    """Write the squared distances to all points. `out` needs VECTOR_WIDTH reals of padding."""
    for j in range(0, points.n, VECTOR_WIDTH):
        store_vector(out + j, broadcast(0.0))
    squared_norm = 0.0
    for entry in range(rows.row_offsets[row], rows.row_offsets[row + 1]):
        squared_norm += rows.values[entry] * rows.values[entry]
        value = broadcast(rows.values[entry])
        coordinates = points.values + rows.column_indices[entry] * points.n
        for j in range(0, points.n, VECTOR_WIDTH):
            store_vector(out + j, fma(value, load_vector(coordinates + j), load_vector(out + j)))
    for j in range(points.n):
        out[j] = max(0.0, squared_norm + points.squared_norms[j] - 2.0 * out[j])


class TranspositionJob(NamedTuple):
    source: Doubles  # (n, d)
    shifts: CenterShifts  # Only the points with a nonzero shift are written.
    target: TransposedPoints
    d: int


@float64_kernel
def transpose_points(job: TranspositionJob, task: Task) -> None:
    """Prepare the points and their shifts for the kernels below. There is one item."""
    n = job.target.n
    compute_bound_changes(job.shifts, n)
    for begin in range(0, job.d, TRANSPOSE_COLUMNS):
        for j in range(n):
            if job.shifts.distances[j] != 0.0:
                squared_norm = 1.0 * job.target.squared_norms[j] if begin else 0.0
                for column in range(begin, min(begin + TRANSPOSE_COLUMNS, job.d)):
                    value = job.source[j * job.d + column]
                    job.target.values[column * n + j] = value
                    squared_norm += value * value
                job.target.squared_norms[j] = squared_norm


class SparseDistanceJob(NamedTuple):
    rows: SparseRows
    points: TransposedPoints
    out: Reals  # (rows, points)


@float64_kernel
def write_sparse_distances(job: SparseDistanceJob, task: Task) -> None:
    """Write the squared distances from each row to each point."""
    for row in range(task.begin, task.end):
        write_row_distances(job.rows, row, job.points, task.scratch_reals)
        for j in range(job.points.n):
            job.out[row * job.points.n + j] = task.scratch_reals[j]


class SparseAssignmentJob(NamedTuple):
    rows: SparseRows
    centers: TransposedPoints
    bounds: DistanceBounds
    shifts: CenterShifts
    scan_mode: Ints  # (1,)
    weights: Doubles  # Or None


def assign_sparse_row(job: SparseAssignmentJob, row: int, squared_distances: Reals) -> None:
    write_row_distances(job.rows, row, job.centers, squared_distances)
    smallest = second_smallest = MAX_REAL
    label = 0
    for j in range(job.centers.n):
        squared_distance = 1.0 * squared_distances[j]
        label = j if squared_distance < smallest else label
        second_smallest = min(second_smallest, max(smallest, squared_distance))
        smallest = min(smallest, squared_distance)
    job.bounds.labels[row] = label
    job.bounds.upper[row] = compute_scalar_sqrt(smallest)
    job.bounds.lower[row] = compute_scalar_sqrt(second_smallest)


@float64_kernel
def update_sparse_assignment(job: SparseAssignmentJob, task: Task) -> None:
    """Update the labels and bounds. The sum is the inertia, or 0 unless all rows are scanned."""
    queue = task.scratch_ints
    for begin in range(task.begin, task.end, ROW_QUEUE_SIZE):
        end = min(begin + ROW_QUEUE_SIZE, task.end)
        for i in range(queue_rows(job.bounds, job.shifts, job.scan_mode[0], begin, end, queue)):
            assign_sparse_row(job, queue[i], task.scratch_reals)
        if job.scan_mode[0] == SCAN_ALL:
            task.sums[0] += compute_inertia(job.bounds.upper, job.weights, begin, end)


class SparseSumJob(NamedTuple):
    rows: SparseRows
    weights: Doubles  # Or None
    old_labels: Ints
    labels: Ints
    centers: Doubles  # (k, d)
    cluster_sums: Doubles  # (k, d + 2), as in `update_cluster_sums`


def add_sparse_row(job: SparseSumJob, row: int, label: int, sign: float) -> float:
    """Add (`sign` = 1) or remove (-1) a row, but not its center. Return the signed weight."""
    rows = job.rows
    weight = sign * job.weights[row] if is_not_null(job.weights) else sign
    sums = job.cluster_sums + label * (rows.d + 2)
    for entry in range(rows.row_offsets[row], rows.row_offsets[row + 1]):
        sums[rows.column_indices[entry]] += weight * rows.values[entry]
    sums[rows.d + 1] += sign if weight != 0.0 else 0.0
    return weight


@float64_kernel
def update_sparse_sums(job: SparseSumJob, task: Task) -> None:
    """Apply the label changes to the cluster sums.

    An item is a cluster, so that no task needs a private copy of the (k, d) sums.
    """
    d = job.rows.d
    for j in range(task.begin, task.end):
        weight_change = 0.0
        for row in range(job.rows.n):
            sign = int(job.labels[row] == j) - int(job.old_labels[row] == j)
            if sign != 0:
                weight_change += add_sparse_row(job, row, j, 1.0 * sign)
        sums = job.cluster_sums + j * (d + 2)
        sums[d] += weight_change
        for column in range(d if weight_change != 0.0 else 0):
            sums[column] -= weight_change * job.centers[j * d + column]
