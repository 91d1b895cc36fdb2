"""The per-center work of k-means: the update step, packing, and the costs that rank swaps."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    NAN,
    Doubles,
    Ints,
    Reals,
    compute_scalar_sqrt,
    float64_kernel,
    is_not_null,
    kernel,
)
from fastmix._kernels.micro_tile import PackedPoints
from fastmix._kernels.tasks import Task

# Scan modes, which select the rows that an assignment step compares with every center
SCAN_ALL = 0
SCAN_BY_BOUNDS = 1  # Those whose label may have changed; the others' distances become bounds.
SCAN_UNASSIGNED = 2  # Those with the label -1


class CenterShifts(NamedTuple):
    """The movement of the centers since the bounds were last updated."""

    distances: Doubles  # (k,) the shift of each center
    bound_changes: Reals  # (k, 2) the shift of each center, and the largest shift of any other
    moved_count: Ints  # (1,) 0 if more than half of the centers moved
    moved_labels: Ints


class CenterUpdateJob(NamedTuple):
    centers: Doubles  # (k, d)
    cluster_sums: Doubles  # (k, d + 2) weighted residuals from the center, weight and row count
    shifts: Doubles  # (k,)
    data_mean: Doubles  # (d,)
    relaxation: Doubles  # (1,) the step, as a multiple of the way to the cluster's mean
    d: int


@float64_kernel
def update_centers(job: CenterUpdateJob, task: Task) -> None:
    """Move each center toward its cluster's mean, and make the residuals relative to the result.

    The sums are the squared shifts, the between-cluster sum of squares, and the squared norms of
    the centers. An item is a cluster.
    """
    d = job.d
    for j in range(task.begin, task.end):
        center = job.centers + j * d
        residuals = job.cluster_sums + j * (d + 2)
        weight = residuals[d]
        squared_shift = squared_offset = squared_norm = 0.0
        if residuals[d + 1] > 0.0 and weight > 0.0:
            relaxation = job.relaxation[0]
            for column in range(d):
                step = residuals[column] / weight
                offset = center[column] - job.data_mean[column] + step
                new_value = center[column] + relaxation * step
                shift = new_value - center[column]
                center[column] = new_value
                residuals[column] *= 1.0 - relaxation
                squared_shift += shift * shift
                squared_offset += offset * offset
                squared_norm += new_value * new_value
        else:
            for column in range(d + 1):  # Discard the rounding errors of the departed rows.
                residuals[column] = 0.0
        job.shifts[j] = compute_scalar_sqrt(squared_shift)
        task.sums[0] += squared_shift
        task.sums[1] += weight * squared_offset
        task.sums[2] += squared_norm


class CenterPackingJob(NamedTuple):
    centers: Doubles  # (k, d)
    origin: Reals  # (d,) output
    shifts: CenterShifts
    scan_mode: Ints  # (1,)
    packed_centers: PackedPoints
    moved_centers: PackedPoints  # With capacity for k / 2 centers


def compute_bound_changes(shifts: CenterShifts, k: int) -> None:
    """Fill `shifts.bound_changes`."""
    largest = second_largest = 0.0
    for j in range(k):
        second_largest = max(second_largest, min(largest, shifts.distances[j]))
        largest = max(largest, shifts.distances[j])
    for j in range(k):
        shifts.bound_changes[2 * j] = shifts.distances[j]
        shifts.bound_changes[2 * j + 1] = (
            largest if shifts.distances[j] < largest else second_largest
        )


def list_moved_centers(shifts: CenterShifts, k: int) -> int:
    """Return the number of moved centers, or 0 if a separate scan of them would not save time."""
    moved_count = 0
    for j in range(k):
        shifts.moved_labels[moved_count] = j
        moved_count += int(shifts.distances[j] > 0.0)
    return moved_count if 2 * moved_count <= k else 0


def choose_origin(job: CenterPackingJob, k: int, d: int) -> None:
    """Use the centers' midrange in the columns where subtracting it is exact, and 0 elsewhere."""
    for column in range(d):
        low = high = job.centers[column]
        for j in range(k):
            low = min(low, job.centers[j * d + column])
            high = max(high, job.centers[j * d + column])
            if low < 0.0 and high > 0.0:
                break
        midrange = 0.5 * (low + high)
        job.origin[column] = midrange if high - low <= max(midrange, -midrange) else 0.0  # Sterbenz


def write_center(job: CenterPackingJob, j: int, points: PackedPoints, index: int) -> None:
    """Write center `j`, minus the origin, as point `index` of `points`."""
    center = job.centers + j * points.d
    values = points.values + index * points.d
    squared_norm = 0.0
    for column in range(points.d):
        values[column] = center[column] - job.origin[column]
        squared_norm += 1.0 * values[column] * values[column]
    points.squared_norms[index] = squared_norm


@kernel
def pack_centers(job: CenterPackingJob, task: Task) -> None:
    """Prepare the centers and their shifts for `update_assignment`. There is one item."""
    k = job.packed_centers.n
    d = job.packed_centers.d
    shifts = job.shifts
    choose_origin(job, k, d)
    for j in range(k):
        write_center(job, j, job.packed_centers, j)
    moved_count = 0
    if job.scan_mode[0] == SCAN_BY_BOUNDS:
        compute_bound_changes(shifts, k)
        moved_count = list_moved_centers(shifts, k)
    shifts.moved_count[0] = moved_count
    for i in range(moved_count):
        write_center(job, shifts.moved_labels[i], job.moved_centers, i)
    for i in range(moved_count, (moved_count + 3) // 4 * 4):  # Micro-tile padding
        job.moved_centers.squared_norms[i] = NAN
        for column in range(d):
            job.moved_centers.values[i * d + column] = NAN


class ClusterCostJob(NamedTuple):
    labels: Ints
    nearest_distances: Reals
    second_distances: Reals
    candidate_distances: Reals  # To a further center, or None
    weights: Doubles  # Or None


@kernel
def sum_cluster_costs(job: ClusterCostJob, task: Task) -> None:
    """Sum each cluster's inertia, and the increase if its center were removed, as (k, 2)."""
    has_candidate = is_not_null(job.candidate_distances)
    for row in range(task.begin, task.end):
        weight = job.weights[row] if is_not_null(job.weights) else 1.0
        nearest = job.nearest_distances[row]
        second = job.second_distances[row]
        if has_candidate:
            nearest = min(nearest, job.candidate_distances[row])
            second = min(second, job.candidate_distances[row])
        sums = task.sums + 2 * job.labels[row]
        sums[0] += weight * nearest * nearest
        sums[1] += weight * (second - nearest) * (second + nearest)
