"""The assignment step of k-means. Exact distance bounds skip most rows in late iterations."""

from typing import NamedTuple

from fastmix._kernels.centers import SCAN_ALL, SCAN_BY_BOUNDS, CenterShifts
from fastmix._kernels.dialect import VECTOR_WIDTH, Doubles, Ints, Reals, is_not_null, kernel
from fastmix._kernels.micro_tile import PackedPoints
from fastmix._kernels.nearest import compute_scan_layout, get_scan_result, scan_panel
from fastmix._kernels.panels import RowSelection, select_rows
from fastmix._kernels.quantized import QuantizedPoints
from fastmix._kernels.tasks import Task

ROW_QUEUE_SIZE = 2048  # Rows filtered at a time


class DistanceBounds(NamedTuple):
    """Hamerly's bounds for each row of the matrix. They are exact after a scan of all rows."""

    labels: Ints  # -1 if unassigned
    upper: Reals  # Upper bound on the distance to the assigned center
    lower: Reals  # Lower bound on the distance to any other center


class AssignmentJob(NamedTuple):
    rows: RowSelection
    centers: PackedPoints
    quantized_centers: QuantizedPoints
    bounds: DistanceBounds
    shifts: CenterShifts
    scan_mode: Ints  # (1,)
    moved_centers: PackedPoints  # The centers at `shifts.moved_labels`
    quantized_moved_centers: QuantizedPoints
    weights: Doubles  # Or None
    float64_centers: Doubles  # (k, d), or None to skip the cluster sums


class AssignmentLayout(NamedTuple):
    """Scratch offsets and sizes. The scratch starts with that of `scan_panel`."""

    queue: int  # Into the ints
    n_reals: int
    n_ints: int


def compute_assignment_layout(d: int, vector_width: int) -> AssignmentLayout:
    scan_layout = compute_scan_layout(d, vector_width)
    queue = scan_layout.n_ints
    return AssignmentLayout(queue, scan_layout.n_reals, queue + ROW_QUEUE_SIZE)


def queue_rows(
    bounds: DistanceBounds, shifts: CenterShifts, scan_mode: int, begin: int, end: int, queue: Ints
) -> int:
    """Queue the rows that `scan_mode` selects, and return their number.

    SCAN_BY_BOUNDS loosens the bounds by the shifts, and selects the rows whose bounds overlap.
    """
    queue_length = 0
    if scan_mode == SCAN_BY_BOUNDS:
        for row in range(begin, end):
            changes = shifts.bound_changes + 2 * bounds.labels[row]
            upper = bounds.upper[row] + changes[0]
            lower = bounds.lower[row] - changes[1]
            bounds.upper[row] = upper
            bounds.lower[row] = lower
            queue[queue_length] = row
            queue_length += int(upper >= lower)
    else:
        for row in range(begin, end):
            queue[queue_length] = row
            queue_length += int(scan_mode == SCAN_ALL or bounds.labels[row] < 0)
    return queue_length


def filter_by_moved_centers(
    job: AssignmentJob, queue: Ints, queue_length: int, use_quantized: bool, task: Task
) -> int:
    """Dequeue the rows whose label a scan of only the moved centers confirms.

    Return the new queue length.
    """
    bounds = job.bounds
    shifts = job.shifts
    d = job.rows.d
    rows = select_rows(job.rows, queue)
    centers = PackedPoints(
        job.moved_centers.values, job.moved_centers.squared_norms, shifts.moved_count[0], d
    )
    quantized = job.quantized_moved_centers
    scan = get_scan_result(task, d)
    remaining_count = 0
    for begin in range(0, queue_length, VECTOR_WIDTH):
        row_count = min(VECTOR_WIDTH, queue_length - begin)
        scan_panel(rows, begin, row_count, centers, quantized, use_quantized, task)
        for lane in range(row_count):
            row = queue[begin + lane]
            label = bounds.labels[row]
            # The previous lower bound still holds for the centers that did not move.
            unmoved_lower = bounds.lower[row] + shifts.bound_changes[2 * label + 1]
            is_nearest = shifts.moved_labels[int(scan.labels[lane])] == label
            upper = scan.nearest_upper[lane] if is_nearest else bounds.upper[row]
            moved_lower = scan.second_lower[lane] if is_nearest else scan.nearest_lower[lane]
            if upper < unmoved_lower and upper < moved_lower:
                bounds.upper[row] = upper
                bounds.lower[row] = min(unmoved_lower, moved_lower)
            else:
                queue[remaining_count] = row
                remaining_count += 1
    return remaining_count


def update_cluster_sums(
    job: AssignmentJob, row: int, label: int, sign: float, sums: Doubles
) -> None:
    """Add (`sign` = 1) or remove (-1) a row.

    A cluster has d + 2 sums: the weighted residuals from its center, its weight and its row count.
    """
    d = job.rows.d
    weight = sign * job.weights[row] if is_not_null(job.weights) else sign
    x = job.rows.X + row * d
    center = job.float64_centers + label * d
    cluster_sums = sums + label * (d + 2)
    for column in range(d):
        cluster_sums[column] += weight * (x[column] - center[column])
    cluster_sums[d] += weight
    cluster_sums[d + 1] += sign if weight != 0.0 else 0.0


def reassign_rows(
    job: AssignmentJob, queue: Ints, queue_length: int, use_quantized: bool, task: Task
) -> int:
    """Assign the queued rows to their nearest centers.

    Rows for which a quantized scan is inconclusive stay in the queue. Return their number.
    """
    bounds = job.bounds
    cluster_sums = task.sums + 1
    scan = get_scan_result(task, job.rows.d)
    remaining_count = 0
    for begin in range(0, queue_length, VECTOR_WIDTH):
        row_count = min(VECTOR_WIDTH, queue_length - begin)
        rows = select_rows(job.rows, queue)
        scan_panel(rows, begin, row_count, job.centers, job.quantized_centers, use_quantized, task)
        for lane in range(row_count):
            row = queue[begin + lane]
            old_label = bounds.labels[row]
            new_label = int(scan.labels[lane])
            upper = scan.nearest_upper[lane]
            if use_quantized and not upper < scan.second_lower[lane]:
                queue[remaining_count] = row
                remaining_count += 1
                continue
            bounds.labels[row] = new_label
            bounds.upper[row] = upper
            bounds.lower[row] = scan.second_lower[lane]
            if new_label != old_label and is_not_null(job.float64_centers):
                update_cluster_sums(job, row, new_label, 1.0, cluster_sums)
                if old_label >= 0:
                    update_cluster_sums(job, row, old_label, -1.0, cluster_sums)
    return remaining_count


def compute_inertia(distances: Reals, weights: Doubles, begin: int, end: int) -> float:
    """Return the weighted sum of the squares of `distances`. `weights` may be None."""
    inertia = 0.0
    for row in range(begin, end):
        distance = 1.0 * distances[row]  # In float64
        inertia += distance * distance * (weights[row] if is_not_null(weights) else 1.0)
    return inertia


@kernel
def update_assignment(job: AssignmentJob, task: Task) -> None:
    """Update the labels and bounds.

    The sums are the inertia (0 unless all rows are scanned), then the changes in the cluster sums.
    """
    queue = task.scratch_ints + compute_assignment_layout(job.rows.d, VECTOR_WIDTH).queue
    scan_mode = job.scan_mode[0]
    use_quantized = scan_mode == SCAN_BY_BOUNDS and is_not_null(job.quantized_centers.int16_values)
    for begin in range(task.begin, task.end, ROW_QUEUE_SIZE):
        end = min(begin + ROW_QUEUE_SIZE, task.end)
        queue_length = queue_rows(job.bounds, job.shifts, scan_mode, begin, end, queue)
        if job.shifts.moved_count[0] > 0:
            queue_length = filter_by_moved_centers(job, queue, queue_length, use_quantized, task)
        if use_quantized:
            unresolved_count = reassign_rows(job, queue, queue_length, True, task)
            # Quantized scans save time only while they resolve about half of the rows or more.
            use_quantized = 2 * unresolved_count <= queue_length + VECTOR_WIDTH
            queue_length = unresolved_count
        reassign_rows(job, queue, queue_length, False, task)
        if scan_mode == SCAN_ALL:
            task.sums[0] += compute_inertia(job.bounds.upper, job.weights, begin, end)
